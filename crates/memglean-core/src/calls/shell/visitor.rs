//! Traverses the syntax tree in execution order, and tracks the working directory and branch switches.

use std::collections::BTreeMap;

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as CommandItem, CompoundCommand, ExtendedTestExpr,
    IoFileRedirectKind as RedirectKind, IoFileRedirectTarget as RedirectTarget, IoRedirect,
};

use super::file_changes::list_changed_paths;
use super::options::{find_subcommand_index, is_listed};
use super::syntax::BoundedParser;
use super::word::{Quoting, expand_word};
use super::wrappers::{Wrapped, unwrap_command};
use super::{
    ChangeScope, FileChange, MAX_NESTING_DEPTH, MAX_PATH_BYTES, Script, ShellError, ShellState,
    SimpleCommand, UNKNOWN, Word, is_rooted,
};

type VisitResult = Result<(), ShellError>;

pub fn visit_command_line(command_line: &str) -> Result<Script, ShellError> {
    let mut visitor = Visitor {
        parser: BoundedParser::new(),
        script: Script::default(),
        state: ShellState { directory: Some(".".into()), is_after_branch_switch: false },
        uncalled_functions: BTreeMap::new(),
        depth: 0,
    };
    visitor.visit_script(command_line)?;
    Ok(visitor.script)
}

/// How a `cd` in a nested construct affects the commands after that construct.
#[derive(Clone, Copy)]
enum Scope {
    /// It applies.
    Inline,
    /// It does not apply.
    Subshell,
    /// It may have run, so the directory is unknown.
    Conditional,
}

struct Visitor {
    parser: BoundedParser,
    script: Script,
    state: ShellState,
    /// A body is visited at its first call only, which keeps the traversal linear.
    uncalled_functions: BTreeMap<String, ast::FunctionBody>,
    depth: usize,
}

impl Visitor {
    fn visit_scoped(&mut self, scope: Scope, visit: impl FnOnce(&mut Self) -> VisitResult) -> VisitResult {
        let directory = self.state.directory.clone();
        let result = visit(self);
        match scope {
            Scope::Subshell => self.state.directory = directory,
            Scope::Conditional if self.state.directory != directory => self.state.directory = None,
            _ => {}
        }
        result
    }

    fn visit_nested(&mut self, scope: Scope, visit: impl FnOnce(&mut Self) -> VisitResult) -> VisitResult {
        if self.depth == MAX_NESTING_DEPTH {
            return Err(ShellError::TooDeep);
        }
        self.depth += 1;
        let result = self.visit_scoped(scope, visit);
        self.depth -= 1;
        result
    }

    fn visit_script(&mut self, script: &str) -> VisitResult {
        let program = self.parser.parse_program(script)?;
        program.complete_commands.iter().try_for_each(|list| self.visit_list(list))
    }

    fn visit_list(&mut self, list: &ast::CompoundList) -> VisitResult {
        for ast::CompoundListItem(and_or_list, separator) in &list.0 {
            let is_background = matches!(separator, ast::SeparatorOperator::Async);
            let scope = if is_background { Scope::Subshell } else { Scope::Inline };
            self.visit_scoped(scope, |visitor| {
                visitor.visit_pipeline(&and_or_list.first)?;
                and_or_list.additional.iter().try_for_each(|item| match item {
                    ast::AndOr::And(pipeline) => visitor.visit_pipeline(pipeline),
                    ast::AndOr::Or(pipeline) => {
                        visitor.visit_scoped(Scope::Conditional, |visitor| visitor.visit_pipeline(pipeline))
                    }
                })
            })?;
        }
        Ok(())
    }

    fn visit_pipeline(&mut self, pipeline: &ast::Pipeline) -> VisitResult {
        let scope = if pipeline.seq.len() > 1 { Scope::Subshell } else { Scope::Inline };
        let mut commands = pipeline.seq.iter();
        commands.try_for_each(|command| self.visit_scoped(scope, |visitor| visitor.visit_command(command)))
    }

    fn visit_command(&mut self, command: &ast::Command) -> VisitResult {
        match command {
            ast::Command::Simple(command) => self.visit_simple_command(command),
            ast::Command::Compound(command, redirects) => self.visit_compound(command, redirects.as_ref()),
            ast::Command::Function(function) => {
                self.uncalled_functions.insert(function.fname.value.clone(), function.body.clone());
                Ok(())
            }
        }
    }

    fn visit_compound(
        &mut self,
        command: &CompoundCommand,
        redirects: Option<&ast::RedirectList>,
    ) -> VisitResult {
        redirects.iter().flat_map(|list| &list.0).try_for_each(|redirect| self.visit_redirect(redirect))?;
        let scope = match command {
            CompoundCommand::BraceGroup(_) => Scope::Inline,
            CompoundCommand::Subshell(_) | CompoundCommand::Coprocess(_) => Scope::Subshell,
            _ => Scope::Conditional,
        };
        self.visit_nested(scope, |visitor| visitor.visit_compound_body(command))
    }

