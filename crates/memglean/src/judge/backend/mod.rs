//! The transports to a model, each of which turns a request into a JSON response, with concurrency and retries.

mod billing;
#[cfg(feature = "http")]
mod http;
mod process;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::billing::find_billed_credential;
#[cfg(feature = "http")]
pub use self::http::{ChatEndpoint, HttpBackend};
pub use self::process::{ClaudeBackend, CommandBackend, RECURSION_GUARD_VARIABLE};
use crate::error::{ErrorKind, create_error};
use crate::hint::Hint;
use crate::text;

/// Far above the size of any valid response.
const MAX_RESPONSE_BYTES: u64 = 8 << 20;
const DEFAULT_JOB_COUNT: usize = 4;
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub trait Backend: Sync {
    /// The recipient of the text, as a consent request displays it.
    fn destination(&self) -> String;

    /// The settings that select the model. They are part of each cache key.
    fn identity(&self) -> String;

    /// Whether the system prompt, the prompt and the response may have to fit 4,096 tokens, as in Ollama.
    fn has_short_context(&self) -> bool {
        false
    }

    /// Maximum estimated tokens in the entries of one prompt.
    fn max_batch_tokens(&self) -> usize {
        if self.has_short_context() { 2000 } else { 8000 }
    }

    /// The number of concurrent requests, unless it is configured.
    fn default_job_count(&self) -> usize {
        DEFAULT_JOB_COUNT
    }

    /// The last sentence of the system prompt, which says how to return the verdicts.
    fn format_instruction(&self) -> &'static str {
        "Answer with one JSON object and nothing else."
    }

    fn send_request(&self, request: &Request) -> Result<Value, RequestError>;
}

/// One request. It serializes to the JSON that a judge command reads.
#[derive(Debug, Serialize)]
pub struct Request {
    pub system: String,
    pub prompt: String,
    pub schema: Box<RawValue>,
}

#[derive(Debug)]
pub enum RequestError {
    /// A timeout, a rate limit or a server error. `retry_after` is the delay that the server requested.
    Transient { error: anyhow::Error, retry_after: Option<Duration> },
    /// A retry would fail in the same way.
    Permanent(anyhow::Error),
}

impl From<anyhow::Error> for RequestError {
    fn from(error: anyhow::Error) -> Self {
        Self::Permanent(error)
    }
}

impl RequestError {
    fn from_timeout(timeout: Duration) -> Self {
        let message = format!("the request timed out after {} s", timeout.as_secs());
        Self::Transient {
            error: create_error(ErrorKind::Judge, message, Hint::IncreaseJudgeTimeout),
            retry_after: None,
        }
    }

    /// A usage limit lasts for hours, unlike a rate limit with the same HTTP status.
    fn from_usage_limit(message: String) -> Self {
        Self::Permanent(create_error(
            ErrorKind::Judge,
            message,
            "run again when the usage limit resets, or raise it",
        ))
    }

    /// Classifies an HTTP `status`. `hint` applies to a permanent error.
    fn from_status(status: u16, message: String, retry_after: Option<Duration>, hint: Hint) -> Self {
        match status {
            429 => Self::Transient {
                error: create_error(ErrorKind::Judge, message, Hint::ReduceJudgeJobs),
                retry_after,
            },
            408 | 500..=599 => Self::Transient {
                error: create_error(ErrorKind::Judge, message, "try again later"),
                retry_after,
            },
            _ => Self::Permanent(create_error(ErrorKind::Judge, message, hint)),
        }
    }
}

/// Parses the JSON in a model's `output`, where it may follow a thinking block or be inside a code fence.
fn extract_json(output: &str) -> Result<Value> {
    let response = output.rsplit_once("</think>").map_or(output, |(_, response)| response);
    let parse_first_object = |text: &str| {
        let start = text.find('{')?;
        serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok()
    };
    let parsed = serde_json::from_str(output)
        .ok()
        .or_else(|| parse_first_object(response))
        .or_else(|| parse_first_object(output));
    parsed.ok_or_else(|| {
        let hint = "the judge must return one JSON object that fits the schema; try a larger model";
        create_error(ErrorKind::Judge, format!("the response is not JSON: {}", truncate_output(output)), hint)
    })
}

/// Shortens a judge's `output` for an error message. Masking comes first, because truncation could split a secret.
pub fn truncate_output(output: &str) -> String {
    let line = text::sanitize_line(&memglean_core::secrets::Masker::default().mask(output));
    if line.is_empty() { "(nothing)".to_owned() } else { text::truncate_end(&line, 300) }
}

