//! Which samples were asked for: by time, CPU, task, file, symbol and address.

use unspool_flow::Address;

use super::{AddrLocation, Stamp};
use crate::decode::{Selection, Session};
use crate::dso::FunctionNames;

/// An empty list excludes nothing.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub selection: Selection,
    pub comms: Vec<String>,
    /// Paths or file names.
    pub dsos: Vec<String>,
    pub symbols: FunctionNames,
    /// A sample passes if it lies at one of these or less than `address_range` after, or in a symbol that starts there.
    pub addresses: Vec<Address>,
    pub address_range: u64,
}

impl Filter {
    #[inline]
    pub fn has_stamp(&self, session: &Session, stamp: &Stamp) -> bool {
        self.selection.has_time(stamp.time) && self.selection.has_cpu(stamp.cpu) && self.has_task(session, stamp)
    }

    #[inline]
    pub fn has_task(&self, session: &Session, stamp: &Stamp) -> bool {
        let has_comm = || {
            let comm = stamp.task.thread().map(|thread| session.machine.comm(thread, stamp.task.moment).value);
            self.comms.iter().any(|wanted| Some(wanted.as_str()) == comm)
        };
        self.selection.has_thread(stamp.pid, stamp.tid) && (self.comms.is_empty() || has_comm())
    }

    /// Whether [`has_stamp`](Self::has_stamp) can be false.
    pub fn looks_at_stamps(&self) -> bool {
        let Selection { times, cpus, pids, tids } = &self.selection;
        !(times.is_empty() && cpus.is_empty() && pids.is_empty() && tids.is_empty() && self.comms.is_empty())
    }

    /// Whether [`has_spot`](Self::has_spot) can be false.
    #[inline]
    pub fn looks_at_code(&self) -> bool {
        !(self.dsos.is_empty() && self.symbols.is_empty() && self.addresses.is_empty())
    }

    pub fn has_spot(&self, session: &Session, address: Address, spot: &AddrLocation<'_>) -> bool {
        let dso = spot.dso(session);
        let names_dso =
            |wanted: &String| dso.is_some_and(|dso| [dso.short_name(), dso.name()].contains(&wanted.as_str()));
        let holds = |start: &Address| {
            let distance = address - *start;
            spot.location.is_some() && distance < self.address_range.max(1)
                || self.address_range == 0 && spot.symbol_offset() == Some(distance)
        };
        let anywhere = self.symbols.is_empty() && self.addresses.is_empty();
        (self.dsos.is_empty() || self.dsos.iter().any(names_dso))
            && (anywhere || spot.is_among(session, &self.symbols) || self.addresses.iter().any(holds))
    }
}

impl AddrLocation<'_> {
    /// Whether its function, which may have no symbol, is one that `names` stands for.
    #[inline]
    pub fn is_among(&self, session: &Session, names: &FunctionNames) -> bool {
        let Some((dso, at)) = self.dso(session).zip(self.location).filter(|_| !names.is_empty()) else { return false };
        self.symbol.or_else(|| dso.function_with_span(at.offset).0).is_some_and(|symbol| names.has(dso, symbol))
    }
}
