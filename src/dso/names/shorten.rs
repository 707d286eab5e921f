//! Shortens a function's name for a table, giving up first what tells least about it.

use std::borrow::Cow;
use std::ops::Range;

use super::path::{groups_at, original_of, segments, unqualified};

/// `name` in at most `width` characters. The function's own name goes last.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    let fits = |text: &str| text.chars().count() <= width;
    if fits(name) {
        return name.into();
    }
    let is_thunk = name.contains(" thunk to ");
    let after_type = segments(name).first().filter(|_| !is_thunk && name.contains('(')).map_or(0, |first| first.start);
    let mut text = name[after_type..].to_owned();
    let mut change = |depth: usize, keeps: fn(&str) -> bool, replace: fn(&str) -> String| {
        let mut groups = groups_at(&text, depth);
        groups.retain(|group| group.len() > 3 && !keeps(&text[..group.start]));
        text = replace_longest(&text, groups, replace, width);
    };
    change(0, |_| false, unqualified);
    change(1, |_| false, |_| "…".into());
    // A group with no word before it is itself a scope, such as Rust's `<T as Trait>` or Go's `(*T)`.
    change(
        0,
        |before| before.is_empty() || before.ends_with([':', '.', ' ']) && !before.ends_with("< "),
        |_| "…".into(),
    );
    if fits(&text) { text.into() } else { cut(&text, width).into() }
}

/// Replaces what is within the brackets of `groups`, from the longest down, until the text fits.
fn replace_longest(text: &str, mut groups: Vec<Range<usize>>, replace: fn(&str) -> String, width: usize) -> String {
    let (mut length, mut changes) = (text.chars().count(), Vec::new());
    groups.sort_by_key(Range::len);
    while let Some(group) = groups.pop().filter(|_| length > width) {
        let inner = group.start + 1..group.end - 1;
        let short = replace(&text[inner.clone()]);
        length = length + short.chars().count() - text[inner.clone()].chars().count();
        changes.push((inner, short));
    }
    changes.sort_by_key(|(inner, _)| inner.start);
    let (mut changed, mut done) = (String::new(), 0);
    for (inner, short) in changes {
        changed.extend([&text[done..inner.start], &short]);
        done = inner.end;
    }
    changed + &text[done..]
}

/// Keeps the last scopes that fit, and as much of the start as there is room for.
fn cut(text: &str, width: usize) -> String {
    let Some(room) = width.checked_sub(1) else { return String::new() };
    let scopes = segments(original_of(text).unwrap_or(text));
    let size = |start: &usize| text[*start..].chars().count();
    // The method, and the class too if it leaves some of the start.
    let mut starts = scopes.iter().rev().take(2).map(|scope| scope.start).filter(|start| *start != 0);
    let own = starts.next().unwrap_or(0);
    let tail = &text[starts.next().filter(|start| size(start) <= room).unwrap_or(own)..];
    match room.checked_sub(tail.chars().count()) {
        Some(head) => text.chars().take(head).chain(['…']).chain(tail.chars()).collect(),
        None => {
            let (head, length) = (room - room / 3, tail.chars().count());
            tail.chars().take(head).chain(['…']).chain(tail.chars().skip(length - room / 3)).collect()
        }
    }
}
