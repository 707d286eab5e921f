//! Blocks, branches and gaps as `struct unspool_item`.

use unspool_memory::{Block, Blocks, Branch, Branches, Cause, Gap, Ticks, TraceDecoder};

use crate::status::Failure;

const BLOCK: u32 = 1;
const BRANCH: u32 = 2;
const GAP: u32 = 3;

/// `struct unspool_item`.
#[repr(C)]
pub(crate) struct Item {
    from: u64,
    to: u64,
    time: u64,
    starts: [u64; 2],
    kind: u32,
    detail: u32,
}

impl Item {
    fn block(block: Block, Ticks(time): Ticks) -> Item {
        let starts = block.instructions().fold(0u128, |starts, (start, _)| starts | 1 << start);
        let (starts, detail) = ([starts as u64, (starts >> 64) as u64], block.shape.flags().bits());
        Item { from: block.address.0, to: block.end().0, time, starts, kind: BLOCK, detail }
    }

    fn branch(branch: Branch, Ticks(time): Ticks) -> Item {
        Item { from: branch.from.0, to: branch.to.0, time, starts: [0; 2], kind: BRANCH, detail: branch.flags.bits() }
    }

    fn gap(gap: Gap, Ticks(time): Ticks) -> Item {
        // `enum unspool_cause`.
        let detail = match gap.cause {
            Cause::Overflow => 1,
            Cause::Unsynced | Cause::BadPacket => 2,
            cause if cause.is_lack_of_code() => 3,
            Cause::Mismatch | Cause::EndlessLoop => 4,
            _ => 0,
        };
        Item { from: gap.address.0, to: gap.position, time, starts: [0; 2], kind: GAP, detail }
    }
}

/// The items of one trace.
pub(crate) enum Items<'a> {
    Blocks(Blocks<'a>),
    Branches(Branches<'a>),
}

impl<'a> Items<'a> {
    pub(crate) fn new(decoder: &'a mut TraceDecoder, trace: &'a [u8], kind: u32) -> Result<Items<'a>, Failure> {
        match kind {
            BLOCK => Ok(Items::Blocks(decoder.blocks(trace))),
            BRANCH => Ok(Items::Branches(decoder.branches(trace))),
            _ => Err(Failure::argument("`kind` is neither UNSPOOL_BLOCK nor UNSPOOL_BRANCH")),
        }
    }
}

impl Iterator for Items<'_> {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        let (item, time) = match self {
            Items::Blocks(blocks) => (blocks.next()?.map(|it| Item::block(it, blocks.time())), blocks.time()),
            Items::Branches(branches) => {
                (branches.next()?.map(|it| Item::branch(it, branches.time())), branches.time())
            }
        };
        Some(item.unwrap_or_else(|gap| Item::gap(gap, time)))
    }
}
