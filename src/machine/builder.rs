//! The one pass over the sideband.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::files::MappedFiles;
use super::jit::Pending;
use super::kernel_maps::KernelState;
use super::patches::Patches;
use super::{HOST, Machine, Space, SpaceId, SystemId};
use crate::dso::Finder;
use crate::recording::{Body, CpuMode, Record, Recording, SidebandIndex};

/// The machine so far, and what is needed only while it is built.
pub(super) struct MachineBuilder<'a> {
    pub machine: Machine,
    pub recording: &'a Recording,
    pub finder: Arc<Finder>,
    /// When the record in hand takes effect.
    pub now: SidebandIndex,
    /// The living process with each ID.
    pub processes: FxHashMap<(SystemId, i32), SpaceId>,
    pub files: MappedFiles<'a>,
    pub kernel: KernelState<'a>,
    pub jit: Pending,
}

pub(super) fn build(recording: &Recording, finder: Arc<Finder>) -> Machine {
    let mut builder = MachineBuilder {
        machine: Machine { spaces: vec![Space::default()], ..Machine::default() },
        recording,
        finder,
        now: SidebandIndex(0),
        processes: FxHashMap::default(),
        files: MappedFiles::new(recording),
        kernel: KernelState::new(recording),
        jit: Pending::default(),
    };
    builder.add_system(None);
    for (index, record) in recording.sideband.select(|_| true) {
        builder.place_jit_code_until(SidebandIndex(index as u32));
        builder.now = SidebandIndex(index as u32 + 1);
        builder.take(&record);
    }
    builder.place_jit_code_until(SidebandIndex::END);
    builder.finish()
}

impl<'a> MachineBuilder<'a> {
    fn take(&mut self, record: &Record<'a>) {
        let system = self.system_of_record(record);
        let origin = &record.origin;
        match record.body {
            Body::Mmap(mmap) => match record.cpumode() {
                CpuMode::Kernel => self.map_kernel(system, &mmap),
                CpuMode::GuestKernel => {
                    let guest = self.guest_system(origin.machine_pid.unwrap_or(mmap.pid.max(0)));
                    self.map_kernel(guest, &mmap);
                }
                _ => self.map_user(system, &mmap),
            },
            Body::Comm(comm) => self.rename(system, &comm),
            Body::Fork(task) => self.fork(system, &task),
            Body::Exit(task) => self.exit(system, &task),
            Body::Switch(switch) => match switch.other {
                // With the next thread known, the CPU is its from the moment the last one leaves.
                Some((pid, tid)) if switch.out && system == HOST => self.run(system, origin.cpu, pid, tid),
                Some((pid, tid)) if switch.out => _ = self.mention(system, pid, tid),
                _ if switch.out => {}
                other => {
                    other.and_then(|(pid, tid)| self.mention(system, pid, tid));
                    self.run(system, origin.vcpu.or(origin.cpu), origin.pid, origin.tid);
                }
            },
            Body::ItraceStart { pid, tid } => self.run(system, origin.cpu, pid, tid),
            Body::Namespaces { pid, tid, .. } => _ = self.mention(system, pid, tid),
            Body::Ksymbol(symbol) => self.map_generated(system, &symbol, origin.time),
            Body::TextPoke(poke) => self.poke(system, &poke),
            Body::Sample(_) => {
                if let Some(tid) = self.recording.switched_to(record) {
                    self.run(system, origin.cpu, -1, tid);
                }
            }
            _ => {}
        }
        self.mention(system, origin.pid, origin.tid);
    }

    fn finish(mut self) -> Machine {
        for stream in self.recording.trace.iter().flat_map(|trace| &trace.streams) {
            for tid in stream.pieces.iter().filter_map(|piece| piece.tid).chain(stream.tid) {
                self.mention(HOST, -1, tid);
            }
        }
        self.map_images();
        self.add_given_guests();
        (0..self.machine.systems.len()).for_each(|system| self.finish_kernel(system));
        self.machine.patches = self.kernel.pokes.iter().map(|(&dso, pokes)| (dso, Patches::new(pokes))).collect();
        self.machine
    }
}
