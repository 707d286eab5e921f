//! The fields of a `perf_event_attr` that are not zero, by their names in the kernel's interface.

use crate::recording::{Attr, ByteCursor};

const TYPES: &str = "HARDWARE SOFTWARE TRACEPOINT HW_CACHE RAW BREAKPOINT";
const HARDWARE: &str = "CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS BRANCH_MISSES \
    BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES";
const SOFTWARE: &str = "CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS PAGE_FAULTS_MIN \
    PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT CGROUP_SWITCHES";

// These are in the order of their bits.
const SAMPLE_TYPE: &str = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER \
    STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP DATA_PAGE_SIZE CODE_PAGE_SIZE \
    WEIGHT_STRUCT";
const READ_FORMAT: &str = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
const BRANCH_TYPE: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK \
    IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";
const FLAGS_BEFORE_PRECISE_IP: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv \
    exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark";
const FLAGS_AFTER_PRECISE_IP: &str = "mmap_data sample_id_all exclude_host exclude_guest exclude_callchain_kernel \
    exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward namespaces ksymbol bpf_event \
    aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap defer_callchain defer_output";
const AUX_ACTIONS: &str = "aux_start_paused aux_pause aux_resume";

fn set_bits(names: &'static str, bits: u64) -> impl Iterator<Item = &'static str> {
    names.split(' ').enumerate().filter(move |(bit, _)| bits >> bit & 1 != 0).map(|(_, name)| name)
}

#[derive(Default)]
struct List(String);

impl List {
    fn add(&mut self, name: &str, value: impl std::fmt::Display, meaning: Option<String>) {
        self.0 += &format!(", {name} = {value}{}", meaning.map(|it| format!(" ({it})")).unwrap_or_default());
    }

    fn number(&mut self, name: &str, value: u64) {
        if value != 0 {
            self.add(name, value, None);
        }
    }

    fn hex(&mut self, name: &str, value: u64) {
        if value != 0 {
            self.add(name, format_args!("{value:#x}"), None);
        }
    }

    fn mask(&mut self, name: &str, bits: u64, names: &'static str) {
        if bits != 0 {
            self.add(name, set_bits(names, bits).collect::<Vec<_>>().join("|"), None);
        }
    }

    fn flags(&mut self, bits: u64, names: &'static str) {
        set_bits(names, bits).for_each(|name| self.number(name, 1));
    }
}

/// Each field follows a comma. `pmus` are the recording's.
pub fn describe(attr: &Attr, pmus: &[(u32, String)]) -> String {
    let nth = |prefix: &str, names: &str, index: u64| {
        Some(format!("PERF_{prefix}_{}", names.split(' ').nth(index.try_into().ok()?)?))
    };
    let half_word = |offset| ByteCursor::at(&attr.raw, offset).u32().map_or(0, u64::from);
    let word = |offset| ByteCursor::at(&attr.raw, offset).u64().unwrap_or(0);
    let pmu = pmus.iter().find(|(number, _)| *number == attr.kind).map(|(_, name)| name.clone());
    let counter = match attr.kind {
        Attr::HARDWARE => nth("COUNT_HW", HARDWARE, attr.config),
        Attr::SOFTWARE => nth("COUNT_SW", SOFTWARE, attr.config),
        _ => None,
    };
    let mut list = List::default();
    list.add("type", attr.kind, nth("TYPE", TYPES, attr.kind.into()).or(pmu));
    list.number("size", half_word(4));
    list.add("config", if attr.config == 0 { "0".into() } else { format!("{:#x}", attr.config) }, counter);
    list.number("{ sample_period, sample_freq }", attr.sample_period);
    list.mask("sample_type", attr.sample_type, SAMPLE_TYPE);
    list.mask("read_format", attr.read_format, READ_FORMAT);
    list.flags(attr.flags, FLAGS_BEFORE_PRECISE_IP);
    list.number("precise_ip", attr.precise_ip() as u64);
    list.flags(attr.flags >> 17, FLAGS_AFTER_PRECISE_IP);
    list.number("{ wakeup_events, wakeup_watermark }", half_word(48));
    list.number("bp_type", half_word(52));
    list.hex("{ bp_addr, config1 }", attr.config1);
    list.hex("{ bp_len, config2 }", attr.config2);
    list.mask("branch_sample_type", attr.branch_sample_type, BRANCH_TYPE);
    list.hex("sample_regs_user", attr.sample_regs_user);
    list.number("sample_stack_user", half_word(88));
    list.number("clockid", half_word(92));
    list.hex("sample_regs_intr", attr.sample_regs_intr);
    list.number("aux_watermark", half_word(104));
    list.number("sample_max_stack", half_word(108) & 0xffff);
    list.number("aux_sample_size", attr.aux_sample_size.into());
    list.number("sig_data", word(120));
    list.flags(half_word(116), AUX_ACTIONS);
    list.0
}
