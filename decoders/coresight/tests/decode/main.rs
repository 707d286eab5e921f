//! Tests of the decoders through their public interface.

mod armv7;
mod etm4;
mod generated;
mod kit;
mod packets;
