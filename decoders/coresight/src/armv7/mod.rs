//! What ETMv3 and PTM have in common: most packets, the fields in them, and much of what they mean.

mod fields;
mod packet;
mod session;

pub(crate) use fields::Fields;
pub(crate) use packet::{Kind, Packet, State, SyncReason};
pub(crate) use session::{Session, classify};

pub(crate) const SYNC_ZEROS: usize = 5;
