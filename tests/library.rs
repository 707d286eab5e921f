//! Recordings through the Rust API, held against the true path and the source of the demo.

mod support;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use support::command::{on, refusal, trace};
use support::truth::{DEMOS, REQUESTS, instructions_by_function, recordings, tally, truth};
use unspool::{Cause, ErrorKind, Item, Options, Trace, Transfer};

/// Time, thread, kind, source and target.
type Row = (Option<u64>, Option<i32>, Transfer, u64, u64);

fn open_with(name: &str, jobs: usize) -> Trace {
    let root = Some(trace(name).join("root")).filter(|root| root.is_dir());
    let options = root.into_iter().fold(Options::new().jobs(jobs.try_into().unwrap()), Options::symfs);
    options.open(trace(name).join("perf.data")).unwrap()
}

fn open(name: &str) -> Trace {
    open_with(name, 3)
}

fn branches(trace: &Trace) -> Vec<Row> {
    let mut rows = Vec::new();
    trace.for_each(|context, item| {
        if let Item::Branch(branch) = item {
            rows.push((context.nanoseconds(), context.tid(), branch.kind(), branch.from, branch.to));
        }
        Continue(())
    });
    rows
}

fn batched_branches(trace: &Trace) -> Vec<Row> {
    let mut rows = Vec::new();
    trace.for_each_batch(std::convert::identity, |batch| {
        rows.extend((0..batch.times.len()).map(|row| {
            let (time, tid) = (Some(batch.times[row]).filter(|time| *time != 0), Some(batch.tids[row]));
            (time, tid.filter(|tid| *tid != -1), batch.kinds[row], batch.sources[row], batch.targets[row])
        }));
        Continue(())
    });
    rows
}

#[test]
fn batches_folds_and_counts_have_the_branches_of_the_flow() {
    for name in recordings() {
        let wanted = branches(&open_with(&name, 1));
        for opened in [1, 4].map(|jobs| open_with(&name, jobs)) {
            assert!(batched_branches(&opened) == wanted, "{name}");
            let add = |count: &mut usize, _: &_, item| *count += usize::from(matches!(item, Item::Branch(_)));
            assert_eq!(opened.fold(|| 0, add, |one, other| one + other), wanted.len(), "{name}");
            assert_eq!(opened.count().branches, wanted.len() as u64, "{name}");
        }
    }
    assert_eq!(open("pt-multi").count().branches, truth("pt-multi", "branches"));
    assert!(Transfer::ALL.iter().enumerate().all(|(index, kind)| *kind as usize == index));
}

#[test]
fn functions_and_stacks_have_the_true_instructions() {
    for (name, _) in DEMOS {
        let (opened, wanted) = (open(name), instructions_by_function(name));
        let flat = opened.functions().into_iter().map(|(function, own)| (function.name().into(), own.instructions));
        assert_eq!(BTreeMap::from_iter(flat), wanted, "{name}");
        let (stacks, mut sums) = (opened.stacks(), BTreeMap::<String, u64>::new());
        for stack in stacks.iter().filter(|stack| stack.own.instructions != 0) {
            *sums.entry(stack.function.name().into()).or_default() += stack.own.instructions;
        }
        assert_eq!(sums, wanted, "{name}");
        let requests = stacks.iter().find(|stack| stack.function.name() == "handle_request").unwrap();
        assert_eq!((requests.own.calls, &*stacks[requests.parent.unwrap()].function.name()), (REQUESTS, "main"));
        assert_eq!(requests.own.time.is_some(), opened.time_unit().is_some());
    }
}

#[test]
fn calls_have_their_stacks_and_durations() {
    for (name, _) in DEMOS {
        let ways = [1, 4].map(|jobs| {
            let (opened, mut requests, mut rebuilds) = (open_with(name, jobs), Vec::new(), Vec::new());
            opened.for_each_call(|call, callers| {
                match &*call.function.name() {
                    "handle_request" => {
                        requests.push((call.duration, call.instructions, call.has_start && call.has_end))
                    }
                    "rebuild_cache" => rebuilds.push(Vec::from_iter(callers.iter().map(|it| it.name().into_owned()))),
                    _ => {}
                }
                Continue(())
            });
            assert!(rebuilds.len() == 1 && rebuilds[0].join(";").ends_with("main;handle_request;look_up"), "{name}");
            assert!(requests.iter().all(|call| call.2 && call.0.is_some() == opened.time_unit().is_some()), "{name}");
            requests
        });
        assert_eq!((ways[0].len() as u64, &ways[0]), (REQUESTS, &ways[1]), "{name}");
        assert_eq!((0..ways[0].len()).max_by_key(|index| ways[0][*index].1), Some(137), "{name}");
    }
}

#[test]
fn edges_have_names_and_lines() {
    let opened = open("pt-demo");
    let edges = opened.edges();
    let is_request = |edge: &&unspool::EdgeCount<'_>| {
        edge.kind == Transfer::Call && edge.to.is_some_and(|to| to.function().name() == "handle_request")
    };
    let [edge] = edges.iter().filter(is_request).collect::<Vec<_>>()[..] else { panic!("one place calls it") };
    let (from, to) = (edge.from.unwrap(), edge.to.unwrap());
    assert_eq!((edge.count, from.symbol().unwrap().name, to.symbol().unwrap().offset), (REQUESTS, "main", 0));
    let frame = from.source().remove(0);
    let source = fs::read_to_string(trace("src").join("demo.c")).unwrap();
    assert!(frame.path.unwrap().ends_with("demo.c"));
    assert!(source.lines().nth(frame.line.unwrap() as usize - 1).unwrap().contains("+= handle_request(id)"));
}

