//! What is made of the flow: text, reports, profiles and files.

pub mod advice;
pub mod annotate;
pub mod archive;
pub mod backtrace;
pub mod calls;
pub mod clock;
pub mod diff;
pub mod disassembly;
pub mod dlfilter;
pub mod dump;
pub mod emptiness;
pub mod export;
pub mod file;
pub mod functions;
pub mod header;
pub mod html;
pub mod inject;
mod kernel_gaps;
pub mod losses;
mod payloads;
pub mod profile;
pub mod report;
pub mod script;
pub mod sideband;
pub mod summary;
pub mod terminal;
mod text;
pub mod timeline;
pub mod unmatched;
pub mod unwinding;

/// Something that perf does and we do not. It is found before any output, so the stand-in can still run the real perf.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not implemented")]
pub struct NotImplemented(pub String);
