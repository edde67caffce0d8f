//! The backend for an OpenAI-compatible server: Ollama, llama.cpp or a hosted service.
//!
//! A server that rejects `json_schema` is asked for `json_object`, and then for no response format.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use memglean_core::secrets::REDACTED;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::{
    Backend, DEFAULT_JOB_COUNT, MAX_RESPONSE_BYTES, Request, RequestError, extract_json, truncate_output,
};
use crate::environment::Context;
use crate::error::{ErrorKind, create_error};
use crate::hint::Hint;

const KEY_VARIABLE: &str = "MEMGLEAN_JUDGE_KEY";
const OPENAI_KEY_VARIABLE: &str = "OPENAI_API_KEY";
/// The `max_tokens` for a self-hosted server, where a small model may otherwise generate verdicts indefinitely.
/// It leaves room for reasoning.
const MAX_COMPLETION_TOKENS: usize = 8192;

/// The URL of a chat completions endpoint.
#[derive(Debug, Clone, PartialEq)]
pub struct ChatEndpoint {
    url: String,
    host: String,
}

impl ChatEndpoint {
    /// `input` is the server's root, the API's root or the full URL.
    pub fn parse(input: &str) -> Option<Self> {
        let uri: Uri = input.parse().ok()?;
        let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let root = match uri.path().trim_end_matches('/').trim_end_matches("/chat/completions") {
            "" if !uri.path().contains("/chat") => "/v1",
            path => path,
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("{scheme}://{}{root}/chat/completions{query}", uri.authority()?);
        Some(Self { url, host: uri.host().filter(|host| !host.is_empty())?.to_lowercase() })
    }

    /// Plain HTTP indicates a self-hosted server, with a short context and no concurrency.
    fn is_unencrypted(&self) -> bool {
        self.url.starts_with("http:")
    }

    fn is_local(&self) -> bool {
        let address = self.host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    /// The default variables for the API key. OpenAI's key goes only to OpenAI and to localhost.
    fn list_api_key_variables(&self) -> &'static [&'static str] {
        let takes_openai_key = self.is_local() || self.url.starts_with("https://api.openai.com/");
        if takes_openai_key { &[KEY_VARIABLE, OPENAI_KEY_VARIABLE] } else { &[KEY_VARIABLE] }
    }
}

pub struct HttpBackend {
    endpoint: ChatEndpoint,
    model: String,
    key: Option<String>,
    timeout: Duration,
    agent: Agent,
    /// The number of response formats that the server has rejected, in the order of `select_response_format`.
    rejected_format_count: AtomicUsize,
    /// Whether requests set `max_tokens`. It is cleared when the server rejects that field.
    sends_max_tokens: AtomicBool,
    /// Whether requests disable reasoning, which Ollama enables by default and which overflows a short context.
    /// It is cleared when the server rejects `reasoning_effort`.
    sends_reasoning_effort: AtomicBool,
}

/// It has no `temperature`, because several hosted models reject that field.
#[derive(Serialize)]
struct ChatRequestBody<'a> {
    model: &'a str,
    messages: Value,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<ResponseFormat<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "json_schema", rename_all = "snake_case")]
enum ResponseFormat<'a> {
    JsonSchema { name: &'a str, strict: bool, schema: &'a RawValue },
    JsonObject,
}

/// The strictest response format that remains after `rejected_count` rejections.
fn select_response_format(schema: &RawValue, rejected_count: usize) -> Option<ResponseFormat<'_>> {
    [ResponseFormat::JsonSchema { name: "verdicts", strict: true, schema }, ResponseFormat::JsonObject]
        .into_iter()
        .nth(rejected_count)
}

