//! Demangles C++, Rust and OCaml names into the text that perf prints.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::{self, Write};
use std::ptr;
use std::sync::LazyLock;

use libloading::Library;
use rustc_hash::FxHashMap;

/// Back-references let a short name stand for an exponentially long one. Past this it stays mangled.
const LONGEST: usize = 1 << 16;
/// libstdc++ leaves longer names mangled.
const LONGEST_MANGLED: usize = 1024;
/// With no more back-references than this, a name grows less than a hundredfold.
const FEW_REFERENCES: usize = 12;
/// How often nested expansions of parameter packs may repeat a part of a name.
const MOST_REPEATS: usize = 1 << 20;

/// `None` if `name` is not mangled.
pub fn demangle(name: &str) -> Option<String> {
    // `@plt`, or a symbol's version.
    let (function, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    let text = match function.as_bytes() {
        [b'_', b'Z' | b'R', ..] => match rustc_demangle::try_demangle(function) {
            Ok(rust) => Bounded::text(|text| write!(text, "{rust:#}")),
            Err(_) => cpp(function),
        },
        [b'c', b'a', b'm', b'l', b'A'..=b'Z', ..] => Some(ocaml(&function[4..])),
        _ => None,
    };
    Some(text? + suffix)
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

/// `__` joins modules, and `$` with two hexadecimal digits stands for a character.
fn ocaml(name: &str) -> String {
    let joined = name.replace("__", ".");
    let mut parts = joined.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(code) => format!("{text}{}{}", char::from(code), &part[2..]),
        None => format!("{text}${part}"),
    })
}

/// Calls libstdc++, whose demangler is also that of perf and `c++filt`. It is loaded for the first C++ name.
#[expect(unsafe_code, reason = "a C interface")]
fn cpp(name: &str) -> Option<String> {
    type CxaDemangle = unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
    static DEMANGLER: LazyLock<Option<(CxaDemangle, Library)>> = LazyLock::new(|| {
        // SAFETY: this is the system's own library, and the type is that of the Itanium C++ ABI, section 3.4.
        unsafe {
            let library = Library::new("libstdc++.so.6").ok()?;
            Some((*library.get(b"__cxa_demangle").ok()?, library))
        }
    });
    let mangled = CString::new(name).ok().filter(|_| stays_small(name))?;
    let (cxa_demangle, _) = DEMANGLER.as_ref()?;
    // SAFETY: given no buffer, it returns null or a string from `malloc` that is then ours.
    unsafe {
        let result = ptr::NonNull::new(cxa_demangle(mangled.as_ptr(), ptr::null_mut(), ptr::null_mut(), &mut 0))?;
        let text = CStr::from_ptr(result.as_ptr()).to_string_lossy().into_owned();
        libc::free(result.as_ptr().cast());
        Some(text)
    }
}

/// libstdc++ cannot be told to stop, so a name that could grow without bound is first measured by a demangler that
/// can. That one spells too many names otherwise to serve for more.
fn stays_small(name: &str) -> bool {
    if name.len() > LONGEST_MANGLED {
        return false;
    }
    let expansions = name.matches("Dp").chain(name.matches("sp")).count() as u32;
    if references(name).count() <= FEW_REFERENCES && expansions <= 1 {
        return true;
    }
    let parsed = cpp_demangle::Symbol::new(name).ok();
    match parsed.and_then(|parsed| Bounded::text(|text| parsed.structured_demangle(text, &Default::default()))) {
        // The gauge prints a pack once, where libstdc++ repeats the expansions that lie within others for each element.
        Some(text) => longest_list(&text).saturating_pow(expansions) <= MOST_REPEATS,
        // In a nested name, which starts with a Z, a template parameter may stand for something else.
        None => expansions == 0 && !name[2..].contains('Z') && longest_expansion(name) <= 4 * LONGEST,
    }
}

/// All that looks like a reference to an earlier part or to a template parameter, with where it starts.
fn references(name: &str) -> impl Iterator<Item = (usize, &str)> {
    name.match_indices(['S', 'T']).filter_map(|(at, _)| {
        let number = name[at + 1..].bytes().take_while(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
        name.get(at..at + number.count() + 2).filter(|word| word.ends_with('_')).map(|word| (at, word))
    })
}

/// A bound that needs no parser: what a reference stands for is no longer than all that precedes its first use.
fn longest_expansion(name: &str) -> usize {
    let (mut sizes, mut added) = (FxHashMap::default(), 0usize);
    for (at, reference) in references(name) {
        added = added.saturating_add(*sizes.entry(reference).or_insert(added.saturating_add(at)));
    }
    added.saturating_add(name.len())
}

/// The most template arguments that any template in `text` has.
fn longest_list(text: &str) -> usize {
    let (mut open, mut longest) = (Vec::new(), 1);
    for byte in text.bytes() {
        match (byte, open.last_mut()) {
            (b'<', _) => open.push(1),
            (b'>', _) => _ = open.pop(),
            (b',', Some(length)) => {
                *length += 1;
                longest = longest.max(*length);
            }
            _ => {}
        }
    }
    longest
}

/// Text that refuses to grow past [`LONGEST`].
struct Bounded(String);

impl Bounded {
    fn text(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
        let mut text = Bounded(String::new());
        write(&mut text).ok().map(|()| text.0)
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}
