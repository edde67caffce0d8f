//! Loads the instruction files of a session: CLAUDE.md and AGENTS.md at each level, rule files and imports.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::Event;
use serde::Deserialize;

use super::config::ProjectConfig;
use super::filesystem::{
    ReadProblem, expand_home, is_same_file, list_files, read_optional_text, resolve_symlinks,
};
use super::settings::InstructionFileMode;
use crate::markdown::{self, BlockKind, has_path_filter};

/// Maximum length of a chain of `@path` imports.
const MAX_IMPORT_DEPTH: usize = 4;

/// A CLAUDE.md, AGENTS.md, rule file or imported file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstructionFile {
    pub path: PathBuf,
    pub text: String,
    /// True for a rule file with `paths` and for its imports, which load only when Claude reads a matching
    /// file.
    pub is_conditional: bool,
}

#[derive(Debug, Clone, Default)]
pub struct LoadedInstructions {
    pub files: Vec<InstructionFile>,
    pub problems: Vec<ReadProblem>,
}

pub(super) fn load_instructions(config: &ProjectConfig) -> LoadedInstructions {
    if config.settings.instructions_disabled_reason.is_some() {
        return LoadedInstructions::default();
    }
    let mut loader = InstructionLoader {
        config,
        is_in_project: false,
        applies_excludes: false,
        seen: HashSet::new(),
        loaded: LoadedInstructions::default(),
    };
    loader.load_file(config.shared.system.managed_dir.join("CLAUDE.md"), false);
    if let Some((text, path)) = config.settings.managed_instructions.clone() {
        loader.loaded.files.push(InstructionFile { path, text, is_conditional: false });
    }
    if config.settings.instruction_files == InstructionFileMode::ManagedOnly {
        return loader.loaded;
    }
    loader.applies_excludes = true;
    loader.load_file(config.get_user_file(), false);
    loader.load_rule_files(&config.config_dir.join("rules"));
    loader.is_in_project = true;
    let loads_agents_md = config.loads_agents_md();
    for dir in config.list_ancestor_directories().into_iter().rev() {
        for path in config.list_instruction_paths_in(dir, loads_agents_md) {
            loader.load_file(path, false);
        }
        if !config.is_in_enclosing_checkout(dir) {
            loader.load_rule_files(&dir.join(".claude").join("rules"));
        }
    }
    loader.loaded
}

struct InstructionLoader<'a> {
    config: &'a ProjectConfig,
    /// Whether the project's own files are being loaded. They need approval to import from outside the
    /// project.
    is_in_project: bool,
    /// False while the managed files are being loaded.
    applies_excludes: bool,
    /// The canonical paths of the files that are already loaded.
    seen: HashSet<PathBuf>,
    loaded: LoadedInstructions,
}

impl InstructionLoader<'_> {
    fn may_import(&self, canonical_path: &Path) -> bool {
        let ProjectConfig { project, checkout, config_dir, shared, .. } = self.config;
        let load_state = |config_dir: &PathBuf| ImportApprovals::load(config_dir).unwrap_or_default();
        !self.is_in_project
            || canonical_path.starts_with(resolve_symlinks(checkout))
            || shared
                .client_states
                .get_or_insert_with(config_dir.clone(), load_state)
                .are_external_imports_approved(project)
    }

    fn load_rule_files(&mut self, dir: &Path) {
        // Hidden files and directories are loaded too, and the extension is case-sensitive.
        for path in list_files(dir, |_| true, |name| name.ends_with(".md"), &mut self.loaded.problems) {
            self.load_file(path, true);
        }
    }

    /// Loads `path` and its imports, breadth first so that each is reached by its shortest chain.
    fn load_file(&mut self, path: PathBuf, is_rule: bool) {
        let mut is_conditional = false;
        let mut pending = VecDeque::from([(path, 0)]);
        while let Some((path, depth)) = pending.pop_front() {
            if !path.exists() || path.is_dir() {
                continue;
            }
            let canonical_path = resolve_symlinks(&path);
            if self.applies_excludes && self.config.settings.find_exclude_pattern(&path).is_some()
                || depth > 0 && !self.may_import(&canonical_path)
                || !self.seen.insert(canonical_path.clone())
            {
                continue;
            }
            let Some(text) = read_optional_text(&path, &mut self.loaded.problems) else { continue };
            is_conditional |= is_rule && depth == 0 && has_path_filter(&text);
            if let Some(dir) = canonical_path.parent().filter(|_| depth < MAX_IMPORT_DEPTH) {
                for import in parse_imports(&text) {
                    let candidates =
                        list_import_path_candidates(&import, dir, &self.config.shared.system.home);
                    pending.extend(
                        candidates.into_iter().find(|path| path.is_file()).map(|path| (path, depth + 1)),
                    );
                }
            }
            let path = if depth == 0 { path } else { canonical_path };
            self.loaded.files.push(InstructionFile { path, text, is_conditional });
        }
    }
}

