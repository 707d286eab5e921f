//! Demangles C++ and Rust names into the text that perf prints.
//!
//! perf uses libstdc++ for C++. cpp_demangle spells some things otherwise, and the commonest are put right here.

use std::fmt::{self, Write};

/// Back-references let a short name stand for an exponentially long one. Past this it stays mangled.
const LONGEST: usize = 1 << 16;
/// libstdc++ leaves longer names mangled too.
const LONGEST_MANGLED: usize = 1024;

/// The classes that have a mangling of their own: the short name, and the long one that constructors get.
const ABBREVIATIONS: [(&str, &str); 4] = [
    ("string", "basic_string<char, std::char_traits<char>, std::allocator<char> >"),
    ("istream", "basic_istream<char, std::char_traits<char> >"),
    ("ostream", "basic_ostream<char, std::char_traits<char> >"),
    ("iostream", "basic_iostream<char, std::char_traits<char> >"),
];

const LITERAL_SUFFIXES: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// All but the last are what an empty parameter pack leaves behind.
const RESPELLINGS: [(&str, &str); 6] = [
    (", , ", ", "),
    ("(&&)", "()"),
    (", &&)", ")"),
    (", >", ">"),
    (", )", ")"),
    ("std::nullptr_t", "decltype(nullptr)"),
];

/// `None` if `name` is not mangled.
pub fn demangle(name: &str) -> Option<String> {
    match name.strip_suffix("@plt") {
        Some(function) => Some(demangle_function(function)? + "@plt"),
        None => demangle_function(name),
    }
}

/// Whether two names are sure to demangle to one text: they are the same, or variants of a constructor or destructor.
pub fn are_alike(one: &[u8], other: &[u8]) -> bool {
    let common = one.iter().zip(other).take_while(|(one, other)| one == other).count();
    match (one.split_at(common), &other[common..]) {
        ((_, []), []) => true,
        (([b'_', b'Z', .., b'C' | b'D'], [b'0'..=b'2', rest @ ..]), [b'0'..=b'2', other_rest @ ..]) => {
            rest == other_rest
        }
        _ => false,
    }
}

fn demangle_function(name: &str) -> Option<String> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return None;
    }
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        let mut text = Bounded(String::new());
        return write!(text, "{rust:#}").ok().map(|()| text.0);
    }
    if name.len() > LONGEST_MANGLED {
        return None;
    }
    let mut text = constructor_template(name).or_else(|| cpp(name))?;
    for (theirs, ours) in RESPELLINGS {
        while text.contains(theirs) {
            text = text.replace(theirs, ours);
        }
    }
    Some(space_function_types(&abbreviate(suffix_literals(text), name)))
}

fn cpp(name: &str) -> Option<String> {
    let mut text = Bounded(String::new());
    cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &Default::default()).ok()?;
    Some(text.0)
}

/// cpp_demangle takes the first parameter of such a function for a return type, and drops it. So give it one.
fn constructor_template(name: &str) -> Option<String> {
    if !name.starts_with("_ZN") || !["C1I", "C2I"].iter().any(|constructor| name.contains(constructor)) {
        return None;
    }
    let mut ends = name.match_indices('E').map(|(at, _)| at + 1);
    let (function, parameters) = name.split_at(ends.find(|&end| cpp_demangle::Symbol::new(&name[..end]).is_ok())?);
    let text = cpp(&format!("{function}v{parameters}"))?;
    (!parameters.is_empty() && !text.starts_with("void ") && !text.contains("(void, ")).then_some(text)
}

/// `(unsigned int)6` becomes `6u`.
fn suffix_literals(mut text: String) -> String {
    for (cast, suffix) in LITERAL_SUFFIXES {
        let mut parts = text.split(cast);
        let first = parts.next().unwrap_or_default().to_owned();
        text = parts.fold(first, |text, part| {
            match part.split_at(part.bytes().take_while(|&byte| byte.is_ascii_digit() || byte == b'-').count()) {
                ("" | "-", _) => text + cast + part,
                (number, rest) => text + number + suffix + rest,
            }
        });
    }
    text
}

fn abbreviate(mut text: String, mangled: &str) -> String {
    for (short, long) in ABBREVIATIONS {
        if !text.contains(short) {
            continue;
        }
        let (class, bare) = (format!("std::{long}"), format!("basic_{short}"));
        if short != "string" && !mangled.contains(&bare) {
            text = text
                .replace(&format!("{class} >"), &format!("std::{short}>"))
                .replace(&class, &format!("std::{short}"));
        }
        for (tilde, member) in [("", short), ("~", short), ("", &bare), ("~", &bare)] {
            for open in ['(', '<'] {
                text = text
                    .replace(&format!("std::{short}::{tilde}{member}{open}"), &format!("{class}::{tilde}{bare}{open}"));
            }
        }
    }
    text
}

/// `function<void(int)>` becomes `function<void (int)>`.
fn space_function_types(text: &str) -> String {
    let (mut spaced, mut open) = (String::with_capacity(text.len()), Vec::new());
    for (at, character) in text.char_indices() {
        match character {
            '(' => open.push(spaced.len()),
            ')' => {
                let is_argument = text[at + 1..].starts_with(['>', ',']);
                let follows_type = |&start: &usize| {
                    spaced[..start].ends_with(|last: char| last.is_alphanumeric() || "_>*&".contains(last))
                };
                if let Some(start) = open.pop().filter(|_| is_argument).filter(follows_type)
                    && !spaced[..start].ends_with("decltype")
                {
                    spaced.insert(start, ' ');
                }
            }
            _ => {}
        }
        spaced.push(character);
    }
    spaced
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}
