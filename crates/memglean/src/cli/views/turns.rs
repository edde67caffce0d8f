//! Views of turns: a listing by project, search results, and one turn in its conversation.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anstyle::Style;
use anyhow::Result;
use memglean_core::calls::Call;
use memglean_core::turns::Turn;
use serde::Serialize;

use super::calls::{CALL_LABEL, format_target_call};
use crate::cli::app::App;
use crate::cli::ui::Format;
use crate::cli::ui::style::{ACCENT, BOLD, DIM, MATCH};
use crate::cli::ui::text::{self, display_width, escape_markdown, sanitize_and_truncate_line, sanitize_line};
use crate::history::{History, SearchQuery, get_agent_name, load_turn_calls};

const EXCERPT_COLUMNS: usize = 280;
/// Maximum width of the part of an excerpt that precedes its first match.
const MAX_PREFIX_COLUMNS: usize = 60;
/// More matches than this cannot fit in one excerpt.
const MAX_EXCERPT_MATCHES: usize = 32;
/// Number of turns shown before and after the selected one.
const CONTEXT_TURN_COUNT: usize = 2;
const CONTEXT_TURN_COLUMNS: usize = 400;
/// Below the scanner's limit for a reply, so that a reply that the scanner truncated shows an ellipsis.
const REPLY_COLUMNS: usize = 260;

#[derive(Serialize)]
struct TurnWithConversation<'a> {
    #[serde(flatten)]
    turn: &'a Turn,
    conversation: Vec<TurnWithReplies<'a>>,
}

/// A turn with the assistant's text before and after it.
#[derive(Serialize)]
struct TurnWithReplies<'a> {
    #[serde(flatten)]
    turn: &'a Turn,
    before: &'a str,
    /// The tool call that the turn rejected or answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<Call>,
    after: &'a str,
}

struct SpeakerMessage<'a> {
    speaker: &'static str,
    /// `None` for the assistant.
    turn_id: Option<&'a str>,
    content: String,
}

/// The date and the project of `turn`, and its agent unless that is Claude.
fn format_date_and_project(context: &App, turn: &Turn) -> String {
    let origin =
        format!("{}  {}", context.format_date(turn.source.time), context.format_project(&turn.project));
    if turn.agent.is_claude() { origin } else { format!("{origin}  to {}", get_agent_name(turn.agent)) }
}

