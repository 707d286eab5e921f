//! One CPU's trace unit, filtered to user space: decides which packets to write, and when.
//!
//! Every `now` is in nanoseconds, which are also the cycles of the simulated CPU.

use super::isa::Kind;
use super::options::Options;
use super::packets::{Address, CYCLE_THRESHOLD, Encoder, Exception};
use crate::common::random::SplitMix;

pub struct Unit<'a> {
    options: &'a Options,
    random: SplitMix,
    encoder: Encoder,
    /// Bytes handed out since the last A-sync, or `None` if one is due at once.
    since_sync: Option<usize>,
    pub syncs: u64,
    /// False while the CPU is in the kernel.
    tracing: bool,
    /// The decoder cannot tell the next instruction from what has been written.
    owes_address: bool,
    /// Nothing has been executed since the last waypoint.
    at_waypoint: bool,
    next_timestamp: u64,
    last_cycle_count: Option<u64>,
}

impl<'a> Unit<'a> {
    pub fn new(options: &'a Options, seed: u64) -> Self {
        Unit {
            options,
            random: SplitMix(seed),
            encoder: Encoder::new(options.tid_field(), options.cycle_counts),
            since_sync: None,
            syncs: 0,
            tracing: false,
            owes_address: false,
            at_waypoint: true,
            next_timestamp: 0,
            last_cycle_count: None,
        }
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        self.since_sync = self.since_sync.map(|bytes| bytes + self.encoder.out.len());
        std::mem::take(&mut self.encoder.out)
    }

    /// Tracing stops; it starts again with an A-sync.
    pub fn disable(&mut self) {
        self.encoder.flush_atoms();
        self.since_sync = None;
        self.tracing = false;
        self.at_waypoint = true;
    }

    /// The unit's FIFO is full, just after a waypoint.
    pub fn overflow(&mut self) {
        self.encoder.overflow();
        self.disable();
    }

    /// The buffer ends just after a waypoint, inside the packet that gives the next address.
    pub fn cut_short(&mut self, next: Address) {
        self.encoder.flush_atoms();
        if self.owes_address {
            self.encoder.address(next);
            self.encoder.out.pop();
        }
        self.disable();
    }

    fn timestamp(&mut self, now: u64) {
        if self.options.per_cpu {
            let cycles = self.last_cycle_count.map_or(0, |then| now - then);
            self.encoder.timestamp(now / self.options.nanoseconds_per_tick(), cycles);
            self.next_timestamp = now + self.random.around(self.options.timestamp_every);
        }
    }

    /// Writes whatever must precede the execution of the instruction at `at`.
    pub fn execute_from(&mut self, at: Address, tid: u32, now: u64) {
        if !std::mem::take(&mut self.at_waypoint) {
            return;
        }
        if std::mem::take(&mut self.owes_address) && self.tracing {
            self.encoder.address(at);
        }
        let sync =
            self.since_sync.is_none_or(|bytes| bytes + self.encoder.out.len() >= self.options.sync_bytes as usize);
        if sync {
            self.encoder.sync();
            self.since_sync = Some(0);
            self.syncs += 1;
        }
        if !self.tracing {
            self.encoder.trace_on();
            self.last_cycle_count = None;
        }
        let restart = sync || !self.tracing;
        if restart {
            self.encoder.address_and_context(at, tid, self.random.below(4) == 0);
        }
        if restart || now >= self.next_timestamp {
            self.timestamp(now);
        }
        self.tracing = true;
    }

    /// A branch or an ISB. `after` follows it in memory and `next` is executed next.
    pub fn waypoint(&mut self, kind: Kind, taken: bool, after: Address, next: Address, now: u64) {
        self.encoder.atom(taken);
        self.at_waypoint = true;
        if let (Kind::Branch { indirect, link, .. }, true) = (kind, taken) {
            self.owes_address = indirect && (link || !self.encoder.predict_return(next));
            if link && self.options.return_stack {
                self.encoder.push_return(after);
            }
        }
        let cycles = self.last_cycle_count.map(|then| now - then);
        if self.options.cycle_counts && cycles.is_none_or(|c| c >= CYCLE_THRESHOLD) {
            self.encoder.cycle_count(cycles);
            self.last_cycle_count = Some(now);
        }
    }

    /// The CPU enters the kernel, and would go on at `resume`.
    pub fn exception(&mut self, kind: Exception, resume: Address, now: u64) {
        if self.tracing {
            // OpenCSD pops its return stack for a folded target, as if no address had been given.
            let fold = self.options.fold_targets || (!self.options.return_stack && self.random.below(2) == 0);
            if self.owes_address && !fold {
                self.encoder.address(resume);
            }
            self.encoder.exception(kind, resume, self.owes_address && fold);
            self.timestamp(now);
        }
        self.owes_address = false;
        self.tracing = false;
        self.at_waypoint = true;
    }

    pub fn is_tracing(&self) -> bool {
        self.tracing
    }
}
