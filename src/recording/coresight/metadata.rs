//! The trace units that a perf.data describes, and the trace IDs that the kernel gave them.

use unspool_coresight::{Config, Etm3Registers, Etm4Registers, Profile, Unsupported};

use crate::recording::Words;

const ETM3_MAGIC: u64 = 0x3030_3030_3030_3030;
const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;
const NEWEST_VERSION: u64 = 2;
/// The value of a unit's `ts_source` when it stamps its trace with the counter that perf's clock is made from.
const VIRTUAL_TIME: u64 = 1;

/// The trace unit of one CPU.
pub(super) struct TraceUnit {
    pub cpu: u32,
    pub config: Result<Config, Unsupported>,
    pub has_virtual_time: bool,
    pub trace_id: u8,
    /// Whether the kernel named the trace ID. Where it chooses them, the one in the header is a guess.
    is_confirmed: bool,
    /// Trace IDs are unique among the units of one sink, or among all if this is `None`.
    sink: Option<u32>,
}

pub(super) struct Metadata {
    pub pmu: u32,
    pub snapshot: bool,
    pub units: Vec<TraceUnit>,
    /// What kept the rest of the units from being read.
    pub fault: Option<String>,
}

impl Metadata {
    /// From the private part of an AUXTRACE_INFO record.
    pub fn parse(words: Words<'_>) -> Metadata {
        let word = |index| words.get(index).unwrap_or(0);
        let (version, cpus) = (word(0), word(1) as u32 as usize);
        let mut metadata =
            Metadata { pmu: (word(1) >> 32) as u32, snapshot: word(2) != 0, units: Vec::new(), fault: None };
        let mut rest = words.iter().skip(3);
        metadata.units = std::iter::from_fn(|| unit(&mut rest, version)).take(cpus).collect();
        if version > NEWEST_VERSION {
            metadata.fault =
                Some(format!("the CoreSight header has version {version}, and is read as version {NEWEST_VERSION}"));
        } else if metadata.units.len() < cpus.max(1) {
            metadata.fault =
                Some(format!("the CoreSight header describes only {} of {cpus} CPUs", metadata.units.len()));
        }
        metadata
    }

    /// Takes an AUX_OUTPUT_HW_ID record. Returns false if its version is unknown.
    pub fn assign_id(&mut self, cpu: u32, hw_id: u64) -> bool {
        let (major, minor) = (hw_id >> 60, hw_id >> 56 & 0xf);
        if let Some(unit) = self.units.iter_mut().find(|unit| unit.cpu == cpu && major == 0) {
            (unit.trace_id, unit.is_confirmed) = (hw_id as u8 & 0x7f, true);
            unit.sink = (minor != 0).then_some((hw_id >> 8) as u32);
        }
        major == 0
    }

    pub fn of_cpu(&self, cpu: Option<u32>) -> Option<&TraceUnit> {
        self.units.iter().find(|unit| Some(unit.cpu) == cpu)
    }

    /// Old kernels do not say which sink a CPU has.
    pub fn may_share_sink(&self, one: u32, other: u32) -> bool {
        let [one, other] = [one, other].map(|cpu| self.of_cpu(Some(cpu)).and_then(|unit| unit.sink));
        one == other
    }

    /// The unit that has `trace_id` in the sink that `cpu` writes to.
    pub fn of_id(&self, trace_id: u8, cpu: Option<u32>) -> Option<&TraceUnit> {
        let sink = self.of_cpu(cpu).and_then(|unit| unit.sink);
        let shares_sink = |unit: &TraceUnit| sink.is_none() || unit.sink == sink;
        let candidates = self.units.iter().filter(|unit| unit.trace_id == trace_id && shares_sink(unit));
        candidates.min_by_key(|unit| (!unit.is_confirmed, Some(unit.cpu) != cpu))
    }
}

