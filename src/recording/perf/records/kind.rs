//! The types of record: `PERF_RECORD_*`. Those below 64 are the kernel's, the others perf's own.

pub const MMAP: u32 = 1;
pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const EXIT: u32 = 4;
pub const THROTTLE: u32 = 5;
pub const UNTHROTTLE: u32 = 6;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const AUX: u32 = 11;
pub const ITRACE_START: u32 = 12;
pub const LOST_SAMPLES: u32 = 13;
pub const SWITCH: u32 = 14;
pub const SWITCH_CPU_WIDE: u32 = 15;
pub const NAMESPACES: u32 = 16;
pub const KSYMBOL: u32 = 17;
pub const BPF_EVENT: u32 = 18;
pub const CGROUP: u32 = 19;
pub const TEXT_POKE: u32 = 20;
pub const AUX_OUTPUT_HW_ID: u32 = 21;
pub const CALLCHAIN_DEFERRED: u32 = 22;

pub const ATTR: u32 = 64;
pub const TRACING_DATA: u32 = 66;
pub const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const ID_INDEX: u32 = 69;
pub const AUXTRACE_INFO: u32 = 70;
pub const AUXTRACE: u32 = 71;
pub const AUXTRACE_ERROR: u32 = 72;
pub const EVENT_UPDATE: u32 = 78;
pub const TIME_CONV: u32 = 79;
pub const FEATURE: u32 = 80;
pub const COMPRESSED: u32 = 81;
pub const FINISHED_INIT: u32 = 82;
pub const COMPRESSED2: u32 = 83;

/// simpleperf numbers its own from here on.
pub const KERNEL_SYMBOL: u32 = 32769;
pub const SPLIT: u32 = 32772;
pub const SPLIT_END: u32 = 32773;
pub const EVENT_ID: u32 = 32774;
pub const SIMPLEPERF_TRACING_DATA: u32 = 32777;

/// The first word of an EVENT_UPDATE that gives the event a name.
pub const UPDATES_NAME: u64 = 2;

const KERNEL_NAMES: &str = "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START \
    LOST_SAMPLES SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE AUX_OUTPUT_HW_ID \
    CALLCHAIN_DEFERRED";
const TOOL_NAMES: &str = "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE \
    AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND EVENT_UPDATE TIME_CONV FEATURE COMPRESSED \
    FINISHED_INIT COMPRESSED2 BPF_METADATA SCHEDSTAT_CPU SCHEDSTAT_DOMAIN";
const SIMPLEPERF_NAMES: &str =
    "KERNEL_SYMBOL DSO SYMBOL SPLIT SPLIT_END EVENT_ID CALLCHAIN UNWINDING_RESULT TRACING_DATA DEBUG";

pub fn is_known(kind: u32) -> bool {
    matches!(kind, MMAP..=CALLCHAIN_DEFERRED | ATTR..=86 | KERNEL_SYMBOL..=32778)
}

/// What follows `PERF_RECORD_` in perf's text.
pub fn name(kind: u32) -> &'static str {
    let (names, first) = match kind {
        ..ATTR => (KERNEL_NAMES, MMAP),
        ATTR..KERNEL_SYMBOL => (TOOL_NAMES, ATTR),
        _ => (SIMPLEPERF_NAMES, KERNEL_SYMBOL),
    };
    kind.checked_sub(first).and_then(|index| names.split(' ').nth(index as usize)).unwrap_or("UNKNOWN")
}
