//! Branch lines from cached halves: the text of a branch's source and of its target is rendered once for each block
//! and load address, and a line is three copies.

use std::ops::Range;

use unspool_flow::{Address, Step};

use super::Script;
use super::fields::Fields;
use super::flags::write_flags;
use super::head::Head;
use crate::decode::Stretch;
use crate::output::text::Text;
use crate::synth::Spot;

/// The fields whose text depends only on the start of the line, or on one end of the branch.
pub const CACHEABLE: Fields = Fields::COMM
    .union(Fields::TID)
    .union(Fields::PID)
    .union(Fields::TIME)
    .union(Fields::CPU)
    .union(Fields::MISC)
    .union(Fields::MACHINE_PID)
    .union(Fields::VCPU)
    .union(Fields::PERIOD)
    .union(Fields::EVENT)
    .union(Fields::FLAGS)
    .union(Fields::IP)
    .union(Fields::SYM)
    .union(Fields::SYMOFF)
    .union(Fields::DSO)
    .union(Fields::DSOFF)
    .union(Fields::ADDR)
    .union(Fields::SYNTH)
    .union(Fields::WEIGHT);

const SLOTS: Range<usize> = 1 << 10..1 << 21;
/// When the text of all halves outgrows this, it is dropped and rendered again.
const MOST_TEXT: usize = 32 << 20;

/// A taken step's key stands for its source, and that of the same step not taken for its block as a target.
#[derive(Clone, Copy, Default)]
struct Half {
    key: u64,
    start: u32,
    /// `u32::MAX` for a source that the filter excludes.
    len: u32,
}

pub struct BranchText {
    fields: Fields,
    halves: Vec<Half>,
    /// Always ends in [`Head::SLACK`] spare bytes.
    text: Vec<u8>,
    taken: Vec<u32>,
}

/// Appends the first `len` bytes of `padded`. Nearly always that is one copy of a fixed size, which needs neither a
/// call nor a branch that depends on the length.
#[inline(always)]
fn append<const SIZE: usize>(out: &mut Vec<u8>, padded: &[u8], len: usize) {
    match padded.first_chunk::<SIZE>() {
        Some(chunk) if len <= SIZE => {
            let end = out.len() + len;
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&padded[..len]),
    }
}

impl BranchText {
    pub fn new(fields: Fields) -> BranchText {
        BranchText { fields, halves: Vec::new(), text: Vec::new(), taken: Vec::new() }
    }

    /// Keeps the table as large as the graph, so that blocks at one load address never collide.
    pub fn make_room(&mut self, edges: usize) {
        let outgrown = self.halves.len() < edges.clamp(SLOTS.start, SLOTS.end);
        if self.text.len() > MOST_TEXT || self.text.is_empty() {
            self.halves.fill(Half::default());
            self.text.clear();
            self.text.spaces(Head::SLACK);
        }
        if outgrown {
            let slots = (2 * edges).next_power_of_two().clamp(SLOTS.start, SLOTS.end);
            let known = std::mem::replace(&mut self.halves, vec![Half::default(); slots]);
            for half in known.into_iter().filter(|half| half.key != 0) {
                let slot = self.slot(half.key);
                self.halves[slot] = half;
            }
        }
    }

    #[inline(always)]
    fn slot(&self, key: u64) -> usize {
        (key as u32).wrapping_add(((key >> 32) as u32).wrapping_mul(0x9e37_79b2)) as usize & (self.halves.len() - 1)
    }

    #[inline(always)]
    fn half(&mut self, step: Step, script: &Script<'_>, stretch: &Stretch<'_>) -> Half {
        let half = self.halves[self.slot(step.key())];
        if half.key == step.key() && half.key != 0 { half } else { self.render(step, script, stretch) }
    }

    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        head: &Head,
        script: &Script<'_>,
        stretch: &Stretch<'_>,
        exits: Range<usize>,
    ) {
        let steps = &stretch.steps_on()[exits.start..];
        let mut taken = std::mem::take(&mut self.taken);
        if taken.len() <= exits.len() {
            taken.resize(exits.len() + 1, 0);
        }
        let mut count = 0;
        for (step, index) in steps[..exits.len()].iter().zip(0..) {
            taken[count] = index;
            count += usize::from(step.taken());
        }
        let (head, head_len) = head.padded();
        for &index in &taken[..count] {
            let from = self.half(steps[index as usize], script, stretch);
            if from.len == u32::MAX {
                continue;
            }
            let to = self.half(steps[index as usize + 1].site().step(false), script, stretch);
            append::<96>(out, head, head_len);
            append::<128>(out, &self.text[from.start as usize..], from.len as usize);
            append::<128>(out, &self.text[to.start as usize..], to.len as usize);
        }
        self.taken = taken;
    }

    #[inline(never)]
    fn render(&mut self, step: Step, script: &Script<'_>, stretch: &Stretch<'_>) -> Half {
        let (session, fields) = (script.session, self.fields);
        self.text.truncate(self.text.len() - Head::SLACK);
        let start = self.text.len();
        let mut is_shown = true;
        if step.as_filler().is_some() {
            let address = stretch.address(step, &session.graphs);
            self.write_target(script, address, || Spot::at(session, session.locate(stretch.task, address)));
        } else if step.taken() {
            let (block, mut location) = (session.graphs.block(step.site()), session.locate_block(step.site()));
            location.offset = location.offset + block.last();
            let needs_spot = fields.intersects(Fields::SYM | Fields::DSO) || script.options.filter.looks_at_code();
            let (address, spot) =
                (block.address + block.last(), Spot::at(session, Some(location).filter(|_| needs_spot)));
            is_shown = script.options.filter.has_spot(session, address, &spot);
            if fields.contains(Fields::FLAGS) {
                write_flags(&mut self.text, block.shape.flags());
            }
            if fields.contains(Fields::IP) {
                self.text.push(b' ');
                script.places.write(&mut self.text, fields, address, &spot);
            }
        } else {
            let spot = || Spot::at(session, Some(session.locate_block(step.site())));
            self.write_target(script, session.graphs.start(step.site()), spot);
        }
        let len = if is_shown { (self.text.len() - start) as u32 } else { u32::MAX };
        let half = Half { key: step.key(), start: start as u32, len };
        self.text.spaces(Head::SLACK);
        // A filler's key means another address in every path.
        if step.as_filler().is_none() {
            let slot = self.slot(half.key);
            self.halves[slot] = half;
        }
        half
    }

    fn write_target<'a>(&mut self, script: &Script<'a>, address: Address, spot: impl FnOnce() -> Spot<'a>) {
        if self.fields.contains(Fields::ADDR) {
            let spot = if self.fields.intersects(Fields::SYM | Fields::DSO) { spot() } else { Spot::default() };
            self.text.text(" => ");
            script.places.write(&mut self.text, self.fields, address, &spot);
        }
        self.text.push(b'\n');
    }
}
