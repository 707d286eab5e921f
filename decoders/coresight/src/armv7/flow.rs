//! What the packets that mean the same in ETMv3 and PTM do to the flow.

use unspool_flow::{Address, Cause, Code, Isa, Note, Sink};

use super::packet::{Armv7Address, Armv7Packet, InstructionSet, PacketKind, SyncReason};
use super::{Fields, SYNC_ZEROS};
use crate::Security;
use crate::config::Profile;
use crate::follow::{Exception, Follower, ThreadContext};
use crate::protocol::{Input, Parser};
use crate::reader::ParseError;

/// The part of a flow's state that both protocols keep.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Armv7Flow {
    /// Whether an I-sync has come. Packets before the first mean nothing.
    located: bool,
    /// The position of the last A-sync, until its I-sync.
    sync: Option<u64>,
    context: ThreadContext,
}

impl Armv7Flow {
    /// Reads a packet, and acts on it unless it moves the flow. Then it is the caller's.
    pub fn take<P: Parser<Packet = Armv7Packet> + AsMut<Fields>>(
        &mut self,
        parser: &mut P,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<Option<Armv7Packet>, ParseError> {
        let packet = parser.parse(&mut input.reader)?;
        match packet.kind {
            PacketKind::Sync => self.sync = Some(input.position() - (SYNC_ZEROS as u64 + 1)),
            PacketKind::InstructionSync { location, reason, context_id } => {
                match reason {
                    SyncReason::Periodic => follower.forget_returns(),
                    SyncReason::Overflow => follower.lose(Cause::Overflow),
                    SyncReason::TraceOn => follower.resume(self.sync.is_some()),
                    SyncReason::DebugExit => drop(follower.pause()),
                }
                if reason != SyncReason::Periodic || self.sync.is_some() {
                    let upcoming = input.upcoming_time(parser);
                    upcoming.into_iter().for_each(|time| parser.as_mut().anticipate(time));
                    follower.date_next_block(upcoming);
                }
                (self.located, self.context.thread) = (true, context_id);
                self.go(location, follower);
                self.sync.take().into_iter().for_each(|sync| follower.restate(sync));
            }
            PacketKind::Timestamp(time) => follower.timestamp(time),
            _ if !self.located => return Ok(None),
            PacketKind::ContextId(id) => {
                self.context.thread = Some(id);
                follower.set_context(self.context);
            }
            PacketKind::Trigger => follower.note(Note::Trigger(1)),
            PacketKind::ExceptionReturn => follower.exception_return(),
            PacketKind::CycleCount | PacketKind::Vmid(_) | PacketKind::Ignore | PacketKind::ExceptionEntry => {}
            PacketKind::Atoms(_) | PacketKind::Branch { .. } | PacketKind::WaypointUpdate(_) => {
                return Ok(Some(packet));
            }
        }
        follower.cycles(packet.cycles.unwrap_or(0));
        Ok(None)
    }

    /// The next instruction is at `location`.
    pub fn go(&mut self, location: Armv7Address, follower: &mut Follower<'_, impl Code, impl Sink>) {
        let security = if location.non_secure { Security::NonSecure } else { Security::Secure };
        self.context.world = security.world(if location.hypervisor { 2 } else { 1 });
        follower.set_context(self.context);
        match location.state {
            InstructionSet::A32 => follower.go(Address(location.address.into()), Isa::A32),
            InstructionSet::T32 => follower.go(Address(location.address.into()), Isa::T32),
            InstructionSet::ThumbEE | InstructionSet::Jazelle => follower.lose(Cause::UnknownInstruction),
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
