//! Which bytes of a function belong to which inlined copy of another. Names and lines are looked up only for the
//! copies that run.

use std::cmp::Reverse;
use std::ops::Range;

use gimli::{UnitOffset, UnitRef};

use super::{DwarfReader, Lines};

/// Copies that are nested more deeply count as part of the one around them.
const DEEPEST: usize = 100;
/// How many no-ops, and pieces of other code after them, an entry is moved past.
const MOST_PADDING: usize = 64;

/// One call that the compiler replaced with the callee's code.
#[derive(Clone, Copy)]
pub struct InlinedCopy {
    /// The index of the copy that it lies in, or zero.
    pub parent: u32,
    /// One for a copy that lies in the function itself.
    pub depth: u8,
    /// The link-time address of the instruction with which an execution begins.
    pub entry: u64,
}

/// The copies in one function. Copy zero is the function itself.
pub struct InlinedCode {
    /// The function's own code, in all its parts.
    pub ranges: Vec<Range<u64>>,
    pub copies: Vec<InlinedCopy>,
    /// From each address on, the innermost copy.
    starts: Vec<(u64, u32)>,
}

impl InlinedCode {
    /// The index of the innermost copy that holds a link-time address.
    pub fn copy_at(&self, address: u64) -> u32 {
        self.starts[..self.starts.partition_point(|start| start.0 <= address)].last().map_or(0, |start| start.1)
    }

    /// A copy and those that it lies in, innermost first and without the function itself.
    pub fn nesting(&self, copy: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(copy), |copy| Some(self.copies[*copy as usize].parent)).take_while(|copy| *copy != 0)
    }

    /// Moves each entry past padding, which is jumped over. `padding_at` gives the length of a no-op.
    pub fn skip_padding(&mut self, padding_at: impl Fn(u64) -> Option<u64>) {
        for copy in 1..self.copies.len() as u32 {
            let is_its = |address: &u64| self.nesting(self.copy_at(*address)).any(|outer| outer == copy);
            let next = |address: &u64| {
                let after = address.checked_add(padding_at(*address)?)?;
                let later = &self.starts[self.starts.partition_point(|start| start.0 <= after)..];
                [after].into_iter().chain(later.iter().take(MOST_PADDING).map(|start| start.0)).find(is_its)
            };
            let entries = std::iter::successors(Some(self.copies[copy as usize].entry), next);
            if let Some(entry) = entries.take(MOST_PADDING).last() {
                self.copies[copy as usize].entry = entry;
            }
        }
    }

    fn read(unit: UnitRef<'_, DwarfReader>, function: UnitOffset) -> gimli::Result<InlinedCode> {
        let (mut copies, mut spans, mut own) = (Vec::<InlinedCopy>::new(), Vec::new(), Vec::new());
        // The copies around the current entry, each with the depth of its own. A nested function has none.
        let mut open: Vec<(isize, Option<u32>)> = Vec::new();
        let mut entries = unit.entries_raw(Some(function))?;
        while !entries.is_empty() && (copies.is_empty() || entries.next_depth() > 0) {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            open.truncate(open.partition_point(|outer| outer.0 < depth));
            let parent = open.last().map_or(Some(0), |outer| outer.1).filter(|_| open.len() <= DEEPEST);
            match (abbreviation.tag(), parent) {
                (gimli::DW_TAG_subprogram, _) if !copies.is_empty() => open.push((depth, None)),
                (gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine, Some(parent)) => {
                    let (ranges, entry) = extent(unit, offset)?;
                    spans.extend(ranges.iter().map(|range| (range.clone(), copies.len() as u32)));
                    own = if copies.is_empty() { ranges } else { own };
                    copies.push(InlinedCopy { parent, depth: open.len() as u8, entry });
                    open.push((depth, Some(copies.len() as u32 - 1)));
                }
                _ => {}
            }
        }
        Ok(InlinedCode { ranges: own, copies, starts: flatten(spans) })
    }
}

/// The code of an entry, and its first instruction: the one that it states if that is its own, or else the first listed.
fn extent(unit: UnitRef<'_, DwarfReader>, offset: UnitOffset) -> gimli::Result<(Vec<Range<u64>>, u64)> {
    let entry = unit.entry(offset)?;
    let (mut found, mut ranges) = (unit.die_ranges(&entry)?, Vec::new());
    while let Some(range) = found.next()? {
        ranges.extend(Some(range.begin..range.end).filter(|range| !range.is_empty()));
    }
    let first = ranges.first().map_or(0, |range| range.start);
    let stated = match entry.attr_value(gimli::DW_AT_entry_pc) {
        Some(value) => unit.attr_address(value.clone())?.or_else(|| first.checked_add(value.udata_value()?)),
        None => None,
    };
    let stated = stated.filter(|address| ranges.iter().any(|range| range.contains(address)));
    Ok((ranges, stated.unwrap_or(first)))
}

/// Where ranges overlap, the one that starts last wins. Of two that start together, a copy comes after its parent.
fn flatten(mut spans: Vec<(Range<u64>, u32)>) -> Vec<(u64, u32)> {
    spans.sort_unstable_by_key(|(range, copy)| (range.start, Reverse(range.end), *copy));
    let (mut starts, mut open) = (Vec::new(), Vec::<(u64, u32)>::new());
    for (range, copy) in spans.into_iter().chain([(u64::MAX..u64::MAX, 0)]) {
        while let Some((end, _)) = open.pop_if(|inner| inner.0 <= range.start) {
            while open.pop_if(|outer| outer.0 <= end).is_some() {}
            starts.push((end, open.last().map_or(0, |outer| outer.1)));
        }
        starts.push((range.start, copy));
        open.push((range.end, copy));
    }
    starts
}

impl Lines {
    /// The copies in the function that holds `address`.
    pub fn inlined_code(&self, address: u64) -> Option<InlinedCode> {
        let (context, state) = &mut *self.lock();
        let mut read = || {
            let (unit, found) = (state.unit(context, address)?, state.complete(context.find_frames(address)));
            let (mut frames, mut function) = (state.noting(found)?, None);
            while let Some(frame) = state.noting(frames.next())? {
                function = frame.dw_die_offset;
            }
            state.noting(InlinedCode::read(unit, function?))
        };
        let code = read();
        state.misses.addresses.extend(code.is_none().then_some(address));
        code
    }
}

#[cfg(test)]
#[test]
fn each_address_has_its_innermost_copy() {
    let spans = vec![(10..50, 0), (10..30, 1), (10..14, 2), (20..30, 2), (30..40, 3), (44..46, 1)];
    let code = InlinedCode { ranges: Vec::new(), copies: Vec::new(), starts: flatten(spans) };
    let found = [9, 10, 13, 14, 20, 29, 30, 40, 44, 46, 50].map(|address| code.copy_at(address));
    assert_eq!(found, [0, 2, 2, 1, 2, 2, 3, 0, 1, 0, 0]);
}
