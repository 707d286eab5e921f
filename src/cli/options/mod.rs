//! The options that several commands share.

pub mod echo;
pub mod filters;
pub mod header;
pub mod inlining;
pub mod input;
pub mod lacking;
pub mod matching;
pub mod raw;
pub mod times;
