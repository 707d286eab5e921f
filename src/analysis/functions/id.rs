//! A function as one word, for the tables and stacks that hot loops work on.

use super::Function;
use crate::decode::Session;
use crate::dso::Role;

/// What a stretch of code is to a call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    Function,
    /// A piece of a function that is known, such as its `.cold` part.
    Part,
    /// It is passed through, like a PLT entry or a thunk.
    Stub,
    /// Nothing tells which function it belongs to.
    Loose,
}

/// The session's number for a [`Function`], and its kind. Numbers differ from run to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub(super) u32);

impl FunctionId {
    /// Code that is in no file, or frames that were not seen.
    pub const UNKNOWN: FunctionId = FunctionId(CodeKind::Loose as u32);
    /// No function at all.
    pub const NONE: FunctionId = FunctionId(u32::MAX);
    /// Whichever function an earlier slice has left running.
    pub const EARLIER: FunctionId = FunctionId(u32::MAX - 4);

    pub fn new(session: &Session, function: Function) -> FunctionId {
        let code = function.dso.map(|dso| session.machine.dso(dso)).zip(function.symbol(session));
        let kind = code.map_or(CodeKind::Loose, |(dso, symbol)| match dso.role(symbol) {
            Role::Function => CodeKind::Function,
            Role::Stub => CodeKind::Stub,
            Role::Part if dso.whole(symbol).is_some() => CodeKind::Part,
            Role::Part => CodeKind::Loose,
        });
        FunctionId(session.facts.number((function.dso, function.symbol)) << 2 | kind as u32)
    }

    /// The inlined function with this number.
    #[inline]
    pub fn inlined(number: u32) -> FunctionId {
        FunctionId(number << 2 | CodeKind::Function as u32)
    }

    /// A small number, for tables.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize >> 2
    }

    #[inline(always)]
    pub fn kind(self) -> CodeKind {
        match self.0 & 3 {
            0 => CodeKind::Function,
            1 => CodeKind::Part,
            2 => CodeKind::Stub,
            _ => CodeKind::Loose,
        }
    }

    #[inline]
    pub fn function(self, session: &Session) -> Function {
        Function::numbered(session, self.index())
    }

    /// The function that it is a part of, or else itself.
    pub fn whole(self, session: &Session) -> FunctionId {
        if self.kind() == CodeKind::Part {
            FunctionId::new(session, self.function(session).whole(session))
        } else {
            self
        }
    }
}
