//! Everything that Claude Code loads for one project, read once.

use std::path::Path;
use std::sync::Arc;

use memglean_core::secrets::Masker;
use rayon::prelude::*;

use super::{LoadedInstructions, MemoryDirectory, ProjectConfig, ReadProblem, RuleIndex, Segment};

/// An immutable snapshot of a project's config, memory directories and instruction files. Clones share the data.
#[derive(Debug, Clone)]
pub struct ProjectMemory(Arc<ProjectData>);

#[derive(Debug)]
struct ProjectData {
    config: ProjectConfig,
    /// `config.memory_dir`, then `config.checked_in_dir` if it is set.
    directories: Vec<Arc<SegmentedDirectory>>,
    instructions: LoadedInstructions,
    rule_index: RuleIndex,
}

impl ProjectMemory {
    /// Reads and indexes the files that `config` names. `masker` is applied to every segment.
    pub fn load(config: ProjectConfig, masker: &Masker) -> Self {
        let is_enabled = config.settings.disabled_reason.is_none();
        let paths = [&config.memory_dir].into_iter().chain(&config.checked_in_dir);
        let directories: Vec<_> =
            paths.map(|path| SegmentedDirectory::load(path, is_enabled, masker)).collect();
        let instructions = config.load_instructions();
        let rule_index = RuleIndex::new(&config, &instructions.files, &directories, masker);
        Self(Arc::new(ProjectData { config, directories, instructions, rule_index }))
    }

    pub fn config(&self) -> &ProjectConfig {
        &self.0.config
    }

    /// The directory at `config.memory_dir`, which is empty if it does not exist.
    pub fn directory(&self) -> &MemoryDirectory {
        &self.0.directories[0].directory
    }

    /// [`Self::directory`], then the directory that checked-in settings name, if any.
    pub fn directories(&self) -> impl Iterator<Item = &MemoryDirectory> {
        self.0.directories.iter().map(|segmented| &segmented.directory)
    }

    /// The directory at `path`, if it is one of this project's.
    pub fn find_directory(&self, path: &Path) -> Option<&Arc<SegmentedDirectory>> {
        self.0.directories.iter().find(|segmented| segmented.directory.dir == path)
    }

    pub fn instructions(&self) -> &LoadedInstructions {
        &self.0.instructions
    }

    pub fn rule_index(&self) -> &RuleIndex {
        &self.0.rule_index
    }

    /// The read problems of the settings, the instruction files and the memory directories, in that order.
    pub fn problems(&self) -> impl Iterator<Item = &ReadProblem> {
        let config_problems = self.0.config.settings.problems.iter().chain(&self.0.instructions.problems);
        config_problems.chain(self.directories().flat_map(|directory| &directory.problems))
    }
}

/// A memory directory with its files split into segments.
#[derive(Debug)]
pub struct SegmentedDirectory {
    pub directory: MemoryDirectory,
    pub index_segments: Vec<Segment>,
    /// Parallel to `directory.files`.
    pub file_segments: Vec<Vec<Segment>>,
}

impl SegmentedDirectory {
    /// Reads the directory at `path`. Unless `is_enabled`, no segment is marked as loaded.
    pub fn load(path: &Path, is_enabled: bool, masker: &Masker) -> Arc<Self> {
        let directory = MemoryDirectory::load(path);
        let index_segments =
            Segment::from_index(&directory.index, &directory.index_path(), is_enabled, masker);
        let files = directory.files.par_iter().enumerate();
        let file_segments = files
            .map(|(file_index, file)| {
                let is_loaded =
                    is_enabled && directory.get_index_lines(file_index).any(|line| line.is_loaded);
                Segment::from_memory_file(file, is_loaded, masker)
            })
            .collect();
        Arc::new(Self { directory, index_segments, file_segments })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::test_home::TempHome;

    #[test]
    fn memory_file_is_loaded_only_if_indexed_and_memory_enabled() {
        let home = TempHome::new();
        let dir = home.resolve_config().memory_dir;
        home.write("app/CLAUDE.md", "Sign each commit.");
        home.write(dir.join("MEMORY.md"), "- [Package manager](uv.md)\n");
        home.write(dir.join("uv.md"), "Install with uv.");
        home.write(dir.join("wrap.md"), "Wrap long lines.");
        let list_loaded_texts = || -> Vec<_> {
            let memory = ProjectMemory::load(home.resolve_config(), &Masker::default());
            let segments = memory.rule_index().segments();
            assert_eq!(segments.clone().count(), 4);
            segments.filter(|segment| segment.is_loaded).map(|segment| segment.text.clone()).collect()
        };
        assert_eq!(list_loaded_texts(), ["Sign each commit.", "Package manager", "Install with uv."]);
        home.write(".claude/settings.json", r#"{"autoMemoryEnabled":false}"#);
        assert_eq!(list_loaded_texts(), ["Sign each commit."]);
    }
}
