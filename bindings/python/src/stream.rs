//! A table as Arrow's PyCapsule interface has it: a stream that decodes as it is read.

use std::ffi::CString;
use std::ops::ControlFlow;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{ArrowError, SchemaRef};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use unspool::Trace;

use crate::background::Background;
use crate::tables::TableKind;
use crate::{Error, LossWarning};

/// Rows that any Arrow library can read. Each reader decodes the recording anew.
#[pyclass(frozen, module = "unspool")]
#[derive(Clone)]
pub struct Table {
    trace: Trace,
    kind: TableKind,
    schema: SchemaRef,
}

impl Table {
    pub fn new(trace: &Trace, kind: TableKind) -> Table {
        Table { trace: trace.clone(), kind, schema: (kind.empty)().schema() }
    }

    fn decode(&self) -> PyResult<Background<Delivery>> {
        let Table { trace, kind, .. } = self.clone();
        Background::start(move |sender, stop| {
            let trace = trace.stopped_by(stop);
            (kind.decode)(&trace, &mut |batch| match sender.send(Delivery::Batch(batch)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            });
            _ = sender.send(Delivery::End { losses: trace.losses() });
        })
    }
}

#[pymethods]
impl Table {
    /// The interface lets a producer keep its own schema.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let reader = TableReader { table: self.clone(), state: ReaderState::Unread };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.schema).map_err(|error| Error::new_err(error.to_string()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    fn __repr__(&self) -> String {
        let names = Vec::from_iter(self.schema.fields().iter().map(|field| field.name().as_str()));
        format!("<unspool.Table of {}>", names.join(", "))
    }
}

/// What the decoding thread sends.
enum Delivery {
    Batch(RecordBatch),
    End { losses: Vec<String> },
}

/// Decoding begins with the first batch, since some libraries open a stream only for its schema.
enum ReaderState {
    Unread,
    Decoding(Background<Delivery>),
    Ended,
    /// A reader that goes on after an error must not take the table for complete.
    Failed(String),
}

/// One pass over a [`Table`].
struct TableReader {
    table: Table,
    state: ReaderState,
}

impl TableReader {
    fn next_batch(&mut self) -> PyResult<Option<RecordBatch>> {
        if matches!(self.state, ReaderState::Unread) {
            self.state = ReaderState::Decoding(self.table.decode()?);
        }
        let ReaderState::Decoding(deliveries) = &mut self.state else { return Ok(None) };
        match deliveries.next()? {
            Delivery::Batch(batch) => Ok(Some(batch)),
            Delivery::End { losses } => {
                self.state = ReaderState::Ended;
                losses.into_iter().try_for_each(warn).map(|()| None)
            }
        }
    }
}

fn warn(loss: String) -> PyResult<()> {
    let warn = |py: Python<'_>| PyErr::warn(py, &py.get_type::<LossWarning>(), &CString::new(loss)?, 1);
    Python::try_attach(warn).unwrap_or(Ok(()))
}

/// A stream's error is only text. Ctrl-C is therefore sent again, to be raised once the reader is back in Python.
fn into_text(error: PyErr) -> String {
    let text = Python::try_attach(|py| {
        let text = error.to_string();
        if error.is_instance_of::<PyKeyboardInterrupt>(py) {
            _ = py.import("_thread").and_then(|module| module.call_method0("interrupt_main"));
        }
        text
    });
    text.unwrap_or_else(|| "Python is shutting down".into())
}

impl Iterator for TableReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch().unwrap_or_else(|error| {
            self.state = ReaderState::Failed(into_text(error));
            None
        });
        match &self.state {
            ReaderState::Failed(text) => Some(Err(ArrowError::ExternalError(text.replace('\0', "").into()))),
            _ => batch.map(Ok),
        }
    }
}

impl RecordBatchReader for TableReader {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }
}
