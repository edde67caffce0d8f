//! Parses `guards.toml`. An invalid guard is reported and skipped, and the others stay in force.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memglean_core::calls::{CallMatcher, MatchConditions};
use memglean_core::path::normalize_path;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Guard;
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::WarningKind;
use crate::files;
use crate::text::sanitize_line;

pub const GUARDS_FILE: &str = "guards.toml";
/// The format that this build reads and writes. A file without `version` has format 1.
pub(super) const FORMAT_VERSION: u64 = 1;
pub(super) const TABLE_KEY: &str = "guard";
const GUARD_KEYS: &str = "name, rule, saved_rule, project, action, command, path, content, branch or added";

/// A byte offset in the file, and an error message.
type ParseError = (usize, String);

/// The valid guards of `guards.toml`, and what is wrong with the rest.
#[derive(Debug, Default)]
pub struct GuardFile {
    pub guards: Vec<Guard>,
    /// Parallel to `guards`.
    pub(super) matchers: Vec<CallMatcher>,
    /// Unmasked error messages, each with its line number if it has one.
    pub problems: Vec<String>,
}

pub fn get_guards_path(context: &Context) -> PathBuf {
    context.config_path.with_file_name(GUARDS_FILE)
}

/// Returns all guards, or an error for the first problem. A missing file has no guards.
pub fn load_guards(context: &Context) -> Result<Vec<Guard>> {
    let file = GuardFile::load(context);
    file.ensure_valid(context)?;
    Ok(file.guards)
}

/// Returns the valid guards, and emits a warning for each problem.
pub fn load_valid_guards(context: &Context) -> Vec<Guard> {
    let file = GuardFile::load(context);
    file.emit_warnings(context);
    file.guards
}

impl GuardFile {
    /// Reads the file of `context`, masks its rules and compiles its patterns: the user may have edited both.
    pub fn load(context: &Context) -> Self {
        let mut file = Self::read(&get_guards_path(context), &context.home);
        for (mut guard, matcher) in mem::take(&mut file.guards).into_iter().zip(mem::take(&mut file.matchers))
        {
            guard.rule = context.masker.mask(&sanitize_line(&guard.rule)).into_owned();
            match matcher.validate() {
                Ok(()) => file.push_guard(guard, matcher),
                Err(error) => file.problems.push(format!("guard `{}`: {error}", guard.name)),
            }
        }
        file
    }

    /// Reads the file at `path`. `home` replaces a leading `~` in a project.
    pub(super) fn read(path: &Path, home: &Path) -> Self {
        match files::read_text(path) {
            Ok(text) => Self::parse(&text.unwrap_or_default(), home),
            Err(error) => Self { problems: vec![error.to_string()], ..Self::default() },
        }
    }

    pub(super) fn parse(text: &str, home: &Path) -> Self {
        if let Some(cause) = files::detect_encoding_problem(text) {
            return Self { problems: vec![cause.to_owned()], ..Self::default() };
        }
        let (mut file, mut errors) = (Self::default(), Vec::new());
        if let Err(error) = file.parse_document(text, home, &mut errors) {
            errors.push(error);
        }
        errors.sort();
        let (mut line, mut line_offset) = (1, 0);
        for (offset, message) in errors {
            let skipped = text.as_bytes().get(line_offset..offset).unwrap_or_default();
            (line, line_offset) = (line + memchr::memchr_iter(b'\n', skipped).count(), offset);
            file.problems.push(format!("line {line}: {message}"));
        }
        file
    }

    /// Appends to `errors` those that affect one key or guard, and returns one that affects the whole file.
    fn parse_document(
        &mut self,
        text: &str,
        home: &Path,
        errors: &mut Vec<ParseError>,
    ) -> Result<(), ParseError> {
        let document = DeTable::parse(text).map_err(|error| {
            let hint = "write patterns and Windows paths in 'single quotes'";
            let suffix = if error.message().contains("escape") { format!("; {hint}") } else { String::new() };
            (error.span().unwrap_or_default().start, format!("invalid TOML: {}{suffix}", error.message()))
        })?;
        document.get_ref().get("version").map(check_version).transpose()?;
        let mut names = HashSet::new();
        for (key, value) in document.get_ref().iter() {
            let offset = key.span().start;
            let tables = match (&**key.get_ref(), value.get_ref()) {
                (TABLE_KEY, DeValue::Array(tables)) => tables,
                (TABLE_KEY, _) => return Err((offset, "each guard must start with `[[guard]]`".to_owned())),
                ("version", _) => continue,
                (key, _) => {
                    errors.push((offset, format!("unknown key `{key}`; expected `version` or `[[guard]]`")));
                    continue;
                }
            };
            for table in tables.iter() {
                match parse_guard(text, table, home) {
                    Ok((guard, matcher)) if names.insert(guard.name.clone()) => {
                        self.push_guard(guard, matcher)
                    }
                    Ok((Guard { name, .. }, _)) => {
                        errors.push((table.span().start, format!("an earlier guard has the name `{name}`")));
                    }
                    Err(error) => errors.push(error),
                }
            }
        }
        Ok(())
    }

