//! Call chains, branch stacks and the listings between their branches.

pub mod brstack;
pub mod chains;
pub mod listing;
pub mod runs;
