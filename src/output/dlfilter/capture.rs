//! Collects what a filter prints to C's `stdout`, so that it can go between the right lines of our own text.

use std::ffi::c_char;
use std::io;
use std::ptr::null_mut;

unsafe extern "C" {
    /// glibc's manual allows assigning to it, under "Standard Streams".
    static mut stdout: *mut libc::FILE;
}

pub struct Capture {
    stream: *mut libc::FILE,
    original: *mut libc::FILE,
    /// The stream stores the address and the length of its text here.
    text: *mut (*mut c_char, usize),
}

impl Capture {
    pub fn start() -> io::Result<Capture> {
        let text = Box::into_raw(Box::new((null_mut(), 0)));
        // SAFETY: `text` is never freed, and no other thread uses C's streams.
        unsafe {
            let stream = libc::open_memstream(&raw mut (*text).0, &raw mut (*text).1);
            if stream.is_null() {
                return Err(io::Error::last_os_error());
            }
            Ok(Capture { stream, original: (&raw mut stdout).replace(stream), text })
        }
    }

    /// Moves what was printed since the last call to `out`.
    #[inline]
    pub fn drain(&mut self, out: &mut Vec<u8>) {
        // SAFETY: after a flush, `text` describes the bytes up to the stream's position.
        unsafe {
            if libc::fflush(self.stream) == 0
                && let (start, length @ 1..) = *self.text
            {
                out.extend_from_slice(std::slice::from_raw_parts(start.cast(), length));
                libc::rewind(self.stream);
            }
        }
    }
}

impl Drop for Capture {
    /// The stream stays open, since a C++ filter's `cout` holds on to it until the process ends.
    fn drop(&mut self) {
        // SAFETY: as in `start`.
        unsafe { stdout = self.original };
    }
}
