//! The packets of ETMv3 and PTM, with compression undone, and their text.

use std::fmt;

use unspool_flow::Ticks;

use crate::listing::Field;
use crate::reader::Atoms;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    A32,
    T32,
    ThumbEE,
    Jazelle,
}

/// An address, and the state of the core there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub address: u32,
    pub state: State,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Sync,
    InstructionSync {
        location: Location,
        reason: SyncReason,
        context_id: Option<u32>,
    },
    Atoms(Atoms),
    /// `cancels`: the last instruction that was traced did not complete.
    Branch {
        location: Location,
        exception: Option<u16>,
        cancels: bool,
    },
    /// PTM: instructions ran up to this one.
    WaypointUpdate(Location),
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
pub(crate) struct Packet {
    pub kind: Kind,
    pub cycles: Option<u32>,
}

impl Packet {
    pub fn time(&self) -> Option<Ticks> {
        if let Kind::Timestamp(time) = self.kind { Some(time) } else { None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {:?}", self.address, self.state)
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Sync => f.write_str("ASYNC"),
            Kind::InstructionSync { location, reason, context_id } => {
                let security = if location.non_secure { "NonSecure" } else { "Secure" };
                let mode = if location.hypervisor { " Hyp" } else { "" };
                write!(f, "ISYNC {reason:?} {location} {security}{mode}{}", Field(" id ", context_id))
            }
            Kind::Atoms(atoms) => write!(f, "ATOM{}", Field(" ", Some(atoms).filter(|atoms| atoms.count != 0))),
            Kind::Branch { location, exception, cancels } => {
                write!(
                    f,
                    "BRANCH {location}{}{}",
                    Field(" exception ", exception),
                    if cancels { " cancel" } else { "" }
                )
            }
            Kind::WaypointUpdate(location) => write!(f, "WAYPOINT {location}"),
            Kind::CycleCount => f.write_str("CYCLE_COUNT"),
            Kind::ContextId(id) => write!(f, "CONTEXT_ID {id}"),
            Kind::Vmid(vmid) => write!(f, "VMID {vmid}"),
            Kind::Timestamp(time) => write!(f, "TIMESTAMP {time:#x}"),
            Kind::Trigger => f.write_str("TRIGGER"),
            Kind::Ignore => f.write_str("IGNORE"),
            Kind::ExceptionEntry => f.write_str("EXCEPTION_ENTRY"),
            Kind::ExceptionReturn => f.write_str("EXCEPTION_RETURN"),
        }?;
        Field(" cycles ", self.cycles).fmt(f)
    }
}