#[test]
fn a_selection_is_that_part_of_the_flow() {
    let whole = open("pt-threads");
    let (all, span) = (branches(&whole), whole.time_span().unwrap());
    let by_thread = whole.threads().into_iter().map(|thread| (thread.tid, thread.counts.branches));
    assert_eq!(BTreeMap::from_iter(by_thread), tally(all.iter().map(|row| row.1)));

    let (middle, tid) = (all[all.len() / 2].0.unwrap(), all[all.len() / 2].1.unwrap());
    let times = (middle + span.start()) / 2..=middle;
    let part = whole.of_threads(&[tid]).during(times.clone()).unwrap();
    let wanted =
        Vec::from_iter(all.iter().copied().filter(|row| row.1 == Some(tid) && times.contains(&row.0.unwrap())));
    assert!(!wanted.is_empty() && branches(&part) == wanted && batched_branches(&part) == wanted);
    assert_eq!(part.count().branches, wanted.len() as u64);
    let mut calls = 0;
    part.for_each_call(|call, _| {
        calls += 1;
        assert!(call.tid == Some(tid) && times.contains(&call.start.unwrap()));
        Continue(())
    });
    assert_ne!(calls, 0);
    assert_eq!(whole.of_processes(&[]).count().instructions, 0);
}

#[test]
fn gaps_and_errors_are_typed() {
    let mut overflows = 0;
    open("pt-multi").for_each_gap(|_, gap| {
        overflows += u64::from(gap.kind == Cause::Overflow);
        Continue(())
    });
    assert_eq!(overflows, truth("pt-multi", "overflows"));

    let kind = |options: Options, path| options.open(trace(path)).err().unwrap().kind();
    assert_eq!(kind(Options::new(), "absent"), ErrorKind::Io(std::io::ErrorKind::NotFound));
    assert_eq!(kind(Options::new(), "README.md"), ErrorKind::BadInput);
    assert_eq!(kind(Options::new().symfs(trace("absent")), "pt-demo/perf.data"), ErrorKind::BadOption);
    assert_eq!(open("pt-thread").during(1..=2).err().unwrap().kind(), ErrorKind::NoClock);
}

#[test]
fn files_that_are_cut_once_they_are_open_are_read_whole() {
    // A file with a hole at its end is large enough to be copied to disk.
    for size in [None, Some(20 << 20)] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("root/usr/bin")).unwrap();
        let [recording, program] = ["perf.data", "root/usr/bin/demo"].map(|name| {
            fs::write(folder.path().join(name), fs::read(trace("pt-demo").join(name)).unwrap()).unwrap();
            File::options().write(true).open(folder.path().join(name)).unwrap()
        });
        size.into_iter().for_each(|size| program.set_len(size).unwrap());
        let opened = Options::new().symfs(folder.path().join("root")).open(folder.path().join("perf.data")).unwrap();
        recording.set_len(0).unwrap();
        assert_eq!(opened.count().branches, truth("pt-demo", "branches"));
        program.set_len(0).unwrap();
        assert!(opened.functions().iter().any(|(function, _)| function.name() == "handle_request"));
        assert_eq!(opened.losses(), [""; 0]);
    }
}

#[test]
fn each_part_has_its_own_losses_and_the_whole_span_is_the_whole() {
    let whole = open("pt-multi");
    let span = whole.time_span().unwrap();
    let start = whole.during(0..=*span.start()).unwrap();
    let (all, _) = (whole.count(), start.count());
    assert!(whole.losses().iter().any(|line| line.contains("overflowed")));
    assert!(!start.losses().iter().any(|line| line.contains("overflowed")));
    assert_eq!(whole.during(span).unwrap().count().branches, all.branches);
}

#[test]
fn a_decode_ends_at_a_break_a_panic_or_a_stop() {
    let opened = open_with("pt-multi", 4);
    let mut visits = 0;
    let mut once = || {
        visits += 1;
        Break(())
    };
    opened.for_each_call(|_, _| once());
    opened.for_each_batch(drop, |()| once());
    assert_eq!(visits, 2);
    assert!(catch_unwind(AssertUnwindSafe(|| opened.for_each_call(|_, _| panic!("in the visitor")))).is_err());
    let converting = || opened.for_each_batch(|_| panic!("in the converter"), |()| Continue(()));
    assert!(catch_unwind(AssertUnwindSafe(converting)).is_err());

    let stop = Arc::new(AtomicBool::new(false));
    let stoppable = opened.stopped_by(stop.clone());
    assert_eq!(stoppable.count(), opened.count());
    stop.store(true, Relaxed);
    assert!(stoppable.stacks().is_empty() && stoppable.edges().is_empty() && !opened.edges().is_empty());
}

#[test]
fn the_refusal_of_scripts_points_to_python() {
    assert!(refusal(&mut on(&trace("pt-demo"), "script --script x.py")).contains("docs/python.md"));
}
