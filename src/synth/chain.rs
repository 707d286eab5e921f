//! Call chains in perf's form: addresses from the innermost on, with a mark wherever they change between kernel and user.

use unspool_flow::Address;

use crate::analysis::stack::CallStack;

/// The marks in a call chain that say whose addresses follow.
pub mod context {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    /// No address is this high.
    pub const LOWEST: u64 = -4095i64 as u64;
}

/// Writes the chain of a sample at `ip`, with at most `size` entries after the first mark.
pub fn write_chain(stack: &CallStack, ip: Address, size: usize, kernel_start: Address, chain: &mut Vec<u64>) {
    write(std::iter::once(ip).chain(stack.return_addresses()), size, kernel_start, chain);
}

/// The same for a recorded sample, which the trace has run past: into the interrupt that took it, and further.
pub fn write_late_chain(stack: &CallStack, ip: Address, size: usize, kernel_start: Address, chain: &mut Vec<u64>) {
    let mut callers = stack.return_addresses().skip_while(|back| *back >= kernel_start && *back != ip).peekable();
    callers.next_if_eq(&ip);
    write(std::iter::once(ip).chain(callers), size, kernel_start, chain);
}

fn write(addresses: impl Iterator<Item = Address>, size: usize, kernel_start: Address, chain: &mut Vec<u64>) {
    chain.clear();
    let mut current = None;
    for address in addresses {
        let mark = if address >= kernel_start { context::KERNEL } else { context::USER };
        // Frames that are in doubt have no address, and stay on the side of those before them.
        let changes = (address != Address::NONE || current.is_none()) && current.replace(mark) != Some(mark);
        if chain.len() + usize::from(changes) > size {
            break;
        }
        chain.extend(changes.then_some(mark));
        chain.push(address.0);
    }
}