/// Writes an excerpt of each of `turns`. The human format highlights the matches of `query`.
pub fn write_search_results(
    context: &App,
    out: &mut dyn Write,
    query: &SearchQuery,
    turns: &[&Turn],
) -> io::Result<()> {
    let (format, width) = (context.ui.format(), context.ui.width().saturating_sub(2));
    for turn in turns {
        let (id, origin, excerpt) =
            (&turn.id, format_date_and_project(context, turn), extract_excerpt(query, &turn.text));
        if format == Format::Markdown {
            writeln!(out, "- `{id}` *{}* {}", escape_markdown(&origin), escape_markdown(&excerpt))?;
            continue;
        }
        writeln!(out, "{ACCENT}{id}{ACCENT:#}  {DIM}{origin}{DIM:#}")?;
        let (matches, mut line_end) = (query.find_matches(&excerpt), 0);
        for line in text::wrap_lines(&excerpt, width) {
            let line_start = line_end + excerpt[line_end..].find(&line).unwrap_or(0);
            line_end = excerpt.floor_char_boundary(line_start + line.len());
            write!(out, "  ")?;
            let mut offset = line_start;
            for (range, _) in
                matches.iter().filter(|(range, _)| range.start < line_end && line_start < range.end)
            {
                let (start, end) = (range.start.max(offset), range.end.min(line_end));
                write!(out, "{}{MATCH}{}{MATCH:#}", &excerpt[offset..start], &excerpt[start..end])?;
                offset = end;
            }
            writeln!(out, "{}", &excerpt[offset..line_end])?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// The window of `turn_text` that contains the most distinct terms of `query`, as one line.
fn extract_excerpt(query: &SearchQuery, turn_text: &str) -> String {
    let line = sanitize_line(&SearchQuery::normalize_text(turn_text));
    if display_width(&line) <= EXCERPT_COLUMNS {
        return line;
    }
    let matches = query.find_matches(&line);
    let count_terms_from = |index: usize| {
        let window_end = matches[index].0.start + EXCERPT_COLUMNS - MAX_PREFIX_COLUMNS;
        let window = matches[index..]
            .iter()
            .take(MAX_EXCERPT_MATCHES)
            .take_while(|(range, _)| range.end <= window_end);
        window.map(|(_, term)| term).collect::<foldhash::HashSet<_>>().len()
    };
    let best_index = (0..matches.len()).min_by_key(|&index| Reverse(count_terms_from(index)));
    let (prefix, rest) = line.split_at(best_index.map_or(0, |index| matches[index].0.start));
    let prefix_columns = MAX_PREFIX_COLUMNS.max(EXCERPT_COLUMNS.saturating_sub(display_width(rest)));
    let prefix = text::truncate_start(prefix, prefix_columns);
    let rest = text::truncate_end(rest, EXCERPT_COLUMNS.saturating_sub(display_width(&prefix)));
    prefix + &rest
}

/// Prints `turn` with the neighbouring turns of its session.
pub fn print_turn(context: &App, history: &History, turn: &Turn) -> Result<()> {
    let is_same_session =
        |other: &&Turn| other.source.path == turn.source.path && other.source.session == turn.source.session;
    let session: Vec<_> = history.turns.iter().filter(is_same_session).collect();
    let index = session.iter().position(|other| other.id == turn.id).unwrap_or(0);
    let window =
        session.iter().take(index + CONTEXT_TURN_COUNT + 1).skip(index.saturating_sub(CONTEXT_TURN_COUNT));
    let calls = load_turn_calls(context, &Vec::from_iter(window.clone().map(|turn| &turn.source)));
    let conversation = (window.zip(calls))
        .map(|(turn, calls)| TurnWithReplies {
            turn,
            before: &turn.before,
            call: calls.target,
            after: &turn.after,
        })
        .collect();
    let details = TurnWithConversation { turn, conversation };
    match context.ui.format() {
        Format::Jsonl => context.ui.print_json_lines([details]),
        Format::Markdown => context.ui.print(|out| details.write_markdown(context, out)),
        Format::Human => context.ui.print(|out| details.write_human(context, out)),
    }
}

impl TurnWithConversation<'_> {
    fn collect_messages(&self, context: &App) -> Vec<SpeakerMessage<'_>> {
        let mut messages = Vec::<SpeakerMessage>::new();
        for TurnWithReplies { turn, before, call, after } in &self.conversation {
            let prompt = match turn.id == self.turn.id {
                true => turn.text.clone(),
                false => sanitize_and_truncate_line(&turn.text, CONTEXT_TURN_COLUMNS),
            };
            let create_reply =
                |content| SpeakerMessage { speaker: get_agent_name(turn.agent), turn_id: None, content };
            let [before, after] = [
                text::truncate_start(&sanitize_line(before), REPLY_COLUMNS),
                sanitize_and_truncate_line(after, REPLY_COLUMNS),
            ];
            // A short reply is both the `after` of one turn and the `before` of the next.
            if messages
                .iter()
                .rfind(|message| message.speaker == get_agent_name(turn.agent))
                .is_none_or(|reply| reply.content != before)
            {
                messages.push(create_reply(before));
            }
            // The plugin's skill passes the Markdown to a model, which must not receive tool input.
            if let Some(call) = call.as_ref().filter(|_| context.ui.format() != Format::Markdown) {
                let content = format_target_call(context, call);
                messages.push(SpeakerMessage { speaker: CALL_LABEL, turn_id: None, content });
            }
            messages.push(SpeakerMessage { speaker: "You", turn_id: Some(&turn.id), content: prompt });
            messages.push(create_reply(after));
            messages.retain(|message| !message.content.is_empty());
        }
        messages
    }

    fn format_source(&self, context: &App) -> String {
        let path = Path::new(&*self.turn.source.path);
        let suffix =
            if path == Path::new("-") || path.exists() { "" } else { " (deleted; the turn was kept)" };
        format!("{}:{}{suffix}", context.format_path(path), self.turn.source.line)
    }

    fn write_human(&self, context: &App, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{ACCENT}{}{ACCENT:#}  {}", self.turn.id, format_date_and_project(context, self.turn))?;
        writeln!(out, "{DIM}{}{DIM:#}\n", self.format_source(context))?;
        for SpeakerMessage { speaker, turn_id, content } in self.collect_messages(context) {
            let (style, marker, content) = match turn_id {
                None => (DIM, ' ', content),
                Some(id) if id == self.turn.id => (BOLD, '>', content),
                Some(id) => (Style::new(), ' ', format!("{content} ({id})")),
            };
            let mut label = format!("{marker} {speaker}");
            for line in text::wrap_lines(&content, context.ui.width().saturating_sub(10)) {
                writeln!(out, "{style}{label:<10}{line}{style:#}")?;
                label.clear();
            }
        }
        writeln!(out)
    }

    fn write_markdown(&self, context: &App, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "## `{}` {}\n",
            self.turn.id,
            escape_markdown(&format_date_and_project(context, self.turn))
        )?;
        writeln!(out, "{}\n", escape_markdown(&self.format_source(context)))?;
        self.collect_messages(context).iter().try_for_each(|SpeakerMessage { speaker, turn_id, content }| {
            let suffix = turn_id.map(|id| format!(" `{id}`")).unwrap_or_default();
            writeln!(out, "> **{speaker}:** {}{suffix}\n", escape_markdown(content))
        })
    }
}

/// One row of a listing: a turn, a fact or a rule.
pub struct ListingItem<'a> {
    pub project: &'a str,
    /// The text of the left column, such as the date and the channel.
    pub label: String,
    pub text: &'a str,
}

/// Writes `items` grouped by project, in the human or the Markdown format.
pub fn write_listing<'a>(
    context: &App,
    out: &mut dyn Write,
    items: impl Iterator<Item = ListingItem<'a>>,
) -> io::Result<()> {
    let (format, width) = (context.ui.format(), context.ui.width());
    let mut projects = BTreeMap::<_, Vec<_>>::new();
    items.for_each(|item| projects.entry(item.project).or_default().push(item));
    for (project, items) in projects {
        let heading = context.format_project(project);
        if format == Format::Markdown {
            writeln!(out, "## {}\n", escape_markdown(&heading))?;
            for item in items {
                writeln!(out, "- *{}* {}", sanitize_line(&item.label), escape_markdown(item.text))?;
            }
        } else {
            writeln!(out, "{BOLD}{heading}{BOLD:#}")?;
            let label_width = items.iter().map(|item| display_width(&item.label)).max().unwrap_or(0);
            for mut item in items {
                for line in text::wrap_lines(item.text, width.saturating_sub(label_width + 4).max(20)) {
                    writeln!(out, "  {DIM}{}{DIM:#}  {line}", text::pad_to_width(&item.label, label_width))?;
                    item.label.clear();
                }
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
