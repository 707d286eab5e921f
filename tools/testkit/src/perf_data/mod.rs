//! Builds small Intel PT or CoreSight recordings that perf also reads. It shares no code with the product.
//!
//! ```ignore
//! let mut data = PerfData::per_cpu();
//! data.task(7, 7).comm("demo").mmap2(0x1000, 0x1000, 0, "/demo");
//! data.at(100).on(1).itrace_start().trace(&packets).at(200).exit();
//! std::fs::write(path, data.file())?;
//! ```
//!
//! A tick of the TSC is a nanosecond.

mod forms;

/// Bits of the event's `config`.
pub mod config {
    pub const PASS_THROUGH: u64 = 1;
    pub const CYC: u64 = 1 << 1;
    pub const POWER_EVENTS: u64 = 1 << 4;
    pub const MTC: u64 = 1 << 9;
    pub const TSC: u64 = 1 << 10;
    pub const NO_RETURN_COMPRESSION: u64 = 1 << 11;
    pub const PTWRITE: u64 = 1 << 12;
    pub const BRANCH: u64 = 1 << 13;
    pub const EVENT_TRACE: u64 = 1 << 31;
}

const SCHED_SWITCH_ID: u64 = 300;

/// Little-endian fields, one after another.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn bytes(mut self, bytes: &[u8]) -> Fields {
        self.0.extend(bytes);
        self
    }

    pub fn u16s(self, values: &[u16]) -> Fields {
        values.iter().fold(self, |fields, value| fields.bytes(&value.to_le_bytes()))
    }

    pub fn u32s(self, values: &[u32]) -> Fields {
        values.iter().fold(self, |fields, value| fields.bytes(&value.to_le_bytes()))
    }

    pub fn u64s(self, values: &[u64]) -> Fields {
        values.iter().fold(self, |fields, value| fields.bytes(&value.to_le_bytes()))
    }

    pub fn pad(mut self) -> Fields {
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        self
    }

    pub fn text(self, text: &str) -> Fields {
        self.bytes(text.as_bytes()).bytes(&[0]).pad()
    }

    pub fn counted_text(self, text: &str) -> Fields {
        let padded = fields().text(text).0;
        self.u32s(&[padded.len() as u32]).bytes(&padded)
    }

    /// With a record's header in front.
    pub fn record(self, kind: u32, misc: u16) -> Vec<u8> {
        fields().u32s(&[kind]).u16s(&[misc, u16::try_from(8 + self.0.len()).unwrap()]).bytes(&self.0).0
    }
}

pub fn fields() -> Fields {
    Fields::default()
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Pt,
    Cycles,
    BranchSamples,
    AuxSamples,
    SchedSwitch,
    Pauses,
    Loads,
    Misses,
}

/// What an ETE's timestamps count.
#[derive(Clone, Copy, PartialEq)]
pub enum EteClock {
    Absent,
    /// The counter of perf's clock, as the header says.
    Perfs,
    /// The header does not say.
    Foreign,
}

/// Set the public fields before adding records.
#[derive(Clone)]
pub struct PerfData {
    pub config: u64,
    /// Whether records have a time.
    pub timestamps: bool,
    pub traces_kernel: bool,
    pub snapshot: bool,
    /// The trace is that of an ETE, whose AUX records need flag 0x100.
    pub is_ete: bool,
    pub ete_clock: EteClock,
    pub enable_on_exec: bool,
    /// Address filters, such as `filter 0x10/0x20@/demo`.
    pub filter: String,
    /// The words of the recorder's command line.
    pub command: &'static str,
    pub cpuid: String,
    pub tsc_ctc_ratio: (u64, u64),
    /// More feature sections, by numbers above those of perf's own.
    pub sections: std::collections::BTreeMap<u64, Vec<u8>>,
    per_cpu: bool,
    events: Vec<Event>,
    /// The CPU or thread of each ring buffer, and how much trace it has had.
    rings: Vec<(u32, u64)>,
    switches: u64,
    records: Vec<u8>,
    build_ids: Vec<Vec<u8>>,
    time: u64,
    cpu: u32,
    pid: u32,
    tid: u32,
}

impl PerfData {
    /// With TSC packets and timestamps.
    pub fn per_cpu() -> PerfData {
        PerfData { config: config::TSC, timestamps: true, per_cpu: true, ..PerfData::per_thread() }
    }

    /// Without any time.
    pub fn per_thread() -> PerfData {
        PerfData {
            config: 0,
            timestamps: false,
            traces_kernel: false,
            snapshot: false,
            is_ete: false,
            ete_clock: EteClock::Absent,
            enable_on_exec: false,
            filter: String::new(),
            command: "",
            cpuid: "GenuineIntel,6,143,8".to_owned(),
            tsc_ctc_ratio: (2, 1),
            sections: Default::default(),
            per_cpu: false,
            events: vec![Event::Pt],
            rings: Vec::new(),
            switches: 0,
            records: Vec::new(),
            build_ids: Vec::new(),
            time: 0,
            cpu: 0,
            pid: 1,
            tid: 1,
        }
    }