impl HttpBackend {
    /// `key_variable` names the environment variable with the API key, and replaces the default ones.
    pub fn new(
        context: &Context,
        endpoint: ChatEndpoint,
        model: String,
        key_variable: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        let read_variable =
            |name: &str| Some(context.get_variable(name)?.trim().to_owned()).filter(|key| !key.is_empty());
        let key = match key_variable {
            Some(name) => Some(read_variable(name).ok_or_else(|| {
                create_error(
                    ErrorKind::Judge,
                    "the environment variable that `key_env` names is not set",
                    "export it, or correct config.toml",
                )
            })?),
            None => endpoint.list_api_key_variables().iter().find_map(|name| read_variable(name)),
        };
        #[expect(deprecated, reason = "the provider that replaces it adds a large C build to every install")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto);
        let scheme = if endpoint.is_unencrypted() { "http" } else { "https" };
        let config = Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            // Consent covers only this URL.
            .max_redirects(0)
            .tls_config(tls.root_certs(load_system_root_certificates()).build())
            .proxy(if endpoint.is_local() { None } else { select_proxy(scheme, read_variable)? });
        let agent = config.build().into();
        Ok(Self {
            rejected_format_count: AtomicUsize::new(0),
            sends_max_tokens: endpoint.is_unencrypted().into(),
            sends_reasoning_effort: endpoint.is_unencrypted().into(),
            endpoint,
            model,
            key,
            timeout,
            agent,
        })
    }

    fn build_body(
        &self,
        request: &Request,
        response_format: Option<ResponseFormat>,
        max_tokens: Option<usize>,
        reasoning_effort: Option<&str>,
    ) -> Result<String> {
        // Some servers ignore `response_format`, so the schema is also in the system prompt.
        let system = format!("{}\nThe answer's JSON Schema: {}", request.system, request.schema);
        let messages =
            json!([{"role": "system", "content": system}, {"role": "user", "content": request.prompt}]);
        Ok(serde_json::to_string(&ChatRequestBody {
            model: &self.model,
            messages,
            stream: false,
            max_tokens,
            reasoning_effort,
            response_format,
        })?)
    }

    /// Returns the response's status, `Retry-After` and body.
    fn post_body(&self, body: String) -> Result<(u16, Option<Duration>, String), ureq::Error> {
        let mut post = self.agent.post(&self.endpoint.url).content_type("application/json");
        if let Some(key) = &self.key {
            post = post.header("Authorization", format!("Bearer {key}"));
        }
        let mut response = post.send(body)?;
        let retry_after =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        let body =
            response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).lossy_utf8(true).read_to_string()?;
        Ok((response.status().as_u16(), retry_after.map(Duration::from_secs), body))
    }

    fn classify_transport_error(&self, error: &ureq::Error) -> RequestError {
        let message = format!("the request failed: {error}");
        let hint = if message.contains("certificate") {
            "add the server's certificate authority to this system's trust store".into()
        } else {
            Hint::CheckJudgeServer
        };
        let request_error = create_error(ErrorKind::Judge, message, hint);
        match error {
            ureq::Error::Timeout(_) => RequestError::from_timeout(self.timeout),
            // The server closed a keep-alive connection.
            ureq::Error::Io(cause)
                if matches!(cause.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof) =>
            {
                RequestError::Transient { error: request_error, retry_after: None }
            }
            _ => RequestError::Permanent(request_error),
        }
    }

    /// The error message in `body`, without the API key, which some servers echo.
    fn extract_error_message(&self, body: &str) -> String {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let message = find_response_error(&parsed)
            .and_then(|value| value["message"].as_str().or(value.as_str()))
            .unwrap_or(body);
        truncate_output(
            &self.key.iter().fold(message.to_owned(), |message, key| message.replace(key, REDACTED)),
        )
    }
}

impl Backend for HttpBackend {
    fn destination(&self) -> String {
        let is_exposed = self.endpoint.is_unencrypted() && !self.endpoint.is_local();
        format!("{} at {}{}", self.model, self.endpoint.url, if is_exposed { ", unencrypted" } else { "" })
    }

    fn identity(&self) -> String {
        json!([self.endpoint.url, self.model]).to_string()
    }

    fn has_short_context(&self) -> bool {
        self.endpoint.is_unencrypted()
    }

    /// A self-hosted server queues concurrent requests, and the time in its queue counts toward the timeout.
    fn default_job_count(&self) -> usize {
        if self.endpoint.is_unencrypted() || self.endpoint.is_local() { 1 } else { DEFAULT_JOB_COUNT }
    }

