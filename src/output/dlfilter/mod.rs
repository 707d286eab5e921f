//! `--dlfilter`: a shared library that decides which samples are printed, through perf's C interface.
//!
//! A worker gathers the samples of its slice, has the filter judge them in the slice's turn, and then prints those that
//! were kept. So the filter sees one sample at a time and in order, while decoding and printing stay parallel.

mod abi;
mod batch;
#[expect(unsafe_code, reason = "the dlfilter ABI")]
mod callbacks;
#[expect(unsafe_code, reason = "the dlfilter ABI")]
mod capture;
mod context;
#[expect(unsafe_code, reason = "the dlfilter ABI")]
mod plugin;
mod samples;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use unspool_flow::{Address, Cause};

use self::batch::{BatchItem, FilterBatch};
use self::context::FilterContext;
use self::plugin::Plugin;
use self::samples::FilterEvents;
use crate::analysis::{Filter, Resolver, Stamp};
use crate::decode::{InOrder, Session};
use crate::recording::Record;
use crate::synth::{Itrace, Sample, Samples};

#[derive(Debug, thiserror::Error)]
pub enum DlfilterError {
    #[error("--dlfilter {}: it cannot be loaded: {}", .0.display(), .1)]
    Load(PathBuf, String),
    #[error("--dlfilter {}: it exports none of start, filter_event_early, filter_event and stop; \
        in C++, declare them extern \"C\"", .0.display())]
    NoFilter(PathBuf),
    #[error("--dlfilter {}: its {function} returned {status}", path.display())]
    Failed { path: PathBuf, function: &'static str, status: i32 },
}

/// A sink that also takes what a filter prints.
pub trait FilteredLines: Samples {
    fn verbatim(&mut self, text: &[u8]);
}

/// What the command's own options say of a sample.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Selected {
    Yes,
    OtherTimeOrCpu,
    OtherTaskOrCode,
}

pub struct Dlfilter<'a> {
    session: &'a Session,
    filter: Filter,
    plugin: InOrder<Plugin<'a>>,
    /// It has `filter_event_early`, and so sees the samples that the options leave out.
    pub sees_all: bool,
    /// It has `filter_event`, which expects only samples that are about to be printed.
    pub sees_last: bool,
}

/// What the filter made of one item.
struct FilterVerdict {
    is_kept: bool,
    /// The end of what it printed.
    printed: usize,
}

/// One worker's buffers.
pub struct SampleFilter<'d, 'a> {
    dlfilter: &'d Dlfilter<'a>,
    resolver: Resolver<'a>,
    batch: FilterBatch,
    verdicts: Vec<FilterVerdict>,
    printed: Vec<u8>,
}

impl<'a> Dlfilter<'a> {
    pub fn load(
        session: &'a Session,
        file: &Path,
        arguments: &[OsString],
        itrace: &Itrace,
        filter: &Filter,
    ) -> Result<Dlfilter<'a>, DlfilterError> {
        let plugin = Plugin::load(file, FilterContext::new(session, FilterEvents::new(session, itrace), arguments))?;
        let (sees_all, sees_last) = (plugin.early.is_some(), plugin.late.is_some());
        Ok(Dlfilter { session, filter: filter.clone(), plugin: InOrder::new(plugin), sees_all, sees_last })
    }

    /// Calls the filter's `start`, then `pass` unless that failed, and then its `stop`.
    pub fn around<W: Write>(
        self,
        out: &mut W,
        pass: impl FnOnce(&Self, &mut W) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut printed = Vec::new();
        let has_started = self.plugin.hold(0, |plugin| {
            plugin.start(&mut printed);
            plugin.failure.is_none()
        });
        let written = out.write_all(&printed).and_then(|()| if has_started { pass(&self, out) } else { Ok(()) });
        let mut plugin = self.plugin.into_inner();
        printed.clear();
        plugin.stop(&mut printed);
        let written = written.and(out.write_all(&printed));
        plugin.failure.take().map_or_else(|| Ok(written?), |failure| Err(failure.into()))
    }

    pub fn sample_filter(&self) -> SampleFilter<'_, 'a> {
        SampleFilter {
            dlfilter: self,
            resolver: Resolver::new(self.session),
            batch: FilterBatch::default(),
            verdicts: Vec::new(),
            printed: Vec::new(),
        }
    }
}

