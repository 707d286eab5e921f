//! What an `unspool_decoder` is: a decoder, and the iterator that may be borrowing it from one call to the next.

use std::ptr::NonNull;

use unspool_memory::{TraceDecoder, TraceUnit};

use crate::item::Items;
use crate::status::Failure;

/// The struct behind a pointer to `unspool_decoder`.
pub(crate) struct Handle {
    /// From a box. It is a raw pointer because `items` borrows what it points to.
    decoder: NonNull<TraceDecoder>,
    items: Option<Items<'static>>,
    /// A call is under way, or was ended by a panic.
    is_spoilt: bool,
}

impl Handle {
    pub(crate) fn new(unit: TraceUnit) -> Result<Handle, Failure> {
        let decoder = NonNull::from(Box::leak(Box::new(TraceDecoder::new(unit)?)));
        Ok(Handle { decoder, items: None, is_spoilt: false })
    }

    /// Does `work`, unless an earlier call has left the decoder in an unknown state.
    pub(crate) fn attempt(&mut self, work: impl FnOnce(&mut Handle) -> Result<(), Failure>) -> Result<(), Failure> {
        if std::mem::replace(&mut self.is_spoilt, true) {
            return Err(Failure::internal("an earlier call on this decoder did not finish"));
        }
        let result = work(self);
        self.is_spoilt = false;
        result
    }

    /// Abandons the iterator, if there is one.
    pub(crate) fn decoder(&mut self) -> &mut TraceDecoder {
        self.items = None;
        // SAFETY: the handle owns it, and the only other borrow has just been dropped.
        unsafe { self.decoder.as_mut() }
    }

    pub(crate) fn begin(&mut self, trace: &'static [u8], kind: u32) -> Result<(), Failure> {
        self.items = None;
        // SAFETY: as in `decoder`. Every other use of the pointer drops this borrow first.
        self.items = Some(Items::new(unsafe { self.decoder.as_mut() }, trace, kind)?);
        Ok(())
    }

    pub(crate) fn items(&mut self) -> Result<&mut Items<'static>, Failure> {
        self.items
            .as_mut()
            .ok_or_else(|| Failure::argument("no trace has been begun, or another call has abandoned it"))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and `decoder` has ended the last borrow.
        drop(unsafe { Box::from_raw(self.decoder()) });
    }
}
