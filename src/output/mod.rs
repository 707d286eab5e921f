//! What is made of the flow: text, reports, profiles and files.

pub mod disassembly;
pub mod dump;
pub mod emptiness;
pub mod file;
pub mod inject;
pub mod losses;
mod payloads;
pub mod script;
pub mod sideband;
pub mod summary;
mod text;
