//! Finds the instruction that turned tracing off. A TIP.PGD without a FUP does not say which it was.

use unspool_flow::internal::LoopGuard;
use unspool_flow::{Address, BlockRef, Cause, Code, Graphs, Kind, Sink};

use crate::follower::Follower;

/// The instruction that turned tracing off.
pub(crate) enum Disabler {
    /// A MOV to CR3 at this address, which the walk has passed.
    Cr3Write(Address),
    /// The branch of a block that the walk has yet to pass, and its target if that is known.
    Branch(BlockRef, Address),
}

impl Disabler {
    /// Walks up to it. `target` is the packet's address, and `may_be_cr3` whether a MOV to CR3 can be the cause.
    pub(crate) fn find(
        follower: &mut Follower<'_, impl Code, impl Sink>,
        target: Option<Address>,
        may_be_cr3: bool,
    ) -> Result<Disabler, Cause> {
        if !follower.state.tnt.is_empty() {
            return Err(Cause::Mismatch);
        }
        let (graphs, mut guard) = (follower.walker.graphs, LoopGuard::default());
        loop {
            let block = follower.enter(&mut guard)?;
            if let Some((count, from)) = may_be_cr3.then(|| find_cr3_write(graphs, block)).flatten() {
                follower.walker.step_part(block, count)?;
                return Ok(Disabler::Cr3Write(from));
            }
            let shape = graphs.shape(block);
            match exit_target(follower, block, target) {
                Some(to) => return Ok(Disabler::Branch(block, to)),
                None if shape.is_conditional() => return follower.stop_at_exit(block, shape).and(Err(Cause::Mismatch)),
                None => follower.pass(block, shape),
            }
        }
    }
}

/// Where a block's branch went, if it is the one that left the traced code for `target`.
fn exit_target(
    follower: &mut Follower<'_, impl Code, impl Sink>,
    block: BlockRef,
    target: Option<Address>,
) -> Option<Address> {
    let graphs = follower.walker.graphs;
    let shape = graphs.shape(block);
    if shape.kind() == Kind::Plain {
        return None;
    }
    if !shape.is_direct() {
        return Some(target.unwrap_or(Address::NONE));
    }
    let ways: &[bool] = if shape.is_conditional() { &[true, false] } else { &[true] };
    let leaves = |to: &Address| target.map_or_else(|| follower.walker.is_filtered_out(*to), |target| target == *to);
    ways.iter().map(|taken| graphs.destination(block, *taken)).find(leaves)
}

/// How many of a block's instructions end with its first MOV to CR3, and the address of that.
fn find_cr3_write(graphs: &Graphs, block: BlockRef) -> Option<(u8, Address)> {
    let decoded = graphs.block(block);
    let mut buffer = [0; u8::MAX as usize];
    let code = graphs.region(block).read(decoded.offset, &mut buffer[..decoded.shape.size().into()])?;
    decoded.instructions().zip(1..).find_map(|((start, length), count)| {
        let bytes = code.get(start as usize..)?.get(..length.into())?;
        matches!(bytes, [0x0f, 0x22, 0xd8..=0xdf] | [0x41, 0x0f, 0x22, 0xd8..=0xdf])
            .then_some((count, decoded.address + start))
    })
}