/// Makes one attempt at a request.
pub type SendFunction<'a> = &'a (dyn Fn(&Request) -> Result<Value, RequestError> + Sync);

/// The limits on retrying a transient error.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    max_attempt_count: u32,
    max_delay: Duration,
}

impl RetryPolicy {
    /// A `Retry-After` above one minute indicates an exhausted quota, and the run can be resumed later.
    pub const FULL: Self = Self { max_attempt_count: 4, max_delay: Duration::from_secs(60) };
    /// For an implicit judge, so that the offline fallback is not delayed by minutes.
    pub const SHORT: Self = Self { max_attempt_count: 2, max_delay: Duration::from_secs(10) };
}

/// Sends `requests` on `job_count` threads. Calls `on_response` on this thread with each index and response, and
/// with `None` at each poll. After a failure no request starts, but those in flight are billed and so delivered.
pub fn send_requests(
    send: SendFunction,
    requests: &[Request],
    job_count: usize,
    retry_policy: RetryPolicy,
    mut on_response: impl FnMut(Option<(usize, Value)>) -> Result<()>,
) -> Result<()> {
    let (next_index, is_stopped) = (&AtomicUsize::new(0), &AtomicBool::new(false));
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, job_count.min(requests.len())) {
            scope.spawn(move || {
                while !is_stopped.load(Ordering::Relaxed) {
                    let index = next_index.fetch_add(1, Ordering::Relaxed);
                    let Some(request) = requests.get(index) else { break };
                    let Some(response) =
                        send_with_retries(send, request, retry_policy, is_stopped).transpose()
                    else {
                        break;
                    };
                    is_stopped.fetch_or(response.is_err(), Ordering::Relaxed);
                    if sender.send(response.map(|response| (index, response))).is_err() {
                        break;
                    }
                }
            });
        }
        let mut result = Ok(());
        loop {
            let step = match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(response) => response.and_then(|response| on_response(Some(response))),
                Err(RecvTimeoutError::Timeout) => on_response(None),
                Err(RecvTimeoutError::Disconnected) => return result,
            };
            is_stopped.fetch_or(step.is_err(), Ordering::Relaxed);
            result = result.and(step);
        }
    })
}

/// `None` if `is_stopped` was set during a backoff.
fn send_with_retries(
    send: SendFunction,
    request: &Request,
    retry_policy: RetryPolicy,
    is_stopped: &AtomicBool,
) -> Result<Option<Value>> {
    let mut attempt_count = 0;
    loop {
        let backoff = INITIAL_BACKOFF * 2u32.pow(attempt_count);
        attempt_count += 1;
        let (error, delay) = match send(request) {
            Ok(response) => return Ok(Some(response)),
            Err(RequestError::Permanent(error)) => return Err(error),
            Err(RequestError::Transient { error, retry_after }) => (error, retry_after.unwrap_or(backoff)),
        };
        if attempt_count == retry_policy.max_attempt_count {
            return Err(error.context(format!("gave up after {attempt_count} attempts")));
        } else if delay > retry_policy.max_delay {
            return Err(error.context(format!("the server requested a retry delay of {} s", delay.as_secs())));
        }
        let deadline = Instant::now() + delay;
        while Instant::now() < deadline && !is_stopped.load(Ordering::Relaxed) {
            thread::sleep(POLL_INTERVAL);
        }
        if is_stopped.load(Ordering::Relaxed) {
            return Ok(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn extract_json_skips_surrounding_text() {
        let response = json!({"verdicts": [{"quote": "drop </think> tags"}]});
        for text in [
            format!("{response}"),
            format!("\u{feff}{response}\r\n"),
            format!("Here it is:\n```json\n{response}\n```\nAnything else?"),
        ] {
            assert_eq!(extract_json(&text).unwrap(), response, "{text}");
        }
        assert_eq!(
            extract_json("<think>{maybe}</think>\n{\"verdicts\":[]}").unwrap(),
            json!({"verdicts": []})
        );
    }

    #[test]
    fn extract_json_rejects_truncated_json() {
        let error = extract_json(r#"{"verdicts":[{"id":1,"keep":true},{"id":"#).unwrap_err();
        assert!(error.to_string().starts_with("the response is not JSON: {\"verdicts\""), "{error}");
        assert_eq!(extract_json(" ").unwrap_err().to_string(), "the response is not JSON: (nothing)");
    }
}
