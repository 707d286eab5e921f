//! The inner loop: runs of short TNTs with the TIP that ends them, taken through the caches alone.
//!
//! It keeps its state in registers, reports nothing but steps, and stops at whatever needs a look-up or an event. The
//! general walk then goes on from the same point, and would have reported the same steps.
//!
//! There are two loops. A compressed return ends an entry of the TNT cache at any bit, so a trace that has those is
//! read a run at a time, into a queue. Any other is read a packet at a time, which takes half the instructions.

use std::hint::select_unpredictable;

use unspool_flow::{Address, BlockRef, Code, Sink};

use crate::deferral::SHORT_TNT;
use crate::follower::{CacheStop, Follower};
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
#[inline(always)]
pub(crate) fn take_runs<C: Code, S: Sink>(
    follower: &mut Follower<'_, C, S>,
    packets: &mut Packets<'_>,
    last_ip: &mut Address,
) -> Option<TntRun> {
    let (at, rest) = match follower.state.compresses_returns {
        true => take_by_run(follower, packets.bytes, packets.at, last_ip),
        false => take_by_packet(follower, packets.bytes, packets.at, last_ip),
    };
    if std::mem::replace(&mut packets.at, at) != at {
        follower.state.timing.on_flow_packet();
    }
    rest
}

/// The block at the target of a TIP. If that needs a look-up, the cursor is left at its address.
#[inline(always)]
fn block_at(follower: &mut Follower<'_, impl Code, impl Sink>, target: Address) -> Option<BlockRef> {
    let known = follower.walker.cached_block(target);
    if known.is_none() {
        follower.walker.go(target);
    }
    known
}

/// Returns the index of the first run that it has not finished, and what is left of that if it has begun it.
#[inline(never)]
fn take_by_run<C: Code, S: Sink>(
    follower: &mut Follower<'_, C, S>,
    bytes: &[u8],
    mut at: usize,
    last_ip: &mut Address,
) -> (usize, Option<TntRun>) {
    let mut block = follower.walker.cursor.block;
    let rest = loop {
        let Some(mut run) = TntRun::read(bytes, at) else {
            match bytes.get(at..).and_then(<[u8]>::first_chunk).map(|ahead| padding(*ahead)) {
                Some(size @ 1..8) => at += size,
                _ => break None,
            }
            continue;
        };
        let stop;
        (block, run.tnt, stop) = follower.take_cached::<true>(block, run.tnt, run.has_tip());
        if stop == CacheStop::TookTip {
            (at, *last_ip) = (at + run.tnt_size + run.tip_size, run.ip.expand(*last_ip));
            let Some(known) = block_at(follower, *last_ip) else { return (at, None) };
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
    follower.walker.cursor.block = block;
    (at, rest)
}

/// As [`take_by_run`]. Where the next packet lies never waits for an entry, so several look-ups are in flight at once.
#[inline(never)]
fn take_by_packet<C: Code, S: Sink>(
    follower: &mut Follower<'_, C, S>,
    bytes: &[u8],
    mut at: usize,
    last_ip: &mut Address,
) -> (usize, Option<TntRun>) {
    // `start` is the last point that is known to lie between two runs.
    let (mut block, mut start) = (follower.walker.cursor.block, at);
    let (tnt, left, stop) = loop {
        let nothing_used = (TntQueue::EMPTY, TntQueue::EMPTY, CacheStop::Last);
        let Some(window) = bytes.get(at..).and_then(<[u8]>::first_chunk::<LONGEST>) else { break nothing_used };
        let (tnt, tnt_size) = TntQueue::of_packet(window[0]);
        let tip_size = select_unpredictable(tnt_size == 0, Ip::tip_size(window[0]), Ip::tip_size(window[1]));
        let (left, stop);
        if tip_size != 0 {
            (block, left, stop) = follower.take_cached::<false>(block, tnt, true);
            let (CacheStop::TookTip, Some(&after)) = (stop, window[tnt_size + 1..].first_chunk()) else {
                break (tnt, left, stop);
            };
            *last_ip = Ip::read(window[tnt_size], u64::from_le_bytes(after)).0.expand(*last_ip);
            at += tnt_size + tip_size;
            let Some(known) = block_at(follower, *last_ip) else { return (at, None) };
            (block, start) = (known, at);
        } else if tnt_size != 0 {
            (block, left, stop) = follower.take_cached::<false>(block, tnt, false);
            if !left.is_empty() {
                break (tnt, left, stop);
            }
            at += 1;
        } else {
            let size = window.first_chunk().map_or(0, |ahead| padding(*ahead));
            if size == 0 || size == 8 {
                break nothing_used;
            }
            // Padding between TNTs and a TIP is part of their run. Any other lies between two runs.
            if start == at || Ip::tip_size(window[size]) == 0 {
                start = at + size;
            }
            at += size;
        }
        if follower.walker.sink.is_full() {
            break nothing_used;
        }
    };
    follower.walker.cursor.block = block;
    follower.state.compresses_returns = stop == CacheStop::BeforeReturn;
    unfinished_run(bytes, start, at, (tnt.len() - left.len()) as usize)
}

/// The first run from `start` on that has not been used up, with its index, given that all TNTs before `at` have been
/// used and so have `used` bits of the one there. So both loops leave the same runs to the general walk, and a gap is
/// reported at the same position whichever of them ran.
fn unfinished_run(bytes: &[u8], mut start: usize, at: usize, used: usize) -> (usize, Option<TntRun>) {
    while let Some(mut run) = TntRun::read(bytes, start).filter(|_| start <= at) {
        // All but the last TNT of a run are full.
        let used = (SHORT_TNT as usize * (at - start) + used).min(run.tnt.len() as usize);
        run.tnt = run.tnt.after(used as u8);
        if run.has_tip() || !run.tnt.is_empty() {
            return (start, Some(run));
        }
        start += run.tnt_size;
    }
    (start, None)
}