fn unit(words: &mut impl Iterator<Item = u64>, version: u64) -> Option<TraceUnit> {
    let (magic, cpu) = (words.next()?, u32::try_from(words.next()?).ok()?);
    let least = match magic {
        ETM3_MAGIC => 4,
        ETM4_MAGIC | ETE_MAGIC => 7,
        _ => return None,
    };
    let count = if version == 0 { least } else { usize::try_from(words.next()?).ok()? };
    let values: Vec<u64> = words.take(count).collect();
    if values.len() < count.max(least) {
        return None;
    }
    let register = |index: usize| values.get(index).map_or(0, |&value| value as u32);
    let (config, time_source) = if magic == ETM3_MAGIC {
        let mut registers = Etm3Registers::default();
        (registers.cr, registers.ccer, registers.idr) = (register(0), register(2), register(3));
        (Config::etm3(registers, Profile::Application), None)
    } else {
        // Under ETMv4's magic, perf has the time source where simpleperf has TRCDEVARCH, whose top bits name Arm.
        let has_devarch = magic == ETE_MAGIC || register(7) >> 20 == 0x477;
        let mut registers = Etm4Registers::default();
        [registers.configr, registers.idr0, registers.idr1, registers.idr2, registers.idr8] =
            [0, 2, 3, 4, 5].map(register);
        registers.devarch = if has_devarch { register(7) } else { 0 };
        (Config::etm4(registers, Profile::Application), values.get(7 + usize::from(has_devarch)))
    };
    let has_virtual_time = time_source == Some(&VIRTUAL_TIME);
    Some(TraceUnit {
        cpu,
        config,
        has_virtual_time,
        trace_id: register(1) as u8 & 0x7f,
        is_confirmed: false,
        sink: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&[u64]]) -> Metadata {
        let bytes: Vec<u8> = words.concat().iter().flat_map(|word| word.to_le_bytes()).collect();
        Metadata::parse(Words::new(&bytes))
    }

    fn summary(metadata: &Metadata) -> Vec<(u32, u8, &'static str, bool)> {
        let row = |unit: &TraceUnit| (unit.cpu, unit.trace_id, unit.config.unwrap().protocol(), unit.has_virtual_time);
        metadata.units.iter().map(row).collect()
    }

    #[test]
    fn version_0_has_no_counts() {
        let etm4: &[u64] = &[ETM4_MAGIC, 0, 1, 0x10, 0, 0x4100_f403, 0x488, 0, 0];
        let metadata = parse(&[&[0, 8 << 32 | 2, 0], etm4, &[ETM3_MAGIC, 1, 0, 0x12, 0, 0x411c_f312]]);
        assert_eq!((metadata.pmu, summary(&metadata)), (8, vec![(0, 0x10, "ETMv4", false), (1, 0x12, "PTM", false)]));
    }

    #[test]
    fn devarch_and_not_the_magic_tells_ete() {
        let metadata = parse(&[
            &[2, 3, 0],
            &[ETE_MAGIC, 0, 9, 1, 0x10, 0, 0x4100_f423, 0x488, 0, 0, 0x4772_4a13, 1],
            &[ETM4_MAGIC, 1, 8, 1, 0x12, 0, 0x4100_fff0, 0x488, 0, 0, 0x4770_5a13],
            &[ETM4_MAGIC, 2, 8, 1, 0x14, 0, 0x4100_f423, 0x488, 0, 0, 1],
        ]);
        assert_eq!(summary(&metadata), [(0, 0x10, "ETMv4", true), (1, 0x12, "ETE", false), (2, 0x14, "ETMv4", true)]);
    }

    #[test]
    fn sinks_may_use_the_same_trace_id() {
        let unit = |cpu| [ETM4_MAGIC, cpu, 7, 1, 0, 0, 0x4100_f423, 0x488, 0, 0];
        let mut metadata = parse(&[&[2, 3, 0], &unit(0), &unit(1), &unit(2)]);
        for (cpu, sink, id) in [(0, 7, 1), (1, 9, 1), (2, 9, 2)] {
            assert!(metadata.assign_id(cpu, 1 << 56 | sink << 8 | id));
        }
        let owner = |id, cpu| metadata.of_id(id, Some(cpu)).map(|unit| unit.cpu);
        assert_eq!([owner(1, 0), owner(1, 2), owner(2, 1), owner(2, 0)], [Some(0), Some(1), Some(2), None]);
    }

    #[test]
    fn a_count_beyond_the_record_is_a_fault() {
        let metadata = parse(&[&[1, 1, 0], &[ETM4_MAGIC, 0, u64::MAX, 1, 0x10, 0, 0, 0, 0, 0]]);
        assert_eq!(metadata.fault.as_deref(), Some("the CoreSight header describes only 0 of 1 CPUs"));
    }
}
