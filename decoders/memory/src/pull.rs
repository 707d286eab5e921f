//! Iterators over the flow. Each runs the decoder for a few hundred steps whenever it has handed out the last.

use std::collections::VecDeque;

use unspool_flow::{Address, Block, Branch, Event, Flags, Gap, Graphs, Now, Sink, Step, Ticks};

use crate::engine::{Decoding, Engine};

/// The decoder halts once this many items wait.
const BATCH: usize = 512;

/// Something that the decoder has reported.
#[derive(Clone, Copy)]
enum Reported {
    Step(Step),
    /// The last step led here.
    Reached(Address),
    /// The time and the mode from here on.
    State(Ticks, Flags),
    Branch(Branch),
    Gap(Gap),
}

/// The sink that keeps what has not been asked for yet.
struct Backlog(VecDeque<Reported>);

impl Sink for Backlog {
    #[inline(always)]
    fn step(&mut self, step: Step) {
        self.0.push_back(Reported::Step(step));
    }

    fn event(&mut self, now: &Now, event: Event) {
        self.0.extend((!now.before_exit).then_some(Reported::Reached(now.address)));
        self.0.push_back(Reported::State(now.time, now.mode));
        match event {
            Event::Branch(branch) => self.0.push_back(Reported::Branch(branch)),
            Event::Gap(gap) => self.0.push_back(Reported::Gap(gap)),
            _ => {}
        }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.0.len() >= BATCH
    }
}

/// A decode that goes on when it is asked for more.
struct Puller<'a> {
    graphs: &'a Graphs,
    /// `None` once the trace is used up.
    decoding: Option<Decoding<'a>>,
    backlog: Backlog,
    time: Ticks,
    mode: Flags,
}

impl<'a> Puller<'a> {
    fn new(engine: &'a mut Engine, trace: &'a [u8]) -> Puller<'a> {
        let decoding = engine.begin(trace);
        let backlog = Backlog(VecDeque::new());
        Puller { graphs: decoding.graphs, decoding: Some(decoding), backlog, time: Ticks(0), mode: Flags::empty() }
    }

    #[inline]
    fn next(&mut self) -> Option<Reported> {
        if self.backlog.0.is_empty() {
            self.refill();
        }
        let reported = self.backlog.0.pop_front()?;
        if let Reported::State(time, mode) = reported {
            (self.time, self.mode) = (time, mode);
        }
        Some(reported)
    }

    fn refill(&mut self) {
        if let Some(decoding) = &mut self.decoding
            && !decoding.run(&mut self.backlog)
        {
            let end = decoding.finish(&mut self.backlog);
            self.backlog.0.push_back(Reported::Reached(end));
            self.decoding = None;
        }
    }

    /// Where the step that was handed out last has led.
    fn target(&mut self) -> Address {
        loop {
            let known = self.backlog.0.iter().find_map(|reported| match reported {
                Reported::Step(next) => Some(self.graphs.start(next.site())),
                Reported::Reached(address) => Some(*address),
                _ => None,
            });
            match known {
                None if self.decoding.is_some() => self.refill(),
                _ => return known.unwrap_or(Address::NONE),
            }
        }
    }
}

/// See [`TraceDecoder::blocks`](crate::TraceDecoder::blocks). It goes on after a gap.
///
/// Only the last instruction of a block may branch. A block also ends at an interrupt, and after 128 bytes.
pub struct Blocks<'a>(Puller<'a>);

impl<'a> Blocks<'a> {
    pub(crate) fn new(engine: &'a mut Engine, trace: &'a [u8]) -> Blocks<'a> {
        Blocks(Puller::new(engine, trace))
    }

    /// The trace's own clock at the last instruction of the latest block, or zero if the trace has not given it.
    pub fn time(&self) -> Ticks {
        self.0.time
    }
}

impl Iterator for Blocks<'_> {
    type Item = Result<Block, Gap>;

    #[inline]
    fn next(&mut self) -> Option<Result<Block, Gap>> {
        loop {
            match self.0.next()? {
                Reported::Step(step) => return Some(Ok(self.0.graphs.block(step.site()))),
                Reported::Gap(gap) => return Some(Err(gap)),
                _ => {}
            }
        }
    }
}

/// See [`TraceDecoder::branches`](crate::TraceDecoder::branches). It goes on after a gap.
pub struct Branches<'a>(Puller<'a>);

impl<'a> Branches<'a> {
    pub(crate) fn new(engine: &'a mut Engine, trace: &'a [u8]) -> Branches<'a> {
        Branches(Puller::new(engine, trace))
    }

    /// The trace's own clock at the latest branch, or zero if the trace has not given it.
    pub fn time(&self) -> Ticks {
        self.0.time
    }
}

impl Iterator for Branches<'_> {
    type Item = Result<Branch, Gap>;

    #[inline]
    fn next(&mut self) -> Option<Result<Branch, Gap>> {
        loop {
            match self.0.next()? {
                Reported::Step(step) if step.taken() => {
                    let block = self.0.graphs.block(step.site());
                    let flags = block.shape.flags() | self.0.mode;
                    let mut branch = Branch::new(block.address + block.last(), self.0.target(), flags);
                    branch.length = block.shape.size() - block.last() as u8;
                    return Some(Ok(branch));
                }
                Reported::Branch(branch) => return Some(Ok(branch)),
                Reported::Gap(gap) => return Some(Err(gap)),
                _ => {}
            }
        }
    }
}