/// The part of `.claude.json` that records which projects may import files from outside their root.
#[derive(Debug, Default, Deserialize)]
pub(super) struct ImportApprovals {
    projects: HashMap<String, ProjectImportApproval>,
}

#[derive(Debug, Deserialize)]
struct ProjectImportApproval {
    #[serde(default, rename = "hasClaudeMdExternalIncludesApproved")]
    is_approved: bool,
}

impl ImportApprovals {
    /// The file is inside a custom `config_dir`, and next to the default one.
    fn load(config_dir: &Path) -> Option<Self> {
        let parent = config_dir.parent().filter(|_| config_dir.ends_with(".claude"));
        let mut paths = [config_dir].into_iter().chain(parent).map(|dir| dir.join(".claude.json"));
        serde_json::from_slice(&fs::read(paths.find(|path| path.is_file())?).ok()?).ok()
    }

    fn are_external_imports_approved(&self, project: &Path) -> bool {
        let project = project.to_string_lossy();
        // Newer versions write the keys with forward slashes on Windows too.
        let keys = [&*project, &project.replace('\\', "/")];
        keys.iter().any(|&key| self.projects.get(key).is_some_and(|project| project.is_approved))
    }
}

/// Whether `text`, the content of the file at `importer`, imports `path`, which need not exist.
pub(super) fn imports_file(text: &str, importer: &Path, home: &Path, path: &Path) -> bool {
    parse_imports(text)
        .iter()
        .flat_map(|token| list_import_path_candidates(token, importer.parent().unwrap_or(importer), home))
        .any(|candidate| is_same_file(&candidate, path))
}

/// The paths that the import `token` may name: with and without trailing sentence punctuation.
fn list_import_path_candidates(token: &str, dir: &Path, home: &Path) -> [PathBuf; 2] {
    [token, token.trim_end_matches(['.', ',', ';', ':', '!', '?', ')'])]
        .map(|path| dir.join(expand_home(path, home)))
}

/// The paths of the `@path` imports of `text`, outside code and comments.
fn parse_imports(text: &str) -> Vec<String> {
    if !text.contains('@') {
        return Vec::new();
    }
    let mut prose = String::new();
    for block in markdown::parse_blocks(text, markdown::find_body_start(text)) {
        for inline in block.inlines.iter().filter(|_| block.kind != BlockKind::Code) {
            match &inline.event {
                // A space escaped with a backslash is part of the path.
                Event::Text(content) => prose.push_str(&content.replace("\\ ", "\0")),
                _ => prose.push(' '),
            }
        }
        prose.push(' ');
    }
    let paths = prose.split_whitespace().filter_map(|token| token.strip_prefix('@')?.split('#').next());
    paths.filter(|path| has_path_prefix(path)).map(|path| path.replace('\0', " ")).collect()
}

