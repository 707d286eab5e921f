//! What a report is made from, whether samples or exact counts: stacks with weights.

use unspool_flow::{Address, Offset};

use super::keys::BranchEnd;
use crate::analysis::{AddrLocation, Function, Group, Numbering, UNKNOWN, Weight};
use crate::decode::Session;
use crate::machine::Location;
use crate::recording::BranchFlags;

/// A place in the code, as exact as the report needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodePoint {
    pub function: Function,
    /// `None` for a whole function.
    pub offset: Option<Offset>,
    /// Kept only for a sample that has no symbol.
    pub address: Address,
    /// How many inlined calls further out the line lies that it is charged to.
    pub outwards: u8,
}

impl CodePoint {
    pub fn whole(function: Function) -> CodePoint {
        CodePoint { function, ..CodePoint::default() }
    }

    pub fn spot<'a>(&self, session: &'a Session) -> AddrLocation<'a> {
        let whole = self.function.spot(session);
        let exact = self.function.dso.zip(self.offset).map(|(dso, offset)| Location { dso, offset });
        AddrLocation { location: exact.or(whole.location), ..whole }
    }

    /// Whether it prints as a number, for want of a symbol.
    pub fn has_bare_address(&self) -> bool {
        self.function.symbol.is_none() && (self.address != Address::NONE || self.function.dso.is_none())
    }

    /// The path and the line.
    pub fn source(&self, session: &Session) -> Option<(String, u32)> {
        let Location { dso, offset } = self.spot(session).location?;
        let dso = session.machine.dso(dso);
        if self.outwards == 0 {
            return dso.source_line(offset);
        }
        dso.frames(offset).into_iter().nth(self.outwards.into())?.line.map(|line| (line.file.to_string(), line.line))
    }

    pub fn line(&self, session: &Session) -> String {
        let outer = (self.outwards != 0).then(|| self.source(session)).flatten();
        match (outer, self.spot(session).location) {
            (Some((path, line)), _) => format!("{}:{line}", path.rsplit('/').next().unwrap_or(&path)),
            (None, Some(at)) => session.machine.dso(at.dso).source_line_text(at.offset, false),
            (None, None) => UNKNOWN.into(),
        }
    }
}

/// The code that a row is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub own: CodePoint,
    /// The ends of a branch, in a report on branches.
    pub ends: [CodePoint; 2],
    pub flags: BranchFlags,
}

impl Subject {
    pub fn at(own: CodePoint) -> Subject {
        Subject { own, ..Subject::default() }
    }

    pub fn point(&self, end: BranchEnd) -> &CodePoint {
        match end {
            BranchEnd::Own => &self.own,
            BranchEnd::From => &self.ends[0],
            BranchEnd::To => &self.ends[1],
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    /// What percentages are of.
    pub period: u64,
    pub samples: u64,
    pub calls: u64,
    pub nanoseconds: u64,
    pub cycles: u64,
}

impl Amount {
    pub fn exact(Weight { instructions, calls, nanoseconds, cycles }: Weight) -> Amount {
        Amount { period: instructions, samples: instructions, calls, nanoseconds, cycles }
    }

    pub fn count(count: u64) -> Amount {
        Amount { period: count, samples: count, ..Amount::default() }
    }

    /// Periods come from the recording, so their sums may overflow.
    pub fn add(&mut self, other: Amount) {
        self.period = self.period.saturating_add(other.period);
        self.samples += other.samples;
        self.calls += other.calls;
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.cycles = self.cycles.saturating_add(other.cycles);
    }
}

#[derive(Clone, Copy)]
pub struct ProfileNode {
    pub parent: Option<u32>,
    /// An index into [`ReportProfile::subjects`].
    pub subject: u32,
    /// That of the stacks that end here.
    pub own: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileSource {
    /// With the number of samples.
    Samples(u64),
    /// Whole functions, with calls and perhaps time.
    Functions,
    Instructions,
    Branches,
}

pub struct ReportProfile<'a> {
    pub event: String,
    pub source: ProfileSource,
    pub has_stacks: bool,
    /// With that of the samples that filters hide.
    pub total: Amount,
    pub subjects: Numbering<(Group<'a>, Subject)>,
    /// Depth first.
    pub nodes: Vec<ProfileNode>,
    /// The depth at which stacks were cut, if there were too many.
    pub cut_at: Option<usize>,
    /// Its times are ticks of a clock whose rate is unknown.
    pub is_in_ticks: bool,
    /// No line lies under the folder that was asked for.
    pub misses_folder: bool,
}

impl<'a> ReportProfile<'a> {
    pub fn new(event: &str, source: ProfileSource, has_stacks: bool) -> ReportProfile<'a> {
        ReportProfile {
            event: event.into(),
            source,
            has_stacks,
            total: Default::default(),
            subjects: Default::default(),
            nodes: Default::default(),
            cut_at: None,
            is_in_ticks: false,
            misses_folder: false,
        }
    }

    /// Returns the index of the new node.
    pub fn push(&mut self, parent: Option<u32>, group: Group<'a>, subject: Subject, own: Amount) -> u32 {
        let subject = self.subjects.number((group, subject));
        self.total.add(own);
        self.nodes.push(ProfileNode { parent, subject, own });
        self.nodes.len() as u32 - 1
    }
}
