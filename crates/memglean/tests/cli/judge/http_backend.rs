//! The HTTP backend: differences between servers, proxies, TLS, retries and errors.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use serde_json::{Value, json};

use super::create_history;
use super::server::{self, MockResponse, MockServer, RecordedRequest};
use crate::support::{CommandOutput, Sandbox};

/// The default verdicts for `request`, as message text.
fn build_response_text(request: &RecordedRequest) -> String {
    let MockResponse::Verdicts(verdicts) = request.respond_with_defaults() else { unreachable!() };
    json!({"verdicts": verdicts}).to_string()
}

/// Starts a loopback listener that passes each connection to `serve`, and returns its port.
fn start_listener(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, serve) = (listener.local_addr().unwrap().port(), Arc::new(serve));
    thread::spawn(move || {
        for (stream, serve) in listener.incoming().zip(std::iter::repeat(serve)) {
            thread::spawn(move || serve(stream.unwrap()));
        }
    });
    port
}

#[test]
fn request_omits_temperature_and_max_items_and_keeps_schema_order() {
    let server = MockServer::start(RecordedRequest::respond_with_defaults);
    server.run_propose(&create_history(), &[]).assert_success();
    let requests = server.take_requests();
    for request in &requests {
        assert!(request.body.get("temperature").is_none() && !request.raw_body.contains("maxItems"));
        assert_eq!(request.body["max_tokens"], 8192);
        assert!(request.body["messages"][0]["content"].to_string().contains("one JSON object"));
    }
    let format = requests[1].raw_body.split_once("\"response_format\"").unwrap().1;
    let offsets = ["id", "keep", "rule", "why", "how_to_apply"]
        .map(|field| format.find(&format!("\"{field}\":")).unwrap());
    assert!(offsets.is_sorted(), "{format}");
}

#[test]
fn schema_rejection_falls_back_to_json_object() {
    let server = MockServer::start(|request| {
        match request.body["response_format"] == json!({"type": "json_object"}) {
            true => request.respond_with_defaults(),
            false => MockResponse::Raw(
                "400 Bad",
                json!({"error": {"message": "no such response_format"}}).to_string(),
            ),
        }
    });
    assert_eq!(server.run_propose(&create_history(), &[]).assert_success().parse_rows().len(), 2);
    assert_eq!(server.take_requests().len(), 3);
}

#[test]
fn rejected_response_formats_and_max_tokens_are_omitted() {
    let server = MockServer::start(|request| {
        match ["response_format", "max_tokens"].into_iter().find(|&field| request.body.get(field).is_some()) {
            Some(field) => {
                MockResponse::Raw("400 Bad", json!({"error": format!("unsupported: {field}")}).to_string())
            }
            None => request.respond_with_defaults(),
        }
    });
    assert_eq!(server.run_propose(&create_history(), &[]).assert_success().parse_rows().len(), 2);
    assert_eq!(server.take_requests().len(), 5);
}

#[test]
fn reasoning_is_disabled_unless_server_rejects_reasoning_effort() {
    for (status, message) in
        [("400 Bad", "unknown field: reasoning_effort"), ("500 Error", "invalid think value")]
    {
        let server = MockServer::start(move |request| match request.body.get("reasoning_effort") {
            Some(_) => MockResponse::Raw(status, json!({"error": message}).to_string()),
            None => request.respond_with_defaults(),
        });
        assert_eq!(server.run_propose(&create_history(), &[]).assert_success().parse_rows().len(), 2);
        let requests = server.take_requests();
        let efforts =
            Vec::from_iter(requests.iter().map(|request| request.body["reasoning_effort"].as_str()));
        assert_eq!(efforts, [Some("none"), None, None]);
    }
}

