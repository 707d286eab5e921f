//! Ends with a message, and with no half-written file, when the user interrupts or a mapped file is cut short.

use signal_hook::consts::{SIGBUS, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use super::outcome::say;
use crate::output::file::remove_unfinished;

const CUT_SHORT: &str = "unspool: a recording or binary was cut short, or its disk failed, while it was being read; \
    run again once nothing is writing to it\n";

/// If a handler cannot be set, the signal ends the process as it would have anyway.
pub fn watch() {
    // With a handler, a write past `ulimit -f` fails like one to a full disk.
    let ignored = ignored_signals().unwrap_or(0);
    let heeded = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
    if let Ok(mut signals) = Signals::new(heeded) {
        let _ = std::thread::Builder::new().spawn(move || {
            if let Some(signal) = signals.forever().find(|signal| *signal != SIGXFSZ) {
                remove_unfinished();
                say("interrupted; no output file was written");
                let _ = low_level::emulate_default_handler(signal);
            }
        });
    }
    watch_mapped_files();
    end_on_panic();
}

/// As a mask. `nohup` and a shell's background jobs rely on these staying ignored.
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}

/// Other workers may be waiting for the turn of the one that panicked, and would wait for ever.
fn end_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        remove_unfinished();
        std::process::exit(101);
    }));
}

#[expect(unsafe_code, reason = "mapping files: a read past the end of one that has shrunk raises SIGBUS")]
fn watch_mapped_files() {
    let on_fault = || {
        remove_unfinished();
        // SAFETY: the pointer and length are those of a static string.
        unsafe { libc::write(libc::STDERR_FILENO, CUT_SHORT.as_ptr().cast(), CUT_SHORT.len()) };
        low_level::exit(1);
    };
    // SAFETY: the handler runs on a thread that was reading a mapped file, waits for no lock, and never returns.
    let _ = unsafe { low_level::register(SIGBUS, on_fault) };
}
