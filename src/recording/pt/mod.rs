//! How an Intel PT trace was set up, from its AUXTRACE_INFO record and its event.

pub mod bundle;
pub mod overlap;
pub mod raw;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use super::error::DamageLog;
use super::io::cursor::{ByteCursor, until_nul};
use super::perf::auxtrace::{AuxData, AuxInfo, INTEL_PT};
use super::sample_type::{AUX, TIME};
use super::starts::Starts;
use super::{Attr, Clock, ClockKind, Hardware, Trace, streams};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PtSetup {
    /// The event's `config`, whose bits are those of IA32_RTIT_CTL.
    pub config: u64,
    pub tsc: bool,
    pub mtc: bool,
    pub cyc: bool,
    pub branch: bool,
    pub tnt: bool,
    pub return_compression: bool,
    pub power_events: bool,
    pub event_trace: bool,
    /// MTCFreq: an MTC packet comes every 2^N ticks of the crystal clock.
    pub mtc_period: u8,
    pub cyc_threshold: u8,
    /// TSC ticks to crystal ticks, as numerator and denominator: EBX and EAX of CPUID 0x15. Neither is zero.
    pub tsc_ctc_ratio: Option<(u32, u32)>,
    /// Zero if unknown.
    pub max_non_turbo_ratio: u32,
    /// Whether the processor has event trace, which also gives MODE.Exec its interrupt flag.
    pub cap_event_trace: bool,
    pub switches: Switches,
    /// Whether the trace comes in samples of other events.
    pub sampling: bool,
    pub cpu: Option<CpuModel>,
    pub filters: Vec<AddressFilter>,
}

/// How context switches were recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Switches {
    #[default]
    None,
    /// As samples of `sched:sched_switch`.
    Tracepoint,
    /// As SWITCH records, for the traced threads only.
    PerThread,
    /// As SWITCH_CPU_WIDE records.
    CpuWide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuModel {
    pub family: u16,
    pub model: u8,
    pub stepping: u8,
}

/// `FAMILY/MODEL[/STEPPING]`.
impl FromStr for CpuModel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<CpuModel, Self::Err> {
        CpuModel::from_numbers(text.split('/')).ok_or("expected FAMILY/MODEL[/STEPPING], such as 6/85/4")
    }
}

