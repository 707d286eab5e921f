//! Makes a profile of each event's samples, recorded or synthesised.

use std::collections::BTreeMap;
use std::convert::Infallible;

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::keys::{BranchEnd, SortKey};
use super::profile::{Amount, CodePoint, ProfileSource, ReportProfile, Subject};
use super::{Mode, ReportOptions};
use crate::analysis::functions::InlineReader;
use crate::analysis::{Filter, Function, Group, Grouping, Resolver};
use crate::decode::{Selection, Session, Task};
use crate::recording::BranchFlags;
use crate::synth::{Itrace, Sample, SampleKind, Samples, Synth, SynthEvent, context};

/// The samples of one event.
#[derive(Default)]
struct SampleSums<'a> {
    samples: u64,
    has_stacks: bool,
    /// That of the samples that filters hide.
    hidden: Amount,
    /// Outermost frame first.
    stacks: FxHashMap<Group<'a>, FxHashMap<Vec<CodePoint>, Amount>>,
    branches: FxHashMap<(Group<'a>, Subject), u64>,
}

struct SampleCollector<'a, 'o> {
    options: &'o ReportOptions,
    resolver: Resolver<'a>,
    inlined: Option<InlineReader<'a>>,
    grouping: Grouping,
    /// The part of the filter that hides samples and leaves them in the total.
    tasks: Filter,
    keeps_offsets: bool,
    looks_at_sample: bool,
    stack: Vec<CodePoint>,
    /// By event: the recorded ones, and then the synthesised.
    events: BTreeMap<usize, SampleSums<'a>>,
}

impl<'a, 'o> SampleCollector<'a, 'o> {
    fn new(session: &'a Session, options: &'o ReportOptions) -> Self {
        let Selection { pids, tids, .. } = options.filter.selection.clone();
        let selection = Selection { pids, tids, ..Selection::default() };
        SampleCollector {
            options,
            resolver: Resolver::new(session),
            inlined: InlineReader::new(session),
            grouping: SortKey::grouping(&options.keys),
            tasks: Filter { selection, comms: options.filter.comms.clone(), ..Filter::default() },
            keeps_offsets: options.has_lines() || !options.filter.addresses.is_empty(),
            looks_at_sample: options.keys.iter().any(|key| key.end() == Some(BranchEnd::Own))
                || options.filter.looks_at_code(),
            stack: Vec::new(),
            events: BTreeMap::new(),
        }
    }

    fn point(&mut self, task: Task, address: Address) -> CodePoint {
        let spot = self.resolver.resolve(task, address);
        let is_bare = spot.symbol.is_none();
        CodePoint {
            function: Function::of(&spot),
            offset: spot.location.map(|at| at.offset).filter(|_| is_bare || self.keeps_offsets),
            address: if is_bare || !self.options.filter.addresses.is_empty() { address } else { Address::NONE },
            outwards: 0,
        }
    }

    /// The sample's own address comes last. Before it are its recent branches if asked for, and before those its callers.
    fn read_stack(&mut self, sample: &Sample<'_>) {
        let options = self.options;
        let chain = sample.callchain.filter(|_| options.children || options.graph.is_some()).unwrap_or_default();
        let mut callers =
            chain.iter().filter(|entry| **entry < context::LOWEST).map(|entry| Address(*entry)).peekable();
        callers.next_if_eq(&sample.ip);
        let branches = if options.mode == Mode::BranchHistory { sample.branches } else { &[] };
        let ends = branches.iter().flat_map(|branch| [branch.to, branch.from]).filter(|end| *end != Address::NONE);
        self.stack.clear();
        let own = std::iter::once(sample.ip).chain(ends).map(|address| (address, false));
        for (address, is_caller) in own.chain(callers.map(|address| (address, true))).take(options.max_stack.max(1)) {
            // With inlined frames the text is our own, and a caller is looked up at its call.
            let is_moved = is_caller && self.inlined.is_some() && address != Address::NONE;
            let address = Address(address.0 - u64::from(is_moved));
            let (point, first) = (self.point(sample.stamp.task, address), self.stack.len());
            if let Some(reader) = &self.inlined {
                let at = self.resolver.resolve(sample.stamp.task, address).location;
                let functions = at.into_iter().flat_map(|at| reader.functions_at(at));
                self.stack.extend(functions.zip(0..).map(|(function, outwards)| CodePoint {
                    function,
                    outwards,
                    ..point
                }));
            }
            self.stack.push(CodePoint { outwards: (self.stack.len() - first) as u8, ..point });
        }
        self.stack.reverse();
    }

