//! What the integration tests share.

#![allow(dead_code, reason = "each test uses a part")]

pub mod browser;
pub mod command;
pub mod perf_data;
pub mod perfetto;
pub mod program;
pub mod sketch;
pub mod snapshot;
pub mod truth;
