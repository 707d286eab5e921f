//! PTM, whose protocol is also called Program Flow Trace. It has an atom or an address for every waypoint.

mod flow;
mod parser;

pub(crate) use flow::Ptm;
pub(crate) use parser::PtmParser;
