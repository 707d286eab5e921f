//! Headless Chromium, driven through the DevTools protocol on a pipe. `CHROMIUM` names another program.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Driver;

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";

/// A running Chromium with one tab.
pub struct Chromium {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Chromium {
    pub fn start() -> Chromium {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // It reads commands from descriptor 3, and answers on 4.
        command.args(["-c", "exec \"${CHROMIUM:-chromium}\" \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"]);
        command.args(FLAGS.split(' ')).arg(format!("--user-data-dir={}", profile.path().display()));
        // As root it does not start with its sandbox.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Chromium { process, replies, session: None, calls: 0, events: Vec::new(), _profile: profile };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.events.clear();
        browser
    }

    /// Events that come before the answer are kept.
    fn call(&mut self, method: &str, parameters: Value) -> Value {
        const GONE: &str = "Chromium has ended or did not start; install it, or name it in CHROMIUM";
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).expect(GONE);
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value = serde_json::from_slice(bytes.strip_suffix(&[0]).expect(GONE)).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }
}

impl Driver for Chromium {
    fn visit(&mut self, url: &str) {
        let loader = self.call("Page.navigate", json!({"url": url}));
        assert!(loader["errorText"].is_null(), "{loader}");
        self.eval("new Promise((done) => document.readyState === 'complete' ? done() : onload = () => done())");
    }

    #[track_caller]
    fn eval(&mut self, code: &str) -> Value {
        let parameters = json!({"expression": code, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{code}: {answer}");
        answer["result"]["value"].take()
    }

    fn resize(&mut self, width: u32) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    fn drag(&mut self, from: [i64; 2], to: [i64; 2]) {
        for (kind, [x, y], buttons) in
            [("mouseMoved", from, 0), ("mousePressed", from, 1), ("mouseMoved", to, 1), ("mouseReleased", to, 0)]
        {
            let button = if kind == "mouseMoved" && buttons == 0 { "none" } else { "left" };
            let event = json!({"type": kind, "x": x, "y": y, "button": button, "buttons": buttons, "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Enter" => (13, "\r"),
            "Tab" => (9, ""),
            "Escape" => (27, ""),
            "ArrowDown" => (40, ""),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// All that reached the console, and every request but that for the page.
    fn complaints(&mut self) -> Vec<String> {
        let is_complaint = |event: &Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded") => true,
            Some("Network.requestWillBeSent") => {
                let url = event["params"]["request"]["url"].as_str().unwrap();
                !(url.starts_with("data:") || url.starts_with("file:") && event["params"]["type"] == "Document")
            }
            _ => false,
        };
        self.events.drain(..).filter(is_complaint).map(|event| event.to_string()).collect()
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // Waiting closes the pipe, at which it ends.
        let _ = self.process.wait();
    }
}