    fn visit_compound_body(&mut self, command: &CompoundCommand) -> VisitResult {
        match command {
            CompoundCommand::BraceGroup(group) => self.visit_list(&group.list),
            CompoundCommand::Subshell(subshell) => self.visit_list(&subshell.list),
            CompoundCommand::Coprocess(coprocess) => self.visit_command(&coprocess.body),
            CompoundCommand::Arithmetic(command) => self.visit_word(&command.expr.value).map(drop),
            CompoundCommand::ArithmeticForClause(clause) => self.visit_list(&clause.body.list),
            CompoundCommand::ForClause(clause) => {
                for value in clause.values.iter().flatten() {
                    self.visit_word(&value.value)?;
                }
                self.visit_list(&clause.body.list)
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.visit_list(&clause.0)?;
                self.visit_list(&clause.1.list)
            }
            CompoundCommand::CaseClause(clause) => {
                self.visit_word(&clause.value.value)?;
                let mut bodies = clause.cases.iter().filter_map(|item| item.cmd.as_ref());
                bodies.try_for_each(|body| self.visit_alternative(body))
            }
            CompoundCommand::IfClause(clause) => {
                self.visit_list(&clause.condition)?;
                self.visit_alternative(&clause.then)?;
                for alternative in clause.elses.iter().flatten() {
                    alternative.condition.iter().try_for_each(|condition| self.visit_list(condition))?;
                    self.visit_alternative(&alternative.body)?;
                }
                Ok(())
            }
            CompoundCommand::ExtendedTest(test) => self.visit_test(&test.expr),
        }
    }

    fn visit_alternative(&mut self, body: &ast::CompoundList) -> VisitResult {
        self.visit_scoped(Scope::Conditional, |visitor| visitor.visit_list(body))
    }

