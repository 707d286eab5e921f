//! The Python package: recordings as Arrow streams. `python/unspool/_unspool.pyi` has its types.

mod background;
mod columns;
mod stream;
mod tables;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use pyo3::exceptions::{PyException, PyMemoryError, PyRuntimeWarning};
use pyo3::prelude::*;
use unspool::{ErrorKind, Options, Trace};

use self::background::Background;
use self::stream::Table;

pyo3::create_exception!(unspool, Error, PyException, "A recording cannot be decoded as asked.");
pyo3::create_exception!(unspool, LossWarning, PyRuntimeWarning, "A decode has lost flow, records or names.");

fn exception(error: unspool::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Io(kind) => std::io::Error::new(kind, error.to_string()).into(),
        ErrorKind::NoMemory => PyMemoryError::new_err(error.to_string()),
        _ => Error::new_err(error.to_string()),
    }
}

/// An open recording, or a part of one.
#[pyclass(frozen, module = "unspool")]
struct Recording(Trace);

#[pymethods]
impl Recording {
    /// What times count: "ns", or "ticks" if the clock's rate is unknown. None without a clock.
    #[getter]
    fn time_unit(&self) -> Option<&'static str> {
        self.0.time_unit()
    }

    /// The first and last times of the whole recording.
    #[getter]
    fn time_span(&self, py: Python<'_>) -> Option<(u64, u64)> {
        py.detach(|| self.0.time_span()).map(|span| span.into_inner())
    }

    /// The part within these times, both included, that these processes and threads ran.
    #[pyo3(signature = (*, time=None, pids=None, tids=None))]
    fn select(&self, time: Option<(u64, u64)>, pids: Option<Vec<i32>>, tids: Option<Vec<i32>>) -> PyResult<Recording> {
        let part = time.map_or_else(|| Ok(self.0.clone()), |(start, end)| self.0.during(start..=end));
        let part = pids.iter().fold(part.map_err(exception)?, |part, pids| part.of_processes(pids));
        Ok(Recording(tids.iter().fold(part, |part, tids| part.of_threads(tids))))
    }

    /// Every taken branch, in order of time.
    fn branches(&self) -> Table {
        Table::new(&self.0, tables::BRANCHES)
    }

    /// Every run of a function, in the order in which they end.
    fn calls(&self) -> Table {
        Table::new(&self.0, tables::CALLS)
    }

    /// Every hole in the flow, in order of time.
    fn gaps(&self) -> Table {
        Table::new(&self.0, tables::GAPS)
    }

    /// What each function did itself, most instructions first.
    fn functions(&self) -> Table {
        Table::new(&self.0, tables::FUNCTIONS)
    }

    /// The same for each distinct call stack.
    fn stacks(&self) -> Table {
        Table::new(&self.0, tables::STACKS)
    }

    /// How often each instruction branched to each other.
    fn edges(&self) -> Table {
        Table::new(&self.0, tables::EDGES)
    }

    /// How much each thread ran, most instructions first.
    fn threads(&self) -> Table {
        Table::new(&self.0, tables::THREADS)
    }
}

/// Opens whatever `unspool -i` takes.
#[pyfunction]
#[pyo3(signature = (
    path, *, symfs=None, buildid_dir=None, search_dirs=Vec::new(), vmlinux=None, kallsyms=None, jobs=None,
    map_files=false,
))]
#[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
fn open(
    path: PathBuf,
    symfs: Option<PathBuf>,
    buildid_dir: Option<PathBuf>,
    search_dirs: Vec<PathBuf>,
    vmlinux: Option<PathBuf>,
    kallsyms: Option<PathBuf>,
    jobs: Option<NonZeroUsize>,
    map_files: bool,
) -> PyResult<Recording> {
    let mut options = Options::new().map_files(map_files);
    options = symfs.into_iter().fold(options, Options::symfs);
    options = buildid_dir.into_iter().fold(options, Options::buildid_dir);
    options = search_dirs.into_iter().fold(options, Options::search_dir);
    options = vmlinux.into_iter().fold(options, Options::vmlinux);
    options = kallsyms.into_iter().fold(options, Options::kallsyms);
    options = jobs.into_iter().fold(options, Options::jobs);
    let name = path.display().to_string();
    let trace = Background::start(move |sender, _| _ = sender.send(options.open(path)))?.next()?.map_err(exception)?;
    if !trace.has_flow() {
        return Err(Error::new_err(format!("{name} has no trace; record with -e intel_pt// or -e cs_etm//")));
    }
    Ok(Recording(trace))
}

#[pymodule]
mod _unspool {
    #[pymodule_export]
    use super::{Error, LossWarning, Recording, Table, open};
}
