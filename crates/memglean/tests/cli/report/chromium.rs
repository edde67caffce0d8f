//! Drives headless Chromium through its debugging pipe, so that keys, reloads and widths are real.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Chromium {
    child: Child,
    responses: BufReader<ChildStdout>,
    session: Option<Value>,
    _profile: TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        let is_installed = |name: &&str| Command::new(name).arg("--version").output().is_ok();
        let name = ["chromium", "chromium-browser", "google-chrome"].into_iter().find(is_installed);
        let profile = tempfile::tempdir().unwrap();
        // Chromium reads descriptor 3 and writes 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.arg(name.expect("this test needs Chromium on PATH")).arg("--remote-debugging-pipe");
        command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
        command.args(["--disable-background-networking", "--disable-component-update"]);
        command.arg(format!("--user-data-dir={}", profile.path().display())).env("HOME", profile.path());
        // Chromium's sandbox refuses to start as root.
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout.trim_ascii() == b"0") {
            command.arg("--no-sandbox");
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let responses = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, responses, session: None, _profile: profile };
        let target =
            browser.call_method("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut tab =
            browser.call_method("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(tab["sessionId"].take());
        browser
    }

    /// Shows `page` in a window of `width` pixels, and waits until it has loaded.
    pub fn open_page(&mut self, page: &Path, width: u16) {
        let window = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call_method("Emulation.setDeviceMetricsOverride", window);
        self.call_method("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        self.wait_for_script();
    }

    pub fn reload(&mut self) {
        self.eval("window.isStale = true");
        self.call_method("Page.reload", json!({}));
        self.wait_for_script();
    }

    fn wait_for_script(&mut self) {
        let ready =
            "!window.isStale && document.readyState == 'complete' && document.body.matches('.has-script')";
        let (ready, start) = (json!({"expression": ready}), Instant::now());
        // A page that is being replaced answers with an error.
        while self.send_request("Runtime.evaluate", ready.clone())["result"]["result"]["value"] != true {
            assert!(start.elapsed() < TIMEOUT, "the page's script didn't run");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The value of a JavaScript expression, in which `shown(selector)` lists the visible elements.
    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let helper_script = "var shown = (selector) => [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility())";
        let expression = format!("{helper_script}; {script}");
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut response = self.call_method("Runtime.evaluate", params);
        assert!(response["exceptionDetails"].is_null(), "{response}");
        response["result"]["value"].take()
    }

    /// Tab, Shift-Tab, Enter or ArrowDown.
    pub fn press_key(&mut self, key: &str) {
        let (key, modifiers) = key.strip_prefix("Shift-").map_or((key, 0), |key| (key, 8));
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (40, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text, "modifiers": modifiers});
            self.call_method("Input.dispatchKeyEvent", event);
        }
    }

    pub fn call_method(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.send_request(method, params);
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        let mut messages =
            (&mut self.responses).split(0).map(|bytes| serde_json::from_slice(&bytes.unwrap()).unwrap());
        messages.find(|message: &Value| message["id"] == 1).expect("Chromium is running")
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // It exits when its pipe closes, which `wait` does first.
        let _ = self.child.wait();
    }
}
