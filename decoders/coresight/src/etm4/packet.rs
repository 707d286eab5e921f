//! The packets of ETMv4 and ETE, with compression undone, and their text.

use std::fmt;

use unspool_flow::{Address, Ticks};

use crate::Security;
use crate::listing::Field;
use crate::reader::Atoms;

/// An address, and whether the code there is T32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Etm4Address {
    pub address: Address,
    pub thumb: bool,
}

/// The payload of a Context packet: the exception level, the execution state and the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Context {
    pub level: u8,
    pub security: Security,
    pub is_64_bit: bool,
    /// Absent if unchanged, or not traced.
    pub vmid: Option<u32>,
    pub id: Option<u32>,
}

/// One packet. Variants have the names of Arm's specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Etm4Packet {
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
    Address(Etm4Address, Option<Context>),
    /// `None` repeats the context.
    Context(Option<Context>),
    SourceAddress(Etm4Address),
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
        location: Option<Etm4Address>,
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

impl fmt::Display for Etm4Address {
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

impl fmt::Display for Etm4Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |set: bool, text: &'static str| if set { text } else { "" };
        match *self {
            Etm4Packet::Sync => f.write_str("ASYNC"),
            Etm4Packet::Ignore => f.write_str("IGNORE"),
            Etm4Packet::TraceInfo { speculation, cycle_threshold, in_transaction } => {
                let transaction = flag(in_transaction, " in transaction");
                write!(f, "TRACE_INFO speculation {speculation} threshold {cycle_threshold}{transaction}")
            }
            Etm4Packet::TraceOn => f.write_str("TRACE_ON"),
            Etm4Packet::Overflow => f.write_str("OVERFLOW"),
            Etm4Packet::Discard => f.write_str("DISCARD"),
            Etm4Packet::Atoms(atoms) => write!(f, "ATOM {atoms}"),
            Etm4Packet::Address(location, context) => write!(f, "ADDRESS {location}{}", Field(" ", context)),
            Etm4Packet::Context(context) => write!(f, "CONTEXT{}", Field(" ", context)),
            Etm4Packet::SourceAddress(location) => write!(f, "SOURCE_ADDRESS {location}"),
            Etm4Packet::Exception { number, at_target } => {
                write!(f, "EXCEPTION {number}{}", flag(at_target, " at target"))
            }
            Etm4Packet::ExceptionReturn => f.write_str("EXCEPTION_RETURN"),
            Etm4Packet::FunctionReturn => f.write_str("FUNCTION_RETURN"),
            Etm4Packet::Reset => f.write_str("RESET"),
            Etm4Packet::Q { count, location } => write!(f, "Q{}{}", Field(" count ", count), Field(" to ", location)),
            Etm4Packet::Timestamp { time, cycles } => write!(f, "TIMESTAMP {time:#x}{}", Field(" cycles ", cycles)),
            Etm4Packet::TimestampMarker => f.write_str("TIMESTAMP_MARKER"),
            Etm4Packet::CycleCount { cycles, commits } => {
                let commits = Field(" commit ", Some(commits).filter(|&commits| commits != 0));
                write!(f, "CYCLES{}{}{commits}", Field(" ", cycles), flag(cycles.is_none(), " unknown"))
            }
            Etm4Packet::Commit(count) => write!(f, "COMMIT {count}"),
            Etm4Packet::Cancel { atoms, count, mispredict } => {
                let atoms = Field(" after ", Some(atoms).filter(|atoms| atoms.count != 0));
                write!(f, "CANCEL {count}{atoms}{}", flag(mispredict, " mispredict"))
            }
            Etm4Packet::Event(events) => write!(f, "EVENT {events:#06b}"),
            Etm4Packet::TransactionStart => f.write_str("TRANSACTION_START"),
            Etm4Packet::TransactionCommit => f.write_str("TRANSACTION_COMMIT"),
            Etm4Packet::TransactionFailure => f.write_str("TRANSACTION_FAILURE"),
            Etm4Packet::Instrumentation { level, value } => write!(f, "INSTRUMENTATION EL{level} {value:#x}"),
        }
    }
}
