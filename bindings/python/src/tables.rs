//! The columns of each table, and how its batches are made.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::builder::{LargeStringBuilder, ListBuilder};
use arrow_array::types::{Int8Type, Int32Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use unspool::{
    Activation, BranchColumns, CodePlace, Context, Cost, EdgeCount, FunctionRef, Gap, StackCost, ThreadCounts, Trace,
    Transfer,
};

use crate::columns::{addresses, batch, categories, counts, dictionary, flags, ids, numbers, texts};

const BATCH_ROWS: usize = 1 << 15;
/// A row of these has the names of up to a thousand functions.
const BATCH_STACKS: usize = 1 << 10;

/// Takes each batch, and breaks once it has no reader.
type Deliver<'a> = &'a mut (dyn FnMut(RecordBatch) -> ControlFlow<()> + Send);

/// How to make one of the tables.
#[derive(Clone, Copy)]
pub struct TableKind {
    /// Gives the schema.
    pub empty: fn() -> RecordBatch,
    pub decode: fn(&Trace, Deliver<'_>),
}

pub const BRANCHES: TableKind = TableKind {
    empty: || branches(BranchColumns::default()),
    decode: |trace, deliver| trace.for_each_batch(branches, deliver),
};

pub const CALLS: TableKind = TableKind {
    empty: || calls(&[]),
    decode: |trace, deliver| {
        let mut rows = Batcher { rows: Vec::new(), convert: calls, deliver };
        trace.for_each_call(|call, callers| rows.push((*call, callers.last().copied(), callers.len())));
        _ = rows.flush();
    },
};

pub const GAPS: TableKind = TableKind {
    empty: || gaps(&[]),
    decode: |trace, deliver| {
        let mut rows = Batcher { rows: Vec::new(), convert: gaps, deliver };
        trace.for_each_gap(|context, gap| rows.push((*context, gap)));
        _ = rows.flush();
    },
};

pub const FUNCTIONS: TableKind = TableKind {
    empty: || functions(&[]),
    decode: |trace, deliver| _ = trace.functions().chunks(BATCH_ROWS).map(functions).try_for_each(deliver),
};

pub const STACKS: TableKind = TableKind {
    empty: || stacks(&[], &[]),
    decode: |trace, deliver| {
        let all = trace.stacks();
        _ = all.chunks(BATCH_STACKS).map(|rows| stacks(rows, &all)).try_for_each(deliver);
    },
};

pub const EDGES: TableKind = TableKind {
    empty: || edges(&[]),
    decode: |trace, deliver| _ = trace.edges().chunks(BATCH_ROWS).map(edges).try_for_each(deliver),
};

pub const THREADS: TableKind = TableKind {
    empty: || threads(&[]),
    decode: |trace, deliver| _ = trace.threads().chunks(BATCH_ROWS).map(threads).try_for_each(deliver),
};

/// Gathers rows that come one by one.
struct Batcher<'a, R> {
    rows: Vec<R>,
    convert: fn(&[R]) -> RecordBatch,
    deliver: Deliver<'a>,
}

impl<R> Batcher<'_, R> {
    fn push(&mut self, row: R) -> ControlFlow<()> {
        self.rows.push(row);
        if self.rows.len() == BATCH_ROWS { self.flush() } else { ControlFlow::Continue(()) }
    }

    fn flush(&mut self) -> ControlFlow<()> {
        let batch = (self.convert)(&self.rows);
        self.rows.clear();
        if batch.num_rows() == 0 { ControlFlow::Continue(()) } else { (self.deliver)(batch) }
    }
}

fn branches(columns: BranchColumns<'_>) -> RecordBatch {
    let names: ArrayRef = Arc::new(StringArray::from_iter_values(&columns.names));
    let kind_names = Arc::new(StringArray::from_iter_values(Transfer::ALL.iter().map(|kind| kind.name())));
    let kinds = Vec::from_iter(columns.kinds.into_iter().map(|kind| kind as i8));
    batch([
        ("time", numbers::<Int64Type>(columns.times, Some(0))),
        ("pid", numbers::<Int32Type>(columns.pids, Some(-1))),
        ("tid", numbers::<Int32Type>(columns.tids, Some(-1))),
        ("cpu", numbers::<Int32Type>(columns.cpus, Some(-1))),
        ("kind", dictionary::<Int8Type>(kinds, kind_names)),
        ("source", numbers::<UInt64Type>(columns.sources, None)),
        ("target", numbers::<UInt64Type>(columns.targets, None)),
        ("source_function", dictionary::<Int32Type>(columns.source_functions, names.clone())),
        ("target_function", dictionary::<Int32Type>(columns.target_functions, names)),
    ])
}

