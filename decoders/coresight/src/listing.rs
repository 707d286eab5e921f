//! Lists the packets of some trace, without any code.

use std::fmt;
use std::ops::Range;

use crate::armv7::Fields;
use crate::config::{Config, Unit};
use crate::etm3::Etm3Parser;
use crate::etm4::Etm4Parser;
use crate::protocol::Parser;
use crate::ptm::PtmParser;
use crate::reader::{ParseError, Reader, find_sync};

/// A packet, or some bytes that are none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// Where it lies in the trace.
    pub bytes: Range<usize>,
    /// Its name and its fields, with compression undone.
    pub text: String,
}

/// Every byte of `trace`, which one trace unit wrote, as packets. Before the first A-sync and from a bad packet to the
/// next, the text is `UNSYNCED`; a bad packet's is `BAD`, and that of one which the end cuts short `CUT`.
pub fn packets<'a>(config: Config, trace: &'a [u8]) -> Box<dyn Iterator<Item = Listed> + 'a> {
    let zeros = config.sync_zeros();
    match config.0 {
        Unit::Etm4(config) => Box::new(list(Etm4Parser::new(config), trace, zeros)),
        Unit::Etm3(config) => Box::new(list(Etm3Parser(Fields::new(config)), trace, zeros)),
        Unit::Ptm(config) => Box::new(list(PtmParser(Fields::new(config)), trace, zeros)),
    }
}

fn list(mut parser: impl Parser, bytes: &[u8], zeros: usize) -> impl Iterator<Item = Listed> {
    let mut reader = Reader { bytes, at: 0 };
    let mut synced = false;
    std::iter::from_fn(move || {
        let start = reader.peek().map(|_| reader.at)?;
        if !std::mem::replace(&mut synced, true) {
            reader.at += find_sync(&bytes[start..], zeros).unwrap_or(bytes.len() - start);
            if reader.at != start {
                return Some(Listed { bytes: start..reader.at, text: "UNSYNCED".into() });
            }
        }
        let text = match parser.parse(&mut reader) {
            Ok(packet) => packet.to_string(),
            Err(ParseError::Cut) => {
                reader.at = bytes.len();
                "CUT".into()
            }
            Err(ParseError::Bad) => {
                (reader.at, synced) = (start + 1, false);
                "BAD".into()
            }
        };
        Some(Listed { bytes: start..reader.at, text })
    })
}

/// A label and a value, or nothing.
pub(crate) struct Field<T>(pub &'static str, pub Option<T>);

impl<T: fmt::Display> fmt::Display for Field<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.as_ref().map_or(Ok(()), |value| write!(f, "{}{value}", self.0))
    }
}