#[test]
fn local_requests_and_their_verdicts_fit_4096_tokens() {
    const VERDICT_TOKENS: usize = 120;
    let sandbox = Sandbox::new();
    let instructions =
        (0..150).map(|number| format!("- Always run check{number} before a release of package{number}\n"));
    sandbox.write("src/shop/CLAUDE.md", String::from_iter(instructions));
    let filler = "這週的進度大致正常。".repeat(12);
    let long_turn =
        (0..30).map(|number| format!("以後第 {number} 號服務一律不要直接部署到正式環境。\n\n{filler}\n\n"));
    sandbox.create_session("shop", "2026-11-02").append_user(&String::from_iter(long_turn));
    let subjects = "tabs yarn jquery docker redis lodash moment webpack grunt sass mongo kafka nginx perl";
    subjects.split(' ').fold(sandbox.create_session("shop", "2026-11-03"), |session, subject| {
        session.append_assistant("Done.").append_user(&format!("Never use {subject}"))
    });
    let server = MockServer::start(|request| match &request.get_list("turns")[..] {
        [] => request.respond_with_defaults(),
        turns => {
            MockResponse::Verdicts(turns.iter().map(|turn| json!({"id": turn["id"], "keep": true})).collect())
        }
    });
    server.run_propose(&sandbox, &[]).assert_success();
    let requests = server.take_requests();
    for request in &requests {
        let text = String::from_iter(
            [0, 1].map(|index| request.body["messages"][index]["content"].as_str().unwrap()),
        );
        let prompt_tokens =
            text.chars().map(|letter| if letter.is_ascii() { 1 } else { 4 }).sum::<usize>() / 4;
        let response_tokens = request.get_list("candidates").len() * VERDICT_TOKENS;
        // The margin covers the error of the estimate.
        assert!(prompt_tokens + response_tokens <= 3700, "{prompt_tokens} + {response_tokens}");
    }
    assert!(requests.iter().flat_map(|request| request.get_list("candidates")).count() > 10);
}

#[test]
fn error_body_with_status_200_is_an_error() {
    let answer = |body: Value| MockResponse::Raw("200 OK\r\nretry-after: 0", body.to_string());
    let server = MockServer::start(move |request| match request.index {
        0 => answer(json!({"error": {"code": 429, "message": "slow down"}})),
        1 => {
            answer(json!({"choices": [{"error": {"message": "provider gone"}, "message": {"content": "{"}}]}))
        }
        _ => request.respond_with_defaults(),
    });
    assert_eq!(server.run_propose(&create_history(), &[]).assert_success().parse_rows().len(), 2);

    let server =
        MockServer::start(move |_| answer(json!({"error": {"code": "402", "message": "no credit"}})));
    server.run_propose(&create_history(), &[]).assert_exit_code(1).assert_stderr_contains("402: no credit");
    assert_eq!(server.take_requests().len(), 1);
}

#[test]
fn response_is_read_from_reasoning_and_content_parts() {
    let messages: [fn(String) -> Value; 2] = [
        |text| json!({"content": null, "reasoning": text}),
        |text| {
            let (start, end) = text.split_at(5);
            let parts = [start, end].map(|text| json!({"type": "text", "text": text}));
            json!({"content": [{"type": "thinking", "thinking": "{}"}, parts[0], parts[1]]})
        },
    ];
    for message in messages {
        let server = MockServer::start(move |request| {
            MockResponse::Raw(
                "200 OK",
                json!({"choices": [{"message": message(build_response_text(request))}]}).to_string(),
            )
        });
        assert_eq!(server.run_propose(&create_history(), &[]).assert_success().parse_rows().len(), 2);
    }
}

#[test]
fn local_server_requests_are_sequential() {
    let busy = std::sync::Mutex::new(());
    let port = start_listener(move |stream| {
        let request = server::read_request(&stream, 0).unwrap();
        let is_free =
            busy.try_lock().map(|_held| thread::sleep(std::time::Duration::from_millis(100))).is_ok();
        server::write_response(
            stream,
            if is_free {
                request.respond_with_defaults()
            } else {
                MockResponse::Raw("409 Busy", String::new())
            },
        );
    });
    let url = format!("http://127.0.0.1:{port}");
    create_history()
        .run(&["propose", "--yes", "--judge", &url, "--judge-model", "tiny", "--judge-batch", "1"])
        .assert_success();
}

