//! A mock of the Messages API on loopback, whose model makes scripted tool calls.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

/// The model's behavior in the conversation that starts with `prompt`: one of `tool_calls` per request, then a reply.
pub struct Script {
    pub prompt: &'static str,
    pub tool_calls: Vec<(&'static str, Value)>,
}

pub struct MockApi {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl MockApi {
    pub fn start(scripts: Vec<Script>) -> Self {
        Self::start_with_error(scripts, None)
    }

    /// `error_head` is the HTTP status and any headers of an error response to every request.
    pub fn start_with_error(scripts: Vec<Script>, error_head: Option<&'static str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, scripts) = (Arc::clone(&api.requests), Arc::new(scripts));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, scripts) = (Arc::clone(&requests), Arc::clone(&scripts));
                thread::spawn(move || serve_request(stream, &scripts, error_head, &requests));
            }
        });
        api
    }

    pub fn list_requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    /// The tool results that the model had received at the end of the conversation that starts with `prompt`.
    pub fn list_tool_results(&self, prompt: &str) -> Vec<Value> {
        let requests = self.list_requests();
        let results =
            requests.iter().filter(|request| starts_with_prompt(request, prompt)).map(extract_tool_results);
        results.max_by_key(Vec::len).unwrap_or_default()
    }
}

fn starts_with_prompt(request: &Value, prompt: &str) -> bool {
    request["messages"][0]["content"].to_string().contains(prompt)
}

fn extract_tool_results(request: &Value) -> Vec<Value> {
    let messages = request["messages"].as_array().into_iter().flatten();
    let blocks = messages.filter_map(|message| message["content"].as_array()).flatten();
    blocks.filter(|block| block["type"] == "tool_result").cloned().collect()
}

/// Returns `None` without a response if `stream` has no JSON body.
fn serve_request(
    mut stream: TcpStream,
    scripts: &[Script],
    error_head: Option<&str>,
    requests: &Mutex<Vec<Value>>,
) -> Option<()> {
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let length =
        head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    let request: Value = serde_json::from_reader(reader.take(length)).ok()?;
    let script = scripts.iter().find(|script| starts_with_prompt(&request, script.prompt));
    let tool_call = script.and_then(|script| script.tool_calls.get(extract_tool_results(&request).len()));
    let error = json!({"type": "error", "error": {"type": "api_error", "message": "mock"}});
    let (head, content_type, body) = match error_head {
        Some(head) => (head, "application/json", error.to_string()),
        None => ("200 OK", "text/event-stream", format_events(&request["model"], tool_call)),
    };
    requests.lock().unwrap().push(request);
    let headers =
        format!("connection: close\r\ncontent-type: {content_type}\r\ncontent-length: {}", body.len());
    write!(stream, "HTTP/1.1 {head}\r\n{headers}\r\n\r\n{body}").ok()
}

/// Returns the event stream of a message that has `tool_call`, or else a final text.
fn format_events(model: &Value, tool_call: Option<&(&str, Value)>) -> String {
    let id = fastrand::u64(..);
    let (block, delta, stop_reason) = match tool_call {
        Some((name, input)) => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Finished."}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage});
    [
        ("message_start", json!({"message": message})),
        ("content_block_start", json!({"index": 0, "content_block": block})),
        ("content_block_delta", json!({"index": 0, "delta": delta})),
        ("content_block_stop", json!({"index": 0})),
        ("message_delta", json!({"delta": {"stop_reason": stop_reason}, "usage": usage})),
        ("message_stop", json!({})),
    ]
    .map(|(kind, mut event)| {
        event["type"] = kind.into();
        format!("event: {kind}\ndata: {event}\n\n")
    })
    .concat()
}
