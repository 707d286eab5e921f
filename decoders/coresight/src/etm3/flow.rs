//! What ETMv3's atoms and branch packets mean for the flow.

use unspool_flow::{Code, Sink};

use super::Etm3Parser;
use crate::armv7::{Armv7Flow, Fields, PacketKind, classify};
use crate::config::Armv7Config;
use crate::follow::Follower;
use crate::protocol::{Input, Protocol};
use crate::reader::ParseError;

/// The state of an ETMv3 stream from an A-sync on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Etm3 {
    parser: Etm3Parser,
    flow: Armv7Flow,
}

impl Etm3 {
    pub fn new(config: Armv7Config) -> Etm3 {
        Etm3 { parser: Etm3Parser(Fields::new(config)), flow: Armv7Flow::default() }
    }
}

impl Protocol for Etm3 {
    fn advance(
        &mut self,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<(), ParseError> {
        let Some(packet) = self.flow.take(&mut self.parser, input, follower)? else { return Ok(()) };
        match packet.kind {
            PacketKind::Atoms(atoms) => atoms.iter().for_each(|executed| follower.instruction(executed)),
            // The instruction that branched has had its atom.
            PacketKind::Branch { location, exception, cancels } => {
                if cancels {
                    follower.cancel();
                }
                if let Some(number) = exception {
                    follower.exception(classify(number, self.parser.0.config.profile));
                }
                self.flow.go(location, follower);
            }
            _ => {}
        }
        follower.cycles(packet.cycles.unwrap_or(0));
        Ok(())
    }
}
