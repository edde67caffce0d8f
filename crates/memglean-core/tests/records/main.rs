//! Tests of `RecordReader` through the public API.

mod agents;
mod claude;
mod damage;

use memglean_core::records::{Block, Record, RecordReader};

fn read_records(transcript: impl AsRef<[u8]>) -> Vec<Record> {
    RecordReader::from_reader(transcript.as_ref()).collect::<Result<_, _>>().unwrap()
}

/// Returns one string for each block of `record`, with every field of the block.
fn format_blocks(record: &Record) -> Vec<String> {
    let format_block = |block| match block {
        Block::Text(text) => format!("text {text}"),
        Block::Thinking(text) => format!("thinking {text}"),
        Block::ToolUse(call) => format!("call {} {} {}", call.id.unwrap_or("-"), call.name, call.input),
        Block::ToolResult(result) => {
            format!("result {} {} {}", result.tool_use_id.unwrap_or("-"), result.is_error, result.to_text())
        }
        other => format!("{other:?}"),
    };
    record.blocks().map(format_block).collect()
}
