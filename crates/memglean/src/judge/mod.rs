//! A language model as an optional judge. This is the only module that sends text anywhere, and it sends none
//! without consent.
//!
//! There are five kinds of request: `triage` selects statements from turns, and `rewrite` relates candidates and
//! writes their text. For the audit, `compare` checks saved memories, and `follow_up` classifies the turns typed
//! after a rule was saved. `guard_draft` writes a matcher for a rule. The ledger caches each verdict.

mod backend;
mod compare;
mod follow_up;
mod guard_draft;
mod past_identities;
mod prompt;
mod rewrite;
mod rewrite_verdict;
mod settings;
mod shortlist;
mod triage;

use std::cell::Cell;
use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub use self::backend::ClaudeBackend;
use self::backend::{Request, RetryPolicy, send_requests};
pub use self::compare::{
    ComparedText, ComparedTextIndex, ComparisonFinding, MAX_SENTENCE_COLUMNS, MemoryRelation,
    ProjectMemoryTexts,
};
pub use self::follow_up::{FollowUpPair, FollowUpVerdicts};
pub use self::guard_draft::GuardVerdict;
pub use self::past_identities::list_past_identities;
use self::prompt::{InvalidVerdictCounts, JudgeResponse, PromptTemplate};
pub use self::prompt::{sanitize_model_text, serialize_prompt};
pub use self::rewrite::load_rewrite_verdict;
pub use self::rewrite_verdict::RewriteVerdict;
pub use self::settings::JudgeArgs;
use self::settings::{JudgeSettings, is_spawned_by_judge};
pub use self::triage::{KeptStatement, TriagePromptEntry, TriageState};
use crate::config::{JudgeConfig, JudgeConsentState};
use crate::environment::Context;
use crate::error::{Error, ErrorKind, WithHint, create_error, rewrite_error_message};
use crate::events::{ConsentRequest, WarningKind};
use crate::hint::Hint;
use crate::storage::ledger::Ledger;
use crate::text::{format_count, sanitize_line};

const REQUEST_LOG_FILE: &str = "sent.jsonl";

/// A backend, and the consent and token count of one run.
pub struct Judge<'a> {
    context: &'a Context,
    settings: JudgeSettings,
    /// The user has approved this run, regardless of its size.
    is_run_approved: Cell<bool>,
    /// Consent requests are granted without asking.
    assume_yes: bool,
    /// `config.toml` records consent to runs within the token budget.
    has_standing_consent: bool,
    /// The judge comes from standing consent, and the caller did not name one.
    is_implicit: bool,
    /// The status message for standing consent has been emitted.
    is_announced: Cell<bool>,
    spent_token_count: Cell<usize>,
}

impl<'a> Judge<'a> {
    /// With `assume_yes`, the judge sends without requesting consent.
    pub fn new(context: &'a Context, config: &JudgeConfig, assume_yes: bool) -> Result<Self> {
        Ok(Self {
            context,
            settings: JudgeSettings::from_config(context, config)?,
            is_run_approved: Cell::new(false),
            assume_yes,
            has_standing_consent: false,
            is_implicit: false,
            is_announced: Cell::new(false),
            spent_token_count: Cell::new(0),
        })
    }

    /// `None` if `args.judge` is `None`. Nothing is sent yet.
    pub fn from_args(context: &'a Context, args: &JudgeArgs) -> Result<Option<Self>> {
        let create_judge = |_| Self::new(context, &args.override_config(&context.config.judge)?, args.yes);
        args.judge.as_ref().map(create_judge).transpose()
    }

    /// For an interactive run: the judge of `args`, or else the one with standing consent.
    pub fn from_args_or_consent(context: &'a Context, args: &JudgeArgs) -> Result<Option<Self>> {
        let config = &context.config.judge;
        if let Some(judge) = Self::from_args(context, args)? {
            let has_standing_consent = args.override_config(config)?.consent() == JudgeConsentState::Given;
            return Ok(Some(Self { has_standing_consent, ..judge }));
        }
        Ok(match config.consent() {
            JudgeConsentState::Given if !is_spawned_by_judge() => (Self::new(context, config, args.yes))
                .map(|judge| Self { has_standing_consent: true, is_implicit: true, ..judge })
                .map_err(|error| warn_offline_fallback(context, error))
                .ok(),
            JudgeConsentState::Lapsed => {
                let message = "[judge] in config.toml has changed since you agreed to it, so nothing is sent";
                context.emit_warning(WarningKind::Judge, message);
                context.emit_hint("run `memglean setup` to agree again");
                None
            }
            _ => None,
        })
    }

    /// The value of `judged_by` in this judge's proposals.
    pub fn model(&self) -> &str {
        &self.settings.model
    }

