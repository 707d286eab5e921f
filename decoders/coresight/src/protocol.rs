//! What the driver of a stream needs of each protocol.

use std::fmt::Display;

use unspool_flow::{Code, Sink, Ticks};

use crate::follow::Follower;
use crate::reader::{ParseError, Reader};

/// Turns bytes into packets. It keeps what packets are compressed against.
pub(crate) trait Parser: Clone {
    type Packet: Display;

    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Self::Packet, ParseError>;

    /// The time, if `packet` is a timestamp.
    fn time(packet: &Self::Packet) -> Option<Ticks>;
}

/// Turns the packets that follow an A-sync into flow.
pub(crate) trait Protocol {
    /// Takes one packet, or several that are alike.
    fn advance(
        &mut self,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Result<(), ParseError>;
}

/// A chunk of a stream, as it is being read.
pub(crate) struct Input<'a> {
    pub reader: Reader<'a>,
    /// The position of the chunk's first byte.
    pub start: u64,
    /// `None` if timestamps are not wanted, or there are none.
    pub next_timestamp: Option<&'a mut NextTimestamp>,
}

/// The result of the last search for a timestamp, which spares scanning the same bytes again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NextTimestamp {
    /// The search ended here.
    until: u64,
    time: Option<Ticks>,
}

impl Input<'_> {
    #[inline]
    pub fn position(&self) -> u64 {
        self.start + self.reader.at as u64
    }

    /// The next timestamp in the chunk. After a pause in the trace, the last one says little about the time.
    pub fn upcoming_time<P: Parser>(&mut self, parser: &P) -> Option<Ticks> {
        let position = self.position();
        let next_timestamp = self.next_timestamp.as_deref_mut()?;
        if position >= next_timestamp.until {
            let (mut parser, mut reader) = (parser.clone(), self.reader);
            let time = std::iter::from_fn(|| parser.parse(&mut reader).ok()).find_map(|packet| P::time(&packet));
            *next_timestamp = NextTimestamp { until: self.start + reader.at as u64, time };
        }
        next_timestamp.time
    }
}
