//! Headless Chromium, driven through the DevTools protocol on a pipe. `CHROMIUM` names another program.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    /// Returns once the page has loaded.
    pub fn open(page: &Path, width: u32) -> Browser {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // It reads commands from descriptor 3, and answers on 4.
        command.args(["-c", "exec \"${CHROMIUM:-chromium}\" \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"]);
        command.args(FLAGS.split(' ')).arg(format!("--user-data-dir={}", profile.path().display()));
        // As root it does not start with its sandbox.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Browser { process, replies, session: None, calls: 0, events: Vec::new(), _profile: profile };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(width);
        browser.events.clear();
        let loader = browser.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        assert!(loader["errorText"].is_null(), "{loader}");
        browser.eval("new Promise((done) => document.readyState === 'complete' ? done() : onload = () => done())");
        browser
    }

    /// Events that come before the answer are kept.
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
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

    #[track_caller]
    pub fn eval(&mut self, code: &str) -> Value {
        let parameters = json!({"expression": code, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{code}: {answer}");
        answer["result"]["value"].take()
    }

    pub fn resize(&mut self, width: u32) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// The text of each visible element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(
            self.eval(&format!("{all}.filter((it) => it.checkVisibility()).map((it) => it.textContent)")),
        )
        .unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).concat()
    }

    /// With the mouse, on the first element that `selector` matches and whose text starts with `text`.
    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        let middle = self.eval(&format!(
            "{{ const it = [...document.querySelectorAll({selector})].find((it) => it.textContent.startsWith({text}));
            it.scrollIntoView({{ block: 'center' }});
            const box = it.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2] }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Each key is a character, or a name such as `ArrowDown`. Spaces part them.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Enter" => (13, "\r"),
                "Tab" => (9, ""),
                "Escape" => (27, ""),
                _ => (0, if key.len() == 1 { key } else { "" }),
            };
            for (kind, text) in [("keyDown", text), ("keyUp", "")] {
                let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }

    /// All that reached the console, and every request but that for the page.
    pub fn complaints(&mut self) -> Vec<Value> {
        self.eval("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
        let is_complaint = |event: &Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded") => true,
            Some("Network.requestWillBeSent") => {
                let url = event["params"]["request"]["url"].as_str().unwrap();
                !(url.starts_with("data:") || url.starts_with("file:") && event["params"]["type"] == "Document")
            }
            _ => false,
        };
        self.events.drain(..).filter(is_complaint).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe, at which it ends.
        let _ = self.process.wait();
    }
}
