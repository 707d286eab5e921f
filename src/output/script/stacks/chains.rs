//! Call chains: a line for each frame and for each function that was inlined there, rendered once for each address.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use crate::analysis::AddrLocation;
use crate::dso::{Dso, InlineFrame, Line};
use crate::output::script::Script;
use crate::output::script::format::fields::Fields;
use crate::output::script::format::lookups::Lookups;
use crate::output::terminal::push_name;
use crate::output::text::Text;
use crate::output::unwinding;
use crate::synth::{Sample, context};

/// Where the lines of one frame lie in the cache.
#[derive(Clone)]
struct RenderedFrame {
    text: Range<usize>,
    ends_chain: bool,
}

/// The lines of the frames that have been printed. When they outgrow the budget, they are dropped.
#[derive(Default)]
pub struct FrameCache {
    /// By generation, address, whether that is said to be in user space, and fields.
    known: FxHashMap<(u64, Address, bool, Fields), RenderedFrame>,
    text: Vec<u8>,
}

impl Script<'_> {
    /// The addresses of a chain that are to be shown, each with whether the chain says that it is user space's.
    pub fn frames_of<'c>(
        &self,
        sample: &Sample<'_>,
        chain: &'c [u64],
    ) -> impl Iterator<Item = (Address, bool)> + use<'c> {
        let mut is_user = false;
        let own = unwinding::first_frame(&self.session.recording, sample, chain);
        let frames = own.into_iter().chain(chain.iter().copied()).filter_map(move |word| {
            is_user = if word < context::LOWEST { is_user } else { word == context::USER };
            (word < context::LOWEST).then_some((Address(word), is_user))
        });
        frames.take(self.options.max_stack)
    }

    /// The functions that were inlined at `spot`, innermost first, and the line of the outermost one's call.
    pub fn inlined_at(&self, spot: &AddrLocation<'_>) -> (Vec<InlineFrame>, Option<Line>) {
        let location = spot.location.filter(|_| self.options.inlined && spot.symbol.is_some());
        let mut frames = location.map_or(Vec::new(), |at| self.session.machine.dso(at.dso).frames(at.offset));
        let call = frames.pop().and_then(|outer| outer.line).filter(|_| !frames.is_empty());
        (frames, call)
    }

    pub fn line_text(&self, Line { file, line, .. }: &Line) -> String {
        let name = file.rsplit_once('/').filter(|_| !self.options.full_source_paths).map_or(&**file, |(_, name)| name);
        format!("{name}:{line}")
    }

    pub fn stops_at(&self, spot: &AddrLocation<'_>) -> bool {
        spot.is_among(self.session, &self.options.stop_at)
    }
}

impl FrameCache {
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        lookups: &mut Lookups<'_>,
        sample: &Sample<'_>,
        chain: &[u64],
        fields: Fields,
    ) {
        if self.text.len() + 64 * self.known.len() > lookups.script.session.worker_cache_bytes() {
            *self = FrameCache::default();
        }
        let generation = lookups.resolver.generation(sample.stamp.task);
        out.push(b'\n');
        for (address, is_user) in lookups.script.frames_of(sample, chain) {
            let key = (generation, address, is_user, fields);
            let frame = self.known.get(&key).cloned().unwrap_or_else(|| {
                let (start, spot) = (self.text.len(), lookups.resolver.resolve(sample.stamp.task, address));
                // A walk along frame pointers that are none ends in any number at all, even a kernel's address.
                let is_stray = is_user && spot.dso(lookups.script.session).is_some_and(Dso::is_kernel);
                let spot = if is_stray { AddrLocation::default() } else { spot };
                let ends_chain = self.render_frame(lookups, address, &spot, fields);
                self.known.entry(key).or_insert(RenderedFrame { text: start..self.text.len(), ends_chain }).clone()
            });
            out.extend_from_slice(&self.text[frame.text]);
            if frame.ends_chain {
                break;
            }
        }
    }

    /// Returns whether the chain ends here.
    fn render_frame(
        &mut self,
        lookups: &mut Lookups<'_>,
        address: Address,
        spot: &AddrLocation<'_>,
        fields: Fields,
    ) -> bool {
        let (script, out) = (lookups.script, &mut self.text);
        let (inlined, call) = script.inlined_at(spot);
        let write_line = |out: &mut Vec<u8>, line| {
            out.text("\n  ");
            push_name(out, script.line_text(line));
        };
        for InlineFrame { function, line, .. } in &inlined {
            out.push(b'\t');
            out.hex(address.0, 16);
            if fields.contains(Fields::SYM) {
                push_name(out, format!(" {}", function.as_deref().unwrap_or("??")));
            }
            if let Some(offset) = spot.symbol_offset().filter(|_| fields.contains(Fields::SYMOFF)) {
                out.text(&format!("+{offset:#x}"));
            }
            if let Some(line) = line.as_ref().filter(|_| fields.contains(Fields::SRCLINE)) {
                write_line(out, line);
            }
            out.text(" (inlined)\n");
            if function.as_ref().is_some_and(|name| script.options.stop_at.has_inlined(name, None)) {
                return true;
            }
        }
        out.push(b'\t');
        script.places.write(out, fields, address, spot);
        match &call {
            _ if !fields.contains(Fields::SRCLINE) => {}
            Some(line) => write_line(out, line),
            None => lookups.source.write_line(out, "\n  ", spot.location),
        }
        out.push(b'\n');
        script.stops_at(spot)
    }
}
