//! Turns an Intel PT or Arm CoreSight recording into the exact path that a program took.
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use unspool::{Item, Options};
//!
//! # let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("traces/pt-demo");
//! let trace = Options::new().symfs(folder.join("root")).open(folder.join("perf.data"))?;
//! let mut requests = 0;
//! trace.for_each(|context, item| {
//!     if let Item::Branch(branch) = item {
//!         let symbol = trace.symbol(context, branch.to);
//!         requests += u32::from(branch.is_call() && symbol.is_some_and(|symbol| symbol.name == "handle_request"));
//!     }
//!     ControlFlow::Continue(())
//! });
//! assert_eq!(requests, 200);
//! # Ok::<(), unspool::Error>(())
//! ```
//!
//! To decode trace that is in no file, against code of your own, use the crate `unspool-memory`.
//!
//! The default feature `cli` is the command line. Without it, the crate needs no clap, SQLite or capstone.

#![warn(missing_docs)]
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "the commands use more of the engine"))]

mod analysis;
#[cfg(feature = "cli")]
mod cli;
mod decode;
mod dso;
mod library;
mod machine;
#[cfg(feature = "cli")]
mod output;
/// The library needs only the words for what was lost.
#[cfg(not(feature = "cli"))]
mod output {
    pub mod advice;
    pub mod clock;
    mod kernel_gaps;
    pub mod losses;
    pub mod terminal;
}
mod recording;
mod synth;
mod threads;

pub use library::{
    Activation, Branch, BranchColumns, CodePlace, Context, Cost, Counts, EdgeCount, Error, ErrorKind, FunctionRef, Gap,
    Item, Options, SourceFrame, StackCost, Symbol, ThreadCounts, Trace, Transfer,
};
pub use unspool_flow::Cause;

/// Runs the `unspool` command with the process's arguments. It is public only for that binary.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    cli::main()
}