/// Each row has its caller, and how many callers there are.
fn calls(rows: &[(Activation<'_>, Option<FunctionRef<'_>>, usize)]) -> RecordBatch {
    batch([
        ("id", counts(rows, |row| row.0.id)),
        ("parent", counts(rows, |row| row.0.parent)),
        ("pid", ids(rows, |row| row.0.pid)),
        ("tid", ids(rows, |row| row.0.tid)),
        ("function", categories(rows, |row| Some(row.0.function.name()))),
        ("file", categories(rows, |row| row.0.function.file())),
        ("caller", categories(rows, |row| row.1.map(FunctionRef::name))),
        ("depth", counts(rows, |row| row.2 as u64)),
        ("has_start", flags(rows, |row| row.0.has_start)),
        ("has_end", flags(rows, |row| row.0.has_end)),
        ("start", counts(rows, |row| row.0.start)),
        ("duration", counts(rows, |row| row.0.duration)),
        ("waited", counts(rows, |row| row.0.waited)),
        ("instructions", counts(rows, |row| row.0.instructions)),
    ])
}

fn gaps(rows: &[(Context, Gap)]) -> RecordBatch {
    batch([
        ("time", counts(rows, |row| row.0.nanoseconds())),
        ("pid", ids(rows, |row| row.0.pid())),
        ("tid", ids(rows, |row| row.0.tid())),
        ("cpu", ids(rows, |row| row.0.cpu().map(u32::cast_signed))),
        ("cause", texts(rows, |row| Some(row.1.cause))),
        ("address", addresses(rows, |row| Some(row.1.address))),
    ])
}

fn functions(rows: &[(FunctionRef<'_>, Cost)]) -> RecordBatch {
    let sources = Vec::from_iter(rows.iter().map(|row| row.0.entry()?.source().pop()));
    batch([
        ("function", texts(rows, |row| Some(row.0.name()))),
        ("file", texts(rows, |row| row.0.file())),
        ("path", texts(&sources, |frame| frame.as_ref()?.path.as_ref())),
        ("line", counts(&sources, |frame| frame.as_ref()?.line.map(u64::from))),
        ("instructions", counts(rows, |row| row.1.instructions)),
        ("calls", counts(rows, |row| row.1.calls)),
        ("time", counts(rows, |row| row.1.time)),
        ("cycles", counts(rows, |row| row.1.cycles)),
    ])
}

fn stacks(rows: &[StackCost<'_>], all: &[StackCost<'_>]) -> RecordBatch {
    let mut lists = ListBuilder::new(LargeStringBuilder::new());
    for row in rows {
        let frames = Vec::from_iter(std::iter::successors(Some(row), |frame| Some(&all[frame.parent?])));
        lists.append_value(frames.iter().rev().map(|frame| Some(frame.function.name())));
    }
    batch([
        ("stack", Arc::new(lists.finish())),
        ("instructions", counts(rows, |row| row.own.instructions)),
        ("calls", counts(rows, |row| row.own.calls)),
        ("time", counts(rows, |row| row.own.time)),
        ("cycles", counts(rows, |row| row.own.cycles)),
    ])
}

fn edges(rows: &[EdgeCount<'_>]) -> RecordBatch {
    batch([
        ("kind", texts(rows, |row| Some(row.kind.name()))),
        ("source_file", texts(rows, |row| row.from.map(CodePlace::file))),
        ("source", addresses(rows, |row| row.from?.link_address())),
        ("source_function", texts(rows, |row| Some(row.from?.function().name()))),
        ("target_file", texts(rows, |row| row.to.map(CodePlace::file))),
        ("target", addresses(rows, |row| row.to?.link_address())),
        ("target_function", texts(rows, |row| Some(row.to?.function().name()))),
        ("count", counts(rows, |row| row.count)),
    ])
}

fn threads(rows: &[ThreadCounts<'_>]) -> RecordBatch {
    batch([
        ("pid", ids(rows, |row| row.pid)),
        ("tid", ids(rows, |row| row.tid)),
        ("name", texts(rows, |row| row.name)),
        ("instructions", counts(rows, |row| row.counts.instructions)),
        ("branches", counts(rows, |row| row.counts.branches)),
    ])
}
