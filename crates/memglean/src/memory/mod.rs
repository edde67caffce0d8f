//! Reads what Claude Code loads for a project: its settings, memory directory and instruction files.
//!
//! [`ConfigResolver::resolve_project`] locates them, and [`ProjectMemory::load`] reads and indexes them.
//! Nothing in this module writes.

mod config;
mod directory;
mod file;
mod filesystem;
mod index;
mod instruction_rule;
mod instructions;
mod loading;
mod other_agents;
mod polarity;
mod project;
mod resolver;
mod rule_index;
mod rule_scope;
mod segment;
mod settings;
mod settings_schema;
mod slug;
mod target;
#[cfg(test)]
pub mod test_home;

pub use config::ProjectConfig;
pub use directory::{MemoryDirectory, find_wiki_links, normalize_name};
pub use file::MemoryFile;
pub use filesystem::{ReadProblem, get_modified_time, is_markdown, resolve_symlinks};
pub use index::{
    INDEX_FILE, IndexLine, IndexLink, IndexUsage, MAX_INDEX_LINES, MAX_INDEX_UTF16_UNITS, MemoryIndex,
    check_index_capacity, has_link_to, normalize_alphanumeric, parse_link_targets,
};
pub use instruction_rule::InstructionRule;
pub use instructions::{InstructionFile, LoadedInstructions};
pub use loading::{LoadFailure, LoadSubject, TargetSessions};
pub use polarity::{ListPolarity, is_imperative_text};
pub use project::{ProjectMemory, SegmentedDirectory};
pub use resolver::ConfigResolver;
pub use rule_index::{RuleIndex, RuleQuery};
pub use rule_scope::{RuleScope, is_qualifier, is_restrictive_heading};
pub use segment::{Segment, SegmentOrigin, SegmentRole, has_why_or_how_label, is_evidence_paragraph};
pub use slug::{SlugPathFinder, is_slug, list_slug_variants};
pub use target::{InstructionScope, InstructionTarget};
