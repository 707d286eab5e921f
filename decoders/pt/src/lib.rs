//! A decoder for Intel Processor Trace, as chapter "Intel Processor Trace" of the SDM's volume 3 defines it.
//!
//! [`PtDecoder`] implements [`unspool_flow::Decoder`]: it takes trace bytes and a source of code, and does no I/O.
//! [`Packets`] only parses.
//!
//! ```
//! use unspool_flow::{Address, Chunk, Decoder, Event, FixedCode, Graphs, Join, Now, Sink, Step, Targets, Ticks};
//! use unspool_pt::{Config, PtDecoder};
//!
//! struct Blocks(Vec<Step>);
//!
//! impl Sink for Blocks {
//!     fn step(&mut self, step: Step) {
//!         self.0.push(step);
//!     }
//!
//!     fn event(&mut self, _: &Now, _: Event) {}
//! }
//!
//! // 1000: dec ecx; jnz 1000; syscall
//! let graphs = Graphs::new().unwrap();
//! let mut code = FixedCode::new(&graphs, [(Address(0x1000), vec![0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05])]);
//! // PSB, PSBEND, TIP.PGE 1000, TNT taken and not, TIP.PGD
//! let trace = [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x31, 0x00, 0x10, 0b1100, 0x01]].concat();
//!
//! let (chunk, mut blocks) = (Chunk::new(&trace, 0, Join::Restarts, Ticks(0)), Blocks(Vec::new()));
//! PtDecoder::new(Config::default()).run(chunk, u64::MAX, &graphs, &mut Targets::default(), &mut code, &mut blocks);
//! let starts: Vec<u64> = blocks.0.iter().map(|step| graphs.start(step.site()).0).collect();
//! assert_eq!(starts, [0x1000, 0x1000, 0x1004]);
//! ```

#![warn(missing_docs)]

// The parts of the decoder, each of which uses only those after it:
// `dispatch` reads the packets, `tracker` knows whether the flow is on, `follower` walks the code, `timing` keeps time.

mod clock;
mod config;
mod decoder;
mod deferral;
mod disable;
mod dispatch;
mod errata;
mod fast_path;
mod follower;
mod listing;
mod mode;
mod packet;
mod pending;
mod psb;
mod return_stack;
mod survey;
mod timing;
mod tnt_queue;
mod tracker;

pub use config::{Config, Depth};
pub use decoder::PtDecoder;
pub use errata::Errata;
pub use packet::{Ip, Packet, Packets, ParseError};
