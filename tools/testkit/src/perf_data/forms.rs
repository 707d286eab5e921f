//! Puts the events, features and records of a [`PerfData`] into the file form or the pipe form.

use super::{EteClock, Event, Fields, PerfData, SCHED_SWITCH_ID, config, fields};

const ATTR_SIZE: u64 = 128;
const PT_PMU: u32 = 8;
const SCHED_SWITCH_FORMAT: &str = "name: sched_switch\nID: 300\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n
\tfield:char prev_comm[16];\toffset:8;\tsize:16;\tsigned:0;
\tfield:pid_t prev_pid;\toffset:24;\tsize:4;\tsigned:1;
\tfield:int prev_prio;\toffset:28;\tsize:4;\tsigned:1;
\tfield:long prev_state;\toffset:32;\tsize:8;\tsigned:1;
\tfield:char next_comm[16];\toffset:40;\tsize:16;\tsigned:0;
\tfield:pid_t next_pid;\toffset:56;\tsize:4;\tsigned:1;
\tfield:int next_prio;\toffset:60;\tsize:4;\tsigned:1;\n
print fmt: \"prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==> next_comm=%s next_pid=%d next_prio=%d\", \
REC->prev_comm, REC->prev_pid, REC->prev_prio, (REC->prev_state & 0xff) ? __print_flags(REC->prev_state & 0xff, \"|\", \
{ 0x01, \"S\" }, { 0x02, \"D\" }, { 0x04, \"T\" }, { 0x08, \"t\" }, { 0x10, \"X\" }, { 0x20, \"Z\" }, \
{ 0x40, \"P\" }, { 0x80, \"I\" }) : \"R\", REC->prev_state & 0x100 ? \"+\" : \"\", \
REC->next_comm, REC->next_pid, REC->next_prio\n";

impl Event {
    pub(super) fn id(self, ring: usize) -> u64 {
        (self as u64 + 1) * 1_000_000 + ring as u64
    }

    /// Its name, type, config and own sample fields.
    fn describe(self, pt_config: u64) -> (&'static str, u32, u64, u64) {
        match self {
            Event::Pt => ("intel_pt//", PT_PMU, pt_config, 0),
            Event::Cycles => ("cycles", 0, 0, 0),
            Event::BranchSamples => ("branches", 0, 4, 1 << 11),
            Event::AuxSamples => ("branch-misses", 0, 5, 1 << 20),
            Event::SchedSwitch => ("sched:sched_switch", 2, SCHED_SWITCH_ID, 1 << 10),
            Event::Pauses => ("cs", 1, 3, 0),
            Event::Loads => ("loads", 4, 0x5d0, 1 << 3 | 1 << 14),
            Event::Misses => ("misses", 4, 0xc5, 1 << 11),
        }
    }
}

impl PerfData {
    pub fn file(&self) -> Vec<u8> {
        let (features, data) = (self.features(), self.data());
        let (mut ids, mut attrs) = (fields(), fields());
        for &event in &self.events {
            let own = self.event_ids(event).0;
            attrs = attrs.bytes(&self.attr(event).0).u64s(&[104 + ids.0.len() as u64, own.len() as u64]);
            ids = ids.bytes(&own);
        }
        let attrs_at = 104 + ids.0.len() as u64;
        let data_at = attrs_at + attrs.0.len() as u64;
        let mut file = fields().bytes(b"PERFILE2").u64s(&[104, ATTR_SIZE + 16, attrs_at, attrs.0.len() as u64]);
        let bits = |word| features.iter().filter(|it| it.0 / 64 == word).map(|it| 1 << (it.0 % 64)).sum();
        file = file.u64s(&[data_at, data.len() as u64, 0, 0]).u64s(&[0, 1, 2, 3].map(bits));
        file = file.bytes(&ids.0).bytes(&attrs.0).bytes(&data);
        let mut offset = (file.0.len() + 16 * features.len()) as u64;
        for (_, section) in &features {
            file = file.u64s(&[offset, section.0.len() as u64]);
            offset += section.0.len() as u64;
        }
        features.iter().fold(file, |file, (_, section)| file.bytes(&section.0)).0
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut pipe = fields().bytes(b"PERFILE2").u64s(&[16]).0;
        for &event in &self.events {
            pipe.extend(self.attr(event).bytes(&self.event_ids(event).0).record(64, 0));
        }
        for (number, section) in self.features() {
            pipe.extend(match number {
                1 => [fields().u32s(&[section.0.len() as u32, 0]).record(66, 0), section.0].concat(),
                2 => section.0,
                18 => continue,
                _ => fields().u64s(&[number]).bytes(&section.0).pad().record(80, 0),
            });
        }
        [pipe, self.data()].concat()
    }

