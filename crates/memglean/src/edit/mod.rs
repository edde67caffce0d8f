//! Every edit of a memory file, an index or an instruction file.
//!
//! Each function adds its edits to a [`Change`](crate::storage::transaction::Change), which writes nothing
//! until it is committed. Bytes outside the edited lines are preserved.

mod index;
mod index_merge;
mod instructions;
mod memory_file;
mod removal;
mod supersede;

pub use self::index::{
    add_index_lines, encode_link_target, index_unindexed_files, remove_index_line, replace_index_line,
    retarget_index_links, unlink_dead_links,
};
pub use self::index_merge::merge_indexes;
pub use self::instructions::{
    InstructionFileVisibility, RuleAppender, add_import, add_rule, format_rule_item,
};
pub use self::memory_file::{
    MemoryText, append_section, mask_for_display, mask_secrets, merge_memories, quote_invalid_frontmatter,
    replace_path, rewrite_memory,
};
pub use self::removal::{MemoryRef, RemovedMemories, remove_memories};
pub use self::supersede::remove_superseded;
