//! A decoder for Intel Processor Trace, as chapter "Intel Processor Trace" of the SDM's volume 3 defines it.
//!
//! [`PtDecoder`] implements [`unspool_flow::Decoder`]: it takes trace bytes and a source of code, and does no I/O.
//! [`Packets`] only parses.

mod aside;
mod clock;
mod config;
mod decoder;
mod errata;
mod listing;
mod outcomes;
mod packet;
mod psb;
mod returns;
mod transfer;
mod walk;

pub use config::{Config, Depth};
pub use decoder::PtDecoder;
pub use errata::Errata;
pub use packet::{Ip, Packet, Packets, ParseError};
