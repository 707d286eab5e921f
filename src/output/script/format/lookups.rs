//! What one worker asks about the addresses of samples.

use unspool_flow::{Address, Flags};

use super::fields::Fields;
use super::layout::EventLayout;
use crate::analysis::{AddrLocation, Resolver};
use crate::output::script::Script;
use crate::output::script::source::SourceFields;
use crate::synth::Sample;

/// Finds symbols and source lines, and keeps those that it has found.
pub struct Lookups<'a> {
    pub script: &'a Script<'a>,
    pub resolver: Resolver<'a>,
    pub source: SourceFields<'a>,
}

impl<'a> Lookups<'a> {
    pub fn new(script: &'a Script<'a>) -> Lookups<'a> {
        Lookups { script, resolver: Resolver::new(script.session), source: SourceFields::new(script) }
    }

    /// Looks an address up only if the fields will show what it finds, since that loads symbols.
    #[inline]
    pub fn spot(&mut self, fields: Fields, sample: &Sample<'_>, address: Address) -> AddrLocation<'a> {
        if fields.intersects(Fields::SYM | Fields::DSO | Fields::DSOFF | Fields::SRCLINE) {
            self.resolver.resolve(sample.stamp.task, address)
        } else {
            AddrLocation::default()
        }
    }

    /// The function that a branch enters or leaves, and the address in it.
    #[inline]
    pub fn function_of(&mut self, sample: &Sample<'_>, layout: &EventLayout) -> (Option<&'a str>, Address) {
        if let Some(function) = sample.returning {
            let session = self.resolver.session;
            let symbol = function.function(session).symbol(session).filter(|symbol| !symbol.is_made_up());
            return (symbol.map(|symbol| symbol.name()), sample.ip);
        }
        let (address, has_symbol) = match sample.flags {
            flags if flags.intersects(Flags::CALL | Flags::TRACE_BEGIN) => (sample.addr, layout.symbolises_addr),
            flags if flags.intersects(Flags::RETURN | Flags::TRACE_END) => (sample.ip, true),
            _ => return (None, Address::NONE),
        };
        (
            self.resolver.resolve(sample.stamp.task, address).symbol.filter(|_| has_symbol).map(|symbol| symbol.name()),
            address,
        )
    }
}
