//! The packets of ETMv3 and PTM, with compression undone, and their text.

use std::fmt;

use unspool_flow::Ticks;

use crate::listing::Field;
use crate::reader::Atoms;

/// The instruction set state of an Armv7 core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    #[default]
    A32,
    T32,
    ThumbEE,
    Jazelle,
}

/// An address, and the state of the core there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Armv7Address {
    pub address: u32,
    pub state: InstructionSet,
    pub non_secure: bool,
    pub hypervisor: bool,
}

/// Why an I-sync was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncReason {
    Periodic,
    TraceOn,
    Overflow,
    DebugExit,
}

/// What an ETMv3 or PTM packet says, apart from its count of cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PacketKind {
    Sync,
    InstructionSync {
        location: Armv7Address,
        reason: SyncReason,
        context_id: Option<u32>,
    },
    Atoms(Atoms),
    /// `cancels`: the last instruction that was traced did not complete.
    Branch {
        location: Armv7Address,
        exception: Option<u16>,
        cancels: bool,
    },
    /// PTM: instructions ran up to this one.
    WaypointUpdate(Armv7Address),
    /// ETMv3: nothing but the cycles.
    CycleCount,
    ContextId(u32),
    Vmid(u8),
    Timestamp(Ticks),
    Trigger,
    Ignore,
    ExceptionEntry,
    ExceptionReturn,
}

/// A packet, and the cycles that it accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Armv7Packet {
    pub kind: PacketKind,
    pub cycles: Option<u32>,
}

impl Armv7Packet {
    pub fn time(&self) -> Option<Ticks> {
        if let PacketKind::Timestamp(time) = self.kind { Some(time) } else { None }
    }
}

impl fmt::Display for Armv7Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {:?}", self.address, self.state)
    }
}

impl fmt::Display for Armv7Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            PacketKind::Sync => f.write_str("ASYNC"),
            PacketKind::InstructionSync { location, reason, context_id } => {
                let security = if location.non_secure { "NonSecure" } else { "Secure" };
                let mode = if location.hypervisor { " Hyp" } else { "" };
                write!(f, "ISYNC {reason:?} {location} {security}{mode}{}", Field(" id ", context_id))
            }
            PacketKind::Atoms(atoms) => write!(f, "ATOM{}", Field(" ", Some(atoms).filter(|atoms| atoms.count != 0))),
            PacketKind::Branch { location, exception, cancels } => {
                write!(
                    f,
                    "BRANCH {location}{}{}",
                    Field(" exception ", exception),
                    if cancels { " cancel" } else { "" }
                )
            }
            PacketKind::WaypointUpdate(location) => write!(f, "WAYPOINT {location}"),
            PacketKind::CycleCount => f.write_str("CYCLE_COUNT"),
            PacketKind::ContextId(id) => write!(f, "CONTEXT_ID {id}"),
            PacketKind::Vmid(vmid) => write!(f, "VMID {vmid}"),
            PacketKind::Timestamp(time) => write!(f, "TIMESTAMP {time:#x}"),
            PacketKind::Trigger => f.write_str("TRIGGER"),
            PacketKind::Ignore => f.write_str("IGNORE"),
            PacketKind::ExceptionEntry => f.write_str("EXCEPTION_ENTRY"),
            PacketKind::ExceptionReturn => f.write_str("EXCEPTION_RETURN"),
        }?;
        Field(" cycles ", self.cycles).fmt(f)
    }
}