    fn push_guard(&mut self, guard: Guard, matcher: CallMatcher) {
        self.guards.push(guard);
        self.matchers.push(matcher);
    }

    /// Returns each problem as a masked line that starts with the path of the file.
    pub fn format_problems(&self, context: &Context) -> Vec<String> {
        let path = context.format_path(get_guards_path(context));
        let format_problem =
            |problem: &String| format!("{path}: {}", context.masker.mask(&sanitize_line(problem)));
        self.problems.iter().map(format_problem).collect()
    }

    pub fn emit_warnings(&self, context: &Context) {
        for problem in self.format_problems(context) {
            context.emit_warning(WarningKind::File, problem);
        }
    }

    pub fn ensure_valid(&self, context: &Context) -> Result<()> {
        let Some(problem) = self.format_problems(context).into_iter().next() else { return Ok(()) };
        let hint = "correct the file, or move it away";
        Err(create_error(ErrorKind::InvalidInput, format!("cannot use {problem}"), hint))
    }
}

fn check_version(value: &Spanned<DeValue>) -> Result<(), ParseError> {
    let integer = value.get_ref().as_integer();
    let message =
        match integer.and_then(|integer| u64::from_str_radix(integer.as_str(), integer.radix()).ok()) {
            Some(FORMAT_VERSION) => return Ok(()),
            Some(version) if version > FORMAT_VERSION => {
                format!("format version {version} is newer than version {FORMAT_VERSION}; upgrade memglean")
            }
            _ => format!("`version` must be the integer {FORMAT_VERSION}"),
        };
    Err((value.span().start, message))
}

fn parse_guard(
    text: &str,
    table: &Spanned<DeValue>,
    home: &Path,
) -> Result<(Guard, CallMatcher), ParseError> {
    let table_offset = table.span().start;
    let fields =
        table.get_ref().as_table().ok_or_else(|| (table_offset, "a guard must be a table".to_owned()))?;
    let mut guard = Guard::new("", "", MatchConditions::default());
    for (key, value) in fields.iter() {
        let source = text.get(value.span()).unwrap_or_default();
        parse_field(&mut guard, key.get_ref(), value.get_ref(), source, home)
            .map_err(|message| (key.span().start, message))?;
    }
    if let Some((key, _)) =
        [("name", &guard.name), ("rule", &guard.rule)].iter().find(|(_, text)| text.is_empty())
    {
        return Err((table_offset, format!("missing key `{key}`")));
    }
    let locate_error = |key: &str, message: String| {
        let offset = fields.get(key).map_or(table_offset, |value| value.span().start);
        (offset, format!("guard `{}`: {message}", guard.name))
    };
    guard.validate_fields().map_err(|message| locate_error("name", message))?;
    // Compiling each pattern would dominate the hook's run time.
    let matcher = CallMatcher::new_lazy(guard.conditions.clone());
    matcher.validate_syntax().map_err(|error| locate_error(error.condition(), error.to_string()))?;
    Ok((guard, matcher))
}

/// Sets the field `key` of `guard` to `value`, whose text in the file is `source`.
fn parse_field(
    guard: &mut Guard,
    key: &str,
    value: &DeValue,
    source: &str,
    home: &Path,
) -> Result<(), String> {
    let parse_string = || value.as_str().ok_or_else(|| format!("`{key}` must be a string"));
    let parse_list = || {
        let list: Option<Vec<String>> = match value {
            DeValue::Array(items) => {
                items.iter().map(|item| item.get_ref().as_str().map(str::to_owned)).collect()
            }
            _ => value.as_str().map(|text| vec![text.to_owned()]),
        };
        list.ok_or_else(|| format!("`{key}` must be a string or a list of strings"))
    };
    match key {
        "name" => guard.name = parse_string()?.trim().to_owned(),
        "rule" => guard.rule = parse_string()?.to_owned(),
        "saved_rule" => guard.saved_rule = Some(parse_string()?.to_owned()),
        "project" => {
            let path = Path::new(parse_string()?);
            let path = path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest));
            guard.project = Some(normalize_path(&path.to_string_lossy()).into());
        }
        "action" => {
            let action = parse_string()?;
            let format_error = |_| format!("unknown `action` \"{action}\"; expected deny, ask or count");
            guard.action = action.parse().map_err(format_error)?;
        }
        "command" => guard.conditions.commands = parse_list()?,
        "path" => guard.conditions.paths = parse_list()?,
        "content" => guard.conditions.contents = parse_list()?,
        "branch" => guard.conditions.branches = parse_list()?,
        "added" => {
            let time = value.as_str().unwrap_or(source).parse();
            guard.added = Some(time.map_err(|_| "`added` must be a time such as 2027-01-31T09:00:00Z")?);
        }
        _ => return Err(format!("unknown key `{key}`; expected {GUARD_KEYS}")),
    }
    Ok(())
}
