//! The C interface of `unspool-memory`. `include/unspool.h` documents each function and its demands on pointers.

#![allow(unsafe_code, reason = "this is a C interface")]
#![allow(clippy::missing_safety_doc, reason = "the header has the contract")]

mod handle;
mod item;
mod settings;
mod status;

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use unspool_memory::{Address, TraceUnit};

use crate::handle::Handle;
use crate::item::Item;
use crate::settings::{CoreSightSettings, IntelPtSettings};
use crate::status::{Failure, guard};

type PageReader = unsafe extern "C" fn(*mut c_void, u64, *mut u8) -> bool;
type EdgeVisitor = unsafe extern "C" fn(*mut c_void, u64, u64, u64);

/// A pointer that the caller has promised to be usable on whichever thread has the decoder.
struct CallbackContext(*mut c_void);

// SAFETY: it is only passed back to the caller's function, on the thread that the caller has moved the decoder to.
unsafe impl Send for CallbackContext {}

impl CallbackContext {
    fn get(&self) -> *mut c_void {
        self.0
    }
}

/// `pointer` must be null, or valid for `size` bytes for as long as the slice is used.
unsafe fn bytes<'a>(pointer: *const c_void, size: usize, name: &str) -> Result<&'a [u8], Failure> {
    match size {
        0 => Ok(&[]),
        _ if pointer.is_null() || size > isize::MAX as usize => Err(Failure::null(name)),
        // SAFETY: the caller vouches for it.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer.cast(), size) }),
    }
}

/// The same for elements that are written.
unsafe fn elements<'a, T>(pointer: *mut T, count: usize, name: &str) -> Result<&'a mut [T], Failure> {
    if pointer.is_null() || count == 0 || count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::argument(format!("`{name}` is null, or has no room")));
    }
    // SAFETY: the caller vouches for it.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer, count) })
}

fn make(unit: impl FnOnce() -> Result<TraceUnit, Failure>, out: Option<&mut MaybeUninit<*mut Handle>>) -> c_int {
    guard(|| {
        let out = out.ok_or_else(|| Failure::null("decoder"))?.write(std::ptr::null_mut());
        *out = Box::into_raw(Box::new(Handle::new(unit()?)?));
        Ok(())
    })
}

fn with(handle: Option<&mut Handle>, work: impl FnOnce(&mut Handle) -> Result<(), Failure>) -> c_int {
    guard(|| handle.ok_or_else(|| Failure::null("decoder"))?.attempt(work))
}

#[unsafe(no_mangle)]
extern "C" fn unspool_message() -> *const c_char {
    status::message()
}

#[unsafe(no_mangle)]
extern "C" fn unspool_new_intel_pt(
    settings: Option<&IntelPtSettings>,
    decoder: Option<&mut MaybeUninit<*mut Handle>>,
) -> c_int {
    make(|| Ok(settings.copied().unwrap_or_default().unit()), decoder)
}

#[unsafe(no_mangle)]
extern "C" fn unspool_new_coresight(
    registers: Option<&CoreSightSettings>,
    decoder: Option<&mut MaybeUninit<*mut Handle>>,
) -> c_int {
    make(|| registers.ok_or_else(|| Failure::null("registers"))?.unit(), decoder)
}

#[unsafe(no_mangle)]
extern "C" fn unspool_free(decoder: Option<Box<Handle>>) {
    guard(|| {
        drop(decoder);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_add_code(
    decoder: Option<&mut Handle>,
    address: u64,
    code: *const c_void,
    size: usize,
) -> c_int {
    // SAFETY: the header asks for `size` bytes.
    with(decoder, |handle| Ok(handle.decoder().add_code(Address(address), unsafe { bytes(code, size, "code") }?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_add_elf(
    decoder: Option<&mut Handle>,
    file: *const c_void,
    size: usize,
    bias: u64,
) -> c_int {
    // SAFETY: the header asks for `size` bytes.
    with(decoder, |handle| Ok(handle.decoder().add_elf(unsafe { bytes(file, size, "file") }?, bias)?))
}

#[unsafe(no_mangle)]
extern "C" fn unspool_remove_code(decoder: Option<&mut Handle>, address: u64, size: u64) -> c_int {
    with(decoder, |handle| Ok(handle.decoder().remove_code(Address(address)..Address(address.saturating_add(size)))?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_read_pages_with(
    decoder: Option<&mut Handle>,
    read: Option<PageReader>,
    context: *mut c_void,
) -> c_int {
    with(decoder, |handle| {
        let (read, context) = (read.ok_or_else(|| Failure::null("read"))?, CallbackContext(context));
        handle.decoder().read_pages_with(move |address, page| {
            // SAFETY: the page has the size that the header gives.
            unsafe { read(context.get(), address.0, page.as_mut_ptr()) }
        })?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_bitmap(
    decoder: Option<&mut Handle>,
    trace: *const c_void,
    size: usize,
    map: *mut u8,
    cells: usize,
) -> c_int {
    with(decoder, |handle| {
        // SAFETY: the header asks for `size` and `cells` bytes.
        let (trace, map) = unsafe { (bytes(trace, size, "trace")?, elements(map, cells, "map")?) };
        Ok(handle.decoder().bitmap(trace, map)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_edges(
    decoder: Option<&mut Handle>,
    trace: *const c_void,
    size: usize,
    visit: Option<EdgeVisitor>,
    context: *mut c_void,
) -> c_int {
    with(decoder, |handle| {
        let (visit, mut counts) = (visit.ok_or_else(|| Failure::null("visit"))?, HashMap::new());
        // SAFETY: the header asks for `size` bytes.
        let result = handle.decoder().edges(unsafe { bytes(trace, size, "trace") }?, &mut counts);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable();
        // SAFETY: it is the caller's function, with the caller's pointer.
        counts.into_iter().for_each(|(edge, count)| unsafe { visit(context, edge.from.0, edge.to.0, count) });
        Ok(result?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_begin(
    decoder: Option<&mut Handle>,
    trace: *const c_void,
    size: usize,
    kind: u32,
) -> c_int {
    // SAFETY: the header asks for `size` bytes that last while `unspool_next` is called, and only that reads them.
    with(decoder, |handle| handle.begin(unsafe { bytes(trace, size, "trace") }?, kind))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unspool_next(
    decoder: Option<&mut Handle>,
    items: *mut MaybeUninit<Item>,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    let count = count.map(|count| count.write(0));
    with(decoder, |handle| {
        // SAFETY: the header asks for room for `capacity` items.
        let (count, items) =
            (count.ok_or_else(|| Failure::null("count"))?, unsafe { elements(items, capacity, "items") }?);
        *count = items.iter_mut().zip(handle.items()?).map(|(slot, item)| slot.write(item)).count();
        Ok(())
    })
}