    fn attr(&self, event: Event) -> Fields {
        let (_, kind, config, own_fields) = event.describe(self.config);
        // IP, TID and IDENTIFIER, then TIME and CPU.
        let sample_type = 0x1_0003 | u64::from(self.timestamps) << 2 | u64::from(self.per_cpu) << 7 | own_fields;
        // sample_id_all and exclude_hv, then exclude_kernel and context_switch.
        let flags = 1 << 18 | 1 << 6 | u64::from(!self.traces_kernel) << 5 | u64::from(self.switches >= 2) << 26;
        let flags = flags | u64::from(matches!(event, Event::Loads | Event::Misses)) << 31;
        let flags = flags | u64::from(self.enable_on_exec) << 12;
        let any_branch = u64::from(matches!(event, Event::BranchSamples | Event::Misses)) << 3;
        let aux_sample_size = u64::from(event == Event::AuxSamples) << 12;
        // `aux_action` is the upper half of the same word.
        let aux_sample_size = aux_sample_size | u64::from(event == Event::Pauses) << 33;
        // With a period of 1, perf would take `branches` for a trace of every branch.
        let period = if event == Event::BranchSamples { 1000 } else { 1 };
        let attr = fields().u32s(&[kind, ATTR_SIZE as u32]).u64s(&[config, period, sample_type, 0, flags, 0, 0, 0]);
        attr.u64s(&[any_branch, 0, 0, 0, 0, aux_sample_size, 0])
    }

    fn event_ids(&self, event: Event) -> Fields {
        fields().u64s(&(0..self.rings.len().max(1)).map(|ring| event.id(ring)).collect::<Vec<_>>())
    }

    /// ID_INDEX, AUXTRACE_INFO and the records.
    fn data(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for (ring, &(owner, _)) in self.rings.iter().enumerate() {
            let (cpu, tid) = if self.per_cpu { (owner.into(), u64::MAX) } else { (u64::MAX, owner.into()) };
            let entry = |index: Fields, event: &Event| index.u64s(&[event.id(ring), ring as u64, cpu, tid]);
            data.extend(self.events.iter().fold(fields().u64s(&[self.events.len() as u64]), entry).record(69, 0));
        }
        data.extend(if self.is_ete { self.ete_info() } else { self.pt_info() }.record(70, 0));
        data.extend(&self.records);
        data
    }

    fn cpus(&self) -> u32 {
        self.rings.iter().filter(|_| self.per_cpu).map(|ring| ring.0 + 1).max().unwrap_or(1)
    }

    /// Version 2 of the header. The units trace context IDs.
    fn ete_info(&self) -> Fields {
        let header = fields().u64s(&[3, 2, u64::from(PT_PMU) << 32 | u64::from(self.cpus()), self.snapshot.into()]);
        let config = 0x41 | u64::from(self.ete_clock != EteClock::Absent) << 11;
        (0..self.cpus().into()).fold(header, |header, cpu| {
            let unit = header.u64s(&[0x5050_5050_5050_5050, cpu, 9, config, 0x10 + cpu, 0x2800_0ea1, 0x4100_fff0]);
            unit.u64s(&[0x488, 0, 0, 0x4770_5a13, (self.ete_clock == EteClock::Perfs).into()])
        })
    }

    fn pt_info(&self) -> Fields {
        let mut info = fields().u64s(&[1, PT_PMU.into(), 0, 1, 0, 1, config::TSC, config::NO_RETURN_COMPRESSION]);
        info = info.u64s(&[self.switches, self.snapshot.into(), self.per_cpu.into(), config::MTC, 15 << 14]);
        info = info.u64s(&[self.tsc_ctc_ratio.0, self.tsc_ctc_ratio.1, config::CYC, 0, self.filter.len() as u64]);
        if !self.filter.is_empty() {
            info = info.text(&self.filter);
        }
        info.u64s(&[u64::from(self.config & config::EVENT_TRACE != 0)])
    }

    fn features(&self) -> Vec<(u64, Fields)> {
        let cpus = self.cpus();
        let mut names = fields().u32s(&[self.events.len() as u32, ATTR_SIZE as u32]);
        for &event in &self.events {
            let ids = self.event_ids(event).0;
            names = names
                .bytes(&self.attr(event).0)
                .u32s(&[ids.len() as u32 / 8])
                .counted_text(event.describe(0).0)
                .bytes(&ids);
        }
        let features = [
            self.events.contains(&Event::SchedSwitch).then(|| (1, tracing_data())),
            (!self.build_ids.is_empty()).then(|| (2, Fields(self.build_ids.concat()))),
            Some((6, fields().counted_text("x86_64"))),
            Some((7, fields().u32s(&[cpus, cpus]))),
            Some((9, fields().counted_text(&self.cpuid))),
            (!self.command.is_empty()).then(|| {
                let words = self.command.split(' ');
                (11, words.clone().fold(fields().u32s(&[words.count() as u32]), Fields::counted_text))
            }),
            Some((12, names)),
            Some((16, fields().u32s(&[1, PT_PMU]).counted_text("intel_pt"))),
            // An empty index of AUXTRACE records.
            Some((18, fields().u64s(&[0]))),
        ];
        let more = self.sections.iter().map(|(&number, section)| (number, Fields(section.clone())));
        features.into_iter().flatten().chain(more).collect()
    }
}

fn tracing_data() -> Fields {
    let data = fields().bytes(b"\x17\x08\x44tracing0.6\0\0\x08").u32s(&[4096]);
    let page = b"\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n";
    let data = data.bytes(b"header_page\0").u64s(&[page.len() as u64]).bytes(page);
    let data = data.bytes(b"header_event\0").u64s(&[0]).u32s(&[0, 1]);
    let data = data.bytes(b"sched\0").u32s(&[1]).u64s(&[SCHED_SWITCH_FORMAT.len() as u64]);
    // No kallsyms, printk formats or saved command lines.
    data.bytes(SCHED_SWITCH_FORMAT.as_bytes()).u32s(&[0, 0]).u64s(&[0]).pad()
}
