//! Names the kernel code that no record maps.

use unspool_flow::Address;

use crate::decode::Session;

/// On x86-64, modules and generated code lie from here on.
const MODULE_AREA: Address = Address(0xffff_ffff_a000_0000);

/// What lies at an unmapped address of the kernel, and how to get its code, if that can be told.
pub fn explain(session: &Session, address: Address) -> Option<&'static str> {
    let machine = &session.machine;
    let has = |symbol| machine.is_kernel(address) && machine.kernel_address(symbol).is_some();
    // The vectors for exceptions from user space are the upper half of a table of 2 KiB.
    let is_vector = address.0 & 0x47f == 0x400;
    // A thunk lies in the upper half of a cache line.
    let is_thunk = address >= MODULE_AREA && address.0 & 32 != 0;
    if is_vector && has("ret_to_user") {
        Some(
            "that is arm64's entry trampoline (KPTI), which perf's copy of the kcore lacks; also pass the vmlinux with \
             -k, or decode as root on the traced machine, or boot with kpti=off",
        )
    } else if is_thunk && has("its_return_thunk") {
        Some(
            "that is a module which was loaded after the recording began, or a thunk which the kernel generated against \
             Indirect Target Selection (ITS); boot with indirect_target_selection=off to have no such thunks",
        )
    } else {
        None
    }
}
