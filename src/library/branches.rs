//! Branches in columns, for data frames.
//!
//! A worker describes each distinct branch once. A row is first only the number of its description, and the columns are
//! gathered from those when the slice ends.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Branch, Event, Step};

use super::{Trace, Transfer, as_result};
use crate::analysis::{Function, Numbering, Stamp};
use crate::decode::{ReorderBuffer, Request, Slice, Stretch, Task};

/// It sets the size of slices. A row is larger, but each batch has a cost for whoever takes it.
const BYTES_PER_BLOCK: usize = 12;
const ABSENT: u32 = u32::MAX;

/// Consecutive branches. Each field but `names` has an entry for each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BranchColumns<'a> {
    /// Zero if unknown.
    pub times: Vec<u64>,
    /// -1 if unknown.
    pub pids: Vec<i32>,
    /// -1 if unknown.
    pub tids: Vec<i32>,
    /// -1 if unknown.
    pub cpus: Vec<i32>,
    /// What made each branch.
    pub kinds: Vec<Transfer>,
    /// Zero where the trace begins.
    pub sources: Vec<u64>,
    /// Zero where the target is not traced.
    pub targets: Vec<u64>,
    /// Indices into `names`.
    pub source_functions: Vec<u32>,
    /// Indices into `names`.
    pub target_functions: Vec<u32>,
    /// The distinct [names](super::FunctionRef::name) of this batch, with `[unknown]` for an end that is in no file.
    pub names: Vec<Cow<'a, str>>,
}

/// What all rows of one branch have in common. Each pair is for the source and the target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BranchDescription {
    addresses: [u64; 2],
    names: [u32; 2],
    kind: Transfer,
}

/// One worker's maker of columns.
struct ColumnBuilder<'a> {
    trace: &'a Trace,
    names: Numbering<Cow<'a, str>>,
    name_of: FxHashMap<Function, u32>,
    descriptions: Numbering<BranchDescription>,
    between_blocks: FxHashMap<(Step, Step), u32>,
    /// The description of each row of the slice.
    rows: Vec<u32>,
}

impl<'a> ColumnBuilder<'a> {
    fn new(trace: &'a Trace) -> ColumnBuilder<'a> {
        ColumnBuilder {
            trace,
            names: Numbering::default(),
            name_of: FxHashMap::default(),
            descriptions: Numbering::default(),
            between_blocks: FxHashMap::default(),
            rows: Vec::new(),
        }
    }

    fn build(&mut self, slice: &Slice) -> BranchColumns<'a> {
        let (session, filter) = (&*self.trace.session, &self.trace.filter);
        // Slices are much alike in size.
        let mut times = Vec::with_capacity(self.rows.len() * 5 / 4);
        self.rows.clear();
        // Each run of rows with one thread and CPU, and the row that it starts at.
        let mut runs: Vec<(Stamp, usize)> = Vec::new();
        let (mut running, mut is_wanted) = (None, false);
        for stretch in slice.stretches() {
            if running.replace((stretch.task, stretch.stream)) != running {
                let stamp = Stamp::of_task(session, stretch.stream, stretch.task);
                is_wanted = filter.has_stamp(session, &stamp);
                runs.push((stamp, self.rows.len()));
            }
            let time = session.nanos(stretch.time);
            if is_wanted && filter.selection.has_time(time) {
                self.add_rows(&stretch);
                times.resize(self.rows.len(), time.0);
            }
        }
        let spread = |field: fn(&Stamp) -> i32| {
            let mut column = Vec::with_capacity(self.rows.len());
            let ends = runs.iter().skip(1).map(|run| run.1).chain([self.rows.len()]);
            runs.iter().zip(ends).for_each(|((stamp, _), end)| column.resize(end, field(stamp)));
            column
        };
        let mut names = Vec::new();
        let mut in_batch = vec![ABSENT; self.names.values.len()];
        let [source_functions, target_functions] = [0, 1].map(|end| {
            self.gather(|branch| {
                let name = branch.names[end] as usize;
                if in_batch[name] == ABSENT {
                    in_batch[name] = names.len() as u32;
                    names.push(self.names.values[name].clone());
                }
                in_batch[name]
            })
        });
        BranchColumns {
            times,
            pids: spread(|stamp| stamp.pid),
            tids: spread(|stamp| stamp.tid),
            cpus: spread(|stamp| stamp.cpu.map_or(-1, u32::cast_signed)),
            kinds: self.gather(|branch| branch.kind),
            sources: self.gather(|branch| branch.addresses[0]),
            targets: self.gather(|branch| branch.addresses[1]),
            source_functions,
            target_functions,
            names,
        }
    }

