//! What PTM's atoms, branch packets and waypoint updates mean for the flow.

use unspool_flow::{Address, Code, Sink};

use super::PtmParser;
use crate::armv7::{Armv7Flow, Fields, PacketKind, classify};
use crate::config::Armv7Config;
use crate::follow::Follower;
use crate::protocol::{Input, Protocol};
use crate::reader::ParseError;

/// The state of a PTM stream from an A-sync on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ptm {
    parser: PtmParser,
    flow: Armv7Flow,
}

impl Ptm {
    pub fn new(config: Armv7Config) -> Ptm {
        Ptm { parser: PtmParser(Fields::new(config)), flow: Armv7Flow::default() }
    }
}

impl Protocol for Ptm {
    fn advance(
        &mut self,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<(), ParseError> {
        let Some(packet) = self.flow.take(&mut self.parser, input, follower)? else { return Ok(()) };
        match packet.kind {
            PacketKind::Atoms(atoms) => follower.atoms(atoms.bits.into(), atoms.count.into()),
            PacketKind::Branch { location, exception, .. } => {
                match exception {
                    Some(number) => follower.exception(classify(number, self.parser.0.config.profile)),
                    // The packet stands for the atom of the waypoint that branched.
                    None => follower.atoms(1, 1),
                }
                self.flow.go(location, follower);
            }
            PacketKind::WaypointUpdate(location) => follower.run_through(Address(location.address.into())),
            _ => {}
        }
        follower.cycles(packet.cycles.unwrap_or(0));
        Ok(())
    }
}
