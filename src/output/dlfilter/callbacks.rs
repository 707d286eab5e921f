//! The functions of `perf_dlfilter_fns`: they check a filter's pointers and leave the answers to [`FilterContext`].
//!
//! Each is safe to call with the `ctx` that the filter was given, from within a call to the filter, and with pointers
//! that are null or as the interface describes them.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

use unspool_flow::Address;

use super::abi::{CPlace, Callbacks, Handle};
use super::context::FilterContext;

pub const CALLBACKS: Callbacks =
    Callbacks { resolve_ip, resolve_addr, args, resolve_address, insn, srcline, attr, object_code, al_cleanup };

unsafe fn context<'a>(handle: Handle) -> &'a FilterContext<'a> {
    // SAFETY: the handle points to a context, which outlives the call and is never borrowed mutably.
    unsafe { &*handle.cast() }
}

unsafe extern "C" fn resolve_ip(handle: Handle) -> *const CPlace {
    // SAFETY: see the head of this file.
    unsafe { context(handle) }.place_of_ip().unwrap_or(null())
}

unsafe extern "C" fn resolve_addr(handle: Handle) -> *const CPlace {
    // SAFETY: see the head of this file.
    unsafe { context(handle) }.place_of_addr().unwrap_or(null())
}

unsafe extern "C" fn args(handle: Handle, count: *mut c_int) -> *mut *mut c_char {
    // SAFETY: see the head of this file.
    let (context, Some(count)) = (unsafe { (context(handle), count.as_mut()) }) else { return null_mut() };
    *count = context.argument_pointers.len() as c_int - 1;
    context.argument_pointers.as_ptr().cast_mut().cast()
}

unsafe extern "C" fn resolve_address(handle: Handle, address: u64, out: *mut CPlace) -> i32 {
    // SAFETY: see the head of this file.
    let place = unsafe { context(handle) }.place_of(Address(address));
    let Some(place) = place.filter(|_| !out.is_null()) else { return -1 };
    // SAFETY: the filter's structure starts with its size, and no more than that is written.
    unsafe {
        let size = out.cast::<u32>().read();
        let place = CPlace { size, ..place };
        out.cast::<u8>().copy_from_nonoverlapping((&raw const place).cast(), size_of::<CPlace>().min(size as usize));
    }
    0
}

unsafe extern "C" fn insn(handle: Handle, length: *mut u32) -> *const u8 {
    // SAFETY: see the head of this file.
    let (context, Some(length)) = (unsafe { (context(handle), length.as_mut()) }) else { return null() };
    let bytes;
    (bytes, *length) = context.instruction().unwrap_or((null(), 0));
    bytes
}

unsafe extern "C" fn srcline(handle: Handle, number: *mut u32) -> *const c_char {
    // SAFETY: see the head of this file.
    let (context, Some(number)) = (unsafe { (context(handle), number.as_mut()) }) else { return null() };
    let file;
    (file, *number) = context.source_line().unwrap_or((null(), 0));
    file
}

unsafe extern "C" fn attr(handle: Handle) -> *mut u64 {
    // SAFETY: see the head of this file.
    unsafe { context(handle) }.attr().map_or(null_mut(), |words| words.as_ptr().cast_mut().cast())
}

unsafe extern "C" fn object_code(handle: Handle, address: u64, buffer: *mut u8, length: u32) -> i32 {
    // SAFETY: see the head of this file.
    let code = unsafe { context(handle) }.code(Address(address), length);
    let Some(code) = code.filter(|_| !buffer.is_null()) else { return -1 };
    // SAFETY: the buffer has room for `length` bytes, and the code is no longer.
    unsafe { buffer.copy_from_nonoverlapping(code.as_ptr(), code.len()) };
    code.len() as i32
}

/// A place owns nothing: its strings last as long as the filter.
extern "C" fn al_cleanup(_: Handle, _: *mut CPlace) {}
