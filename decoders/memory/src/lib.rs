//! Decodes Intel PT and Arm CoreSight trace that is in memory, as a fuzzer or a debugger has it.
//!
//! Make a [`TraceDecoder`], give it code, and decode any number of traces. It keeps its caches from one to the next.
//!
//! ```
//! use unspool_memory::{Address, TraceDecoder, pt};
//!
//! # fn main() -> Result<(), unspool_memory::Error> {
//! // PSB, PSBEND, TIP.PGE 1000, TNT taken and not, TIP.PGD
//! let trace = [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x31, 0x00, 0x10, 0b1100, 0x01]].concat();
//! let mut map = vec![0; 1 << 16];
//!
//! let mut decoder = TraceDecoder::new(pt::Config::default())?;
//! decoder.add_code(Address(0x1000), &[0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05])?; // dec ecx; jnz 1000; syscall
//! decoder.bitmap(&trace, &mut map)?;
//!
//! assert_eq!(map.iter().filter(|count| **count != 0).count(), 2);
//! let starts: Result<Vec<u64>, _> = decoder.blocks(&trace).map(|block| block.map(|it| it.address.0)).collect();
//! assert_eq!(starts, Ok(vec![0x1000, 0x1000, 0x1004]));
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod bitmap;
mod coverage;
mod edges;
mod elf;
mod engine;
mod image;
mod pull;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;

pub use coverage::Edge;
pub use engine::TraceUnit;
pub use image::PAGE_SIZE;
pub use pull::{Blocks, Branches};
use unspool_flow::internal::EdgeHits;
pub use unspool_flow::{Address, Block, Branch, Cause, Flags, Gap, Kind, Shape, Ticks};
pub use {unspool_coresight as coresight, unspool_pt as pt};

use crate::engine::Engine;

/// Why a call did not do all of its work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Some of the flow is unknown. All the rest has been decoded and counted.
    #[error("{first}{}", if *count > 1 { format!(", and the flow has {} more gaps", count - 1) } else { String::new() })]
    Gaps {
        /// The first gap.
        first: Gap,
        /// How many there are.
        count: u64,
    },
    /// The bytes are no ELF file that has code.
    #[error("cannot load the ELF file: {0}")]
    Elf(String),
    /// The code would end past the last address.
    #[error("{size} bytes of code at {address:#x} do not fit in the address space")]
    CodeOutOfRange {
        /// Where it starts.
        address: Address,
        /// How many bytes it has.
        size: usize,
    },
    /// The bitmap has no cells, or more than 2<sup>32</sup>.
    #[error("a bitmap needs from 1 to 2^32 cells, and this one has {0}")]
    BitmapSize(usize),
    /// The system refused memory for the caches.
    #[error("the system refused 12 MiB of memory for decoded code")]
    OutOfMemory,
}

/// Decodes traces of one address space, each on its own. Use one for each thread.
///
/// Each trace is all that one trace unit wrote, without CoreSight's frames. It is read from its first sync mark on.
pub struct TraceDecoder {
    engine: Engine,
    hits: EdgeHits,
}

impl TraceDecoder {
    /// A decoder with no code yet. `unit` is a [`pt::Config`] or a [`coresight::Config`].
    pub fn new(unit: impl Into<TraceUnit>) -> Result<TraceDecoder, Error> {
        Ok(TraceDecoder { engine: Engine::new(unit.into())?, hits: EdgeHits::default() })
    }

    /// Copies `code` to `address`, in place of any that is there.
    ///
    /// If that changes code which a trace has run, the caches start afresh.
    pub fn add_code(&mut self, address: Address, code: &[u8]) -> Result<(), Error> {
        let end = address.0.checked_add(code.len() as u64);
        end.ok_or(Error::CodeOutOfRange { address, size: code.len() })?;
        self.engine.change_code(|image| image.write(address.0, code))
    }

    /// Adds the executable segments of an ELF file, each at its own address plus `bias`.
    ///
    /// The bias is 0 for a program that is not position-independent, and otherwise the address that it was loaded at.
    pub fn add_elf(&mut self, file: &[u8], bias: u64) -> Result<(), Error> {
        elf::executable_segments(file)?.into_iter().try_for_each(|(address, code)| self.add_code(address + bias, code))
    }

    /// Has `read` called for code that has not been added. It gets the address of a page, and either fills the buffer
    /// and returns true, or returns false if there is no such page.
    ///
    /// A page is kept until it is [removed](Self::remove_code), and so may a refusal be: remove a page that has since
    /// come to exist. Pages just after code that ran, or that it could have branched to, may be asked for too.
    pub fn read_pages_with(
        &mut self,
        read: impl FnMut(Address, &mut [u8; PAGE_SIZE]) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        self.engine.change_code(|image| image.set_reader(Box::new(read)))
    }

    /// Forgets the code at these addresses, whether it was added or read. If a trace has run it, the caches start afresh.
    pub fn remove_code(&mut self, addresses: Range<Address>) -> Result<(), Error> {
        self.engine.change_code(|image| image.remove(addresses.start.0..addresses.end.0))
    }

    /// The blocks that ran, in order, with the gaps between them. They are decoded as they are asked for.
    pub fn blocks<'a>(&'a mut self, trace: &'a [u8]) -> Blocks<'a> {
        Blocks::new(&mut self.engine, trace)
    }

    /// The taken branches, in order, with the gaps between them. They are decoded as they are asked for.
    ///
    /// As in `perf script --itrace=b`, interrupts and the ends of the trace count as branches too.
    pub fn branches<'a>(&'a mut self, trace: &'a [u8]) -> Branches<'a> {
        Branches::new(&mut self.engine, trace)
    }

    /// Adds to `counts` exactly how often each [`Edge`] was followed.
    pub fn edges(&mut self, trace: &[u8], counts: &mut HashMap<Edge, u64, impl BuildHasher>) -> Result<(), Error> {
        edges::count(&mut self.engine, &mut self.hits, trace, counts)
    }

    /// Adds the coverage of a trace to a bitmap in the manner of AFL. It does not clear the map first.
    ///
    /// Each time that an [`Edge`] is followed, its [cell](Edge::cell) goes up by one, and stays at 255. Direct jumps and
    /// calls that have no condition are left out, since they tell nothing new.
    pub fn bitmap(&mut self, trace: &[u8], map: &mut [u8]) -> Result<(), Error> {
        if map.is_empty() || map.len() as u64 > 1 << 32 {
            return Err(Error::BitmapSize(map.len()));
        }
        bitmap::fill(&mut self.engine, trace, map)
    }
}
