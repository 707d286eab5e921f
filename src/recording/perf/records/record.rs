//! The kernel's records, read in place. Field names follow `perf_event.h`.

use unspool_flow::{Address, Offset};

use super::events::Parts;
use super::kind;
use crate::recording::io::cursor::{ByteCursor, Words, until_nul};
use crate::recording::{BuildId, Nanos, Origin, RecordedSample};

/// The privilege level in a record's `misc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CpuMode {
    Unknown = 0,
    Kernel = 1,
    User = 2,
    Hypervisor = 3,
    GuestKernel = 4,
    GuestUser = 5,
}

impl CpuMode {
    pub fn from_misc(misc: u16) -> CpuMode {
        match misc & 7 {
            1 => CpuMode::Kernel,
            2 => CpuMode::User,
            3 => CpuMode::Hypervisor,
            4 => CpuMode::GuestKernel,
            5 => CpuMode::GuestUser,
            _ => CpuMode::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub origin: Origin,
    pub misc: u16,
    pub body: Body<'a>,
}

impl Record<'_> {
    pub fn cpumode(&self) -> CpuMode {
        CpuMode::from_misc(self.misc)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Mmap(Mmap<'a>),
    Comm(Comm<'a>),
    Fork(TaskRecord),
    Exit(TaskRecord),
    Switch(Switch),
    ItraceStart {
        pid: i32,
        tid: i32,
    },
    Aux(Aux),
    AuxOutputHwId {
        hw_id: u64,
    },
    Lost {
        lost: u64,
    },
    LostSamples {
        lost: u64,
    },
    Ksymbol(Ksymbol<'a>),
    Bpf(Bpf),
    TextPoke(TextPoke<'a>),
    /// `links` holds a device and an inode for each namespace.
    Namespaces {
        pid: i32,
        tid: i32,
        links: Words<'a>,
    },
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    Sample(RecordedSample<'a>),
    Other {
        kind: u32,
    },
}

/// MMAP or MMAP2.
#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    pub pid: i32,
    pub tid: i32,
    pub start: Address,
    pub len: u64,
    pub offset: Offset,
    pub identity: FileIdentity,
    /// `PROT_*`. For MMAP, readable and, unless it maps data, executable.
    pub prot: u32,
    /// `MAP_*`.
    pub flags: u32,
    pub path: &'a [u8],
}

impl Mmap<'_> {
    pub fn is_executable(&self) -> bool {
        self.prot & 4 != 0
    }

    pub fn build_id(&self) -> Option<BuildId> {
        match self.identity {
            FileIdentity::BuildId(id) if !id.is_empty() => Some(id),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileIdentity {
    /// The record is an MMAP.
    None,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId(BuildId),
}

#[derive(Clone, Copy, Debug)]
pub struct Comm<'a> {
    pub pid: i32,
    pub tid: i32,
    pub name: &'a [u8],
    pub exec: bool,
}

/// FORK or EXIT.
#[derive(Clone, Copy, Debug)]
pub struct TaskRecord {
    pub pid: i32,
    pub ppid: i32,
    pub tid: i32,
    pub ptid: i32,
    pub time: Nanos,
    /// `PERF_RECORD_MISC_FORK_EXEC`: perf made the record up for a task that was already running, whose maps follow.
    pub synthesized: bool,
}

/// SWITCH or SWITCH_CPU_WIDE. The record's origin is the thread that leaves or arrives.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub out: bool,
    pub preempt: bool,
    /// For SWITCH_CPU_WIDE, the pid and tid of the next thread if `out`, and otherwise of the previous one.
    pub other: Option<(i32, i32)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Aux {
    pub offset: u64,
    pub size: u64,
    pub flags: u64,
}

impl Aux {
    pub const TRUNCATED: u64 = 1;
    pub const OVERWRITE: u64 = 2;
    pub const PARTIAL: u64 = 4;
    pub const COLLISION: u64 = 8;
    /// The trace has no formatter frames, as that of a TRBE.
    pub const CORESIGHT_RAW: u64 = 0x100;

    /// Whether trace was lost between this record's bytes and the next one's.
    pub fn is_lossy(&self) -> bool {
        // A snapshot's ring is meant to wrap.
        self.flags & (Aux::TRUNCATED | Aux::PARTIAL) != 0 || self.has_filled_trbe() && self.flags & Aux::OVERWRITE == 0
    }

    /// A full TRBE drops trace until its interrupt is taken. On other hardware a collision loses none.
    pub fn has_filled_trbe(&self) -> bool {
        const TRBE_FILLED: u64 = Aux::COLLISION | Aux::CORESIGHT_RAW;
        self.flags & TRBE_FILLED == TRBE_FILLED
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ksymbol<'a> {
    pub address: Address,
    pub len: u32,
    /// 1 is a BPF program, 2 is out-of-line code such as a trampoline.
    pub kind: u16,
    pub flags: u16,
    pub name: &'a [u8],
}

impl Ksymbol<'_> {
    pub fn unregisters(&self) -> bool {
        self.flags & 1 != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bpf {
    /// 1 is a load, 2 an unload.
    pub kind: u16,
    pub flags: u16,
    pub id: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct TextPoke<'a> {
    pub address: Address,
    pub old: &'a [u8],
    pub new: &'a [u8],
}

/// Two bits of `misc` mean something else for each type of record.
const MISC_13: u16 = 1 << 13;
const MISC_14: u16 = 1 << 14;

impl<'a> Body<'a> {
    /// One of [`kind`].
    pub fn kind(&self) -> u32 {
        match self {
            Body::Mmap(Mmap { identity: FileIdentity::None, .. }) => kind::MMAP,
            Body::Mmap(_) => kind::MMAP2,
            Body::Comm(_) => kind::COMM,
            Body::Fork(_) => kind::FORK,
            Body::Exit(_) => kind::EXIT,
            Body::Switch(Switch { other: None, .. }) => kind::SWITCH,
            Body::Switch(_) => kind::SWITCH_CPU_WIDE,
            Body::ItraceStart { .. } => kind::ITRACE_START,
            Body::Aux(_) => kind::AUX,
            Body::AuxOutputHwId { .. } => kind::AUX_OUTPUT_HW_ID,
            Body::Lost { .. } => kind::LOST,
            Body::LostSamples { .. } => kind::LOST_SAMPLES,
            Body::Ksymbol(_) => kind::KSYMBOL,
            Body::Bpf(_) => kind::BPF_EVENT,
            Body::TextPoke(_) => kind::TEXT_POKE,
            Body::Namespaces { .. } => kind::NAMESPACES,
            Body::Cgroup { .. } => kind::CGROUP,
            Body::Sample(_) => kind::SAMPLE,
            Body::Other { kind } => *kind,
        }
    }

    /// `None` if the record is too short for what it states.
    #[inline]
    pub fn parse(kind: u32, misc: u16, parts: &Parts<'a>) -> Option<Body<'a>> {
        let mut input = ByteCursor(parts.body);
        let (bit_13, bit_14) = (misc & MISC_13 != 0, misc & MISC_14 != 0);
        Some(match kind {
            kind::MMAP | kind::MMAP2 => Body::Mmap(read_mmap(input, kind, misc)?),
            kind::COMM => {
                Body::Comm(Comm { pid: input.i32()?, tid: input.i32()?, name: until_nul(input.0), exec: bit_13 })
            }
            kind::FORK => Body::Fork(read_task(input, bit_13)?),
            kind::EXIT => Body::Exit(read_task(input, false)?),
            kind::SWITCH => Body::Switch(Switch { out: bit_13, preempt: bit_14, other: None }),
            kind::SWITCH_CPU_WIDE => {
                Body::Switch(Switch { out: bit_13, preempt: bit_14, other: Some((input.i32()?, input.i32()?)) })
            }
            kind::ITRACE_START => Body::ItraceStart { pid: input.i32()?, tid: input.i32()? },
            kind::AUX => Body::Aux(Aux { offset: input.u64()?, size: input.u64()?, flags: input.u64()? }),
            kind::AUX_OUTPUT_HW_ID => Body::AuxOutputHwId { hw_id: input.u64()? },
            kind::LOST => {
                let _event = input.u64()?;
                Body::Lost { lost: input.u64()? }
            }
            kind::LOST_SAMPLES => Body::LostSamples { lost: input.u64()? },
            kind::KSYMBOL => Body::Ksymbol(Ksymbol {
                address: Address(input.u64()?),
                len: input.u32()?,
                kind: input.u16()?,
                flags: input.u16()?,
                name: until_nul(input.0),
            }),
            kind::BPF_EVENT => Body::Bpf(Bpf { kind: input.u16()?, flags: input.u16()?, id: input.u32()? }),
            kind::TEXT_POKE => {
                let (address, old, new) = (Address(input.u64()?), input.u16()?, input.u16()?);
                Body::TextPoke(TextPoke { address, old: input.take(old.into())?, new: input.take(new.into())? })
            }
            kind::NAMESPACES => {
                let (pid, tid, count) = (input.i32()?, input.i32()?, input.u64()?);
                Body::Namespaces { pid, tid, links: Words::new(input.items(count, 16)?) }
            }
            kind::CGROUP => Body::Cgroup { id: input.u64()?, path: until_nul(input.0) },
            kind::SAMPLE => Body::Sample(RecordedSample::parse(parts.attr, parts.body)?),
            _ => Body::Other { kind },
        })
    }
}

fn read_task(mut input: ByteCursor<'_>, synthesized: bool) -> Option<TaskRecord> {
    let (pid, ppid, tid, ptid) = (input.i32()?, input.i32()?, input.i32()?, input.i32()?);
    Some(TaskRecord { pid, ppid, tid, ptid, time: Nanos(input.u64()?), synthesized })
}

fn read_mmap(mut input: ByteCursor<'_>, kind: u32, misc: u16) -> Option<Mmap<'_>> {
    let (pid, tid) = (input.i32()?, input.i32()?);
    let (start, len, offset) = (Address(input.u64()?), input.u64()?, Offset(input.u64()?));
    let (identity, prot, flags) = if kind == kind::MMAP {
        (FileIdentity::None, if misc & MISC_13 != 0 { 1 } else { 5 }, 0)
    } else if misc & MISC_14 != 0 {
        let [size, _, _, _, id @ ..] = input.array::<24>()?;
        (FileIdentity::BuildId(BuildId::new(&id[..size.min(20).into()])), input.u32()?, input.u32()?)
    } else {
        let (major, minor, inode, generation) = (input.u32()?, input.u32()?, input.u64()?, input.u64()?);
        (FileIdentity::Inode { major, minor, inode, generation }, input.u32()?, input.u32()?)
    };
    Some(Mmap { pid, tid, start, len, offset, identity, prot, flags, path: until_nul(input.0) })
}
