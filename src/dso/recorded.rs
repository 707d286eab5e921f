//! What a recording itself holds about a file, and what its recorder could have done to keep the code.

use std::sync::Arc;

use unspool_flow::{Address, Offset};

use super::symbols::{self, Symbol};
use super::{Dso, DsoOrigin};
use crate::recording::{RecordedFile, Recorder, Recording};

/// What a [`Dso`] keeps of its recording.
#[derive(Default)]
pub(super) struct RecordedFacts {
    recorder: Recorder,
    file: Option<Arc<RecordedFile>>,
    pub host: Option<String>,
}

impl Dso {
    pub fn of_recording(mut self, recording: &Recording) -> Dso {
        let file = recording.header.files.get(self.name.as_bytes()).cloned();
        self.recorded = RecordedFacts { recorder: recording.recorder, file, host: recording.header.hostname.clone() };
        self
    }

    /// How far from a module's load address its `.text` lay, if the recording says.
    pub(super) fn recorded_start_of_text(&self) -> Option<Offset> {
        self.recorded.file.as_ref()?.offset_of(0)
    }

    /// Adds the recording's symbols where the file is missing, or has none.
    pub(super) fn add_recorded_symbols(&self, known: &mut Vec<Symbol>) {
        let Some(file) = self.recorded.file.as_ref().filter(|file| !file.symbols.is_empty()) else { return };
        let place = |address| match &self.origin {
            DsoOrigin::Kernel(kernel) => kernel.offset_of(Address(address)),
            _ => file.offset_of(address).or_else(|| self.offset_of_link_address(address)),
        };
        known.sort_by_key(|symbol| symbol.start);
        let is_unnamed = |start: &Offset| {
            let before = known[..known.partition_point(|symbol| symbol.start <= *start)].last();
            before.is_none_or(|symbol| symbol.start != *start && symbol.end <= *start)
        };
        let recorded = file.symbols.iter().filter(|symbol| !symbol.name.is_empty()).filter_map(|symbol| {
            let start = place(symbol.address).filter(is_unnamed)?;
            Some(Symbol::new(start, symbol.len.into(), symbol.name.clone().into(), self.finder.search.demangle))
        });
        let mut recorded: Vec<_> = recorded.collect();
        symbols::settle(&mut recorded);
        known.append(&mut recorded);
    }

    /// What to do about missing code, where the usual remedy is one that only perf offers.
    pub(super) fn remedy_without_perf(&self) -> Option<&'static str> {
        Some(match (&self.origin, self.recorded.recorder) {
            (_, Recorder::Perf) => return None,
            (DsoOrigin::Kernel(_), _) => "pass the kernel's vmlinux with -k",
            (DsoOrigin::Module { .. }, _) => "pass a folder that holds the module with --search-dir",
            (DsoOrigin::KernelGenerated { .. }, _) => "the kernel generated this code, and simpleperf keeps no copy",
            (DsoOrigin::Vdso(_), _) => "pass the folder of the kernel's build that holds vdso.so with --search-dir",
            (DsoOrigin::Anonymous { .. }, _) => "the program generated this code, and simpleperf keeps no copy",
            (DsoOrigin::File { .. }, _)
                if self.name.contains("jit-cache") || self.name.contains("jit-zygote-cache") =>
            {
                "ART generated this code, and simpleperf keeps no copy; compile the app ahead with `cmd package compile`"
            }
            (DsoOrigin::File { .. }, _) => {
                "pull it from the device with simpleperf's binary_cache_builder.py, and pass --symfs binary_cache"
            }
            (DsoOrigin::Image(_) | DsoOrigin::Jit(_), _) => return None,
        })
    }
}
