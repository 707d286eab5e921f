//! Which function a block is in, and what its branch does.

mod edge_filter;
mod edges;
mod effects;
mod facts;
mod id;
mod inlined;

use std::borrow::Cow;

use unspool_flow::{Address, Offset};

pub use self::edges::{FunctionEdge, FunctionEdges, StretchEdges};
pub use self::effects::a64_only_returns;
pub use self::facts::{BlockFacts, BranchKind, FactReader};
pub use self::id::{CodeKind, FunctionId};
pub use self::inlined::{InlineReader, StepCursor, StepPart};
use super::{AddrLocation, Filter};
use crate::decode::Session;
use crate::dso::{FIRST_INLINED, Symbol};
use crate::machine::{DsoId, Location};

/// The unit that profiles count by: a symbol of a file, an unwind entry without one, all of its code with
/// neither, or all inlined copies of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    /// `None` only for a caller whose code is no longer mapped.
    pub dso: Option<DsoId>,
    /// For [`Dso::function`](crate::dso::Dso::function).
    pub symbol: Option<u32>,
}

pub const UNKNOWN: &str = "[unknown]";

impl Function {
    pub fn of(spot: &AddrLocation<'_>) -> Function {
        Function { dso: spot.location.map(|at| at.dso), symbol: spot.symbol.map(|symbol| symbol.index) }
    }

    pub fn at(session: &Session, location: Location) -> Function {
        let symbol = session.machine.dso(location.dso).function_with_span(location.offset).0;
        Function { dso: Some(location.dso), symbol: symbol.map(|symbol| symbol.index) }
    }

    /// The one with this [index](FunctionId::index).
    #[inline]
    pub fn numbered(session: &Session, index: usize) -> Function {
        let (dso, symbol) = session.facts.function(index);
        Function { dso, symbol }
    }

    /// The function that it is a part of, or else itself.
    pub fn whole(self, session: &Session) -> Function {
        let whole = self.dso.zip(self.symbol(session)).and_then(|(dso, symbol)| session.machine.dso(dso).whole(symbol));
        Function { symbol: whole.map(|symbol| symbol.index).or(self.symbol), ..self }
    }

    pub fn symbol(self, session: &Session) -> Option<&Symbol> {
        session.machine.dso(self.dso?).function(self.symbol?)
    }

    pub fn is_inlined(self) -> bool {
        self.symbol.is_some_and(|index| index >= FIRST_INLINED)
    }

    pub fn name(self, session: &Session) -> &str {
        self.symbol(session).map_or(UNKNOWN, Symbol::name)
    }

    /// Its name or, for want of one, that of its file in brackets, as flame graphs have it.
    pub fn label(self, session: &Session) -> Cow<'_, str> {
        let of_file = || format!("[{}]", self.file_name(session).trim_matches(['[', ']'])).into();
        self.symbol(session).map_or_else(of_file, |symbol| symbol.name().into())
    }

    /// The source file and line at which it starts.
    pub fn source(self, session: &Session) -> Option<(String, u32)> {
        session.machine.dso(self.dso?).source_of(self.symbol(session)?)
    }

    /// The name of its file, without the folder.
    pub fn file_name(self, session: &Session) -> &str {
        self.dso.map_or(UNKNOWN, |dso| session.machine.dso(dso).short_name())
    }

    /// Its first instruction, or the start of the file.
    pub fn spot(self, session: &Session) -> AddrLocation<'_> {
        let symbol = self.symbol(session);
        let offset = symbol.map_or(Offset(0), |symbol| symbol.start);
        AddrLocation { location: self.dso.map(|dso| Location { dso, offset }), symbol }
    }
}

impl Filter {
    /// For counts that are summed over load addresses. Addresses in the filter are taken as those of the file.
    pub fn has_linked(&self, session: &Session, spot: &AddrLocation<'_>) -> bool {
        let linked = || spot.location.and_then(|at| session.machine.dso(at.dso).link_address(at.offset));
        !self.looks_at_code() || self.has_spot(session, linked().map_or(Address::NONE, Address), spot)
    }
}