#[test]
fn http_url_uses_http_proxy_variable() {
    let proxy = start_listener(|stream| {
        let request = server::read_request(&stream, 0).unwrap();
        assert!(request.head.starts_with("POST http://llm.test/v1/chat/completions "), "{}", request.head);
        server::write_response(stream, request.respond_with_defaults());
    });
    let (sandbox, other) = (create_history(), start_listener(drop));
    let mut command =
        sandbox.build_command(&["propose", "--yes", "--judge", "http://llm.test", "--judge-model", "tiny"]);
    command.env("http_proxy", format!("http://127.0.0.1:{proxy}"));
    command.env("HTTPS_PROXY", format!("http://127.0.0.1:{other}"));
    command.env("all_proxy", format!("socks5h://127.0.0.1:{other}"));
    assert_eq!(CommandOutput::from_command(&mut command).assert_success().parse_rows().len(), 2);
}

/// On other platforms, `SSL_CERT_FILE` does not select the trust store.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs openssl"]
fn private_certificate_authority_from_system_store_is_trusted() {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    let sandbox = create_history();
    let issue_certificate = |name: &str, more: &str| {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let line = format!("req -x509 {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}");
        let mut openssl = std::process::Command::new("openssl");
        CommandOutput::from_command(openssl.args(line.split_whitespace()).current_dir(&sandbox.home))
            .assert_success();
        sandbox.home.join(format!("{name}.pem"))
    };
    let (ours, another) = (issue_certificate("ours", ""), issue_certificate("another", ""));
    let uses = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let certificate = issue_certificate("server", &format!("-CA ours.pem -CAkey ours.key {uses}"));
    let key = PrivateKeyDer::from_pem_file(certificate.with_extension("key")).unwrap();
    let certificate = CertificateDer::from_pem_file(certificate).unwrap();
    #[expect(deprecated, reason = "the provider that the program uses")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
    let port = start_listener(move |mut stream| {
        let mut connection = ServerConnection::new(Arc::clone(&config)).unwrap();
        if connection.complete_io(&mut stream).is_ok() {
            let mut stream = StreamOwned::new(connection, stream);
            let response = server::read_request(&mut stream, 0).unwrap().respond_with_defaults();
            server::write_response(stream, response);
        }
    });
    let url = format!("https://127.0.0.1:{port}");
    let run_with_authority = |authority| {
        let mut command =
            sandbox.build_command(&["propose", "--yes", "--judge", &url, "--judge-model", "tiny"]);
        CommandOutput::from_command(command.env("SSL_CERT_FILE", authority))
    };
    run_with_authority(another).assert_exit_code(1).assert_stderr_contains("trust store");
    assert_eq!(run_with_authority(ours).assert_success().parse_rows().len(), 2);
}

#[test]
fn rate_limits_server_errors_and_timeouts_are_retried() {
    let server = MockServer::start(|request| match request.index {
        0 => MockResponse::Raw("429 Too Many Requests\r\nretry-after: 0", String::new()),
        1 => MockResponse::Raw("503 Service Unavailable\r\nretry-after: 0", String::new()),
        3 => MockResponse::NoResponse,
        _ => request.respond_with_defaults(),
    });
    assert_eq!(
        server.run_propose(&create_history(), &["--judge-timeout", "2"]).assert_success().parse_rows().len(),
        2
    );
    assert_eq!(server.take_requests().len(), 5);
}

#[test]
fn retries_are_bounded() {
    let server =
        MockServer::start(|_| MockResponse::Raw("500 Oops\r\nretry-after: 0", "out of memory".into()));
    server
        .run_propose(&create_history(), &[])
        .assert_exit_code(1)
        .assert_stderr_contains("4 attempts")
        .assert_stderr_contains("HTTP 500: out of memory");
    assert_eq!(server.take_requests().len(), 4);

    let server =
        MockServer::start(|_| MockResponse::Raw("429 Too Many Requests\r\nretry-after: 3600", String::new()));
    server
        .run_propose(&create_history(), &[])
        .assert_exit_code(1)
        .assert_stderr_contains("a retry delay of 3600 s");
    assert_eq!(server.take_requests().len(), 1);
}