    fn send_request(&self, request: &Request) -> Result<Value, RequestError> {
        let rejected_count = self.rejected_format_count.load(Ordering::Relaxed);
        let response_format = select_response_format(&request.schema, rejected_count);
        let has_response_format = response_format.is_some();
        let max_tokens = self.sends_max_tokens.load(Ordering::Relaxed).then_some(MAX_COMPLETION_TOKENS);
        let reasoning_effort = self.sends_reasoning_effort.load(Ordering::Relaxed).then_some("none");
        let (status, retry_after, body) = self
            .post_body(self.build_body(request, response_format, max_tokens, reasoning_effort)?)
            .map_err(|error| self.classify_transport_error(&error))?;
        let response: Value = serde_json::from_str(&body).unwrap_or_default();
        let (status, choice) = (get_effective_status(status, &response), &response["choices"][0]);
        if reasoning_effort.is_some() && matches!(status, 400 | 422 | 500) && is_reasoning_error(&body) {
            self.sends_reasoning_effort.store(false, Ordering::Relaxed);
            return self.send_request(request);
        } else if matches!(status, 400 | 422) {
            if has_response_format && is_schema_error(&body) {
                self.rejected_format_count.fetch_max(rejected_count + 1, Ordering::Relaxed);
                return self.send_request(request);
            } else if max_tokens.is_some() && is_token_limit_error(&body) {
                self.sends_max_tokens.store(false, Ordering::Relaxed);
                return self.send_request(request);
            }
        }
        if !(200..300).contains(&status) || choice.is_null() {
            let hint = match status {
                401 | 403 => format!("put a key that this server accepts in {KEY_VARIABLE}").into(),
                300..=399 => Hint::UseFinalJudgeUrl,
                _ => Hint::CheckJudgeUrlAndModel,
            };
            let message = format!("the server returned HTTP {status}: {}", self.extract_error_message(&body));
            if response["error"]["code"] == "insufficient_quota" {
                return Err(RequestError::from_usage_limit(message));
            }
            return Err(RequestError::from_status(status, message, retry_after, hint));
        }
        if choice["finish_reason"] == "length" {
            let message = "the response was truncated at the model's length limit";
            return Err(create_error(ErrorKind::Judge, message, Hint::ReduceJudgeBatch).into());
        }
        // With reasoning enabled, a server may leave `content` empty.
        let fields = ["content", "reasoning_content", "reasoning", "refusal"];
        let mut texts = fields.into_iter().map(|field| extract_text(&choice["message"][field]));
        Ok(extract_json(&texts.find(|text| !text.trim().is_empty()).unwrap_or_default())?)
    }
}

/// The system's trust store, which includes private certificate authorities.
fn load_system_root_certificates() -> RootCerts {
    rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .into()
}

fn find_response_error(response: &Value) -> Option<&Value> {
    [&response["error"], &response["choices"][0]["error"]].into_iter().find(|error| !error.is_null())
}

/// A router returns 200 immediately, and reports its provider's error in the body.
fn get_effective_status(status: u16, response: &Value) -> u16 {
    const BAD_GATEWAY: u16 = 502;
    let Some(error) = find_response_error(response).filter(|_| (200..300).contains(&status)) else {
        return status;
    };
    let code = error["code"].to_string().trim_matches('"').parse().ok();
    code.filter(|code| (400..600).contains(code)).unwrap_or(BAD_GATEWAY)
}

fn is_schema_error(error_body: &str) -> bool {
    let error_body = error_body.to_lowercase().replace('_', " ");
    ["response format", "schema", "structured output"].iter().any(|text| error_body.contains(text))
}

/// Ollama's name for `reasoning_effort` is `think`.
fn is_reasoning_error(error_body: &str) -> bool {
    let error_body = error_body.to_lowercase();
    ["reasoning", "think"].iter().any(|text| error_body.contains(text))
}

/// Whether the server rejects `max_tokens` itself, or a value that exceeds the model's context.
fn is_token_limit_error(error_body: &str) -> bool {
    ["max_tokens", "context length"].iter().any(|text| error_body.contains(text))
}

