//! ETMv3, which has an atom for every instruction.

mod flow;
mod parser;

pub(crate) use flow::Etm3;
pub(crate) use parser::Etm3Parser;
