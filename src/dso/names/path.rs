//! Takes a demangled name apart into scopes, arguments and parameters. One grammar serves C++, Rust, Go and OCaml.

use std::ops::Range;

/// What compilers put after the name of a copy or a piece of a function.
const COPY_SUFFIXES: [&str; 10] =
    [" [clone ", ".part.", ".isra.", ".constprop.", ".cold", ".warm", ".__part.", ".lto_priv.", ".llvm.", ".__uniq."];

/// A scope, or the function's own name, with what follows it in brackets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NameSegment<'a> {
    /// Where it starts in the whole name.
    pub start: usize,
    pub word: &'a str,
    /// Each with its brackets.
    pub groups: Vec<&'a str>,
    /// Such as `const`.
    pub qualifiers: &'a str,
}

/// The length of the operator's name at the start of `text`, whose brackets and spaces mean nothing.
fn operator_length(text: &str) -> Option<usize> {
    let rest = text.strip_prefix("operator")?;
    let symbols = ["()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let length = match symbols.iter().find(|symbol| rest.starts_with(**symbol)) {
        Some(symbol) => symbol.len(),
        // `new[]`, or the type of a conversion.
        None if rest.starts_with(' ') => rest.find('(').unwrap_or(rest.len()),
        None => rest.find(|letter| !"+-*/%^&|~!=,".contains(letter)).unwrap_or(rest.len()),
    };
    (length != 0).then_some("operator".len() + length)
}

/// The offset, byte and depth of all but the names of operators. A bracket has the depth of what is around it.
pub fn bytes_with_depth(text: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let (mut at, mut depth, bytes) = (0, 0usize, text.as_bytes());
    std::iter::from_fn(move || {
        while *bytes.get(at)? == b'o'
            && bytes[..at].last().is_none_or(|before| !before.is_ascii_alphanumeric() && *before != b'_')
            && let Some(length) = operator_length(&text[at..])
        {
            at += length;
        }
        let (byte, outer) = (bytes[at], depth);
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            b'>' if bytes[..at].ends_with(b"-") => {}
            b'>' | b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
        Some((at - 1, byte, depth.min(outer)))
    })
}

/// The groups in brackets that lie at this depth, with their brackets.
pub fn groups_at(text: &str, wanted: usize) -> Vec<Range<usize>> {
    let (mut groups, mut open) = (Vec::new(), None);
    for (at, byte, _) in bytes_with_depth(text).filter(|(.., depth)| *depth == wanted) {
        match byte {
            b'<' | b'(' | b'[' | b'{' => open = Some(at),
            b'>' | b')' | b']' | b'}' => groups.extend(open.take().map(|start| start..at + 1)),
            _ => {}
        }
    }
    groups
}

/// Splits a list at the commas that are outside brackets.
pub fn split_names(list: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let commas = bytes_with_depth(list).filter(|&(_, byte, depth)| (byte, depth) == (b',', 0)).map(|(at, ..)| at);
    commas.chain([list.len()]).map(move |end| &list[std::mem::replace(&mut start, end + 1)..end])
}

/// The name of the function that `name` is a copy or a piece of.
pub fn original_of(name: &str) -> Option<&str> {
    let is_suffix = |(at, suffix): &(usize, &str)| {
        suffix.ends_with(['.', ' ']) || name[at + suffix.len()..].bytes().next().is_none_or(|next| next == b'.')
    };
    let ends = COPY_SUFFIXES.iter().filter_map(|suffix| name.match_indices(suffix).find(is_suffix));
    Some(&name[..ends.min()?.0])
}

/// Outermost scope first, and without the return type.
pub fn segments(name: &str) -> Vec<NameSegment<'_>> {
    let (mut segments, mut start, mut has_parameters) = (Vec::new(), 0, false);
    for (at, byte, _) in bytes_with_depth(name).filter(|(.., depth)| *depth == 0) {
        let (piece, rest) = (name.get(start..at).unwrap_or_default(), &name.as_bytes()[at..]);
        match byte {
            _ if at < start => {}
            b'(' => has_parameters = !piece.is_empty() && !piece.ends_with("decltype") && !piece.ends_with("decltype "),
            // Rust puts `::` before a function's type arguments too.
            b':' if rest.starts_with(b"::<") && !rest.starts_with(b"::<impl ") => {}
            b':' | b'.' | b'/' if byte != b':' || rest.starts_with(b"::") => {
                segments.push(segment(name, start..at));
                (start, has_parameters) = (at + if byte == b':' { 2 } else { 1 }, false);
            }
            b' ' if !has_parameters && !rest.starts_with(b" <") && !rest.starts_with(b" (") => {
                segments.clear();
                start = at + 1;
            }
            _ => {}
        }
    }
    segments.push(segment(name, start..name.len()));
    segments
}

fn segment(name: &str, range: Range<usize>) -> NameSegment<'_> {
    let text = &name[range.clone()];
    let groups = groups_at(text, 0);
    let word = text[..groups.first().map_or(text.len(), |group| group.start)].trim_end_matches([' ', ':']);
    let qualifiers = text[groups.last().map_or(text.len(), |group| group.end)..].trim();
    NameSegment { start: range.start, word, groups: groups.into_iter().map(|group| &text[group]).collect(), qualifiers }
}

/// Like [`segments`], but Go's `(*T)` is `T`, and Rust's `<T as Trait>` is the path of `T` or of `Trait`.
pub fn scopes(name: &str, as_trait: bool) -> Vec<NameSegment<'_>> {
    let mut scopes = Vec::new();
    for segment in segments(name) {
        let inner = |group: &'_ str| 1..group.len() - 1;
        match (segment.word, &segment.groups[..]) {
            ("", &[group]) if group.starts_with("(*") => scopes.extend(segments(&group[2..group.len() - 1])),
            ("", &[group]) if group.starts_with('<') => {
                let inner = &group[inner(group)];
                let around = |word: &str| {
                    let starts = |&(at, _, depth): &(usize, u8, usize)| {
                        depth == 0 && inner.as_bytes()[at..].starts_with(word.as_bytes())
                    };
                    bytes_with_depth(inner).find(starts).map(|(at, ..)| (&inner[..at], &inner[at + word.len()..]))
                };
                let (owner, interface) = around(" as ")
                    .or(around(" for ").map(|(interface, owner)| (owner, interface)))
                    .unwrap_or((inner, inner));
                scopes.extend(segments(if as_trait { interface } else { owner.trim_start_matches(['&', '*']) }));
            }
            _ => scopes.push(segment),
        }
    }
    scopes
}

/// The name of a function alone: `submit` for `ex::Book<long>::submit(int)`.
pub fn last_word(name: &str) -> &str {
    segments(original_of(name).unwrap_or(name)).iter().rev().map(|it| it.word).find(|it| !it.is_empty()).unwrap_or(name)
}

/// Drops every `SCOPE::`.
pub fn unqualified(text: &str) -> String {
    let mut parts = text.split("::").peekable();
    let mut short = String::new();
    while let Some(part) = parts.next() {
        let bare = part.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        match parts.peek() {
            Some(_) if bare.len() < part.len() => short += bare,
            Some(_) => short.extend([part, "::"]),
            None => short += part,
        }
    }
    short
}
