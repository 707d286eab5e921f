//! What ETMv4 and ETE packets mean for the flow.

use unspool_flow::{Address, Cause, Code, Flags, Isa, Note, Sink};

use super::SYNC_ZEROS;
use super::packet::{Context, Etm4Address, Etm4Packet};
use super::parser::{ATOMS, Etm4Parser, FIRST_ATOM, TIMESTAMP};
use super::speculation::{Element, Speculation};
use crate::config::{Etm4Config, Profile, ThreadField};
use crate::follow::{self, DatedAtoms, Exception, Follower};
use crate::protocol::{Input, Parser, Protocol};
use crate::reader::{ParseError, Reader};

/// The return address of an M-profile exception that follows another with no instruction between.
const TAIL_CHAIN: Address = Address(0xffff_fffe);
/// No packet holds more atoms.
const MOST_IN_A_PACKET: u32 = 24;

/// What the next address is for, if not for the next instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Awaited {
    Exception { number: u16, at_target: bool },
    Q(Option<u32>),
}

/// The state of an ETMv4 or ETE stream from an A-sync on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Etm4 {
    parser: Etm4Parser,
    speculation: Speculation,
    /// Whether a Trace Info has come. Packets before the first mean nothing.
    informed: bool,
    /// The position of the last A-sync, until its Trace Info.
    sync: Option<u64>,
    /// The position of the last A-sync, from its Trace Info until the address that follows.
    restating: Option<u64>,
    /// `None` until the first context.
    is_64_bit: Option<bool>,
    thread: Option<u32>,
    /// Whether that thread has entered a virtual machine.
    guest: bool,
    /// The newest address, before any context has cut it to 32 bits.
    location: Etm4Address,
    awaited: Option<Awaited>,
    /// Nothing is speculative or awaited, so atoms, addresses and timestamps can bypass the general parser.
    is_quick: bool,
}

impl Protocol for Etm4 {
    #[inline(always)]
    fn advance(
        &mut self,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<(), ParseError> {
        let reader = &mut input.reader;
        match reader.peek().filter(|_| self.is_quick) {
            Some(FIRST_ATOM.. | TIMESTAMP) if follower.wants_time() && self.parser.time >> 7 != 0 => {
                let start = reader.at;
                let run = gather_dated_atoms(reader, &mut self.parser.time);
                if reader.at == start {
                    return self.take_packet(input, follower);
                }
                follower.dated_atoms(&run);
            }
            Some(FIRST_ATOM..) => {
                let (bits, count) = gather_atoms(reader);
                follower.atoms(bits, count);
            }
            Some(header @ 0x90..=0x9f) => {
                reader.at += 1;
                self.location = self.parser.address(header, reader)?;
                let (address, isa) = self.place(self.location);
                follower.go(address, isa);
            }
            _ => self.take_packet(input, follower)?,
        }
        Ok(())
    }
}

/// Reads atom packets for as long as they come and fit in 63 bits.
#[inline(always)]
fn gather_atoms(reader: &mut Reader<'_>) -> (u64, u32) {
    let (mut bits, mut count) = (0, 0);
    while let Some(header @ FIRST_ATOM..) = reader.peek().filter(|_| count + MOST_IN_A_PACKET < u64::BITS) {
        let atoms = ATOMS[usize::from(header)];
        bits |= u64::from(atoms.bits) << count;
        count += u32::from(atoms.count);
        reader.at += 1;
    }
    (bits, count)
}

/// As [`gather_atoms`], but a timestamp of one byte may come first and after each packet. Whether one does cannot be
/// predicted, so it is read without a branch. It leaves the last few bytes of a chunk alone.
#[inline(always)]
fn gather_dated_atoms(reader: &mut Reader<'_>, time: &mut u64) -> DatedAtoms {
    let mut run = DatedAtoms { bits: 0, count: 0, dated: 0, high: *time & !0x7f, lows: [0; 64] };
    let mut at = reader.at;
    while let Some(&[first, second, third, _]) = reader.bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let is_dated = (first == TIMESTAMP) & (second < 0x80);
        run.lows[run.count as usize % 64] = second;
        run.dated |= u64::from(is_dated) << run.count;
        at += 2 * usize::from(is_dated);
        let header = std::hint::select_unpredictable(is_dated, third, first);
        if header < FIRST_ATOM || run.count + MOST_IN_A_PACKET >= u64::BITS {
            break;
        }
        let atoms = ATOMS[usize::from(header)];
        run.bits |= u64::from(atoms.bits) << run.count;
        run.count += u32::from(atoms.count);
        at += 1;
    }
    let last = run.high | u64::from(run.lows[(run.dated | 1).ilog2() as usize]);
    (reader.at, *time) = (at, std::hint::select_unpredictable(run.dated != 0, last, *time));
    run
}

