//! The loop over a chunk's packets, which hands each to the part that knows its meaning.

use std::hint::select_unpredictable;

use unspool_flow::{Address, Cause, Chunk, Code, Halt, Join, Sink, Ticks};

use crate::decoder::ReadState;
use crate::fast_path::{self, TntRun};
use crate::packet::{MTC, PSB};
use crate::psb::{PsbPlus, find_psb};
use crate::tracker::{Flow, FlowTracker};
use crate::{Depth, Packet, ParseError};

/// A run that may pause does so after about this many bytes without the seam that it was asked for.
const LONGEST_RUN: usize = 16 << 20;

/// Reads one chunk. It finds where packets start, and decides when to halt.
pub(crate) struct Dispatcher<'a, C, S> {
    pub(crate) tracker: FlowTracker<'a, C, S>,
    pub(crate) chunk: Chunk<'a>,
    pub(crate) read: &'a mut ReadState,
}

impl<C: Code, S: Sink> Dispatcher<'_, C, S> {
    pub(crate) fn run(&mut self, seam: u64) -> Halt {
        if self.tracker.packets.at == 0 {
            self.join();
        }
        let reach = if self.chunk.may_pause { LONGEST_RUN } else { isize::MAX as usize / 2 };
        let pause_at = self.tracker.packets.at + reach;
        loop {
            let seeks_psb =
                self.tracker.state.flow == Flow::Unsynced || self.tracker.follower.config.depth == Depth::SyncMarks;
            if seeks_psb && !self.skip_to_psb(reach) {
                return Halt::Pause;
            }
            if self.take_common_packets(pause_at) {
                return Halt::Full;
            }
            let position = self.tracker.mark_position();
            match self.tracker.packets.next() {
                None => return Halt::End,
                Some(Ok(Packet::Psb)) => {
                    self.read.last_seam = Some(position);
                    PsbPlus::take(position, &mut self.tracker);
                    if position >= seam {
                        return Halt::Seam;
                    }
                }
                Some(Ok(packet)) => self.on_packet(packet),
                Some(Err(error)) => self.on_error(error),
            }
            if self.is_full() {
                return Halt::Full;
            }
            if self.tracker.packets.at >= pause_at {
                return Halt::Pause;
            }
        }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.tracker.follower.walker.sink.is_full()
    }

    /// Applies what the chunk says of the trace before it.
    fn join(&mut self) {
        self.tracker.mark_position();
        let cut_short = std::mem::take(&mut self.read.cut_short);
        let tracker = &mut self.tracker;
        match self.chunk.join {
            _ if tracker.state.flow == Flow::Unsynced && tracker.follower.state.timing.now() == Ticks(0) => {}
            Join::Continues if cut_short => self.on_error(ParseError::Invalid),
            Join::Continues => {}
            Join::AfterLoss => tracker.on_lost_trace(Cause::Unrecorded),
            Join::AfterDrop => tracker.on_lost_trace(Cause::Dropped),
            _ => tracker.restart(),
        }
    }

    /// Goes to the next PSB, or the end of the chunk. Returns false if it has gone `reach` bytes and found neither.
    fn skip_to_psb(&mut self, reach: usize) -> bool {
        let rest = &self.chunk.bytes[self.tracker.packets.at..];
        // The slack shows where the PSB lies in a run that starts before the limit.
        let near = &rest[..rest.len().min(reach + 8 * PSB.len())];
        let distance = find_psb(near).unwrap_or(near.len());
        let is_too_far = near.len() < rest.len() && distance >= reach + PSB.len();
        let skipped = &rest[..if is_too_far { reach } else { distance }];
        if self.tracker.state.is_starting
            && self.tracker.follower.config.report_unsynced
            && skipped.iter().any(|byte| *byte != 0)
        {
            self.tracker.state.is_starting = false;
            self.tracker.mark_position();
            self.tracker.follower.walker.gap(Cause::Unsynced, Address::NONE);
        }
        self.tracker.packets.at += skipped.len();
        !is_too_far
    }

    /// Takes the packets that make up nearly all of a trace without the parser: runs of short TNTs with the TIP that
    /// ends them, PADs, MTCs and short CYCs. It leaves any other packet, and the last few of a chunk, to the parser.
    /// Returns whether it stopped because the sink is full.
    #[inline(always)]
    fn take_common_packets(&mut self, pause_at: usize) -> bool {
        while let Some(&ahead) = self.chunk.bytes[self.tracker.packets.at..].first_chunk::<8>() {
            let ([first, second, ..], tracker) = (ahead, &mut self.tracker);
            if first & 3 == 3 {
                // Longer CYCs are rare, and may have been cut short by an erratum.
                let is_long = first & 4 != 0;
                if is_long & (second & 1 != 0 || second == 2) {
                    break;
                }
                tracker.mark_position();
                tracker.packets.at += 1 + usize::from(is_long);
                tracker.on_cyc(u64::from(first >> 3) | select_unpredictable(is_long, u64::from(second >> 1) << 5, 0));
            } else if first == 0 {
                tracker.packets.at += fast_path::padding(ahead);
            } else if first == MTC {
                tracker.mark_position();
                tracker.packets.at += 2;
                tracker.on_mtc(second);
            } else if !(tracker.expects_branches() && self.take_tnt_runs()) {
                break;
            }
            if self.is_full() {
                return true;
            }
            if self.tracker.packets.at >= pause_at {
                break;
            }
        }
        false
    }

    /// Takes as many runs as the fast path can, and then the rest of the one that it stopped in, if any.
    /// Returns whether it has taken anything.
    #[inline(always)]
    fn take_tnt_runs(&mut self) -> bool {
        let (start, tracker) = (self.tracker.packets.at, &mut self.tracker);
        let run = match &mut tracker.state.last_ip {
            Some(last_ip)
                if tracker.follower.can_take_cached()
                    && tracker.state.announced.is_empty()
                    && tracker.state.pending.is_empty() =>
            {
                fast_path::take_runs(&mut tracker.follower, &mut tracker.packets, last_ip)
            }
            _ => TntRun::read(self.chunk.bytes, start),
        };
        run.into_iter().for_each(|run| tracker.on_tnt_run(run));
        tracker.packets.at != start
    }

    #[inline(always)]
    fn on_packet(&mut self, packet: Packet) {
        match packet {
            Packet::Pad => {}
            Packet::Cyc(count) => self.tracker.on_cyc(count),
            Packet::Mtc(mtc) => self.tracker.on_mtc(mtc),
            _ => self.tracker.on_packet(packet),
        }
    }

    #[cold]
    fn on_error(&mut self, error: ParseError) {
        if error == ParseError::CutShort {
            self.read.cut_short = true;
            self.tracker.packets.at = self.chunk.bytes.len();
        } else {
            self.tracker.on_bad_packet();
        }
    }
}
