//! `brstackinsn` and its kin: the instructions that ran between the branches of a branch stack.
//!
//! A run of instructions is rendered once for each state of memory. What depends on the sample is left as marks.

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::runs::{ListedRun, RunEnding, RunLabel, RunMark, RunRenderer, RunStore, TextSpan};
use crate::output::script::edits::Draft;
use crate::output::script::format::fields::Fields;
use crate::output::script::format::layout::EventLayout;
use crate::output::script::format::lookups::Lookups;
use crate::output::text::Text;
use crate::recording::BranchFlags;
use crate::synth::Sample;

/// How far to list if the sample lies before the last branch's target.
const BYTES_AHEAD: u64 = 128;

/// The text of the runs that have been listed. When they outgrow the budget, they are dropped.
#[derive(Default)]
pub struct ListingCache {
    /// By generation, span and fields.
    known: FxHashMap<(u64, TextSpan, Fields), ListedRun>,
    store: RunStore,
}

/// What one sample's listing carries from run to run.
struct ListingProgress<'s> {
    sample: &'s Sample<'s>,
    fields: Fields,
    generation: u64,
    label: Option<RunLabel>,
    cycles: u64,
}

impl ListingCache {
    fn bytes(&self) -> usize {
        self.known.len() * size_of::<(u64, TextSpan, Fields, ListedRun)>()
            + self.store.text.len()
            + size_of_val(&*self.store.marks)
    }

    pub fn write(
        &mut self,
        draft: &mut Draft,
        lookups: &mut Lookups<'_>,
        sample: &Sample<'_>,
        layout: &EventLayout,
        fields: Fields,
    ) {
        let most = lookups.script.options.max_blocks.map_or(usize::MAX, |blocks| blocks.get().saturating_add(1));
        let entries = &sample.branches[..sample.branches.len().min(most)];
        let (Some(newest), Some(oldest)) = (entries.first(), entries.last()) else { return };
        let (machine, generation) = (&lookups.script.session.machine, lookups.resolver.generation(sample.stamp.task));
        let progress = &mut ListingProgress { sample, fields, generation, label: None, cycles: 0 };
        draft.text.push(b'\n');
        self.write_run(
            draft,
            lookups,
            progress,
            TextSpan::new(oldest.from, oldest.from, RunEnding::First),
            oldest.flags,
        );

        let mut older = entries.len() - 1;
        while older > 0 {
            let start = entries[older].to;
            older -= 1;
            // Where the kernel's branches were filtered out, its return is there and the entry into it is not.
            let (end, zero) = (entries[older].from, Address::NONE);
            if older > 0 && start != zero && end != zero && machine.is_kernel(start) != machine.is_kernel(end) {
                older -= 1;
            }
            let span = TextSpan::new(start, entries[older].from, RunEnding::Branch);
            self.write_run(draft, lookups, progress, span, entries[older].flags);
        }

        if newest.from != sample.ip && !newest.flags.abort() {
            let (start, flags) = (newest.to, BranchFlags::default());
            let end = if sample.ip < start { start + BYTES_AHEAD } else { sample.ip };
            let ending = RunEnding::Sample { is_at_end: end == sample.ip, stops_at_jumps: layout.has_every_branch };
            let isa = sample.block.map(|block| lookups.script.session.graphs.region(block).isa);
            if !self.write_run(draft, lookups, progress, TextSpan { start, end, ending, isa }, flags) {
                self.write_run(
                    draft,
                    lookups,
                    progress,
                    TextSpan { start: sample.ip, end: sample.ip, ending: RunEnding::Alone, isa },
                    flags,
                );
            }
        }
    }

    /// `flags` are those of the branch that ends it. Returns whether there was code to list.
    #[inline]
    fn write_run(
        &mut self,
        draft: &mut Draft,
        lookups: &mut Lookups<'_>,
        progress: &mut ListingProgress<'_>,
        span: TextSpan,
        flags: BranchFlags,
    ) -> bool {
        let ListingProgress { sample, fields, generation, .. } = *progress;
        let key = (generation, span, fields);
        let run = self.known.get(&key).cloned().unwrap_or_else(|| {
            if self.bytes() > lookups.script.session.worker_cache_bytes() {
                *self = ListingCache::default();
            }
            let run = RunRenderer::new(lookups, sample.stamp.task, fields, &mut self.store).render(span);
            self.known.insert(key, run.clone());
            run
        });
        let (RunStore { text, marks, .. }, mut copied) = (&self.store, run.text.start as usize);
        for (at, mark) in &marks[run.marks.start as usize..run.marks.end as usize] {
            match mark {
                RunMark::Label { label, .. } if progress.label != Some(*label) => {
                    progress.label = Some(*label);
                    continue;
                }
                RunMark::Verdict { .. } if flags.0 == 0 => continue,
                _ => draft.text.extend_from_slice(&text[std::mem::replace(&mut copied, *at)..*at]),
            }
            match *mark {
                RunMark::Label { end, .. } => copied = end,
                RunMark::Verdict { instructions } => write_verdict(&mut draft.text, flags, instructions, progress),
                RunMark::Source(location) => {
                    lookups.source.write_code(draft, sample.stamp.task.thread(), Some(location))
                }
            }
        }
        draft.text.extend_from_slice(&text[copied..run.text.end as usize]);
        run.has_code
    }
}

/// What the hardware said of a branch.
fn write_verdict(out: &mut Vec<u8>, flags: BranchFlags, instructions: u32, progress: &mut ListingProgress<'_>) {
    let words = [
        (flags.predicted(), " PRED"),
        (flags.mispredicted(), " MISPRED"),
        (flags.in_transaction(), " INTX"),
        (flags.abort(), " ABORT"),
    ];
    words.iter().filter(|(applies, _)| *applies).for_each(|(_, word)| out.text(word));
    let cycles = flags.cycles();
    if cycles != 0 {
        progress.cycles += u64::from(cycles);
        out.text(&format!(" {cycles} cycles [{}]", progress.cycles));
        if instructions != 0 {
            out.text(&format!(" {:.2} IPC", instructions as f32 / f32::from(cycles)));
        }
    }
}
