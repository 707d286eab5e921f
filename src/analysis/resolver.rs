//! One worker's cache of which file and symbol an address belongs to.

use unspool_flow::{Address, Isa};

use crate::decode::{Session, Task};
use crate::dso::{Dso, Symbol};
use crate::machine::Location;

const BITS: u32 = 14;

/// What lies at an address.
#[derive(Clone, Copy, Default)]
pub struct AddrLocation<'a> {
    pub location: Option<Location>,
    pub symbol: Option<&'a Symbol>,
}

impl<'a> AddrLocation<'a> {
    pub fn at(session: &'a Session, location: Option<Location>) -> AddrLocation<'a> {
        AddrLocation { location, symbol: location.and_then(|at| session.machine.dso(at.dso).symbol(at.offset)) }
    }

    /// How far into its symbol it is.
    pub fn symbol_offset(&self) -> Option<u64> {
        Some(self.location?.offset - self.symbol?.start)
    }

    pub fn dso(&self, session: &'a Session) -> Option<&'a Dso> {
        self.location.map(|at| session.machine.dso(at.dso))
    }
}

pub struct Resolver<'a> {
    pub session: &'a Session,
    /// The last task asked about, and the state of its address space.
    recent: Option<(Task, u64)>,
    entries: Vec<(Address, u64, AddrLocation<'a>)>,
}

impl<'a> Resolver<'a> {
    pub fn new(session: &'a Session) -> Resolver<'a> {
        Resolver { session, recent: None, entries: Vec::new() }
    }

    /// A number that is the same for tasks that have the same code at every address.
    #[inline]
    pub fn generation(&mut self, task: Task) -> u64 {
        match self.recent {
            Some((recent, generation)) if recent == task => generation,
            _ => self.recent.insert((task, task.generation(&self.session.machine))).1,
        }
    }

    /// The bytes of the instruction at `address` as they were then. `length` is zero if it has to be worked out.
    pub fn instruction<'b>(
        &mut self,
        task: Task,
        address: Address,
        length: u8,
        buffer: &'b mut [u8; Isa::LONGEST],
    ) -> &'b [u8] {
        let read = task.read(&self.session.machine, address, buffer);
        let decode = || Some(self.isa(task, address)?.decode(&buffer[..read])?.length);
        let length = Some(length).filter(|length| *length != 0).or_else(decode);
        &buffer[..read.min(length.unwrap_or(0).into())]
    }

    /// The instruction set of the file at `address`, for code that no trace has said more about.
    pub fn isa(&mut self, task: Task, address: Address) -> Option<Isa> {
        let Location { dso, offset } = self.resolve(task, address).location?;
        self.session.machine.dso(dso).isa_at(offset).or_else(|| {
            match self.session.recording.header.arch.as_deref()? {
                "x86_64" => Some(Isa::X86_64),
                "i386" | "i686" => Some(Isa::X86_32),
                "aarch64" | "arm64" => Some(Isa::A64),
                _ => None,
            }
        })
    }

    /// Like [`name`](Self::name), for an address that the instruction at `user` states. Mappings of data are seldom on
    /// record, so it is also looked for in the instruction's own file.
    pub fn operand_name(&mut self, task: Task, user: Address, address: Address) -> Option<(&'a str, u64)> {
        self.name(task, address).or_else(|| {
            let Location { dso, offset } = self.resolve(task, user).location?;
            let dso = self.session.machine.dso(dso);
            let link_address = dso.link_address(offset)?.wrapping_add(address.0.wrapping_sub(user.0));
            dso.symbol_at_link_address(link_address).map(|(symbol, offset)| (symbol.name(), offset))
        })
    }

    /// The symbol that holds `address`, and how far into it that is.
    pub fn name(&mut self, task: Task, address: Address) -> Option<(&'a str, u64)> {
        let spot = self.resolve(task, address);
        spot.symbol.map(Symbol::name).zip(spot.symbol_offset())
    }

    #[inline]
    pub fn resolve(&mut self, task: Task, address: Address) -> AddrLocation<'a> {
        let generation = self.generation(task);
        let slot = ((address.0 ^ generation << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize;
        match self.entries.get(slot) {
            Some(&(known, tag, spot)) if (known, tag) == (address, generation) => spot,
            _ => {
                // Nothing is ever at address zero, so the empty entry is a true one.
                self.entries.resize(1 << BITS, (Address::NONE, 0, AddrLocation::default()));
                let spot = AddrLocation::at(self.session, self.session.locate(task, address));
                self.entries[slot] = (address, generation, spot);
                spot
            }
        }
    }
}
