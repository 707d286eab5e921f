//! The one pass over the sideband.

use std::sync::Arc;

use super::draft::MachineDraft;
use super::files::MappedFiles;
use super::jit::JitLoads;
use super::kernel_maps::KernelMaps;
use super::patches::Patches;
use super::{HOST, Machine, guests};
use crate::dso::{Finder, JitDump};
use crate::recording::{Body, CpuMode, Record, Recording, SidebandIndex};

/// Hands each record to the part that follows its kind.
struct MachineBuilder<'a> {
    draft: MachineDraft<'a>,
    files: MappedFiles<'a>,
    kernel: KernelMaps<'a>,
    jit: JitLoads,
}

pub(super) fn build(recording: &Recording, finder: Arc<Finder>) -> Machine {
    let mut builder = MachineBuilder {
        draft: MachineDraft::new(recording, finder),
        files: MappedFiles::default(),
        kernel: KernelMaps::new(recording),
        jit: JitLoads::default(),
    };
    for (index, record) in recording.sideband.select(|_| true) {
        builder.jit.place_until(&mut builder.draft, SidebandIndex(index as u32));
        builder.draft.now = SidebandIndex(index as u32 + 1);
        builder.take(&record);
    }
    builder.jit.place_until(&mut builder.draft, SidebandIndex::END);
    builder.finish()
}

impl<'a> MachineBuilder<'a> {
    fn take(&mut self, record: &Record<'a>) {
        let draft = &mut self.draft;
        let system = guests::system_of_record(draft, record);
        let origin = &record.origin;
        match record.body {
            Body::Mmap(mmap) => match record.cpumode() {
                CpuMode::Kernel => self.kernel.map_kernel(draft, system, &mmap),
                CpuMode::GuestKernel => {
                    let guest = guests::guest_system(draft, origin.machine_pid.unwrap_or(mmap.pid.max(0)));
                    self.kernel.map_kernel(draft, guest, &mmap);
                }
                _ => {
                    let space = self.files.map_user(draft, system, &mmap);
                    if let Some(path) = JitDump::announced_by(mmap.path) {
                        self.jit.add_dump(draft, system, space, path);
                    }
                }
            },
            Body::Comm(comm) => draft.rename(system, &comm),
            Body::Fork(task) => draft.fork(system, &task),
            Body::Exit(task) => {
                draft.exit(system, &task);
                draft.vacate(system, origin.cpu);
            }
            Body::Switch(switch) => match switch.other {
                // With the next thread known, the CPU is its from the moment the last one leaves.
                Some((pid, tid)) if switch.out && system == HOST => draft.run(system, origin.cpu, pid, tid),
                Some((pid, tid)) if switch.out => _ = draft.mention(system, pid, tid),
                _ if switch.out => draft.vacate(system, origin.cpu),
                other => {
                    other.and_then(|(pid, tid)| draft.mention(system, pid, tid));
                    draft.run(system, origin.vcpu.or(origin.cpu), origin.pid, origin.tid);
                }
            },
            Body::ItraceStart { pid, tid } => draft.run(system, origin.cpu, pid, tid),
            Body::Namespaces { pid, tid, .. } => _ = draft.mention(system, pid, tid),
            Body::Ksymbol(symbol) => self.kernel.map_generated(draft, system, &symbol, origin.time),
            Body::TextPoke(poke) => self.kernel.poke(draft, system, &poke),
            Body::Sample(_) => {
                if let Some(tid) = draft.recording.switched_to(record) {
                    draft.run(system, origin.cpu, -1, tid);
                }
            }
            _ => {}
        }
        draft.mention(system, origin.pid, origin.tid);
    }

    fn finish(mut self) -> Machine {
        let draft = &mut self.draft;
        for stream in draft.recording.trace.iter().flat_map(|trace| &trace.streams) {
            for tid in stream.pieces.iter().filter_map(|piece| piece.tid).chain(stream.tid) {
                draft.mention(HOST, -1, tid);
            }
        }
        MappedFiles::map_images(draft);
        guests::add_given_guests(draft);
        (0..draft.machine.systems.len()).for_each(|system| self.kernel.finish_kernel(draft, system));
        draft.machine.patches = self.kernel.pokes.iter().map(|(&dso, pokes)| (dso, Patches::new(pokes))).collect();
        self.draft.machine
    }
}
