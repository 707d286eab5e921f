//! Branch lines from cached halves: the text of a branch's source and of its target is rendered once for each block
//! and load address, and a line is three copies.

use std::ops::Range;

use unspool_flow::Step;

use super::Script;
use super::fields::Fields;
use super::flags::write_flags;
use super::halves::{Half, Halves};
use super::head::Head;
use crate::decode::Stretch;
use crate::machine::Location;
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

pub struct BranchText {
    fields: Fields,
    halves: Halves,
}

impl BranchText {
    pub fn new(fields: Fields) -> BranchText {
        BranchText { fields, halves: Halves::default() }
    }

    /// To be called between slices, with the number of edges that the graphs have.
    pub fn make_room(&mut self, edges: usize) {
        self.halves.make_room(edges);
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        head: &Head,
        script: &Script<'_>,
        stretch: &Stretch<'_>,
        exits: Range<usize>,
    ) {
        let (steps, mut next) = (stretch.steps_on(), exits.start);
        while let Some(index) = self.halves.copy_lines(out, head, steps, next..exits.end) {
            let ends = [steps[index], steps[index + 1].site().step(false)];
            let [from, to] =
                ends.map(|step| self.halves.get(step).unwrap_or_else(|| self.render(step, script, stretch)));
            self.halves.copy_line(out, head, from, to);
            next = index + 1;
        }
    }

    #[inline(never)]
    fn render(&mut self, step: Step, script: &Script<'_>, stretch: &Stretch<'_>) -> Half {
        let (session, fields) = (script.session, self.fields);
        let needs_spot = fields.intersects(Fields::SYM | Fields::DSO) || script.options.filter.looks_at_code();
        let spot = |location: Option<Location>| Spot::at(session, location.filter(|_| needs_spot));
        self.halves.add(step, |text| {
            if !step.taken() {
                let address = stretch.address(step, &session.graphs);
                if fields.contains(Fields::ADDR) {
                    let in_block = step.as_filler().is_none().then(|| session.locate_block(step.site()));
                    text.text(" => ");
                    script.places.write(
                        text,
                        fields,
                        address,
                        &spot(in_block.or_else(|| session.locate(stretch.task, address))),
                    );
                }
                text.push(b'\n');
                return true;
            }
            let (block, start) = (session.graphs.block(step.site()), session.locate_block(step.site()));
            let (address, spot) =
                (block.address + block.last(), spot(Some(Location { offset: start.offset + block.last(), ..start })));
            if fields.contains(Fields::FLAGS) {
                write_flags(text, block.shape.flags());
            }
            if fields.contains(Fields::IP) {
                text.push(b' ');
                script.places.write(text, fields, address, &spot);
            }
            script.options.filter.has_spot(session, address, &spot)
        })
    }
}