impl Etm4 {
    pub fn new(config: Etm4Config) -> Etm4 {
        Etm4 {
            parser: Etm4Parser::new(config),
            speculation: Speculation::default(),
            informed: false,
            sync: None,
            restating: None,
            is_64_bit: None,
            thread: None,
            guest: false,
            location: Etm4Address::default(),
            awaited: None,
            is_quick: false,
        }
    }

    #[inline(always)]
    fn place(&self, Etm4Address { address, thumb }: Etm4Address) -> (Address, Isa) {
        match (self.is_64_bit, thumb) {
            (None | Some(true), false) => (address, Isa::A64),
            _ => (Address(address.0 & u64::from(u32::MAX)), if thumb { Isa::T32 } else { Isa::A32 }),
        }
    }

    #[inline(never)]
    fn take_packet(
        &mut self,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<(), ParseError> {
        let mut element = Element::new(self.parser.parse(&mut input.reader)?);
        match element.packet {
            Etm4Packet::Sync => self.sync = Some(input.position() - (SYNC_ZEROS as u64 + 1)),
            Etm4Packet::TraceInfo { speculation, .. } => {
                if !std::mem::replace(&mut self.informed, true) {
                    self.speculation.start(speculation);
                }
                (element.sync, element.upcoming) = (self.sync.take(), input.upcoming_time(&self.parser));
            }
            // ETE may put these between an A-sync and its Trace Info.
            Etm4Packet::Event(_) | Etm4Packet::Overflow => {}
            _ if !self.informed => return Ok(()),
            Etm4Packet::TraceOn => element.upcoming = input.upcoming_time(&self.parser),
            _ => {}
        }
        let speculates = self.parser.config.max_speculation != 0;
        if speculates {
            self.speculation.push(element, &self.parser.config)?;
            while let Some(element) = self.speculation.pop() {
                self.execute(element, follower)?;
            }
        } else {
            self.execute(element, follower)?;
        }
        if element.packet == Etm4Packet::Overflow {
            // To take a guest for the host would invent flow, while the reverse only loses some.
            let (guest, thread) = (self.guest, self.thread.filter(|_| self.guest));
            *self = Etm4 { sync: self.sync, guest, thread, ..Etm4::new(self.parser.config) };
        }
        self.is_quick = !speculates && self.is_64_bit.is_some() && self.awaited.is_none() && self.restating.is_none();
        Ok(())
    }

    fn execute(
        &mut self,
        element: Element,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<(), ParseError> {
        match element.packet {
            Etm4Packet::Sync | Etm4Packet::Ignore | Etm4Packet::TimestampMarker | Etm4Packet::FunctionReturn => {}
            Etm4Packet::Commit(_) | Etm4Packet::Context(None) => {}
            // Only a trace unit that speculates has anything to cancel.
            Etm4Packet::Cancel { .. } => return Err(ParseError::Bad),
            Etm4Packet::TraceInfo { in_transaction, .. } => {
                self.restating = element.sync;
                follower.forget_returns();
                follower.set_transaction(in_transaction);
                follower.date_next_block(element.upcoming);
            }
            Etm4Packet::TraceOn => {
                self.awaited = None;
                follower.resume(self.restating.is_some());
                follower.date_next_block(element.upcoming);
            }
            Etm4Packet::Overflow => follower.lose(Cause::Overflow),
            Etm4Packet::Discard => {
                self.awaited = None;
                follower.pause();
            }
            Etm4Packet::Context(Some(context)) => self.set_context(context, follower),
            Etm4Packet::Address(location, context) => {
                context.into_iter().for_each(|context| self.set_context(context, follower));
                self.address(location, follower);
            }
            Etm4Packet::Timestamp { time, .. } => follower.timestamp(time),
            Etm4Packet::CycleCount { cycles, .. } => follower.cycles(cycles.unwrap_or(0)),
            Etm4Packet::Event(events) => follower.note(Note::Trigger(events)),
            Etm4Packet::Instrumentation { value, .. } => follower.note(Note::Payload { value, exact: false }),
            Etm4Packet::ExceptionReturn => follower.exception_return(),
            Etm4Packet::TransactionStart => transaction(Flags::IN_TX, follower),
            Etm4Packet::TransactionCommit => transaction(Flags::empty(), follower),
            Etm4Packet::TransactionFailure => {
                transaction(Flags::TX_ABORT, follower);
                follower.exception(Exception::TransactionFailure);
            }
            // The rest move the flow, which they cannot do while an address is owed.
            _ if self.awaited.is_some() => return Err(ParseError::Bad),
            Etm4Packet::Exception { number, at_target } => {
                self.awaited = Some(Awaited::Exception { number, at_target })
            }
            Etm4Packet::Reset => follower.exception(Exception::Reset),
            Etm4Packet::Q { count, location } => {
                self.awaited = Some(Awaited::Q(count));
                location.into_iter().for_each(|location| self.address(location, follower));
            }
            _ if self.is_64_bit.is_none() => drop(follower.pause()),
            Etm4Packet::Atoms(atoms) => follower.atoms(atoms.bits.into(), atoms.count.into()),
            Etm4Packet::SourceAddress(location) => {
                let (address, isa) = self.place(location);
                follower.run_to_source(address, isa);
            }
        }
        Ok(())
    }

    fn set_context(&mut self, context: Context, follower: &mut Follower<'_, impl Code, impl Sink>) {
        let field = self.parser.config.thread;
        let thread = if field == ThreadField::Vmid { context.vmid } else { context.id }.or(self.thread);
        // A host at EL2 leaves EL1 to its guests, and EL0 belongs to whichever of the two ran last.
        self.guest = match context.level {
            1 => field == ThreadField::Vmid,
            2 => false,
            _ => self.guest && thread == self.thread,
        };
        self.thread = thread;
        follower.set_context(follow::ThreadContext {
            thread,
            guest: self.guest,
            world: context.security.world(context.level),
        });
        // A context may follow the address that it belongs to.
        let is_waiting = follower.stated() == Some(self.place(self.location));
        if self.is_64_bit.replace(context.is_64_bit) != Some(context.is_64_bit)
            && let Some((address, isa)) = follower.stated()
        {
            let (address, isa) =
                self.place(if is_waiting { self.location } else { Etm4Address { address, thumb: isa == Isa::T32 } });
            follower.go(address, isa);
        }
    }

    fn address(&mut self, location: Etm4Address, follower: &mut Follower<'_, impl Code, impl Sink>) {
        self.location = location;
        let (address, isa) = self.place(location);
        match self.awaited.take() {
            Some(_) if self.is_64_bit.is_none() => drop(follower.pause()),
            Some(Awaited::Exception { number, at_target }) => {
                let profile = self.parser.config.profile;
                if at_target {
                    follower.go(address, isa);
                } else if profile == Profile::Application || address != TAIL_CHAIN {
                    follower.run_before(address);
                }
                follower.exception(classify(number, profile));
            }
            Some(Awaited::Q(count)) => follower.skip(count, address, isa),
            None => follower.go(address, isa),
        }
        self.restating.take().into_iter().for_each(|sync| follower.restate(sync));
    }
}

fn transaction(flags: Flags, follower: &mut Follower<'_, impl Code, impl Sink>) {
    follower.note(Note::Transaction(flags));
    follower.set_transaction(flags == Flags::IN_TX);
}

fn classify(number: u16, profile: Profile) -> Exception {
    match (profile, number) {
        (Profile::Application, 2) => Exception::Call,
        (Profile::Application, 0) => Exception::Reset,
        // Debug halt, system error, the two debug exceptions, IRQ and FIQ.
        (Profile::Application, 1 | 4 | 6 | 7 | 14 | 15) => Exception::Interrupt,
        (Profile::Application, _) => Exception::Fault,
        (_, 11) => Exception::SystemCall,
        // From HardFault to SecureFault.
        (_, 3..=7) => Exception::Fault,
        _ => Exception::Interrupt,
    }
}
