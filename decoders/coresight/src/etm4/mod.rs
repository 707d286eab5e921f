//! ETMv4, and ETE, which extends it.

mod flow;
mod packet;
mod parser;
mod speculation;

pub(crate) use flow::Etm4;
pub(crate) use packet::Etm4Packet;
pub(crate) use parser::Etm4Parser;

pub(crate) const SYNC_ZEROS: usize = 11;
