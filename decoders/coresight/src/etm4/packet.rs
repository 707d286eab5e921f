//! The packets of ETMv4 and ETE, with compression undone, and their text.

use std::fmt;

use unspool_flow::{Address, Ticks};

use crate::Security;
use crate::listing::Field;
use crate::reader::Atoms;

/// An address, and whether the code there is T32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub address: Address,
    pub thumb: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Context {
    pub level: u8,
    pub security: Security,
    pub is_64_bit: bool,
    /// Absent if unchanged, or not traced.
    pub vmid: Option<u32>,
    pub id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    Sync,
    Ignore,
    TraceInfo {
        speculation: u32,
        cycle_threshold: u32,
        in_transaction: bool,
    },
    TraceOn,
    Overflow,
    Discard,
    Atoms(Atoms),
    Address(Location, Option<Context>),
    /// `None` repeats the context.
    Context(Option<Context>),
    SourceAddress(Location),
    /// An address follows, which is where it will return to. `at_target`: that is also the last branch's target.
    Exception {
        number: u16,
        at_target: bool,
    },
    ExceptionReturn,
    FunctionReturn,
    /// ETE's exception that has no address.
    Reset,
    /// Without a location, an address follows.
    Q {
        count: Option<u32>,
        location: Option<Location>,
    },
    Timestamp {
        time: Ticks,
        cycles: Option<u32>,
    },
    TimestampMarker,
    CycleCount {
        cycles: Option<u32>,
        commits: u32,
    },
    Commit(u32),
    /// In this order: adds atoms, cancels the newest elements, and inverts the newest atom that is left.
    Cancel {
        atoms: Atoms,
        count: u32,
        mispredict: bool,
    },
    Event(u8),
    TransactionStart,
    TransactionCommit,
    TransactionFailure,
    Instrumentation {
        level: u8,
        value: u64,
    },
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}{}", self.address, if self.thumb { " T32" } else { "" })
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = if self.is_64_bit { 64 } else { 32 };
        write!(
            f,
            "EL{} {:?} AArch{bits}{}{}",
            self.level,
            self.security,
            Field(" vmid ", self.vmid),
            Field(" id ", self.id)
        )
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |set: bool, text: &'static str| if set { text } else { "" };
        match *self {
            Packet::Sync => f.write_str("ASYNC"),
            Packet::Ignore => f.write_str("IGNORE"),
            Packet::TraceInfo { speculation, cycle_threshold, in_transaction } => {
                let transaction = flag(in_transaction, " in transaction");
                write!(f, "TRACE_INFO speculation {speculation} threshold {cycle_threshold}{transaction}")
            }
            Packet::TraceOn => f.write_str("TRACE_ON"),
            Packet::Overflow => f.write_str("OVERFLOW"),
            Packet::Discard => f.write_str("DISCARD"),
            Packet::Atoms(atoms) => write!(f, "ATOM {atoms}"),
            Packet::Address(location, context) => write!(f, "ADDRESS {location}{}", Field(" ", context)),
            Packet::Context(context) => write!(f, "CONTEXT{}", Field(" ", context)),
            Packet::SourceAddress(location) => write!(f, "SOURCE_ADDRESS {location}"),
            Packet::Exception { number, at_target } => write!(f, "EXCEPTION {number}{}", flag(at_target, " at target")),
            Packet::ExceptionReturn => f.write_str("EXCEPTION_RETURN"),
            Packet::FunctionReturn => f.write_str("FUNCTION_RETURN"),
            Packet::Reset => f.write_str("RESET"),
            Packet::Q { count, location } => write!(f, "Q{}{}", Field(" count ", count), Field(" to ", location)),
            Packet::Timestamp { time, cycles } => write!(f, "TIMESTAMP {time:#x}{}", Field(" cycles ", cycles)),
            Packet::TimestampMarker => f.write_str("TIMESTAMP_MARKER"),
            Packet::CycleCount { cycles, commits } => {
                let commits = Field(" commit ", Some(commits).filter(|&commits| commits != 0));
                write!(f, "CYCLES{}{}{commits}", Field(" ", cycles), flag(cycles.is_none(), " unknown"))
            }
            Packet::Commit(count) => write!(f, "COMMIT {count}"),
            Packet::Cancel { atoms, count, mispredict } => {
                let atoms = Field(" after ", Some(atoms).filter(|atoms| atoms.count != 0));
                write!(f, "CANCEL {count}{atoms}{}", flag(mispredict, " mispredict"))
            }
            Packet::Event(events) => write!(f, "EVENT {events:#06b}"),
            Packet::TransactionStart => f.write_str("TRANSACTION_START"),
            Packet::TransactionCommit => f.write_str("TRANSACTION_COMMIT"),
            Packet::TransactionFailure => f.write_str("TRANSACTION_FAILURE"),
            Packet::Instrumentation { level, value } => write!(f, "INSTRUMENTATION EL{level} {value:#x}"),
        }
    }
}