    /// Sets the time of later records.
    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    /// Sets the CPU of later records.
    pub fn on(&mut self, cpu: u32) -> &mut Self {
        self.cpu = cpu;
        self
    }

    /// Sets the thread of later records.
    pub fn task(&mut self, pid: u32, tid: u32) -> &mut Self {
        (self.pid, self.tid) = (pid, tid);
        self
    }

    pub fn comm(&mut self, name: &str) -> &mut Self {
        self.record(3, 0, self.ids().text(name))
    }

    pub fn exec(&mut self, name: &str) -> &mut Self {
        self.record(3, 1 << 13, self.ids().text(name))
    }

    pub fn mmap2(&mut self, start: u64, len: u64, offset: u64, path: &str) -> &mut Self {
        self.record(10, 2, self.ids().u64s(&[start, len, offset]).u32s(&[8, 1]).u64s(&[99, 0]).u32s(&[5, 2]).text(path))
    }

    pub fn mmap2_with_id(&mut self, start: u64, len: u64, offset: u64, path: &str, id: &[u8]) -> &mut Self {
        let id = fields().u32s(&[id.len() as u32]).bytes(id).bytes(&vec![0; 20 - id.len()]).0;
        self.record(10, 2 | 1 << 14, self.ids().u64s(&[start, len, offset]).bytes(&id).u32s(&[5, 2]).text(path))
    }

    /// The kernel, as `[kernel.kallsyms]_text`, or a module.
    pub fn kernel_mmap(&mut self, start: u64, len: u64, offset: u64, name: &str) -> &mut Self {
        self.record(1, 1, fields().u32s(&[u32::MAX, 0]).u64s(&[start, len, offset]).text(name))
    }

    /// The current thread makes this one.
    pub fn fork(&mut self, pid: u32, tid: u32) -> &mut Self {
        self.record(7, 0, fields().u32s(&[pid, self.pid, tid, self.tid]).u64s(&[self.time]))
    }

    pub fn exit(&mut self) -> &mut Self {
        self.record(4, 0, fields().u32s(&[self.pid, 1, self.tid, 1]).u64s(&[self.time]))
    }

    /// A TIME_CONV record, by which a tick takes so many nanoseconds.
    pub fn time_conv(&mut self, nanoseconds: u64) -> &mut Self {
        self.raw(&fields().u64s(&[0, nanoseconds, 0]).record(79, 0))
    }

    pub fn itrace_start(&mut self) -> &mut Self {
        self.record(12, 0, self.ids())
    }

    /// A pair of SWITCH_CPU_WIDE records. The thread becomes the current one.
    pub fn switch_to(&mut self, pid: u32, tid: u32) -> &mut Self {
        let previous = self.ids();
        self.switches = 3;
        self.record(15, 1 << 13, fields().u32s(&[pid, tid])).task(pid, tid).record(15, 0, previous)
    }

    /// A SWITCH record of the current thread.
    pub fn switch(&mut self, out: bool) -> &mut Self {
        self.switches = 2;
        self.record(14, u16::from(out) << 13, fields())
    }

    /// A sample of `sched:sched_switch` from a thread called `prev` to one called `next`, which becomes current.
    pub fn sched_switch(&mut self, state: u64, pid: u32, tid: u32) -> &mut Self {
        self.switches = 1;
        let raw = fields().u32s(&[68, SCHED_SWITCH_ID as u32, self.tid]).bytes(b"prev").bytes(&[0; 12]);
        let raw = raw.u32s(&[self.tid, 120]).u64s(&[state]).bytes(b"next").bytes(&[0; 12]).u32s(&[tid, 100, 0]);
        self.sample_of(Event::SchedSwitch, 0xffff_ffff_8100_0000, raw).task(pid, tid)
    }

    pub fn text_poke(&mut self, address: u64, old: &[u8], new: &[u8]) -> &mut Self {
        self.record(20, 1, fields().u64s(&[address]).u16s(&[old.len() as u16, new.len() as u16]).bytes(old).bytes(new))
    }

    /// `kind` is 1 for BPF and 2 for out-of-line code.
    pub fn ksymbol(&mut self, address: u64, len: u32, kind: u16, unregister: bool, name: &str) -> &mut Self {
        self.record(17, 0, fields().u64s(&[address]).u32s(&[len]).u16s(&[kind, unregister.into()]).text(name))
    }

    /// A sample of `cycles`.
    pub fn sample(&mut self, ip: u64) -> &mut Self {
        self.sample_of(Event::Cycles, ip, fields())
    }

    /// A sample of `cs`, an event that pauses the trace.
    pub fn pause(&mut self) -> &mut Self {
        self.sample_of(Event::Pauses, 0, fields())
    }

