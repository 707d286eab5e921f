//! What ETMv3 and PTM have in common: most packets, the fields in them, and much of what they mean.

mod fields;
mod flow;
mod packet;

pub(crate) use fields::Fields;
pub(crate) use flow::{Armv7Flow, classify};
pub(crate) use packet::{Armv7Packet, InstructionSet, PacketKind, SyncReason};

pub(crate) const SYNC_ZEROS: usize = 5;
