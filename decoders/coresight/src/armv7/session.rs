//! What the packets that mean the same in ETMv3 and PTM do to the flow.

use unspool_flow::{Address, Cause, Code, Isa, Note, Sink};

use super::packet::{Kind, Location, Packet, State, SyncReason};
use super::{Fields, SYNC_ZEROS};
use crate::Security;
use crate::config::Profile;
use crate::follow::{Context, Exception, Follower};
use crate::protocol::{Input, Parser};
use crate::reader::Fault;

/// The part of a flow's state that both protocols keep.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Session {
    /// Whether an I-sync has come. Packets before the first mean nothing.
    located: bool,
    /// The position of the last A-sync, until its I-sync.
    sync: Option<u64>,
    context: Context,
}

impl Session {
    /// Reads a packet, and acts on it unless it moves the flow. Then it is the caller's.
    pub fn take<P: Parser<Packet = Packet> + AsMut<Fields>>(
        &mut self,
        parser: &mut P,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<Option<Packet>, Fault> {
        let packet = parser.parse(&mut input.reader)?;
        match packet.kind {
            Kind::Sync => self.sync = Some(input.position() - (SYNC_ZEROS as u64 + 1)),
            Kind::InstructionSync { location, reason, context_id } => {
                match reason {
                    SyncReason::Periodic => follower.forget_returns(),
                    SyncReason::Overflow => follower.lose(Cause::Overflow),
                    SyncReason::TraceOn => follower.resume(self.sync.is_some()),
                    SyncReason::DebugExit => drop(follower.pause()),
                }
                if reason != SyncReason::Periodic || self.sync.is_some() {
                    let upcoming = input.upcoming_time(parser);
                    upcoming.into_iter().for_each(|time| parser.as_mut().anticipate(time));
                    follower.foresee(upcoming);
                }
                (self.located, self.context.thread) = (true, context_id);
                self.go(location, follower);
                self.sync.take().into_iter().for_each(|sync| follower.restate(sync));
            }
            Kind::Timestamp(time) => follower.timestamp(time),
            _ if !self.located => return Ok(None),
            Kind::ContextId(id) => {
                self.context.thread = Some(id);
                follower.set_context(self.context);
            }
            Kind::Trigger => follower.note(Note::Trigger(1)),
            Kind::ExceptionReturn => follower.exception_return(),
            Kind::CycleCount | Kind::Vmid(_) | Kind::Ignore | Kind::ExceptionEntry => {}
            Kind::Atoms(_) | Kind::Branch { .. } | Kind::WaypointUpdate(_) => return Ok(Some(packet)),
        }
        follower.cycles(packet.cycles.unwrap_or(0));
        Ok(None)
    }

    /// The next instruction is at `location`.
    pub fn go(&mut self, location: Location, follower: &mut Follower<'_, impl Code, impl Sink>) {
        let security = if location.non_secure { Security::NonSecure } else { Security::Secure };
        self.context.world = security.world(if location.hypervisor { 2 } else { 1 });
        follower.set_context(self.context);
        match location.state {
            State::A32 => follower.go(Address(location.address.into()), Isa::A32),
            State::T32 => follower.go(Address(location.address.into()), Isa::T32),
            State::ThumbEE | State::Jazelle => follower.lose(Cause::UnknownInstruction),
        }
    }
}

pub(crate) fn classify(number: u16, profile: Profile) -> Exception {
    match (profile, number) {
        (Profile::Application, 10) => Exception::SystemCall,
        // Debug halt, asynchronous abort, reset, IRQ and FIQ.
        (Profile::Application, 1 | 4 | 8 | 14 | 15) => Exception::Interrupt,
        (Profile::Application, _) => Exception::Fault,
        (_, 11) => Exception::SystemCall,
        // UsageFault, MemManage, HardFault and BusFault.
        (_, 9 | 13 | 19 | 21) => Exception::Fault,
        _ => Exception::Interrupt,
    }
}
