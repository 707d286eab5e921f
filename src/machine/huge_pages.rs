//! Recognises text that a program has copied onto huge pages at the same addresses, as databases and runtimes do.
//!
//! The records then show anonymous memory, but the code is still that of the file. A JIT compiler's memory where a
//! library was unloaded looks much the same, since no record tells of an unmapping. It differs in that it neither
//! fits the text nor lies on the bounds of huge pages.

use std::ops::Range;

use unspool_flow::Address;

use super::Maps;
use super::ranges::{Backing, Forest, MapSpan};

/// The smallest on x86-64 and, with pages of 4 KiB, on arm64.
const HUGE_PAGE: u64 = 2 << 20;

fn is_aligned(addresses: &Range<Address>) -> bool {
    addresses.start.0.is_multiple_of(HUGE_PAGE) && addresses.end.0.is_multiple_of(HUGE_PAGE)
}

fn file_of(span: MapSpan) -> Option<Backing> {
    span.backing.filter(|backing| !backing.is_anonymous)
}

/// The text that new anonymous memory at `addresses` is a copy of, and where that is.
pub(super) fn text_under(forest: &Forest, maps: Maps, addresses: &Range<Address>) -> Option<(Range<Address>, Backing)> {
    let first = forest.find(maps.mapped, addresses.start);
    let span = if file_of(first).is_some() { first } else { forest.find(maps.mapped, first.end) };
    let text = file_of(span)?;
    let is_program = Some(text.dso) == maps.program;
    let is_within = span.start <= addresses.start && addresses.end <= span.end;
    // Some round the program's text outwards.
    let margins = [span.start.0.saturating_sub(addresses.start.0), addresses.end.0.saturating_sub(span.end.0)];
    let is_rounded = is_aligned(addresses) && margins.iter().all(|margin| *margin < HUGE_PAGE);
    let is_copy = if is_program { is_within || is_rounded } else { is_within && is_aligned(addresses) };
    is_copy.then(|| (span.start.max(addresses.start)..span.end.min(addresses.end), text))
}

/// The text that was moved before recording began: huge pages between two parts of one file, the later at `start`.
pub(super) fn text_before(
    forest: &Forest,
    maps: Maps,
    start: Address,
    file: Backing,
) -> Option<(Range<Address>, Backing)> {
    let before = |address: Address| Some(forest.find(maps.mapped, Address(address.0.checked_sub(1)?)));
    let middle = before(start).filter(|span| span.backing.is_some() && file_of(*span).is_none())?;
    let earlier = file_of(before(middle.start)?)?;
    let is_copy = (earlier.dso, earlier.bias) == (file.dso, file.bias) && is_aligned(&(middle.start..start));
    is_copy.then_some((middle.start..start, file))
}
