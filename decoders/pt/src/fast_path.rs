//! The inner loop: runs of short TNTs with the TIP that ends them, taken through the caches alone.
//!
//! It keeps its state in registers, reports nothing but steps, and stops at whatever needs a look-up or an event. The
//! general walk then goes on from the same point, and would have reported the same steps.

use unspool_flow::{Address, Code, Sink};

use crate::follower::Follower;
use crate::tnt_queue::TntQueue;
use crate::{Ip, Packets};

/// Nine TNT packets, eight PADs, and a TIP with a whole address.
const LONGEST: usize = 26;

/// Up to nine short TNTs and the TIP after them. Either part may be missing, but not both.
#[derive(Clone, Copy)]
pub(crate) struct TntRun {
    /// The bits that have not been used yet.
    pub(crate) tnt: TntQueue,
    /// How many bytes the TNTs take, with the padding after them.
    pub(crate) tnt_size: usize,
    /// Junk unless it has a TIP.
    pub(crate) ip: Ip,
    /// Zero if it has none.
    pub(crate) tip_size: usize,
}

impl TntRun {
    /// The run at `at`, unless there is none or the bytes end soon after.
    #[inline(always)]
    pub(crate) fn read(bytes: &[u8], at: usize) -> Option<TntRun> {
        let window = bytes.get(at..)?.first_chunk::<LONGEST>()?;
        let (tnt, mut tnt_size) = TntQueue::gather(window.first_chunk()?);
        let mut header = *window.get(tnt_size)?;
        if header == 0 && tnt_size != 0 {
            tnt_size += padding(*window.get(tnt_size..)?.first_chunk()?);
            header = *window.get(tnt_size)?;
        }
        let (ip, _) = Ip::read(header, u64::from_le_bytes(*window.get(tnt_size + 1..)?.first_chunk()?));
        let tip_size = Ip::tip_size(header);
        (tnt_size + tip_size != 0).then_some(TntRun { tnt, tnt_size, ip, tip_size })
    }

    #[inline(always)]
    pub(crate) fn has_tip(&self) -> bool {
        self.tip_size != 0
    }
}

/// How many of these bytes are PADs, up to the first that is none.
#[inline(always)]
pub(crate) fn padding(bytes: [u8; 8]) -> usize {
    u64::from_le_bytes(bytes).trailing_zeros() as usize / 8
}

/// Takes runs until another packet comes, the sink is full, or the caches cannot tell what follows.
///
/// If it stops inside a run, it returns what is left of that, and `packets` stands at the run's first byte.
/// The cursor must stand at a block, and the flow must be owed no time, mode or event.
#[inline(never)]
pub(crate) fn take_runs<C: Code, S: Sink>(
    follower: &mut Follower<'_, C, S>,
    packets: &mut Packets<'_>,
    last_ip: &mut Address,
) -> Option<TntRun> {
    let (bytes, mut at, mut target) = (packets.bytes, packets.at, *last_ip);
    let mut block = follower.walker.cursor.block;
    let rest = loop {
        let Some(mut run) = TntRun::read(bytes, at) else {
            match bytes.get(at..).and_then(<[u8]>::first_chunk).map(|ahead| padding(*ahead)) {
                Some(size @ 1..8) => at += size,
                _ => break None,
            }
            continue;
        };
        let took_tip;
        (block, run.tnt, took_tip) = follower.take_cached(block, run.tnt, run.has_tip());
        if took_tip {
            (at, target) = (at + run.tnt_size + run.tip_size, run.ip.expand(target));
            let Some(known) = follower.walker.cached_block(target) else {
                follower.walker.go(target);
                block = follower.walker.cursor.block;
                break None;
            };
            block = known;
        } else if !run.has_tip() & run.tnt.is_empty() {
            at += run.tnt_size;
        } else {
            break Some(run);
        }
        if follower.walker.sink.is_full() {
            break None;
        }
    };
    if at != packets.at {
        follower.state.timing.on_flow_packet();
    }
    (follower.walker.cursor.block, packets.at, *last_ip) = (block, at, target);
    rest
}
