//! What the flow means: functions, call stacks, counts and calls. Nothing here asks which hardware made the trace.

pub mod backtrace;
pub mod calls;
mod calltree;
mod counts;
mod filter;
pub mod functions;
mod gaps;
mod group;
mod numbering;
mod resolver;
pub mod stack;
mod stamp;
mod windows;

pub use self::calltree::{CallTree, CellWeight, SliceVisitor, TreeCell, WHOLE_STACKS, Weight};
pub use self::counts::{
    CallingContext, ContextCounts, DEEPEST_CONTEXT, EdgeCounter, EdgeCounts, FileCounts, InstructionCount, WHOLE_FILE,
};
pub use self::filter::Filter;
pub use self::functions::{Function, UNKNOWN};
pub use self::functions::{FunctionEdges, FunctionId, StretchEdges};
pub use self::group::{Group, Grouping};
pub use self::numbering::Numbering;
pub use self::resolver::{AddrLocation, Resolver};
pub use self::stamp::{Stamp, ThreadKey};
pub use self::windows::Windows;
