//! What is made of the flow: text, reports, profiles and files.

pub mod sideband;