/// A path that starts with a non-ASCII character needs a `./` prefix.
fn has_path_prefix(token: &str) -> bool {
    token.starts_with("~/")
        || token.starts_with(|first: char| first.is_ascii_alphanumeric() || "._-/".contains(first))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::memory::InstructionScope;
    use crate::memory::test_home::TempHome;

    /// The paths of the loaded files, relative to the home directory.
    fn list_loaded_paths(home: &TempHome) -> Vec<String> {
        let files = home.resolve_config().load_instructions().files;
        let relative = files.iter().filter_map(|file| file.path.strip_prefix(&home.path).ok());
        relative.map(|path| path.to_string_lossy().replace('\\', "/")).collect()
    }

    #[test]
    fn each_instruction_file_loads_once_in_precedence_order() {
        let home = TempHome::new();
        let expected = [
            "managed/CLAUDE.md",
            ".claude/CLAUDE.md",
            ".claude/rules/style.md",
            "CLAUDE.md",
            "app/CLAUDE.md",
            "app/.claude/CLAUDE.md",
            "app/CLAUDE.local.md",
            "app/.claude/rules/web/css.md",
        ];
        for path in expected.iter().chain(&["app/src/CLAUDE.md", "app/AGENTS.md", "app/.claude/rules/a.txt"])
        {
            home.write(path, "A rule.");
        }
        assert_eq!(list_loaded_paths(&home), expected);
    }

    #[test]
    fn imports_stop_at_depth_four_and_tolerate_cycles() {
        let home = TempHome::new();
        home.write("app/CLAUDE.md", "See @docs/1.md and @~/my\\ notes.md#top but not @docs or @nobody");
        let state =
            json!({"projects": {home.get_project_path(): {"hasClaudeMdExternalIncludesApproved": true}}});
        home.write(".claude.json", state.to_string());
        home.write("my notes.md", "@app/CLAUDE.md");
        for hop in 1..=5 {
            home.write(format!("app/docs/{hop}.md"), format!("- @./{}.md\n- @1.md", hop + 1));
        }
        let expected = [
            "app/CLAUDE.md",
            "app/docs/1.md",
            "my notes.md",
            "app/docs/2.md",
            "app/docs/3.md",
            "app/docs/4.md",
        ];
        assert_eq!(list_loaded_paths(&home), expected);
        assert_eq!(home.resolve_config().load_instructions().problems, []);
    }

    #[test]
    fn code_comments_and_addresses_import_nothing() {
        assert_eq!(
            parse_imports("`@a.md`\n\n```\n@b.md\n```\n<!-- @c.md -->\n\nme@d.md **@my_file.md**"),
            ["my_file.md"]
        );
    }

    #[test]
    fn rule_file_with_paths_and_its_imports_are_conditional() {
        let home = TempHome::new();
        home.write("app/.claude/rules/api.md", "---\npaths:\n  - src/api/**\n---\n@../../more.md");
        home.write("app/more.md", "More.");
        home.write("app/.claude/rules/base.md", "Always.");
        let conditional: Vec<_> =
            home.resolve_config().load_instructions().files.iter().map(|file| file.is_conditional).collect();
        assert_eq!(conditional, [true, true, false]);
    }

    #[test]
    fn excludes_do_not_apply_to_managed_files() {
        let home = TempHome::new();
        for path in ["managed/CLAUDE.md", "app/CLAUDE.md", "app/CLAUDE.local.md"] {
            home.write(path, "A rule.");
        }
        home.write("app/.claude/settings.local.json", r#"{"claudeMdExcludes":["**/CLAUDE.md","[broken"]}"#);
        assert_eq!(list_loaded_paths(&home), ["managed/CLAUDE.md", "app/CLAUDE.local.md"]);
    }

    #[test]
    fn agents_md_loads_until_a_claude_md_appears() {
        let home = TempHome::new();
        let agents = home.write("app/AGENTS.md", "A rule.");
        home.write(".claude/CLAUDE.md", "The user's own file does not count.");
        assert_eq!(list_loaded_paths(&home), [".claude/CLAUDE.md", "app/AGENTS.md"]);
        let get_shadowed_file = |scope| home.resolve_config().get_instruction_target(scope).shadowed_file;
        assert_eq!(
            [InstructionScope::Project, InstructionScope::Local, InstructionScope::User]
                .map(get_shadowed_file),
            [Some(agents.clone()), Some(agents), None]
        );

        home.write("app/CLAUDE.local.md", "Mine.");
        assert_eq!(list_loaded_paths(&home), [".claude/CLAUDE.md", "app/CLAUDE.local.md"]);
        assert_eq!(get_shadowed_file(InstructionScope::Project), None);

        let choose = |mode: &str| {
            let plugins = json!({"agents-md@builtin": {"options": {"instructionFiles": mode}}});
            home.write(".claude/settings.json", json!({"pluginConfigs": plugins}).to_string());
        };
        choose("claude-md-and-agents-md");
        assert_eq!(list_loaded_paths(&home).len(), 3);
        choose("managed-only");
        assert_eq!(list_loaded_paths(&home), [""; 0]);
    }

    #[test]
    fn project_target_prefers_existing_claude_md() {
        let home = TempHome::new();
        let target = || home.resolve_config().get_instruction_target(InstructionScope::Project).path;
        assert_eq!(target(), home.path.join("app/CLAUDE.md"));
        let nested = home.write("app/.claude/CLAUDE.md", "A rule.");
        assert_eq!(target(), nested);
    }
}