/// `field` is a string or a list of content parts. Reasoning parts have no `text`, and are skipped.
fn extract_text(field: &Value) -> String {
    match field {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

/// Selects the proxy for `scheme` as curl does; ureq would use the first variable that is set, for any scheme.
/// `read_variable` returns the non-empty value of an environment variable.
fn select_proxy(scheme: &str, read_variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let find_variable = |name: String| {
        [name.clone(), name.to_uppercase()]
            .into_iter()
            .find_map(|variable_name| Some((read_variable(&variable_name)?, variable_name)))
    };
    let Some((address, name)) =
        find_variable(format!("{scheme}_proxy")).or_else(|| find_variable("all_proxy".into()))
    else {
        return Ok(None);
    };
    // The message omits the address, which may contain a password.
    let to_error = |_| {
        create_error(
            ErrorKind::Judge,
            format!("{name} is not a valid proxy address"),
            "correct it, or unset it",
        )
    };
    let parsed = Proxy::new(&address).map_err(to_error)?;
    // Only the builder accepts the `no_proxy` hosts.
    let mut proxy = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
    proxy = parsed.username().into_iter().fold(proxy, |proxy, name| proxy.username(name));
    proxy = parsed.password().into_iter().fold(proxy, |proxy, password| proxy.password(password));
    let (bypassed_hosts, _) = find_variable("no_proxy".into()).unwrap_or_default();
    let proxy = bypassed_hosts.split(',').map(str::trim).fold(proxy, |proxy, host| proxy.no_proxy(host));
    proxy.build().map(Some).map_err(to_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoint_parse_normalizes_to_completions_url() {
        for (input, url) in [
            ("http://localhost:11434", "http://localhost:11434/v1/chat/completions"),
            ("http://localhost:11434/v1/", "http://localhost:11434/v1/chat/completions"),
            ("https://llm.test/api/v4", "https://llm.test/api/v4/chat/completions"),
            ("https://llm.test/chat/completions", "https://llm.test/chat/completions"),
            ("https://llm.test/v1/chat/completions?v=2", "https://llm.test/v1/chat/completions?v=2"),
        ] {
            assert_eq!(ChatEndpoint::parse(input).unwrap().url, url);
        }
        for input in ["localhost:11434", "ftp://llm.test", "fixtures/demo", "http://", ""] {
            assert_eq!(ChatEndpoint::parse(input), None, "{input}");
        }
    }

    #[test]
    fn openai_key_is_sent_only_to_openai_and_localhost() {
        let sends_openai_key =
            |url| ChatEndpoint::parse(url).unwrap().list_api_key_variables().contains(&OPENAI_KEY_VARIABLE);
        assert!(
            sends_openai_key("https://api.openai.com")
                && sends_openai_key("http://[::1]:8080")
                && sends_openai_key("http://localhost")
        );
        assert!(
            !sends_openai_key("https://api.openai.com.llm.test") && !sends_openai_key("https://llm.test")
        );
    }

    fn select_from_variables(scheme: &str, variables: &[(&str, &str)]) -> Result<Option<Proxy>> {
        select_proxy(scheme, |name| {
            variables.iter().find(|variable| variable.0 == name).map(|variable| variable.1.to_owned())
        })
    }

    #[test]
    fn scheme_variable_takes_precedence_over_all_proxy() {
        let host = |scheme, variables| {
            select_from_variables(scheme, variables).unwrap().map(|proxy| proxy.host().to_owned())
        };
        let both = [("all_proxy", "socks5://socks.test:1080"), ("HTTPS_PROXY", "secure.test:3128")];
        assert_eq!(host("https", &both).unwrap(), "secure.test");
        assert_eq!(host("http", &both).unwrap(), "socks.test");
        assert_eq!(host("http", &both[1..]), None);
    }

    #[test]
    fn proxy_keeps_credentials_and_no_proxy_hosts() {
        let variables = [("https_proxy", "http://ann:a%40b@proxy.test"), ("NO_PROXY", "x.test, .lan.test")];
        let proxy = select_from_variables("https", &variables).unwrap().unwrap();
        assert_eq!((proxy.username(), proxy.password()), (Some("ann"), Some("a@b")));
        let is_direct = |url: &str| proxy.is_no_proxy(&url.parse().unwrap());
        assert!(is_direct("https://llm.lan.test") && !is_direct("https://llm.test"));
    }

    #[test]
    fn invalid_proxy_address_is_an_error() {
        let error = select_from_variables("https", &[("https_proxy", "gopher://proxy.test")]).unwrap_err();
        assert_eq!(error.to_string(), "https_proxy is not a valid proxy address");
    }
}