#[test]
fn permanent_failure_exits_1_without_retry() {
    let responses = [
        (MockResponse::Text("I cannot help with that."), "not JSON: I cannot help"),
        (MockResponse::Text(r#"{"answer": 42}"#), "does not fit the schema"),
        (MockResponse::Raw("200 OK", "<html>Welcome</html>".into()), "<html>Welcome"),
        (
            MockResponse::Raw("200 OK", json!({"choices": [{"finish_reason": "length"}]}).to_string()),
            "truncated",
        ),
        (
            MockResponse::Raw("429 No", json!({"error": {"code": "insufficient_quota"}}).to_string()),
            "usage limit",
        ),
        (MockResponse::Raw("307 Moved\r\nlocation: /elsewhere", String::new()), "redirects are not followed"),
        (
            MockResponse::Raw("401 No", json!({"error": {"message": "bad: opens-it"}}).to_string()),
            "bad: [REDACTED]",
        ),
    ];
    let sandbox = create_history();
    for (response, cause) in responses {
        let server = MockServer::start(move |_| response.clone());
        let mut command = server.build_command(&sandbox, &["propose", "--yes"]);
        let run = CommandOutput::from_command(command.env("MEMGLEAN_JUDGE_KEY", "opens-it"))
            .assert_exit_code(1)
            .assert_stderr_contains(cause)
            .assert_stderr_contains("hint: ");
        assert_eq!((run.stdout.as_str(), server.take_requests().len()), ("", 1));
    }
}

#[test]
fn pass_without_valid_verdict_fails_and_is_not_cached() {
    let unknown = json!({"id": 77, "keep": true});
    let misquoted = json!({"id": 1, "keep": true, "type": "feedback", "quote": "words that nobody said"});
    for (request_index, verdict, cause) in
        [(0, &unknown, "an unknown id"), (0, &misquoted, "not verbatim"), (1, &unknown, "an unknown id")]
    {
        let response = MockResponse::Verdicts(vec![verdict.clone()]);
        let server = MockServer::start(move |request| {
            if request.index == request_index { response.clone() } else { request.respond_with_defaults() }
        });
        let sandbox = create_history();
        let run = server
            .run_propose(&sandbox, &[])
            .assert_exit_code(1)
            .assert_stderr_contains("no valid verdict")
            .assert_stderr_contains(cause);
        assert_eq!(run.stdout, "");
        assert_eq!(server.run_propose(&sandbox, &[]).assert_success().parse_rows().len(), 2);
    }
}

#[test]
fn refused_connection_prints_server_hint() {
    // The local end of a connection reserves a port that has no listener.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let url = format!("http://{}", connection.local_addr().unwrap());
    create_history()
        .run(&["propose", "--yes", "--judge", &url, "--judge-model", "tiny"])
        .assert_exit_code(1)
        .assert_stderr_contains("is running");
}

#[test]
fn failed_run_caches_finished_batches_and_resumes() {
    let server = MockServer::start(|request| match request.index {
        2 => MockResponse::Raw("400 Bad Request", String::new()),
        _ => request.respond_with_defaults(),
    });
    let (sandbox, one_by_one) = (create_history(), ["--judge-batch", "1", "--judge-jobs", "1"]);
    server.run_propose(&sandbox, &one_by_one).assert_exit_code(1).assert_stderr_contains("2 of 3 requests");
    server.take_requests();
    assert_eq!(server.run_propose(&sandbox, &one_by_one).assert_success().parse_rows().len(), 2);
    assert_eq!(server.take_requests().iter().flat_map(|request| request.get_list("turns")).count(), 1);
}
