//! Headless Firefox, driven through Marionette on a port that it chooses. `FIREFOX` names another program.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Driver;

const GONE: &str = "Firefox has ended or did not start; install firefox-esr, or name it in FIREFOX";
/// It looks up no names, and prints what reaches the console.
const PREFERENCES: &str = r#"
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("network.connectivity-service.enabled", false);
user_pref("browser.dom.window.dump.enabled", true);
user_pref("devtools.console.stdout.content", true);
user_pref("focusmanager.testmode", true);
"#;

/// A running Firefox with one tab.
pub struct Firefox {
    process: Child,
    connection: BufReader<TcpStream>,
    /// It also holds what the browser prints, in `log`.
    profile: TempDir,
}

impl Firefox {
    pub fn start() -> Firefox {
        let profile = tempfile::tempdir().unwrap();
        fs::write(profile.path().join("user.js"), PREFERENCES).unwrap();
        let log = File::create(profile.path().join("log")).unwrap();
        let mut command = Command::new(std::env::var_os("FIREFOX").unwrap_or("firefox-esr".into()));
        command.args(["--headless", "--marionette", "--no-remote", "--profile"]).arg(profile.path());
        let mut process =
            command.env("HOME", profile.path()).stdout(log.try_clone().unwrap()).stderr(log).spawn().expect(GONE);
        let port: u16 = loop {
            let port = fs::read_to_string(profile.path().join("MarionetteActivePort")).unwrap_or_default();
            if let Ok(port) = port.trim().parse() {
                break port;
            }
            assert!(process.try_wait().unwrap().is_none(), "{GONE}");
            std::thread::sleep(Duration::from_millis(50));
        };
        let connection = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect(GONE));
        let mut browser = Firefox { process, connection, profile };
        browser.receive();
        browser.call("WebDriver:NewSession", json!({}));
        browser
    }

    /// A message is its length, a colon and JSON.
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.connection.read_until(b':', &mut length).unwrap();
        let mut message = vec![0; str::from_utf8(length.strip_suffix(b":").expect(GONE)).unwrap().parse().unwrap()];
        self.connection.read_exact(&mut message).unwrap();
        serde_json::from_slice(&message).unwrap()
    }

    #[track_caller]
    fn call(&mut self, command: &str, parameters: Value) -> Value {
        let request = json!([0, 1, command, parameters]).to_string();
        self.connection.get_mut().write_all(format!("{}:{request}", request.len()).as_bytes()).expect(GONE);
        let mut answer = self.receive();
        assert!(answer[2].is_null(), "{request}: {answer}");
        answer[3].take()
    }

    fn act(&mut self, kind: &str, actions: Value) {
        self.call("WebDriver:PerformActions", json!({"actions": [{"type": kind, "id": kind, "actions": actions}]}));
    }
}

impl Driver for Firefox {
    fn visit(&mut self, url: &str) {
        self.call("WebDriver:Navigate", json!({"url": url}));
    }

    #[track_caller]
    fn eval(&mut self, code: &str) -> Value {
        self.call("WebDriver:ExecuteScript", json!({"script": format!("return {code}"), "args": []}))["value"].take()
    }

    fn resize(&mut self, width: u32) {
        self.call("WebDriver:SetWindowRect", json!({"width": width, "height": 900}));
    }

    fn drag(&mut self, from: [i64; 2], to: [i64; 2]) {
        let [from, to] = [from, to].map(|[x, y]| json!({"type": "pointerMove", "x": x, "y": y}));
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        self.act("pointer", json!([from, down, to, up]));
    }

    fn press(&mut self, key: &str) {
        // The codes of WebDriver.
        let value = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e006}",
            "Escape" => "\u{e00c}",
            "End" => "\u{e010}",
            "Home" => "\u{e011}",
            "ArrowLeft" => "\u{e012}",
            "ArrowUp" => "\u{e013}",
            "ArrowRight" => "\u{e014}",
            "ArrowDown" => "\u{e015}",
            _ => key,
        };
        self.act("key", ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": value})).into());
    }

    /// Marionette does not tell of requests.
    fn complaints(&mut self) -> Vec<String> {
        let log = fs::read_to_string(self.profile.path().join("log")).unwrap();
        log.lines()
            .filter(|line| line.starts_with("JavaScript") && line.contains(": file:"))
            .map(String::from)
            .collect()
    }
}

impl Drop for Firefox {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
