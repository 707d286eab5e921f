//! Demangles C++ and Rust names into the text that perf prints.

use std::fmt::{self, Write};

/// Back-references let a short name stand for an exponentially long one. Past this it stays mangled.
const LONGEST: usize = 1 << 16;

/// `None` if `name` is not mangled.
pub fn demangle(name: &str) -> Option<String> {
    if let Some(function) = name.strip_suffix("@plt") {
        return Some(demangle_function(function)? + "@plt");
    }
    demangle_function(name)
}

fn demangle_function(name: &str) -> Option<String> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return None;
    }
    let mut text = Bounded(String::new());
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => write!(text, "{rust:#}").ok()?,
        Err(_) => cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &Default::default()).ok()?,
    }
    Some(text.0)
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}