    fn add_branches(&mut self, sample: &Sample<'_>, group: Group<'a>, sums: &mut SampleSums<'a>) {
        // The bits of `mispred`, `predicted` and `cycles`.
        const SORTED_BY: u64 = 0xf_fff3;
        let task = sample.stamp.task;
        let own = if self.looks_at_sample { self.point(task, sample.ip) } else { CodePoint::default() };
        for branch in sample.branches {
            let ends = [branch.from, branch.to].map(|end| self.point(task, end));
            let subject = Subject { own, ends, flags: BranchFlags(branch.flags.0 & SORTED_BY) };
            *sums.branches.entry((group, subject)).or_default() += 1;
        }
    }
}

impl Samples for SampleCollector<'_, '_> {
    fn sample(&mut self, sample: &Sample<'_>) {
        let (session, selection) = (self.resolver.session, &self.options.filter.selection);
        let event = match sample.what {
            SampleKind::Recorded(_, record, _) => Some(record.origin.event.unwrap_or(0)),
            SampleKind::Counter(event) => Some(event),
            _ => SynthEvent::of(&sample.what).map(|event| session.recording.events.len() + event as usize),
        };
        let on_branches = self.options.mode == Mode::Branches;
        let is_wanted = selection.has_time(sample.stamp.time) && selection.has_cpu(sample.stamp.cpu);
        let Some(event) = event.filter(|_| is_wanted && !(on_branches && sample.branches.is_empty())) else { return };

        let mut events = std::mem::take(&mut self.events);
        let sums = events.entry(event).or_default();
        sums.samples += 1;
        sums.has_stacks |= !on_branches && (sample.callchain.is_some() || self.options.mode == Mode::BranchHistory);
        let amount = Amount { period: sample.period, ..Amount::count(1) };
        let group = self.grouping.of(session, sample.stamp);
        if !self.tasks.has_stamp(session, sample.stamp) {
            sums.hidden.add(if on_branches { Amount::count(sample.branches.len() as u64) } else { amount });
        } else if on_branches {
            self.add_branches(sample, group, sums);
        } else {
            self.read_stack(sample);
            let stacks = sums.stacks.entry(group).or_default();
            match stacks.get_mut(&self.stack) {
                Some(sum) => sum.add(amount),
                None => _ = stacks.insert(self.stack.clone(), amount),
            }
        }
        self.events = events;
    }
}

pub fn profiles<'a>(session: &'a Session, options: &ReportOptions, itrace: &Itrace) -> Vec<ReportProfile<'a>> {
    let synth = Synth::new(session, itrace.clone());
    let selection = Selection { pids: Vec::new(), tids: Vec::new(), ..options.filter.selection.clone() };
    let request = synth.request(&selection, |_| false, 0);
    let new_worker = || (synth.scratch(), SampleCollector::new(session, options));
    let Ok(workers) = session.for_each_slice(&request, new_worker, |(scratch, collector), slice| {
        synth.run(slice, scratch, collector);
        Ok::<(), Infallible>(())
    });
    let mut events = BTreeMap::<usize, Vec<SampleSums<'a>>>::new();
    for (event, sums) in workers.into_iter().flat_map(|(_, collector)| collector.events) {
        events.entry(event).or_default().push(sums);
    }
    let recording = &session.recording;
    let synthesized = SynthEvent::ALL.map(|event| event.describe(recording, itrace));
    let name = |event| recording.events.iter().chain(&synthesized).nth(event).map_or("", |event| &event.name);
    events.into_iter().map(|(event, parts)| join(name(event), parts)).collect()
}

fn join<'a>(event: &str, parts: Vec<SampleSums<'a>>) -> ReportProfile<'a> {
    let source = ProfileSource::Samples(parts.iter().map(|part| part.samples).sum());
    let mut profile = ReportProfile::new(event, source, parts.iter().any(|part| part.has_stacks));
    let mut stacks = BTreeMap::<_, Amount>::new();
    for part in parts {
        profile.total.add(part.hidden);
        for ((group, subject), count) in part.branches {
            profile.push(None, group, subject, Amount::count(count));
        }
        for (group, of_group) in part.stacks {
            of_group.into_iter().for_each(|(stack, amount)| stacks.entry((group, stack)).or_default().add(amount));
        }
    }
    // In this order a stack follows those that share the most with it, and is never the start of an earlier one.
    let mut open: Vec<(Group<'a>, CodePoint, u32)> = Vec::new();
    for ((group, stack), amount) in stacks {
        open.truncate(open.iter().zip(&stack).take_while(|(it, point)| (it.0, it.1) == (group, **point)).count());
        for (depth, &point) in stack.iter().enumerate().skip(open.len()) {
            let own = if depth + 1 == stack.len() { amount } else { Amount::default() };
            open.push((group, point, profile.push(open.last().map(|it| it.2), group, Subject::at(point), own)));
        }
    }
    profile
}