    /// The backend's part of each cache key.
    pub fn identity(&self) -> String {
        self.settings.backend.identity()
    }

    /// The recipient of the text, as a consent request displays it.
    pub fn destination(&self) -> String {
        sanitize_line(&self.context.masker.mask(&self.settings.backend.destination()))
    }

    /// The destination of `config`, or the error that makes it unusable.
    pub fn describe_destination(context: &Context, config: &JudgeConfig) -> String {
        Judge::new(context, config, false)
            .map_or_else(|error| format!("unusable: {error:#}"), |judge| judge.destination())
    }

    /// Converts the failure of an implicit judge into a warning and `None`, so that the command continues offline.
    pub fn downgrade_error_to_warning<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if self.is_implicit => {
                warn_offline_fallback(self.context, error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Sends one request without turns, to detect a missing login, key or model.
    pub fn check_connection(&self) -> Result<()> {
        Ledger::open_or_create(&self.context.state_dir)?;
        self.is_run_approved.set(true);
        let empty_prompt = r#"{"turns":[]}"#.to_owned();
        self.send_prompts::<IgnoredAny>(&PromptTemplate::triage(), vec![empty_prompt], |_, _| Ok(()))
    }

    /// Reports the size and destination of `prompts`, which `content` describes, and fails unless existing
    /// consent covers them or the user grants it.
    fn request_consent(
        &self,
        content: impl Display,
        template: &PromptTemplate,
        prompts: &[String],
    ) -> Result<()> {
        if prompts.is_empty() || self.is_run_approved.get() {
            return Ok(());
        }
        let (token_count, spent_count) =
            (template.estimate_request_tokens(prompts), self.spent_token_count.get());
        let (size, destination) = (format_token_estimate(token_count), self.destination());
        if self.has_standing_consent && spent_count + token_count <= self.settings.token_budget {
            if !self.is_announced.replace(true) {
                self.context.emit_status(format_args!("Sending {content} ({size}) to {destination}."));
            }
            return Ok(());
        }
        let (requests, note) = (format_count(prompts.len(), "request"), template.consent_note);
        let mut summary = format!(
            "The judge will send {content} ({size}, in {requests}, secrets masked) to {destination}.{note}"
        );
        let mut hint = Hint::OmitJudge;
        if self.has_standing_consent {
            let budget = format_count(self.settings.token_budget, "token");
            summary += &format!(" That takes this run past its budget of {budget}.");
            hint = Hint::NarrowHistoryOrRaiseBudget;
        }
        let request = ConsentRequest::SendText { destination, token_count };
        let question = format!("{summary}\nSend them?");
        let answer = if self.assume_yes { None } else { self.context.request_consent(request, question) };
        if answer.is_none() {
            self.context.emit_status(summary);
        }
        let outcome = if spent_count == 0 { "nothing was sent" } else { "nothing more was sent" };
        match answer.or(self.assume_yes.then_some(true)) {
            Some(true) => {
                self.is_run_approved.set(true);
                Ok(())
            }
            Some(false) => Err(create_error(ErrorKind::ConsentDenied, outcome, hint)),
            None => Err(create_error(
                ErrorKind::ConsentDenied,
                format!("there is no terminal to ask on, so {outcome}"),
                Hint::GrantConsent,
            )),
        }
    }

    /// Runs `pass` with its own consent request or status message, because what the user approved for another pass
    /// does not describe its content. The token budget is shared.
    fn run_with_separate_consent<T>(&self, pass: impl FnOnce() -> T) -> T {
        let (was_approved, was_announced) = (self.is_run_approved.take(), self.is_announced.take());
        let output = pass();
        self.is_run_approved.set(was_approved);
        self.is_announced.set(was_announced);
        output
    }

    /// Sends `prompts`, and calls `on_response` with the index and the verdicts of each as they arrive.
    fn send_prompts<V: DeserializeOwned>(
        &self,
        template: &PromptTemplate,
        prompts: Vec<String>,
        mut on_response: impl FnMut(usize, JudgeResponse<V>) -> Result<()>,
    ) -> Result<()> {
        // Checked here too, so that no request depends on the caller's estimate for its consent.
        self.request_consent("more text of the same kind", template, &prompts)?;
        self.spent_token_count.update(|count| count + template.estimate_request_tokens(&prompts));
        let (context, backend, destination) = (self.context, &*self.settings.backend, self.destination());
        let send_request = |request: &Request| {
            if context.event_handler.is_cancelled() {
                return Err(anyhow::anyhow!("the run was cancelled").into());
            }
            log_request(context, &destination, template.estimate_request_tokens(&[&request.prompt]))?;
            backend.send_request(request)
        };
        let report_progress = context.event_handler.start_progress(template.label, Some("requests"));
        let requests: Vec<_> = prompts
            .into_iter()
            .map(|prompt| template.build_request(prompt, backend.format_instruction()))
            .collect();
        let mut completed_count = 0;
        let retry_policy = if self.is_implicit { RetryPolicy::SHORT } else { RetryPolicy::FULL };
        let result =
            send_requests(&send_request, &requests, self.settings.job_count, retry_policy, |response| {
                if let Some((index, response)) = response {
                    on_response(index, JudgeResponse::parse(response)?)?;
                    completed_count += 1;
                }
                report_progress(completed_count, requests.len() as u64);
                Ok(())
            });
        drop(report_progress);
        if result.is_err() && completed_count > 0 {
            let progress = format!("{completed_count} of {} requests", requests.len());
            context.emit_status(format_args!(
                "{progress} completed and are cached; the same command resumes from there."
            ));
        }
        // The message may quote the judge's output.
        let mask_error = |error| rewrite_error_message(&error, |message| context.masker.mask(message).into());
        result.map_err(mask_error).context("the judge failed")
    }

    /// Returns `result` after a warning about any invalid verdicts. Without a valid verdict they are an error,
    /// so that the pass is not mistaken for an empty result.
    fn report_invalid_verdicts(
        &self,
        result: Result<()>,
        invalid_counts: InvalidVerdictCounts,
        has_valid_verdict: bool,
    ) -> Result<()> {
        let Some(summary) = invalid_counts.format_summary() else { return result };
        if has_valid_verdict || result.is_err() {
            self.context.emit_warning(WarningKind::Judge, summary);
            return result;
        }
        let hint =
            "the model must use the prompt's ids and copy quotes exactly; run again, or try a larger model";
        Err(create_error(ErrorKind::Judge, format!("the judge gave no valid verdict; {summary}"), hint))
    }

    /// Warns that the responses omitted `missing_count` entries, each of which is a `noun`.
    fn warn_missing_verdicts(&self, missing_count: usize, noun: &str) {
        if missing_count > 0 {
            let entries = format_count(missing_count, noun);
            let message =
                format!("the judge returned no verdict for {entries}; the next run sends them again");
            self.context.emit_warning(WarningKind::Judge, message);
        }
    }
}

fn warn_offline_fallback(context: &Context, error: anyhow::Error) {
    let error = Error(error);
    context.emit_warning(WarningKind::Judge, format_args!("{error}; continuing offline"));
    error.hint().into_iter().for_each(|hint| context.emit_hint(hint));
}

/// Rounds `token_count` up to a multiple of 100, as in "about 1,300 tokens".
pub fn format_token_estimate(token_count: usize) -> String {
    format!(
        "about {}",
        format_count(token_count.checked_next_multiple_of(100).unwrap_or(token_count), "token")
    )
}

/// One line of the request log, or the total for one destination. It contains none of the text that was sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestLogEntry {
    /// The model and its address or command.
    pub to: String,
    /// Number of requests.
    pub requests: usize,
    /// Estimated number of tokens sent.
    pub tokens: usize,
    /// Time of the latest request.
    pub last: Timestamp,
}

/// Appends to the request log. It is called before the request, so that every request is logged.
fn log_request(context: &Context, destination: &str, tokens: usize) -> Result<()> {
    let path = context.state_dir.join(REQUEST_LOG_FILE);
    let entry =
        RequestLogEntry { to: destination.to_owned(), requests: 1, tokens, last: context.read_clock() };
    let line = serde_json::to_string(&entry)? + "\n";
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // A single write keeps the lines of concurrent threads and processes from interleaving.
    (options.append(true).create(true).open(&path).and_then(|mut file| file.write_all(line.as_bytes())))
        .with_context(|| format!("cannot write {}", path.display()))
        .with_hint("check the free disk space, or set MEMGLEAN_HOME to a writable directory")
}

/// Sums the request log by destination, in order of first use.
pub fn load_request_totals(context: &Context) -> Vec<RequestLogEntry> {
    let path = context.state_dir.join(REQUEST_LOG_FILE);
    let bytes = fs::read(&path).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            context.emit_warning(WarningKind::Judge, format_args!("cannot read {}: {error}", path.display()));
        }
        Vec::new()
    });
    let mut totals: Vec<RequestLogEntry> = Vec::new();
    for entry in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<RequestLogEntry>) {
        match totals.iter_mut().find(|total| total.to == entry.to) {
            Some(total) => {
                total.requests = total.requests.saturating_add(entry.requests);
                total.tokens = total.tokens.saturating_add(entry.tokens);
                total.last = total.last.max(entry.last);
            }
            None => totals.push(entry),
        }
    }
    totals
}
