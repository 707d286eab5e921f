//! Branch lines in two copies: the start of the line, which changes only with time or thread, and a tail that is
//! rendered once for each source and target.

use std::ops::Range;

use unspool_flow::{Address, Step};

use super::backlog::{Backlog, FEW};
use super::copy::{HEAD, LineBatch};
use super::tails::{Ends, SharedTails, Tails};
use crate::analysis::{AddrLocation, Stamp};
use crate::decode::{Stretch, Task};
use crate::machine::Location;
use crate::output::script::Script;
use crate::output::script::format::fields::Fields;
use crate::output::script::format::flags::write_flags;
use crate::output::script::format::head::Head;
use crate::output::script::format::layout::EventLayout;
use crate::output::script::format::line;
use crate::output::text::Text;
use crate::recording::Clock;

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

pub struct BranchText<'a> {
    script: &'a Script<'a>,
    pub layout: &'a EventLayout,
    clock: Clock,
    /// For each stream, with the task that it is of.
    heads: Vec<(Option<Task>, Head)>,
    backlog: Box<Backlog>,
    tails: Tails<'a>,
}

impl<'a> BranchText<'a> {
    pub fn new(script: &'a Script<'a>, layout: &'a EventLayout) -> BranchText<'a> {
        let heads = script.session.streams().iter().map(|_| Default::default()).collect();
        BranchText {
            script,
            layout,
            clock: script.session.clock(),
            heads,
            backlog: Backlog::new(),
            tails: Tails::new(script.tails.get_or_init(|| SharedTails::new(script.session.shared_cache_bytes()))),
        }
    }

    /// The lines reach `out` by the next [`flush`](Self::flush). Returns whether any may have already.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, stretch: &Stretch<'_>, exits: Range<usize>) -> bool {
        let ((task, head), time) = (&self.heads[stretch.stream], self.clock.stamp(stretch.time));
        let count = exits.end - exits.start;
        if let Some(steps) = stretch.steps_on()[exits.start..].first_chunk::<FEW>()
            && (1..FEW).contains(&count)
            && steps[count - 1].as_filler().or(steps[count].as_filler()).is_none()
            && *task == Some(stretch.task)
            && head.len() < HEAD
            && head.reaches(time)
        {
            head.copy_at(time, self.backlog.add(steps, count));
            let is_full = self.backlog.is_full();
            if is_full {
                self.flush(out);
            }
            return is_full;
        }
        self.write_now(out, *stretch, exits);
        true
    }

    #[inline(never)]
    fn write_now(&mut self, out: &mut Vec<u8>, stretch: Stretch<'_>, Range { start, end }: Range<usize>) {
        self.flush(out);
        let (script, layout, steps) = (self.script, self.layout, stretch.steps_on());
        let (stamp, (task, head)) = (Stamp::of_stretch(script.session, &stretch), &mut self.heads[stretch.stream]);
        head.update(script.session, &stamp, script.style(layout), |out| line::write_event(out, layout, 1));
        *task = Some(stretch.task);

        // A filler stands for a target that is known by its address only, and ends its stretch.
        let is_stated = |index: &usize| steps[*index].taken() && steps[index + 1].as_filler().is_some();
        let mut copied = start;
        if head.len() < HEAD {
            let mut heads = [[0; HEAD]];
            head.copy_at(stamp.time, &mut heads[0]);
            copied = (end.saturating_sub(2).max(start)..end).find(is_stated).unwrap_or(end);
            let batch = LineBatch { heads: &heads, owners: &[], steps: &steps[start..], count: copied - start };
            batch.write(out, &mut self.tails, |text, ends| render_between(text, script, layout.fields, ends));
        }
        for index in (copied..end).filter(|index| steps[*index].taken()) {
            self.write_one(out, &stretch, Ends(steps[index], steps[index + 1]));
        }
    }

    fn write_one(&mut self, out: &mut Vec<u8>, stretch: &Stretch<'_>, ends: Ends) {
        let (script, fields, line) = (self.script, self.layout.fields, out.len());
        out.extend_from_slice(self.heads[stretch.stream].1.text());
        let tail = out.len();
        if ends.1.as_filler().is_some() {
            let to = stretch.address(ends.1, &script.session.graphs);
            render(out, script, fields, ends.0, to, script.session.locate(stretch.task, to));
        } else {
            out.extend_from_slice(self.tails.find(ends, |text| render_between(text, script, fields, ends)));
        }
        if out.len() == tail {
            out.truncate(line);
        }
    }

    #[inline(never)]
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        let (script, fields) = (self.script, self.layout.fields);
        self.backlog.take().write(out, &mut self.tails, |text, ends| render_between(text, script, fields, ends));
    }
}

fn render_between(out: &mut Vec<u8>, script: &Script<'_>, fields: Fields, Ends(source, target): Ends) {
    let (session, target) = (script.session, target.site());
    render(out, script, fields, source, session.graphs.start(target), Some(session.locate_block(target)));
}

/// Appends nothing if the filter refuses the branch.
#[inline(never)]
fn render(out: &mut Vec<u8>, script: &Script<'_>, fields: Fields, source: Step, to: Address, target: Option<Location>) {
    let (session, filter) = (script.session, &script.options.filter);
    let needs_spot = fields.intersects(Fields::SYM | Fields::DSO) || filter.looks_at_code();
    let spot = |location: Option<Location>| AddrLocation::at(session, location.filter(|_| needs_spot));
    let (block, start) = (session.graphs.block(source.site()), session.locate_block(source.site()));
    let (from, source) = (block.address + block.last(), Location { offset: start.offset + block.last(), ..start });
    let source = spot(Some(source));
    if !filter.has_spot(session, from, &source) {
        return;
    }
    if fields.contains(Fields::FLAGS) {
        write_flags(out, block.shape.flags());
    }
    if fields.contains(Fields::IP) {
        out.push(b' ');
        script.places.write(out, fields, from, &source);
    }
    if fields.contains(Fields::ADDR) {
        out.text(" => ");
        script.places.write(out, fields, to, &spot(target));
    }
    out.push(b'\n');
}
