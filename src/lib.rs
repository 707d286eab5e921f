//! A decoder for Intel PT and Arm CoreSight traces.

mod dso;
mod machine;
mod recording;
