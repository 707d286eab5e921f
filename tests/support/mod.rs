//! What the integration tests share.

#![allow(dead_code, reason = "each test uses a part")]

pub mod browser;
pub mod command;
pub mod database;
pub mod demo;
pub mod perfetto;
pub mod program;
pub mod simulated;
pub mod sketch;
pub mod truth;