impl CpuModel {
    fn from_numbers<'a>(parts: impl Iterator<Item = &'a str>) -> Option<CpuModel> {
        let numbers: Vec<u64> = parts.map(number).collect::<Option<_>>()?;
        let (family, model, stepping) = match numbers[..] {
            [family, model] => (family, model, 0),
            [family, model, stepping] => (family, model, stepping),
            _ => return None,
        };
        Some(CpuModel {
            family: family.try_into().ok()?,
            model: model.try_into().ok()?,
            stepping: stepping.try_into().ok()?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressFilter {
    pub action: FilterAction,
    /// An offset in `file`, or an address if there is no file.
    pub offset: u64,
    /// Zero for a single address.
    pub size: u64,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterAction {
    /// Trace only inside the range.
    Filter,
    Start,
    Stop,
    /// Stop for good on entering the range.
    TraceStop,
}

impl AddressFilter {
    /// `ACTION START[/SIZE][@FILE]`, with commas between filters. perf has already turned symbols into numbers.
    fn parse_list(text: &[u8]) -> Option<Vec<AddressFilter>> {
        text.split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii)
            .filter(|part| !part.is_empty())
            .map(Self::parse)
            .collect()
    }

    fn parse(text: &[u8]) -> Option<AddressFilter> {
        let mut halves = text.splitn(2, |&byte| byte == b'@');
        let (action, range) = str::from_utf8(halves.next()?).ok()?.split_once(' ')?;
        let (offset, size) = range.split_once('/').unwrap_or((range, "0"));
        let (offset, size) = (number(offset)?, number(size)?);
        let action = match action {
            "filter" => FilterAction::Filter,
            "start" => FilterAction::Start,
            // perf writes `tracestop` as `stop` with a size.
            "stop" if size == 0 => FilterAction::Stop,
            "stop" | "tracestop" => FilterAction::TraceStop,
            _ => return None,
        };
        Some(AddressFilter {
            action,
            offset,
            size,
            file: halves.next().map(|file| OsStr::from_bytes(file.trim_ascii()).into()),
        })
    }
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

impl PtSetup {
    /// The bits are fixed by the SDM, except bit 0, with which the kernel lets `branch` be switched off.
    pub(super) fn from_config(config: u64) -> PtSetup {
        let bit = |number: u32| config >> number & 1 != 0;
        PtSetup {
            config,
            tsc: bit(10),
            mtc: bit(9),
            cyc: bit(1),
            branch: !bit(0) || bit(13),
            tnt: !bit(55),
            return_compression: !bit(11),
            power_events: bit(4),
            event_trace: bit(31),
            mtc_period: (config >> 14) as u8 & 15,
            cyc_threshold: (config >> 19) as u8 & 15,
            ..PtSetup::default()
        }
    }

    /// The ratio is the TSC's frequency in units of 100 MHz.
    pub(super) fn derive_ratio(&mut self, clock: Clock) {
        if self.max_non_turbo_ratio == 0 {
            self.max_non_turbo_ratio =
                (clock.span_to_ticks(1_000_000_000).saturating_add(50_000_000) / 100_000_000) as u32;
        }
    }
}

/// The places of words in AUXTRACE_INFO. Old versions of perf end after `PER_CPU`.
mod word {
    pub const PMU: usize = 0;
    pub const TIME_SHIFT: usize = 1;
    pub const TIME_MULT: usize = 2;
    pub const TIME_ZERO: usize = 3;
    pub const HAS_TIME_ZERO: usize = 4;
    pub const SWITCHES: usize = 7;
    pub const SNAPSHOT: usize = 8;
    pub const PER_CPU: usize = 9;
    pub const TSC_CTC_N: usize = 12;
    pub const TSC_CTC_D: usize = 13;
    pub const MAX_NON_TURBO_RATIO: usize = 15;
    pub const FILTER_LEN: usize = 16;
}

/// Whether trace that nothing describes is Intel PT.
pub(super) fn recognises(data: &AuxData<'_>) -> bool {
    data.buffers.iter().take(16).any(|buffer| overlap::first_psb(&buffer.bytes.slice(0..1 << 20)).is_some())
}

pub(super) fn trace(data: AuxData<'_>, log: &mut DamageLog) -> Trace {
    let info = data.info.as_ref().filter(|info| info.kind == INTEL_PT && info.words().get(word::PER_CPU).is_some());
    let place =
        info.map(|info| info.file_offset).or(data.buffers.first().map(|buffer| buffer.file_offset)).unwrap_or(0);
    if info.is_none() {
        log.report(
            place,
            "no intact AUXTRACE_INFO record describes the trace, so times are coarse and filters unknown",
        );
    }
    let word = |index| info.and_then(|info| info.words().get(index));
    let attrs = || data.events.iter().map(|event| &event.attr);
    let event = attrs().position(|attr| Some(attr.kind.into()) == word(word::PMU)).or_else(|| {
        if info.is_some() && !data.buffers.is_empty() {
            log.report(place, "no event has the trace's PMU, so how it was set up is a guess");
        }
        attrs().position(|attr| attr.kind > Attr::BREAKPOINT)
    });
    let pmu = event.map(|event| data.events[event].attr.kind);
    let pt_attrs = || attrs().filter(|attr| Some(attr.kind) == pmu);

    let mut setup = PtSetup::from_config(pt_attrs().next().map_or(0, |attr| attr.config));
    setup.sampling = attrs().any(|attr| attr.samples(AUX) && attr.aux_sample_size != 0);
    setup.cpu = data.header.cpuid.as_deref().and_then(|id| CpuModel::from_numbers(id.split(',').skip(1)));
    match info {
        Some(info) => read_info(&mut setup, info, log),
        None => setup.switches = switches_of(&data),
    }
    let clock = find_clock(info, data.header.clock, log);
    setup.derive_ratio(clock.unwrap_or(Clock::IDENTITY));
    let has_time_zero = word(word::HAS_TIME_ZERO) != Some(0);
    let timed = clock.is_some() && has_time_zero && setup.tsc && attrs().all(|attr| attr.samples(TIME));
    let clock_kind = match clock {
        _ if !setup.tsc => ClockKind::None,
        Some(_) if has_time_zero => ClockKind::Perf,
        Some(_) => ClockKind::Rated,
        None => ClockKind::Ticks,
    };
    let clock = clock.unwrap_or(Clock::IDENTITY);

    let snapshot = word(word::SNAPSHOT).is_some_and(|mode| mode != 0);
    let per_cpu = word(word::PER_CPU).map_or(data.buffers.iter().any(|buffer| buffer.cpu.is_some()), |mode| mode != 0);
    let traces_kernel = pt_attrs().any(|attr| !attr.exclude_kernel());
    let traces_user = pmu.is_none() || pt_attrs().any(|attr| !attr.exclude_user());
    let starts = Starts::new(data.sideband, pt_attrs().any(|attr| attr.enable_on_exec()));
    let streams = if setup.sampling || snapshot {
        streams::overlapping(data.buffers, data.sideband, &starts, clock, &setup, log)
    } else {
        streams::continuous(data.buffers, data.sideband, &starts, log)
    };
    Trace {
        hardware: Hardware::IntelPt(setup),
        streams,
        clock,
        clock_kind,
        dates_only_starts: false,
        timed,
        per_cpu,
        snapshot,
        traces_kernel,
        traces_user,
        event,
    }
}

fn find_clock(info: Option<&AuxInfo>, time_conv: Option<Clock>, log: &mut DamageLog) -> Option<Clock> {
    let Some(info) = info else { return time_conv };
    let word = |index| info.words().get(index).unwrap_or(0);
    let clock = Clock::new(word(word::TIME_SHIFT), word(word::TIME_MULT), word(word::TIME_ZERO));
    // TIME_CONV was read from the kernel moments apart, so the two differ by far less than a thousandth.
    let rate = |clock: Clock| clock.span_to_ticks(1_000_000_000);
    let agrees = |clock| time_conv.is_none_or(|other| rate(clock).abs_diff(rate(other)) <= rate(other) / 1000);
    if word(word::HAS_TIME_ZERO) == 0 || clock.is_some_and(agrees) {
        return clock;
    }
    let outcome = if time_conv.is_some() { "that of TIME_CONV is used" } else { "the trace has no times" };
    log.report(info.file_offset, format!("the clock in the AUXTRACE_INFO record is damaged, so {outcome}"));
    time_conv
}

fn read_info(setup: &mut PtSetup, info: &AuxInfo, log: &mut DamageLog) {
    let word = |index| info.words().get(index).unwrap_or(0);
    setup.switches = match word(word::SWITCHES) {
        0 => Switches::None,
        1 => Switches::Tracepoint,
        2 => Switches::PerThread,
        _ => Switches::CpuWide,
    };
    setup.tsc_ctc_ratio =
        Some((word(word::TSC_CTC_N) as u32, word(word::TSC_CTC_D) as u32)).filter(|&(n, d)| n != 0 && d != 0);
    setup.max_non_turbo_ratio = word(word::MAX_NON_TURBO_RATIO) as u32;
    let mut rest = ByteCursor::at(&info.private, 8 * (word::FILTER_LEN + 1));
    let filter_words = match word(word::FILTER_LEN) {
        0 => 0,
        len => len / 8 + 1,
    };
    match rest.items(filter_words, 8).and_then(|text| AddressFilter::parse_list(until_nul(text))) {
        Some(filters) => (setup.filters, setup.cap_event_trace) = (filters, rest.u64().is_some_and(|cap| cap != 0)),
        None => log.report(info.file_offset, "the address filters in the AUXTRACE_INFO record are damaged and ignored"),
    }
}

fn switches_of(data: &AuxData<'_>) -> Switches {
    let by_record = (0..data.sideband.len()).find_map(|index| match data.sideband.kind(index) {
        super::perf::records::kind::SWITCH => Some(Switches::PerThread),
        super::perf::records::kind::SWITCH_CPU_WIDE => Some(Switches::CpuWide),
        _ => None,
    });
    let traced = data.events.iter().any(|event| event.name == "sched:sched_switch");
    by_record.unwrap_or(if traced { Switches::Tracepoint } else { Switches::None })
}
