//! `perf_event_attr`, and the name that perf gives an event of which it knows nothing else.

use crate::recording::io::cursor::ByteCursor;

/// The bits of `sample_type`: `PERF_SAMPLE_*`.
pub mod sample_type {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// The first version of the structure has this many bytes.
pub const LEAST_SIZE: usize = 64;

/// Fields that an old version lacks are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    /// `type`: a `PERF_TYPE_*` value, or the number of a PMU.
    pub kind: u32,
    pub config: u64,
    /// A period or, if [`Attr::freq`], a frequency.
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    /// The word of one-bit fields.
    pub flags: u64,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_regs_intr: u64,
    pub aux_sample_size: u32,
    /// The structure as it was recorded.
    pub raw: Vec<u8>,
}

macro_rules! flags {
    ($($name:ident = $bit:literal),*) => {
        $(pub fn $name(&self) -> bool {
            self.flags >> $bit & 1 != 0
        })*
    };
}

impl Attr {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;

    /// In `branch_sample_type`: a branch stack has branches of every kind.
    pub const BRANCH_ANY: u64 = 1 << 3;
    /// In `branch_sample_type`: a branch stack has only the calls that have not returned.
    pub const BRANCH_CALL_STACK: u64 = 1 << 11;
    /// In `branch_sample_type`: a branch stack has an index before its entries.
    pub const BRANCH_HW_INDEX: u64 = 1 << 17;
    /// In `branch_sample_type`: a branch stack has counters after its entries.
    pub const BRANCH_COUNTERS: u64 = 1 << 19;

    pub fn parse(raw: &[u8]) -> Attr {
        let word = |offset| ByteCursor::at(raw, offset).u64().unwrap_or(0);
        Attr {
            kind: word(0) as u32,
            config: word(8),
            sample_period: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags: word(40),
            config1: word(56),
            config2: word(64),
            branch_sample_type: word(72),
            sample_regs_user: word(80),
            sample_regs_intr: word(96),
            aux_sample_size: word(112) as u32,
            raw: raw.to_vec(),
        }
    }

    flags!(exclude_user = 4, exclude_kernel = 5, exclude_hv = 6, freq = 10, enable_on_exec = 12, sample_id_all = 18);
    flags!(exclude_host = 19, exclude_guest = 20, use_clockid = 25, aux_output = 31);

    /// `aux_pause`: each of its samples pauses the trace of its group.
    pub fn pauses_trace(&self) -> bool {
        ByteCursor::at(&self.raw, 116).u32().is_some_and(|aux_action| aux_action & 2 != 0)
    }

    pub fn precise_ip(&self) -> usize {
        (self.flags >> 15 & 3) as usize
    }

    /// Whether samples have any of these [`sample_type`] fields.
    #[inline]
    pub fn samples(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    pub fn default_name(&self) -> String {
        const HARDWARE: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
            stalled-cycles-frontend stalled-cycles-backend ref-cycles";
        const SOFTWARE: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
            major-faults alignment-faults emulation-faults dummy";
        let config = self.config;
        let name = match self.kind {
            Attr::HARDWARE => nth(HARDWARE, config & 0xffff_ffff).unwrap_or("unknown-hardware").to_owned(),
            Attr::SOFTWARE => nth(SOFTWARE, config).unwrap_or("unknown-software").to_owned(),
            Attr::HW_CACHE => self.cache_name().unwrap_or_else(|| "invalid-cache".to_owned()),
            Attr::RAW => format!("raw 0x{config:x}"),
            Attr::BREAKPOINT => {
                let access = ByteCursor::at(&self.raw, 52).u32().unwrap_or(0);
                let letters = letters([(access & 1 != 0, 'r'), (access & 2 != 0, 'w'), (access & 4 != 0, 'x')]);
                format!("mem:0x{:x}:{letters}", self.config1)
            }
            Attr::TRACEPOINT => return format!("unknown tracepoint id={config:#x}"),
            pmu if config == 0 => return format!("unknown event PMU={} config=0", pmu as i32),
            pmu => return format!("unknown event PMU={} config={config:#x}", pmu as i32),
        };
        match self.modifiers() {
            modifiers if modifiers.is_empty() => name,
            modifiers => format!("{name}:{modifiers}"),
        }
    }

    fn cache_name(&self) -> Option<String> {
        let [cache, operation, result, ..] = self.config.to_le_bytes().map(u64::from);
        let cache = nth("L1-dcache L1-icache LLC dTLB iTLB branch node", cache)?;
        let operations =
            ["loads stores prefetches", "load-misses store-misses prefetch-misses"].get(result as usize)?;
        Some(format!("{cache}-{}", nth(operations, operation)?))
    }

    /// The letters after an event's name that say where it counts.
    pub fn modifiers(&self) -> String {
        let mut text = String::new();
        if self.exclude_kernel() || self.exclude_user() || self.exclude_hv() {
            text += &letters([(!self.exclude_kernel(), 'k'), (!self.exclude_user(), 'u'), (!self.exclude_hv(), 'h')]);
        }
        text += &"p".repeat(self.precise_ip());
        if self.exclude_host() || self.exclude_guest() {
            text += &letters([(!self.exclude_host(), 'H'), (!self.exclude_guest(), 'G')]);
        }
        text
    }
}

fn nth(words: &'static str, index: u64) -> Option<&'static str> {
    words.split(' ').nth(usize::try_from(index).ok()?)
}

fn letters<const N: usize>(choices: [(bool, char); N]) -> String {
    choices.into_iter().filter_map(|(chosen, letter)| chosen.then_some(letter)).collect()
}
