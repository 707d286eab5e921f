//! Uses a page in a headless browser, with real events of the mouse and the keyboard.

mod chromium;
mod firefox;

use std::path::Path;

use serde_json::{Value, json};

/// What each browser does in its own way.
trait Driver {
    /// Returns once the page has loaded.
    fn visit(&mut self, url: &str);
    /// Gives the value of an expression, or what its promise yields.
    fn eval(&mut self, code: &str) -> Value;
    fn resize(&mut self, width: u32);
    /// Presses the mouse at one point of the window, and releases it at another.
    fn drag(&mut self, from: [i64; 2], to: [i64; 2]);
    fn press(&mut self, key: &str);
    fn complaints(&mut self) -> Vec<String>;
}

/// Which browser to use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Chromium,
    Firefox,
}

/// A browser with one tab.
pub struct Browser(Box<dyn Driver>);

impl Browser {
    pub fn start(engine: Engine) -> Browser {
        let mut browser = Browser(match engine {
            Engine::Chromium => Box::new(chromium::Chromium::start()),
            Engine::Firefox => Box::new(firefox::Firefox::start()),
        });
        browser.resize(1280);
        browser
    }

    pub fn open(&mut self, page: &Path) {
        self.0.visit(&format!("file://{}", page.display()));
    }

    #[track_caller]
    pub fn eval(&mut self, code: &str) -> Value {
        self.0.eval(code)
    }

    /// Firefox has no window narrower than about 500 pixels.
    pub fn resize(&mut self, width: u32) {
        self.0.resize(width);
        self.settle();
    }

    fn settle(&mut self) {
        self.eval("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
    }

    /// The text of each visible element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.map(selector, "it.textContent")).unwrap()
    }

    /// What the expression `code` gives for `it`, which is each visible element that `selector` matches.
    pub fn map(&mut self, selector: &str, code: &str) -> Value {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        self.eval(&format!("{all}.filter((it) => it.checkVisibility()).map((it) => {code})"))
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).concat()
    }

    /// With the mouse, on the first element that `selector` matches and whose text starts with `text`.
    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.drag_over(selector, text, [0.5; 2]);
    }

    /// Drags over such an element, from one share of its width to another.
    #[track_caller]
    pub fn drag_over(&mut self, selector: &str, text: &str, shares: [f64; 2]) {
        let (selector, text, shares) = (json!(selector), json!(text), json!(shares));
        let points = self.eval(&format!(
            "(() => {{
                const it = [...document.querySelectorAll({selector})].find((it) => it.textContent.startsWith({text}));
                it.scrollIntoView({{ block: 'center' }});
                const box = it.getBoundingClientRect();
                return {shares}.map((share) => [box.x + box.width * share, box.y + box.height / 2].map(Math.round));
            }})()"
        ));
        let [from, to] = serde_json::from_value(points).unwrap();
        self.0.drag(from, to);
    }

    /// Each key is a character, or a name such as `ArrowDown` or `Space`. Spaces part them.
    pub fn press(&mut self, keys: &str) {
        keys.split(' ').for_each(|key| self.0.press(if key == "Space" { " " } else { key }));
    }

    /// All errors that reached the console and, in Chromium, every request but that for the page.
    pub fn complaints(&mut self) -> Vec<String> {
        self.settle();
        self.0.complaints()
    }
}
