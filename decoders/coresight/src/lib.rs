//! Decoders for Arm CoreSight instruction trace: ETMv4 and ETE, ETMv3, and PTM.
//!
//! [`frames`] splits a formatted buffer by source. A [`Config`] describes one source, [`packets`] lists its trace,
//! and [`CoreSight`] turns that into flow. Nothing here does I/O.

mod armv7;
mod config;
mod decoder;
mod etm3;
mod etm4;
mod follow;
pub mod frames;
mod landmarks;
mod listing;
mod protocol;
mod ptm;
mod reader;

pub use config::{Config, Etm3Registers, Etm4Registers, Profile, Unsupported};
pub use decoder::CoreSight;
pub use follow::{Breaks, Security};
pub use landmarks::{Landmark, landmarks};
pub use listing::{Listed, packets};
