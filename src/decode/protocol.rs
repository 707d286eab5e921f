//! The one place that knows which decoder reads which hardware's trace.

use unspool_coresight::{Breaks, CoreSight};
use unspool_flow::{Address, Chunk, Code, Cursor, Decoder, Graphs, Halt, Sink, Targets};
use unspool_pt::{Config, Depth, Errata, PtDecoder};

use super::Session;
use crate::recording::{Hardware, PtSetup, Recording, Trace};

/// What a pass needs beyond the flow, or can do without.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// 1 to follow only the addresses that the trace states, 2 only those at its sync marks.
    pub quickness: u8,
    /// Every reading of the clock.
    pub clock: bool,
    /// Counts of cycles.
    pub cycles: bool,
}

/// The decoder of a stream, whichever hardware made it.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "segments keep their decoders in boxes")]
pub enum AnyDecoder {
    Pt(PtDecoder),
    CoreSight(CoreSight),
}

macro_rules! each {
    ($any:expr, $decoder:ident => $body:expr) => {
        match $any {
            AnyDecoder::Pt($decoder) => $body,
            AnyDecoder::CoreSight($decoder) => $body,
        }
    };
}

impl AnyDecoder {
    /// A decoder at the start of a stream.
    pub fn new(session: &Session, trace: &Trace, stream: usize, detail: Detail) -> AnyDecoder {
        match &trace.hardware {
            Hardware::IntelPt(setup) => AnyDecoder::Pt(PtDecoder::new(pt_config(session, trace, setup, detail))),
            Hardware::CoreSight(setup) => AnyDecoder::CoreSight(
                setup
                    .decoder(stream)
                    .with_time(trace.has_timestamps())
                    .with_cycles(detail.cycles)
                    .with_breaks(breaks(session, trace)),
            ),
        }
    }
}

/// Only the recorder's command line tells whether a CoreSight trace had an address filter, and some versions of perf
/// keep no more of it than their own path. A `configid`, such as that of `autofdo`, is taken to strobe the trace.
fn breaks(session: &Session, trace: &Trace) -> Breaks {
    let Recording { header, events, .. } = &session.recording;
    let is_filter = |word: &String| word.starts_with("--fil") || word == "--addr-filter";
    let is_unfiltered = header.cmdline.iter().any(|word| word == "record") && !header.cmdline.iter().any(is_filter);
    let has_config_id =
        trace.event.and_then(|event| events.get(event)).is_some_and(|event| event.attr.config2 >> 32 != 0);
    if is_unfiltered || has_config_id { Breaks::Always } else { Breaks::OffBranches }
}

fn pt_config(session: &Session, trace: &Trace, setup: &PtSetup, detail: Detail) -> Config {
    let mut config = Config::default();
    config.depth = match detail.quickness {
        _ if !setup.branch => Depth::Events,
        0 if setup.tnt => Depth::Instructions,
        0 | 1 => Depth::Addresses,
        _ => Depth::SyncMarks,
    };
    config.errata = setup.cpu.map_or(Errata::default(), |cpu| Errata::of(cpu.family, cpu.model));
    config.cycle_accurate = setup.cyc;
    config.cycle_threshold = setup.cyc && setup.cyc_threshold != 0;
    config.mtc_period = setup.mtc_period;
    config.tsc_per_crystal = setup.tsc_ctc_ratio.unwrap_or_default();
    config.nominal_ratio = u8::try_from(setup.max_non_turbo_ratio).unwrap_or(0);
    config.traces_interrupt_flag = setup.cap_event_trace;
    // Without the sideband's time to catch up with, there is nothing to estimate for.
    config.kernel_start = if trace.timed { session.machine.kernel_start() } else { Address::NONE };
    // As libipt, a bare trace takes no chance. A recording is asked whether its hardware defers.
    config.may_defer_tips = !session.recording.images.is_empty();
    config.report_clock = detail.clock;
    config.report_cycles = detail.cycles;
    // A snapshot always starts between two PSBs, and perf prints no error for that.
    config.report_unsynced = false;
    config
}

impl Decoder for AnyDecoder {
    fn find_sync(&self, bytes: &[u8]) -> Option<usize> {
        each!(self, decoder => decoder.find_sync(bytes))
    }

    fn seek(&mut self, position: u64) {
        each!(self, decoder => decoder.seek(position));
    }

    fn position(&self) -> u64 {
        each!(self, decoder => decoder.position())
    }

    fn cursor(&self) -> &Cursor {
        each!(self, decoder => decoder.cursor())
    }

    fn run(
        &mut self,
        chunk: Chunk<'_>,
        seam: u64,
        graphs: &Graphs,
        targets: &mut Targets,
        code: &mut impl Code,
        sink: &mut impl Sink,
    ) -> Halt {
        each!(self, decoder => decoder.run(chunk, seam, graphs, targets, code, sink))
    }

    fn finish(&mut self, graphs: &Graphs, targets: &mut Targets, code: &mut impl Code, sink: &mut impl Sink) {
        each!(self, decoder => decoder.finish(graphs, targets, code, sink));
    }

    fn agrees(&self, other: &AnyDecoder, graphs: &Graphs) -> bool {
        match (self, other) {
            (AnyDecoder::Pt(ours), AnyDecoder::Pt(theirs)) => ours.agrees(theirs, graphs),
            (AnyDecoder::CoreSight(ours), AnyDecoder::CoreSight(theirs)) => ours.agrees(theirs, graphs),
            _ => false,
        }
    }
}
