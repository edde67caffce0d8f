//! Selects and excludes projects by path or by directory name.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use memglean_core::path::{has_drive_prefix, is_within, list_equivalent_keys, to_comparison_key};
use memglean_core::turns::Turn;

use super::HistoryQuery;

use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::events::WarningKind;
use crate::storage::turn_store::ExclusionSource;
use crate::{memory, text};

/// The projects that a query selects. The default selects all.
#[derive(Debug, Default)]
pub struct ProjectFilter {
    included: Vec<ProjectSelector>,
    excluded: Vec<ProjectSelector>,
    /// `exclude` in `config.toml`. An exact match in `included` overrides it.
    excluded_by_default: Vec<ProjectSelector>,
}

impl ProjectFilter {
    pub fn new(context: &Context, query: &HistoryQuery) -> Self {
        let parse_selectors =
            |input: &[String]| input.iter().map(|input| ProjectSelector::new(context, input)).collect();
        Self {
            included: parse_selectors(&query.projects),
            excluded: parse_selectors(&query.excluded_projects),
            excluded_by_default: parse_selectors(&context.config.exclude),
        }
    }

    /// Whether the query names projects to include.
    pub fn has_selection(&self) -> bool {
        !self.included.is_empty()
    }

    /// Whether the query names projects to include or to exclude.
    pub fn is_filtered(&self) -> bool {
        self.has_selection() || !self.excluded.is_empty()
    }

    /// Whether the query or `config.toml` excludes any project.
    pub(super) fn has_exclusions(&self) -> bool {
        !self.excluded.is_empty() || !self.excluded_by_default.is_empty()
    }

    /// The exclusion that matches `project`, even if the query includes it.
    pub(super) fn find_exclusion(&self, project: &str) -> Option<ExclusionSource> {
        let project = to_comparison_key(project);
        let is_covered = |selectors: &[ProjectSelector]| {
            selectors.iter().any(|selector| selector.matches_subtree(&project))
        };
        is_covered(&self.excluded_by_default)
            .then_some(ExclusionSource::Config)
            .or_else(|| is_covered(&self.excluded).then_some(ExclusionSource::Query))
    }

    /// Warns of each excluded value that matches neither a scanned project nor one under `config_dirs`. Each of
    /// `files` is a project and the path of one of its transcripts.
    pub(super) fn warn_unmatched_exclusions<'a>(
        &self,
        context: &Context,
        files: impl Iterator<Item = (&'a str, &'a str)>,
        config_dirs: &[PathBuf],
    ) {
        if !self.has_exclusions() {
            return;
        }
        let (projects, transcripts): (BTreeSet<_>, BTreeSet<_>) = files.unzip();
        if projects.is_empty() {
            return;
        }
        let projects = Vec::from_iter(projects.into_iter().map(to_comparison_key));
        let unscanned_projects = LazyCell::new(|| list_unscanned_projects(&transcripts, config_dirs));
        let is_matched = |selector: &ProjectSelector| {
            projects.iter().any(|project| selector.matches_subtree(project))
                || unscanned_projects.iter().any(|(slug, project)| match project {
                    Some(project) => selector.matches_subtree(project),
                    None => selector.paths.iter().any(|path| memory::list_slug_variants(path).contains(slug)),
                })
        };
        let config_key = format!("in {}, exclude", context.format_path(&context.config_path));
        let query_values = self.excluded.iter().map(|selector| ("the exclusion", selector));
        let config_values = self.excluded_by_default.iter().map(|selector| (&*config_key, selector));
        for (origin, selector) in
            query_values.chain(config_values).filter(|(_, selector)| !is_matched(selector))
        {
            let value = text::sanitize_line(&selector.input);
            context.emit_warning(
                WarningKind::Filter,
                format_args!("{origin} '{value}' matches no project, so it excludes nothing"),
            );
            context.emit_hint(super::NO_SUCH_PROJECT);
        }
    }

    pub fn includes(&self, project: &str) -> bool {
        if !self.is_filtered() && self.excluded_by_default.is_empty() {
            return true;
        }
        let project = to_comparison_key(project);
        let matches_any = |selectors: &[ProjectSelector]| {
            selectors.iter().any(|selector| selector.matches_subtree(&project))
        };
        let is_selected = self.included.iter().any(|selector| selector.matches_exactly(&project));
        (self.included.is_empty() || matches_any(&self.included))
            && !matches_any(&self.excluded)
            && (is_selected || !matches_any(&self.excluded_by_default))
    }
}

