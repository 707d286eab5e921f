//! A decoder for Intel PT and Arm CoreSight traces.

mod decode;
mod dso;
mod machine;
mod output;
mod recording;
mod synth;
