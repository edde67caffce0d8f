//! Calls into brush-parser, each bounded in time and stack depth.

use brush_parser::{ParserOptions, Token, TokenizerError, ast};

use super::{MAX_NESTING_DEPTH, ShellError};

/// Steps available to one command line. A step is one byte tokenized or copied.
const MAX_STEP_COUNT: usize = 2 << 20;
/// Steps charged for parsing a token once. Each enclosing `(` or `case` can double the number of attempts.
const STEPS_PER_TOKEN: usize = 8;
const MAX_TOKEN_COUNT: usize = 10_000;
/// Maximum number of `!` and `coproc` words. The grammar recurses on each, and no token closes them.
const MAX_PREFIX_KEYWORD_COUNT: usize = 64;
/// The tokenizer is quadratic in the length of the logical line after `<<`. This much text is not checked.
const MAX_UNCHECKED_HERE_DOCUMENT_BYTES: usize = 16 * 1024;
const MAX_HERE_DOCUMENT_HEADER_BYTES: usize = 1024;
/// Words after which a reserved word can open a compound command.
const COMMAND_PREFIXES: [&str; 12] =
    ["{", "!", "if", "then", "elif", "else", "while", "until", "do", "time", "-p", "coproc"];

/// A parser with a step budget that a command line shares with all scripts nested in it.
pub struct BoundedParser {
    remaining_step_count: usize,
}

impl BoundedParser {
    pub fn new() -> Self {
        Self { remaining_step_count: MAX_STEP_COUNT }
    }

    pub fn consume_steps(&mut self, step_count: usize) -> Result<(), ShellError> {
        self.remaining_step_count =
            self.remaining_step_count.checked_sub(step_count).ok_or(ShellError::TooComplex)?;
        Ok(())
    }

    pub fn parse_program(&mut self, script: &str) -> Result<ast::Program, ShellError> {
        let mut tokens = self.tokenize(script)?.map_err(|_| ShellError::Syntax)?;
        self.check_nesting(&tokens)?;
        tokens.iter_mut().for_each(escape_subscript);
        brush_parser::parse_tokens(&tokens, &ParserOptions::default()).map_err(|_| ShellError::Syntax)
    }

    /// Returns the length of the expansion at the start of `text`: the shortest prefix that ends in `closer`
    /// and that the tokenizer accepts.
    pub fn measure_expansion(&mut self, text: &str, closer: char) -> Result<usize, ShellError> {
        let mut end = 0;
        loop {
            end += text[end..].find(closer).ok_or(ShellError::Syntax)? + 1;
            match self.tokenize(&text[..end])? {
                Ok(_) => return Ok(end),
                // No `closer` before the delimiter can end the expansion. The error quotes it in backticks.
                Err(TokenizerError::UnterminatedHereDocuments(delimiters, _)) => {
                    let delimiter = brush_parser::unquote_str(delimiters.split('`').nth(1).unwrap_or(""));
                    end += text[end..].find(&delimiter).ok_or(ShellError::Syntax)?;
                }
                Err(_) => {}
            }
        }
    }

    /// The outer error is an exceeded limit, and the inner one a syntax error.
    fn tokenize(&mut self, text: &str) -> Result<Result<Vec<Token>, TokenizerError>, ShellError> {
        self.consume_steps(text.len())?;
        self.check_here_document_headers(text)?;
        match brush_parser::uncached_tokenize_str(text, &ParserOptions::default().tokenizer_options()) {
            Err(TokenizerError::ExpansionNestingTooDeep) => Err(ShellError::TooDeep),
            result => Ok(result),
        }
    }

    /// Checks that the logical line ends soon after each `<<` that is far from the end of `text`.
    fn check_here_document_headers(&mut self, text: &str) -> Result<(), ShellError> {
        let checked_length = text.len().saturating_sub(MAX_UNCHECKED_HERE_DOCUMENT_BYTES);
        for start in memchr::memmem::find_iter(&text.as_bytes()[..checked_length], "<<") {
            let window = &text.as_bytes()[start..start + MAX_HERE_DOCUMENT_HEADER_BYTES];
            let length = memchr::memchr(b'\n', window).ok_or(ShellError::TooComplex)?;
            let header = text[start..=start + length].replace('<', " ");
            let tokens = self.tokenize(&header)?.unwrap_or_default();
            if !matches!(tokens.last(), Some(Token::Operator(operator, _)) if operator == "\n") {
                return Err(ShellError::TooComplex);
            }
        }
        Ok(())
    }

    /// Checks an upper bound of the grammar's recursion depth, and charges its worst-case backtracking.
    fn check_nesting(&mut self, tokens: &[Token]) -> Result<(), ShellError> {
        let prefix_keywords = tokens.iter().filter(|token| matches!(token.to_str(), "!" | "coproc"));
        if tokens.len() > MAX_TOKEN_COUNT || prefix_keywords.count() > MAX_PREFIX_KEYWORD_COUNT {
            return Err(ShellError::TooComplex);
        }
        // For each open construct, its closing token and the steps per token inside it.
        let mut open_constructs: Vec<(&str, usize)> = Vec::new();
        let get_text = |index: usize| tokens.get(index).map_or("", Token::to_str);
        let mut is_operand_expected = false;
        for (index, token) in tokens.iter().enumerate() {
            let (text, previous) = (token.to_str(), get_text(index.wrapping_sub(1)));
            let (expected_closer, step_count) =
                open_constructs.last().copied().unwrap_or(("", STEPS_PER_TOKEN));
            self.consume_steps(step_count)?;

            let is_command_start = index == 0
                || matches!(tokens[index - 1], Token::Operator(..))
                || COMMAND_PREFIXES.contains(&previous)
                || matches!(get_text(index.wrapping_sub(2)), "function" | "coproc");
            let opened = match text {
                "(" => Some((")", step_count * 2)),
                "case" if is_command_start => Some(("esac", step_count * 2)),
                "{" if is_command_start => Some(("}", step_count)),
                "if" if is_command_start => Some(("fi", step_count)),
                "for" | "while" | "until" if is_command_start => Some(("done", step_count)),
                _ => None,
            };
            // Elsewhere a closing word can be an argument, an operand of `[[` or a `case` pattern.
            let is_list_end = matches!(previous, ";" | "\n" | "&" | ";;")
                && !is_operand_expected
                && !(text == "esac" && matches!(get_text(index + 1), ")" | "|"));
            if let Some(construct) = opened {
                open_constructs.push(construct);
            } else if text == expected_closer && (text == ")" || is_list_end) {
                open_constructs.pop();
            }
            if open_constructs.len() > MAX_NESTING_DEPTH {
                return Err(ShellError::TooDeep);
            }
            if text != "\n" {
                is_operand_expected = matches!(text, "&&" | "||" | "!" | "[[");
            }
        }
        Ok(())
    }
}

/// Escapes the bracket of a word that starts with `name[`. The grammar tries every word as an assignment, and
/// takes exponential time on a nested subscript.
fn escape_subscript(token: &mut Token) {
    if let Token::Word(text, _) = token
        && let name_length @ 1.. = measure_name(text)
        && text[name_length..].starts_with('[')
    {
        text.insert(name_length, '\\');
    }
}

/// Returns the length of the variable name at the start of `text`.
pub fn measure_name(text: &str) -> usize {
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()
}