/// The directories under `projects/` that contain none of `transcripts`: each slug, and its project if that exists.
fn list_unscanned_projects(
    transcripts: &BTreeSet<&str>,
    config_dirs: &[PathBuf],
) -> Vec<(String, Option<String>)> {
    let scanned_slugs =
        BTreeSet::from_iter(transcripts.iter().filter_map(|path| Path::new(path).parent()?.file_name()));
    let entries = config_dirs.iter().flat_map(|directory| fs::read_dir(directory.join("projects"))).flatten();
    let mut search = memory::SlugPathFinder::default();
    entries
        .flatten()
        .map(|entry| entry.file_name())
        .filter(|slug| !scanned_slugs.contains(&**slug))
        .filter_map(|slug| slug.into_string().ok())
        .map(|slug| {
            let project = search
                .find_unique_path(&slug)
                .map(|directory| to_comparison_key(&find_project_root(&directory)));
            (slug, project)
        })
        .collect()
}

/// The project that contains the working directory.
pub fn get_current_project(context: &Context) -> String {
    find_project_root(&context.cwd.to_string_lossy())
}

/// Whether `input` is a path, as opposed to a project name.
pub fn is_path(input: &str) -> bool {
    let normalized = to_comparison_key(input.trim());
    normalized.is_empty()
        || has_drive_prefix(&normalized)
        || normalized.starts_with(['/', '~'])
        || normalized.split('/').any(|part| part == "." || part == "..")
}

/// The only project of `turns` that `input` matches, else the project that contains the directory `input`.
pub fn resolve_project(context: &Context, input: &str, turns: &[Turn]) -> Result<Arc<str>> {
    let selector = ProjectSelector::new(context, input);
    let mut known_projects: BTreeSet<_> = turns.iter().map(|turn| &turn.project).collect();
    known_projects
        .retain(|project| !project.is_empty() && selector.matches_exactly(&to_comparison_key(project)));
    let directory = dunce::canonicalize(context.to_absolute_path(Path::new(input.trim())))
        .ok()
        .filter(|path| path.is_dir());
    match (&Vec::from_iter(known_projects)[..], directory) {
        ([only], _) => Ok(Arc::clone(only)),
        (_, Some(directory)) => Ok(find_project_root(&directory.to_string_lossy()).into()),
        ([], None) => Err(create_error(
            ErrorKind::NotFound,
            format!("'{input}' is neither a directory nor a known project"),
            "give the path of the repository; `memglean status --all` lists the known ones",
        )),
        (several, None) => {
            let paths: Vec<_> = several.iter().map(|project| context.format_project(project)).collect();
            let hint = format!("give the path of one: {}", text::format_truncated_list(&paths, 3));
            Err(create_error(ErrorKind::Ambiguous, format!("several projects are called '{input}'"), hint))
        }
    }
}

#[derive(Debug)]
struct ProjectSelector {
    /// The value as the user gave it.
    input: String,
    /// Comparison keys of the absolute path, its canonical form and its project root.
    paths: Vec<String>,
    /// For a name, its lowercase trailing components, such as `/shop` or `/work/shop`.
    name_suffix: Option<String>,
}

impl ProjectSelector {
    fn new(context: &Context, input: &str) -> Self {
        let normalized = to_comparison_key(input.trim());
        if has_drive_prefix(&normalized) && !cfg!(windows) {
            let paths = [find_project_root(input.trim()), normalized];
            return Self {
                input: input.to_owned(),
                paths: paths.iter().flat_map(|path| list_equivalent_keys(path)).collect(),
                name_suffix: None,
            };
        }
        let is_name = !is_path(input);
        let absolute = context.to_absolute_path(Path::new(input.trim()));
        let mut paths = vec![absolute.to_string_lossy().into_owned()];
        if let Ok(canonical) = dunce::canonicalize(&absolute) {
            paths.push(canonical.to_string_lossy().into_owned());
        }
        // A name such as `docs` must not select the current repository just because it has such a subdirectory.
        if !is_name {
            paths.extend(paths.last().map(|path| find_project_root(path)));
        }
        let name_suffix = is_name.then(|| format!("/{}", normalized.to_lowercase()));
        Self {
            input: input.to_owned(),
            paths: paths.iter().flat_map(|path| list_equivalent_keys(path)).collect(),
            name_suffix,
        }
    }

    fn matches_exactly(&self, project: &str) -> bool {
        self.paths.iter().any(|path| path == project)
            || self
                .name_suffix
                .as_ref()
                .is_some_and(|name_suffix| project.to_lowercase().ends_with(name_suffix))
    }

    /// As `matches_exactly`, and also true if `project` is below one of `paths`.
    fn matches_subtree(&self, project: &str) -> bool {
        self.matches_exactly(project) || self.paths.iter().any(|path| is_within(project, path))
    }
}

fn find_project_root(directory: &str) -> String {
    memglean_core::turns::project_root(Path::new(directory)).to_string_lossy().into_owned()
}