    /// A sample of `branches`, with the source, target and flags of each branch, newest first.
    pub fn branch_sample(&mut self, ip: u64, branches: &[[u64; 3]]) -> &mut Self {
        self.sample_of(Event::BranchSamples, ip, fields().u64s(&[branches.len() as u64]).u64s(branches.as_flattened()))
    }

    /// A sample of `branch-misses` that holds trace.
    pub fn aux_sample(&mut self, ip: u64, trace: &[u8]) -> &mut Self {
        let len = trace.len().next_multiple_of(8) as u64;
        self.sample_of(Event::AuxSamples, ip, fields().u64s(&[len]).bytes(trace))
    }

    /// Says that `loads`, which writes its samples into the trace, has this counter from now on.
    pub fn count_loads(&mut self, counter: u64) -> &mut Self {
        self.record_of(Event::Loads, 21, 0, fields().u64s(&[counter]))
    }

    /// The same for `misses`, whose samples have branch stacks.
    pub fn count_misses(&mut self, counter: u64) -> &mut Self {
        self.record_of(Event::Misses, 21, 0, fields().u64s(&[counter]))
    }

    /// Trace of the current CPU or thread: an AUX record and an AUXTRACE record.
    pub fn trace(&mut self, trace: &[u8]) -> &mut Self {
        self.aux(trace.len() as u64, 0).auxtrace(trace)
    }

    /// An AUX record for the next `size` bytes of trace. Flag 1 says that what came after them was lost.
    pub fn aux(&mut self, size: u64, flags: u64) -> &mut Self {
        let ring = self.ring();
        self.record(11, 0, fields().u64s(&[self.rings[ring].1, size, flags]))
    }

    /// Leaves the next `size` bytes of the current ring out of the file.
    pub fn skip(&mut self, size: u64) -> &mut Self {
        let ring = self.ring();
        self.rings[ring].1 += size;
        self
    }

    /// An AUXTRACE record alone, as in a snapshot.
    pub fn auxtrace(&mut self, trace: &[u8]) -> &mut Self {
        let (ring, padded) = (self.ring(), fields().bytes(trace).pad().0);
        let (tid, cpu) = if self.per_cpu { (u32::MAX, self.cpu) } else { (self.tid, u32::MAX) };
        let body =
            fields().u64s(&[padded.len() as u64, self.rings[ring].1, self.time]).u32s(&[ring as u32, tid, cpu, 0]);
        self.rings[ring].1 += trace.len() as u64;
        self.raw(&body.record(71, 0)).raw(&padded)
    }

    /// An entry in the list of build IDs. A path that starts with `[kernel` or ends with `.ko` is the kernel's.
    pub fn build_id(&mut self, path: &str, id: &[u8]) -> &mut Self {
        let mode = if path.starts_with("[kernel") || path.ends_with(".ko") { 1 } else { 2 };
        let entry = fields().u32s(&[u32::MAX]).bytes(id).bytes(&vec![0; 20 - id.len()]).u32s(&[id.len() as u32]);
        self.build_ids.push(entry.text(path).record(67, mode | 1 << 15));
        self
    }

    /// Any record of the kernel's but a sample. The sample ID is added.
    pub fn record(&mut self, kind: u32, misc: u16, body: Fields) -> &mut Self {
        self.record_of(Event::Pt, kind, misc, body)
    }

    /// Any bytes, among the records.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.records.extend(bytes);
        self
    }

    /// Removes the records so far, for a test to compress them or put them in a file of their own.
    pub fn take_records(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.records)
    }

    fn record_of(&mut self, event: Event, kind: u32, misc: u16, body: Fields) -> &mut Self {
        let id = self.id(event);
        self.raw(&body.pad().bytes(&self.place().0).u64s(&[id]).record(kind, misc))
    }

    fn sample_of(&mut self, event: Event, ip: u64, rest: Fields) -> &mut Self {
        let (id, mode) = (self.id(event), if ip >> 63 != 0 { 1 } else { 2 });
        self.raw(&fields().u64s(&[id, ip]).bytes(&self.place().0).bytes(&rest.0).pad().record(9, mode))
    }

    fn ids(&self) -> Fields {
        fields().u32s(&[self.pid, self.tid])
    }

    fn place(&self) -> Fields {
        self.ids()
            .u64s(self.timestamps.then_some(self.time).as_slice())
            .u64s(self.per_cpu.then_some(self.cpu.into()).as_slice())
    }

    fn ring(&mut self) -> usize {
        let owner = if self.per_cpu { self.cpu } else { self.tid };
        self.rings.iter().position(|ring| ring.0 == owner).unwrap_or_else(|| {
            self.rings.push((owner, 0));
            self.rings.len() - 1
        })
    }

    fn id(&mut self, event: Event) -> u64 {
        if !self.events.contains(&event) {
            self.events.push(event);
        }
        event.id(self.ring())
    }
}
