//! The text of `perf script`, through a `--dlfilter`.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use super::{Printer, Script};
use crate::output::NotImplemented;
use crate::output::dlfilter::{self, Dlfilter};

impl Script<'_> {
    pub fn write_filtered(
        mut self,
        file: &Path,
        arguments: &[OsString],
        out: &mut (impl Write + Send),
    ) -> anyhow::Result<()> {
        let options = &mut self.options;
        // A filter may read the counts of instructions and cycles whatever fields are printed.
        options.itrace.ipc = true;
        let dlfilter = Dlfilter::load(self.session, file, arguments, &options.itrace, &options.filter)?;
        if dlfilter.sees_last && !options.graph_functions.is_empty() {
            return Err(NotImplemented("--graph-function with a filter that has filter_event".into()).into());
        }
        dlfilter.around(out, |dlfilter, out| self.write_through(Some(dlfilter), out).map(drop))
    }
}

impl dlfilter::FilteredLines for Printer<'_, '_> {
    fn verbatim(&mut self, text: &[u8]) {
        self.catch_up();
        self.lines.draft.text.extend_from_slice(text);
        self.bound_text();
    }
}