impl<'d, 'a> SampleFilter<'d, 'a> {
    /// Sends what `make` yields for slice number `slice` to `sink`, less what the filter drops. It has to be called for
    /// every slice. An error means that the filter has failed, and [`Dlfilter::around`] says how.
    pub fn run<L: FilteredLines>(
        &mut self,
        slice: u64,
        sink: &mut L,
        make: impl FnOnce(&mut Gatherer<'_, 'd, 'a, L>),
    ) -> io::Result<()> {
        let mut gatherer = Gatherer { dlfilter: self.dlfilter, slice, sample_filter: self, sink };
        make(&mut gatherer);
        let is_well = gatherer.judge();
        gatherer.dlfilter.plugin.pass(slice);
        gatherer.deliver();
        if is_well { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    }
}

/// Stands before the sink for one slice.
pub struct Gatherer<'r, 'd, 'a, L> {
    dlfilter: &'d Dlfilter<'a>,
    slice: u64,
    sample_filter: &'r mut SampleFilter<'d, 'a>,
    sink: &'r mut L,
}

impl<L: FilteredLines> Gatherer<'_, '_, '_, L> {
    /// Items after a failure get no verdict. Returns whether there has been none.
    fn judge(&mut self) -> bool {
        let (session, SampleFilter { batch, verdicts, printed, .. }) =
            (self.dlfilter.session, &mut *self.sample_filter);
        self.dlfilter.plugin.hold(self.slice, |plugin| {
            for item in &batch.items {
                let is_kept = match item {
                    _ if plugin.failure.is_some() => break,
                    BatchItem::Sample(held) => {
                        batch.with_sample(session, held, |sample| plugin.keeps(session, sample, held.selected, printed))
                    }
                    _ => true,
                };
                verdicts.push(FilterVerdict { is_kept, printed: printed.len() });
            }
            plugin.failure.is_none()
        })
    }

    fn deliver(&mut self) {
        let (session, SampleFilter { batch, verdicts, printed, .. }) =
            (self.dlfilter.session, &mut *self.sample_filter);
        let mut start = 0;
        for (item, FilterVerdict { is_kept, printed: end }) in batch.items.iter().zip(verdicts.drain(..)) {
            if end != start {
                self.sink.verbatim(&printed[std::mem::replace(&mut start, end)..end]);
            }
            match item {
                _ if !is_kept => {}
                BatchItem::Sample(held) => batch.with_sample(session, held, |sample| self.sink.sample(sample)),
                BatchItem::Gap(stamp, cause, address) => self.sink.gap(stamp, *cause, *address),
                BatchItem::Record(index) => self.sink.record(*index, &session.recording.sideband.record(*index)),
            }
        }
        batch.clear();
        printed.clear();
    }

    /// A slice with very many samples keeps the turn while it prints, which bounds its memory.
    fn make_room(&mut self) {
        if self.sample_filter.batch.is_full() {
            self.judge();
            self.deliver();
        }
    }
}

impl<L: FilteredLines> Samples for Gatherer<'_, '_, '_, L> {
    fn sample(&mut self, sample: &Sample<'_>) {
        let Dlfilter { session, filter, sees_all, .. } = self.dlfilter;
        let stamp = sample.stamp;
        let selected = if !(filter.has_task(session, stamp) && sample.is_in(filter, &mut self.sample_filter.resolver)) {
            Selected::OtherTaskOrCode
        } else if filter.selection.has_time(stamp.time) && filter.selection.has_cpu(stamp.cpu) {
            Selected::Yes
        } else {
            Selected::OtherTimeOrCpu
        };
        if *sees_all || selected == Selected::Yes {
            self.sample_filter.batch.hold(sample, selected);
            self.make_room();
        }
    }

    fn gap(&mut self, stamp: &Stamp, cause: Cause, address: Address) {
        self.sample_filter.batch.items.push(BatchItem::Gap(*stamp, cause, address));
        self.make_room();
    }

    fn record(&mut self, index: usize, _: &Record<'_>) {
        self.sample_filter.batch.items.push(BatchItem::Record(index));
        self.make_room();
    }
}
