//! Statuses and their messages. Every call passes through [`guard`], so no panic reaches C.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use unspool_memory::Error;

const OK: c_int = 0;
const GAPS: c_int = 1;
const BAD_ARGUMENT: c_int = -1;
const OUT_OF_MEMORY: c_int = -2;
const INTERNAL_ERROR: c_int = -3;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// A status other than `UNSPOOL_OK`, and its message.
pub(crate) struct Failure(c_int, String);

impl Failure {
    pub(crate) fn argument(message: impl ToString) -> Failure {
        Failure(BAD_ARGUMENT, message.to_string())
    }

    pub(crate) fn null(name: &str) -> Failure {
        Failure::argument(format!("`{name}` is null"))
    }

    pub(crate) fn internal(what: &str) -> Failure {
        Failure(INTERNAL_ERROR, format!("a fault in unspool: {what}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error {
            Error::Gaps { .. } => GAPS,
            Error::OutOfMemory => OUT_OF_MEMORY,
            _ => BAD_ARGUMENT,
        };
        Failure(status, error.to_string())
    }
}

/// Does the work of a call, and returns its status.
pub(crate) fn guard(work: impl FnOnce() -> Result<(), Failure>) -> c_int {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::internal(text.unwrap_or("a panic")))
    });
    let Err(Failure(status, text)) = result else { return OK };
    // While a thread exits, it has nowhere to keep a message.
    _ = MESSAGE.try_with(|message| message.replace(CString::new(text).unwrap_or_default()));
    status
}

pub(crate) fn message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
#[test]
fn a_panic_becomes_a_status_and_spoils_the_decoder() {
    let mut handle = crate::Handle::new(unspool_memory::pt::Config::default().into()).ok().unwrap();
    assert_eq!(crate::with(Some(&mut handle), |_| Ok(())), OK);
    assert_eq!(crate::with(Some(&mut handle), |_| panic!("oops")), INTERNAL_ERROR);
    assert_eq!(MESSAGE.take(), c"a fault in unspool: oops");
    assert_eq!(crate::with(Some(&mut handle), |_| Ok(())), INTERNAL_ERROR);
}