    fn gather<T>(&self, mut field: impl FnMut(&BranchDescription) -> T) -> Vec<T> {
        let descriptions = &self.descriptions.values[..];
        self.rows.iter().map(|row| field(&descriptions[*row as usize])).collect()
    }

    #[inline]
    fn add_rows(&mut self, stretch: &Stretch<'_>) {
        if let Some(Event::Branch(branch)) = stretch.event {
            let row = self.describe(stretch.task, branch);
            self.rows.push(row);
        }
        let steps = stretch.steps_on();
        for (chunk, first) in stretch.exits().chunks(64).zip((0..).step_by(64)) {
            let mut taken = Step::mask(chunk, Step::taken);
            while taken != 0 {
                let index = first + taken.trailing_zeros() as usize;
                taken &= taken - 1;
                // A filler stands for a target that is known by its address only.
                let ends =
                    steps[index + 1].as_filler().is_none().then(|| (steps[index], steps[index + 1].site().step(false)));
                let row = ends.and_then(|ends| self.between_blocks.get(&ends).copied()).unwrap_or_else(|| {
                    let row = self.describe(stretch.task, &stretch.branch(index, &self.trace.session.graphs));
                    self.between_blocks.extend(ends.map(|ends| (ends, row)));
                    row
                });
                self.rows.push(row);
            }
        }
    }

    #[inline(never)]
    fn describe(&mut self, task: Task, branch: &Branch) -> u32 {
        let names = [branch.from, branch.to].map(|address| self.name_at(task, address));
        let (addresses, kind) = ([branch.from.0, branch.to.0], Transfer::of(branch.flags));
        self.descriptions.number(BranchDescription { addresses, names, kind })
    }

    fn name_at(&mut self, task: Task, address: Address) -> u32 {
        let session = &*self.trace.session;
        let location = session.locate(task, address).filter(|_| address != Address::NONE);
        let function = location.map(|location| Function::at(session, location)).unwrap_or_default();
        *self.name_of.entry(function).or_insert_with(|| self.names.number(function.label(session)))
    }
}

impl Trace {
    /// Gives all branches in batches of columns, at about the speed of `script --itrace=b`.
    ///
    /// `convert` runs on all cores. `visit` gets its results in order of time and one at a time, until it breaks. Where
    /// batches are cut varies from run to run, and none is empty.
    pub fn for_each_batch<'a, T: Send>(
        &'a self,
        convert: impl Fn(BranchColumns<'a>) -> T + Sync,
        mut visit: impl FnMut(T) -> ControlFlow<()> + Send,
    ) {
        let selection = self.filter.selection.clone();
        let request =
            Request { selection, bytes_per_block: BYTES_PER_BLOCK, takes_no_turns: true, ..Request::default() };
        // A panic goes on in its batch's turn, since later batches wait for that.
        let reorder = ReorderBuffer::new(|batch: &mut Option<std::thread::Result<T>>| {
            let batch = batch.take().map(|batch| batch.unwrap_or_else(|payload| panic::resume_unwind(payload)));
            as_result(batch.map_or(ControlFlow::Continue(()), &mut visit))
        });
        // The only error is the one that stands for a break.
        let _ = self.pass(|| {
            self.session.for_each_slice(
                &request,
                || ColumnBuilder::new(self),
                |builder, slice| {
                    let columns = Some(builder.build(slice)).filter(|columns| !columns.times.is_empty());
                    let mut batch = columns.map(|columns| panic::catch_unwind(AssertUnwindSafe(|| convert(columns))));
                    reorder.finish(slice.number, &mut batch)
                },
            )
        });
    }
}