    fn visit_test(&mut self, expression: &ExtendedTestExpr) -> VisitResult {
        let mut pending = vec![expression];
        while let Some(expression) = pending.pop() {
            match expression {
                ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                    pending.extend([&**right, &**left]);
                }
                ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => pending.push(inner),
                ExtendedTestExpr::UnaryTest(_, operand) => drop(self.visit_word(&operand.value)?),
                ExtendedTestExpr::BinaryTest(_, left, right) => {
                    self.visit_word(&left.value)?;
                    self.visit_word(&right.value)?;
                }
            }
        }
        Ok(())
    }

    fn visit_simple_command(&mut self, command: &ast::SimpleCommand) -> VisitResult {
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.visit_item(item)?;
        }
        let mut words = Vec::new();
        if let Some(program) = &command.word_or_name {
            words.push(self.visit_word(&program.value)?);
        }
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            words.extend(self.visit_item(item)?);
        }
        self.record_command(words)
    }

    /// Returns the word of `item`, unless it is a redirection.
    fn visit_item(&mut self, item: &CommandItem) -> Result<Option<Word>, ShellError> {
        match item {
            CommandItem::IoRedirect(redirect) => self.visit_redirect(redirect).map(|()| None),
            CommandItem::Word(word) | CommandItem::AssignmentWord(_, word) => {
                self.visit_word(&word.value).map(Some)
            }
            CommandItem::ProcessSubstitution(_, subshell) => {
                self.visit_nested(Scope::Subshell, |visitor| visitor.visit_list(&subshell.list))?;
                Ok(Some(Word(UNKNOWN.into())))
            }
        }
    }

    fn visit_redirect(&mut self, redirect: &IoRedirect) -> VisitResult {
        let (target, is_write) = match redirect {
            IoRedirect::OutputAndError(target, _) => (target, true),
            IoRedirect::HereString(_, text) => (text, false),
            IoRedirect::File(_, kind, RedirectTarget::Filename(target)) => {
                (target, matches!(kind, RedirectKind::Write | RedirectKind::Append | RedirectKind::Clobber))
            }
            // `>&WORD` writes to a file, unless WORD is a file descriptor or `-`.
            IoRedirect::File(_, kind, RedirectTarget::Duplicate(target)) => {
                let is_descriptor = target.value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
                (target, matches!(kind, RedirectKind::DuplicateOutput) && !is_descriptor)
            }
            IoRedirect::File(_, _, RedirectTarget::ProcessSubstitution(_, subshell)) => {
                return self.visit_nested(Scope::Subshell, |visitor| visitor.visit_list(&subshell.list));
            }
            IoRedirect::HereDocument(_, document) if document.requires_expansion => {
                // Bash parses the body only when it expands it, and an error there does not end the script.
                return match self.visit_text(&document.doc.value, Quoting::HereDocument) {
                    Err(ShellError::Syntax) => Ok(()),
                    result => result.map(drop),
                };
            }
            IoRedirect::HereDocument(..) | IoRedirect::File(_, _, RedirectTarget::Fd(_)) => return Ok(()),
        };
        let path = self.visit_word(&target.value)?;
        if is_write { self.record_file_change(path, ChangeScope::File) } else { Ok(()) }
    }

    fn visit_word(&mut self, source: &str) -> Result<Word, ShellError> {
        self.visit_text(source, Quoting::Unquoted)
    }

    fn visit_text(&mut self, source: &str, quoting: Quoting) -> Result<Word, ShellError> {
        let mut substitutions = Vec::new();
        let word = expand_word(source, quoting, &mut self.parser, &mut substitutions)?;
        for script in substitutions {
            self.visit_nested(Scope::Subshell, |visitor| visitor.visit_script(&script))?;
        }
        Ok(word)
    }

    fn record_file_change(&mut self, path: Word, scope: ChangeScope) -> VisitResult {
        self.parser.consume_steps(path.0.len() + self.state.directory.as_deref().map_or(0, str::len))?;
        self.script.file_changes.push(FileChange { path, scope, state: self.state.clone() });
        Ok(())
    }

    fn record_command(&mut self, words: Vec<Word>) -> VisitResult {
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        let program = crate::path::file_name(name.as_str());
        let state = self.state.clone();
        self.parser.consume_steps(state.directory.as_deref().map_or(0, str::len))?;
        for (path, scope) in list_changed_paths(program, arguments) {
            self.record_file_change(path, scope)?;
        }
        let callee = if name.as_str() == "trap" { arguments.first().unwrap_or(name) } else { name };
        let function = self.uncalled_functions.remove(callee.as_str());
        let wrapped = unwrap_command(program, arguments);
        // Other wrappers run their command in a child process.
        let scope = if is_listed("command builtin", program) { Scope::Inline } else { Scope::Subshell };
        match name.as_str() {
            "cd" | "pushd" => self.change_directory(arguments),
            "popd" => self.state.directory = None,
            _ => self.state.is_after_branch_switch |= is_branch_switch(program, &words),
        }
        self.script.commands.push(SimpleCommand { words, state });

        if let Some(ast::FunctionBody(body, redirects)) = function {
            return self.visit_scoped(Scope::Conditional, |visitor| {
                visitor.visit_compound(&body, redirects.as_ref())
            });
        }
        match wrapped {
            Some(Wrapped::Command { words, changes_directory }) => self.visit_nested(scope, |visitor| {
                visitor.state.directory.take_if(|_| changes_directory);
                visitor.record_command(words)
            }),
            Some(Wrapped::ChildScript(script)) => {
                self.visit_nested(Scope::Subshell, |visitor| visitor.visit_script(&script))
            }
            Some(Wrapped::InlineScript(script)) => {
                self.visit_nested(Scope::Inline, |visitor| visitor.visit_script(&script))
            }
            None => Ok(()),
        }
    }

    fn change_directory(&mut self, arguments: &[Word]) {
        let operand = arguments.iter().find(|word| !is_listed("-L -P -e --", word.as_str()));
        let directory = match operand.map_or(Some("~"), Word::as_literal) {
            Some(path) if is_rooted(path) => Some(path.to_owned()),
            Some(path) if !path.starts_with(['-', '+']) => {
                self.state.directory.as_ref().map(|directory| format!("{directory}/{path}"))
            }
            _ => None,
        };
        self.state.directory = directory.filter(|path| path.len() <= MAX_PATH_BYTES).map(Into::into);
    }
}

/// Whether the simple command `words` may change which branch is checked out.
fn is_branch_switch(program: &str, words: &[Word]) -> bool {
    if !matches!(program, "git" | "gh") {
        return false;
    }
    let Some(index) = find_subcommand_index(words) else { return false };
    let arguments: Vec<&str> = words[index..].iter().map(Word::as_str).collect();
    match (program, &arguments[..]) {
        ("git", ["switch", ..] | ["stash", "branch", ..]) | ("gh", ["pr", "checkout", ..]) => true,
        // With paths, `git checkout` restores files.
        ("git", ["checkout", rest @ ..]) => {
            !rest.contains(&".") && !rest.split_last().is_some_and(|(_, leading)| leading.contains(&"--"))
        }
        ("git", ["branch", rest @ ..]) => rest.iter().any(|option| is_listed("-m -M --move", option)),
        _ => false,
    }
}
