//! Jobs that drive compilers, the simulators and decoders.

pub mod benchmark;
pub mod commands;
mod programs;
pub mod remake;
pub mod verify;
