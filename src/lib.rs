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
//! To decode trace that is in no file, against code of your own, use the crates `unspool-pt` and `unspool-coresight`.

#![warn(missing_docs)]

mod analysis;
mod cli;
mod decode;
mod dso;
mod library;
mod machine;
mod output;
mod recording;
mod synth;
mod threads;

pub use library::{Branch, Context, Counts, Error, Gap, Item, Options, Symbol, Trace};

/// Runs the `unspool` command with the process's arguments. It is public only for that binary.
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    cli::main()
}
