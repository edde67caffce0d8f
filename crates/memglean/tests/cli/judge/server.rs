//! A mock OpenAI-compatible server on loopback, which records requests and responds through a callback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::support::{CommandOutput, Sandbox};

/// A request that the server received.
#[derive(Clone)]
pub struct RecordedRequest {
    /// The 0-based order of arrival.
    pub index: usize,
    /// The request line and the headers.
    pub head: String,
    /// The unparsed body, which preserves the field order.
    pub raw_body: String,
    pub body: Value,
    /// The user message, parsed.
    pub prompt: Value,
}

#[derive(Clone)]
pub enum MockResponse {
    Verdicts(Vec<Value>),
    /// Arbitrary message text.
    Text(&'static str),
    /// A status with its headers, and a body.
    Raw(&'static str, String),
    /// Blocks until the client times out.
    NoResponse,
}

pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl MockServer {
    pub fn start(respond: impl Fn(&RecordedRequest) -> MockResponse + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        thread::spawn(move || {
            for (index, stream) in listener.incoming().enumerate() {
                let stream = stream.unwrap();
                let Some(request) = read_request(&stream, index) else { continue };
                requests.lock().unwrap().push(request.clone());
                write_response(stream, respond(&request));
            }
        });
        server
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<RecordedRequest> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// A command that runs `args` with this server as the judge.
    pub fn build_command(&self, sandbox: &Sandbox, args: &[&str]) -> std::process::Command {
        sandbox.build_command(&[args, &["--judge", &self.url, "--judge-model", "tiny"]].concat())
    }

    /// Runs `propose --yes` with `extra_arguments`.
    pub fn run_propose(&self, sandbox: &Sandbox, extra_arguments: &[&str]) -> CommandOutput {
        CommandOutput::from_command(self.build_command(sandbox, &["propose", "--yes"]).args(extra_arguments))
    }
}

/// `None` if the client disconnected before it sent the whole request.
pub fn read_request(stream: impl Read, index: usize) -> Option<RecordedRequest> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head).ok()? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    let raw_body =
        std::io::read_to_string(reader.take(length)).ok().filter(|text| text.len() as u64 == length)?;
    let body: Value = serde_json::from_str(&raw_body).unwrap();
    let prompt = serde_json::from_str(body["messages"][1]["content"].as_str().unwrap()).unwrap();
    Some(RecordedRequest { index, head, raw_body, body, prompt })
}

pub fn write_response(mut stream: impl Read + Write, response: MockResponse) {
    let completion = |text: &str| json!({"choices": [{"message": {"content": text}}]}).to_string();
    let (status, body) = match response {
        MockResponse::Verdicts(verdicts) => {
            ("200 OK", completion(&json!({"verdicts": verdicts}).to_string()))
        }
        MockResponse::Text(text) => ("200 OK", completion(text)),
        MockResponse::Raw(status, body) => (status, body),
        MockResponse::NoResponse => return drop(stream.read(&mut [0])),
    };
    // The write fails if the test has interrupted the client.
    let _ = write!(
        stream,
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
}

impl RecordedRequest {
    /// The prompt's list `name`, which is empty if the request is of another pass.
    pub fn get_list(&self, name: &str) -> Vec<Value> {
        self.prompt[name].as_array().cloned().unwrap_or_default()
    }

    /// The `id` or `ref` of the first prompt entry that contains `text`, or 0.
    pub fn find_entry_number(&self, text: &str) -> Value {
        let entries = self.prompt.as_object().unwrap().values().flat_map(|list| list.as_array().unwrap());
        let mut matching_entries = entries.filter(|entry| entry.to_string().contains(text));
        matching_entries
            .next()
            .and_then(|entry| entry.get("id").or(entry.get("ref")))
            .cloned()
            .unwrap_or(json!(0))
    }

    /// Keeps each turn that lacks "failing test", and rewrites each candidate as "Rule: QUOTE".
    /// `get_overrides` maps a candidate's quote to extra verdict fields.
    pub fn respond_with_overrides(&self, get_overrides: impl Fn(&str) -> Value) -> MockResponse {
        let build_triage_verdict = |turn: Value| {
            let keep = !turn["text"].as_str().unwrap().contains("failing test");
            json!({"id": turn["id"], "keep": keep, "type": "feedback", "quote": turn["text"]})
        };
        let build_rewrite_verdict = |candidate: Value| {
            let quote = candidate["quotes"][0].as_str().unwrap();
            let mut verdict = json!({"id": candidate["id"], "keep": true, "rule": format!("Rule: {quote}")});
            verdict
                .as_object_mut()
                .unwrap()
                .extend(get_overrides(quote).as_object().cloned().unwrap_or_default());
            verdict
        };
        let (turns, candidates) =
            (self.get_list("turns").into_iter(), self.get_list("candidates").into_iter());
        MockResponse::Verdicts(
            turns.map(build_triage_verdict).chain(candidates.map(build_rewrite_verdict)).collect(),
        )
    }

    pub fn respond_with_defaults(&self) -> MockResponse {
        self.respond_with_overrides(|_| Value::Null)
    }
}
