//! Virtual machines. Each has its own threads, maps and kernel, which never mix with the host's.

use rustc_hash::FxHashMap;

use super::draft::MachineDraft;
use super::kernel_maps::add_module;
use super::{Dated, HOST, Machine, Space, SystemId, ThreadId};
use crate::dso::loaded_modules;
use crate::recording::{Record, SidebandIndex};

/// The machine of a guest whose files were given without saying which guest they are for.
const ANY_GUEST: i32 = 0;

#[derive(Default)]
pub(super) struct Guests {
    /// By the hypervisor's process.
    systems: FxHashMap<i32, SystemId>,
    /// By the ID of the host's thread, the guest and the CPU that it runs.
    vcpus: FxHashMap<i32, (SystemId, u32)>,
    /// By the hypervisor's process, the thread that stands for whatever its guest runs.
    stand_ins: FxHashMap<i32, ThreadId>,
}

impl Machine {
    /// The thread to look guest addresses up with while `host` is in guest mode.
    ///
    /// Without the guest's sideband it is a stand-in that sees the guest's kernel and, with `--guest-code`, the
    /// hypervisor's maps. `None` if nothing is known of the guest: its addresses then lead nowhere.
    pub fn guest(&self, host: ThreadId, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        let stand_in = self.guests.stand_ins.get(&self.pid(host)).copied();
        match self.guests.vcpus.get(&self.tid(host)) {
            Some(&(system, vcpu)) => self.running_in(system, vcpu, moment).map(|thread| thread.or(stand_in)),
            None => Dated::always(stand_in),
        }
    }

    /// The thread of a record that comes from the guest `machine_pid`.
    pub fn guest_thread(&self, machine_pid: i32, tid: i32, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        self.guests.systems.get(&machine_pid).map_or(Dated::always(None), |&guest| self.thread_in(guest, tid, moment))
    }

    /// For a thread that a guest's sideband tells of, the hypervisor's process.
    pub fn machine_pid(&self, thread: ThreadId) -> Option<i32> {
        let is_stand_in = self.guests.stand_ins.get(&self.pid(thread)) == Some(&thread);
        self.system_of(Some(thread)).machine_pid.filter(|_| !is_stand_in)
    }

    /// The virtual CPU that a thread of the host runs. Guest threads move among them, so ask with the host's.
    pub fn vcpu(&self, host: ThreadId) -> Option<u32> {
        let &(_, vcpu) = self.guests.vcpus.get(&self.tid(host))?;
        self.system_of(Some(host)).machine_pid.is_none().then_some(vcpu)
    }
}

pub(super) fn guest_system(draft: &mut MachineDraft<'_>, machine_pid: i32) -> SystemId {
    draft.machine.guests.systems.get(&machine_pid).copied().unwrap_or_else(|| {
        let system = draft.add_system(Some(machine_pid));
        draft.machine.guests.systems.insert(machine_pid, system);
        system
    })
}

pub(super) fn system_of_record(draft: &mut MachineDraft<'_>, record: &Record) -> SystemId {
    let Some(machine_pid) = record.origin.machine_pid else { return HOST };
    let system = guest_system(draft, machine_pid);
    let host_tid = draft.recording.sideband.place_of(record.origin.id).and_then(|place| place.tid);
    if let Some((tid, vcpu)) = host_tid.zip(record.origin.vcpu) {
        draft.mention(HOST, machine_pid, tid);
        draft.machine.guests.vcpus.insert(tid, (system, vcpu));
    }
    system
}

/// Gives a stand-in to each process of the host that may be a hypervisor.
pub(super) fn add_given_guests(draft: &mut MachineDraft<'_>) {
    let finder = draft.finder.clone();
    let search = &finder.search;
    let any = search.guest_vmlinux.is_some() || search.guest_kallsyms.is_some() || search.guest_code;
    let mut processes: Vec<_> = draft.processes.iter().filter(|((system, _), _)| *system == HOST).collect();
    processes.sort();
    for (pid, host_space) in processes.into_iter().map(|(&(_, pid), &space)| (pid, space)).collect::<Vec<_>>() {
        let is_mounted =
            search.guest_mount.as_ref().is_some_and(|mount| finder.files.is_folder(&mount.join(pid.to_string())));
        let system = match draft.machine.guests.systems.get(&pid) {
            Some(&system) => system,
            None if is_mounted => add_mounted_guest(draft, pid),
            None if any || draft.machine.guests.systems.contains_key(&ANY_GUEST) => guest_system(draft, ANY_GUEST),
            None => continue,
        };
        let space = if search.guest_code { draft.space_mut(host_space).clone() } else { Space::default() };
        let space = draft.add_space(Space { system, ..space });
        let stand_in = draft.add_thread(pid, pid, space, Some(format!("[guest/{pid}]").into()));
        draft.machine.guests.stand_ins.insert(pid, stand_in);
    }
}

/// A guest of which the recording says nothing has its modules from its own `/proc/modules`.
fn add_mounted_guest(draft: &mut MachineDraft<'_>, pid: i32) -> SystemId {
    let system = guest_system(draft, pid);
    let root = draft.root(system);
    if root.resolve("/proc/kcore").is_some_and(|kcore| draft.finder.files.exists(&kcore)) {
        return system;
    }
    let (modules, warning) =
        root.resolve("/proc/modules").map(|path| loaded_modules(&draft.finder.files, &path)).unwrap_or_default();
    draft.machine.warnings.extend(warning);
    let end = std::mem::replace(&mut draft.now, SidebandIndex(0));
    for (name, addresses) in modules {
        add_module(draft, system, name.as_bytes(), None, addresses);
    }
    draft.now = end;
    system
}
