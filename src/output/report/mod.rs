//! The text of `perf report --stdio`: from samples as in perf, or from exact counts.

mod chains;
mod exact;
mod graph;
mod keys;
mod lines;
mod profile;
mod rows;
mod sampled;
mod style;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;

use self::keys::BranchEnd;
pub use self::keys::SortKey;
use self::profile::ReportProfile;
use self::style::{FrameKey, Order};
pub use self::style::{GraphStyle, parse_percent};
pub use self::table::ShownColumns;
use crate::analysis::Filter;
use crate::decode::Session;
use crate::dso::normal_path;
use crate::output::unmatched::files_that_ran;
use crate::recording::{Body, kind, sample_type};
use crate::synth::Itrace;

/// As in perf.
const USUAL_MAX_STACK: usize = 127;

/// What the rows count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Code,
    Branches,
    /// Code, with the branches that led there as its call graph.
    BranchHistory,
}

/// The options as they were given. What is `None` or empty depends on the recording.
pub struct ReportChoices {
    /// `None` counts a trace exactly.
    pub itrace: Option<Itrace>,
    pub mode: Option<Mode>,
    pub keys: Vec<SortKey>,
    pub graph: Option<GraphStyle>,
    pub children: Option<bool>,
    pub percent_limit: Option<f64>,
    pub max_stack: Option<usize>,
    pub shows_samples: bool,
    pub shows_period: bool,
    pub quiet: bool,
    pub separator: Option<String>,
    pub lines_under: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreportable {
    #[error("the sort key `{0}` is about branches; add -b")]
    BranchKey(&'static str),
    #[error("{0} needs samples with branch stacks; make them from a trace with --itrace=i1000il, or record with -b")]
    NoBranchStacks(&'static str),
    #[error(
        "-g and --children need samples with call chains; make them from a trace with --itrace=i1000ig, or record with -g"
    )]
    NoCallChains,
    #[error("exact call stacks are by function; for source lines, sample them with --itrace=i1000ig")]
    ExactLines,
    #[error("--max-stack cuts the call chains of samples, and an exact report has none; sample with --itrace=i1000ig")]
    ExactDepth,
    #[error("-b has no call graphs; leave out -g and --children, or use --branch-history")]
    GraphOfBranches,
    #[error("--lines-under is for an exact report by lines; give --sort srcline or srcfile, and no --itrace or -b")]
    FolderWithoutLines,
}

struct ReportOptions {
    mode: Mode,
    keys: Vec<SortKey>,
    filter: Filter,
    graph: Option<GraphStyle>,
    children: bool,
    /// An exact report follows calls only if told to.
    asks_for_stacks: bool,
    percent_limit: f64,
    max_stack: usize,
    shows_samples: bool,
    shows_period: bool,
    quiet: bool,
    /// It parts the columns, in place of padding.
    separator: Option<String>,
    /// Inlined code is charged to its innermost line under this folder.
    /// As it was given, for relative paths in debug data, and as an absolute path.
    lines_under: Option<[PathBuf; 2]>,
}

impl ReportOptions {
    fn has_line_keys(&self) -> bool {
        self.keys.iter().any(|key| matches!(key, SortKey::Line(_) | SortKey::File))
    }

    fn has_lines(&self) -> bool {
        self.has_line_keys() || self.graph.is_some_and(|it| it.key != FrameKey::Function)
    }

    fn order(&self, children: bool) -> Order {
        self.graph.and_then(|style| style.order).unwrap_or(if children { Order::Caller } else { Order::Callee })
    }

    /// The one value that the filters leave a key. It is then said once, unless no other column is left.
    fn sole_value(&self, session: &Session, key: SortKey) -> Option<String> {
        let filter = &self.filter;
        // A short name or a pattern does not say which functions it stands for.
        let is_in_full = |name: &String| {
            let is_other = |dso, symbol| filter.symbols.has(dso, symbol) && symbol.name() != name;
            !files_that_ran(session).any(|dso| dso.symbols().iter().any(|symbol| is_other(dso, symbol)))
        };
        let only = |values: &[String]| Some(<&[String; 1]>::try_from(values).ok()?[0].clone());
        let sole = |key: &SortKey| match key {
            SortKey::Comm => only(&filter.comms),
            SortKey::Dso(BranchEnd::Own) => only(&filter.dsos),
            SortKey::Symbol(BranchEnd::Own) if filter.addresses.is_empty() => {
                only(&filter.symbols.texts()).filter(is_in_full)
            }
            _ => None,
        };
        sole(&key).filter(|_| !self.keys.iter().all(|key| sole(key).is_some()))
    }
}

fn default_keys(mode: Mode, is_exact: bool) -> Vec<SortKey> {
    let (dso, symbol) = (SortKey::Dso(BranchEnd::Own), SortKey::Symbol(BranchEnd::Own));
    let of_branches = [
        SortKey::Comm,
        SortKey::Dso(BranchEnd::From),
        SortKey::Symbol(BranchEnd::From),
        SortKey::Symbol(BranchEnd::To),
    ];
    match mode {
        Mode::Code => vec![SortKey::Comm, dso, symbol],
        Mode::Branches => of_branches.into_iter().chain((!is_exact).then_some(SortKey::Cycles)).collect(),
        Mode::BranchHistory => vec![SortKey::Line(BranchEnd::Own), symbol, dso],
    }
}

pub struct Report<'a> {
    session: &'a Session,
    options: ReportOptions,
    itrace: Itrace,
    is_exact: bool,
}

impl<'a> Report<'a> {
    pub fn new(session: &'a Session, choices: ReportChoices, filter: Filter) -> Result<Report<'a>, Unreportable> {
        let ReportChoices { max_stack, shows_samples, shows_period, quiet, .. } = choices;
        let is_exact = choices.itrace.is_none() && !session.streams().is_empty();
        let itrace = choices.itrace.unwrap_or_default();
        let recorded = |field| session.recording.events.iter().any(|event| event.attr.samples(field));
        let has_branches = itrace.branch_stacks.size() != 0 || recorded(sample_type::BRANCH_STACK);
        let has_chains = itrace.callchains.size() != 0 || recorded(sample_type::CALLCHAIN);
        let asks_for_stacks = choices.children == Some(true) || choices.graph.is_some_and(|it| it.form.is_some());
        let is_about_branches = has_branches && !is_exact && !asks_for_stacks;
        let mode = choices.mode.unwrap_or(if is_about_branches { Mode::Branches } else { Mode::Code });

        let mut style = choices.graph.unwrap_or_default();
        style.threshold = style.threshold.or(choices.percent_limit);
        if mode == Mode::BranchHistory {
            style.key = FrameKey::Address;
        }
        let options = ReportOptions {
            mode,
            keys: if choices.keys.is_empty() { default_keys(mode, is_exact) } else { choices.keys },
            filter,
            graph: Some(style).filter(|style| style.form.is_some()),
            children: choices.children.unwrap_or(mode == Mode::Code && style.form.is_some()),
            asks_for_stacks,
            percent_limit: choices.percent_limit.unwrap_or(0.0),
            max_stack: max_stack.unwrap_or(USUAL_MAX_STACK),
            shows_samples,
            shows_period,
            quiet,
            separator: choices.separator,
            lines_under: choices.lines_under.map(|folder| {
                let absolute = std::path::absolute(&folder).unwrap_or_else(|_| folder.clone());
                [folder, absolute].map(|path| normal_path(&path.to_string_lossy()))
            }),
        };
        if options.lines_under.is_some() && !(is_exact && mode == Mode::Code && options.has_line_keys()) {
            return Err(Unreportable::FolderWithoutLines);
        }
        let branch_key = options.keys.iter().find(|key| key.end().is_some_and(|end| end != BranchEnd::Own));
        match (mode, branch_key) {
            (Mode::Code | Mode::BranchHistory, Some(key)) => Err(Unreportable::BranchKey(key.name())),
            (Mode::Branches, _) if asks_for_stacks => Err(Unreportable::GraphOfBranches),
            (Mode::Branches, _) if !has_branches && !is_exact => Err(Unreportable::NoBranchStacks("-b")),
            (Mode::BranchHistory, _) if !has_branches => Err(Unreportable::NoBranchStacks("--branch-history")),
            (Mode::Code, _) if asks_for_stacks && is_exact && options.has_lines() => Err(Unreportable::ExactLines),
            (Mode::Code, _) if asks_for_stacks && !is_exact && !has_chains => Err(Unreportable::NoCallChains),
            (Mode::Code | Mode::Branches, _) if max_stack.is_some() && is_exact && (asks_for_stacks || !has_chains) => {
                Err(Unreportable::ExactDepth)
            }
            _ => Ok(Report { session, options, itrace, is_exact: is_exact && mode != Mode::BranchHistory }),
        }
    }

    pub fn shows_callers(&self) -> bool {
        self.options.mode != Mode::Branches && (self.options.children || self.options.graph.is_some())
    }

    /// The exact profile, if any, and then that of each event that has samples.
    pub fn count(&self) -> Vec<ReportProfile<'a>> {
        let mut profiles = sampled::profiles(self.session, &self.options, &self.itrace);
        if self.is_exact {
            profiles.insert(0, exact::profile(self.session, &self.options));
        }
        profiles
    }

    pub fn write(&self, out: &mut impl Write, profiles: &[ReportProfile<'a>]) -> io::Result<ShownColumns> {
        let options = &self.options;
        if !options.quiet {
            writeln!(out, "#")?;
            for (key, value) in
                options.keys.iter().filter_map(|key| Some((key.name(), options.sole_value(self.session, *key)?)))
            {
                writeln!(out, "# {key}: {value}\n#")?;
            }
            let losses = self.session.recording.sideband.select(|it| it == kind::LOST_SAMPLES);
            let lost = losses.map(|(_, record)| if let Body::LostSamples { lost } = record.body { lost } else { 0 });
            writeln!(out, "# Total Lost Samples: {}\n#", lost.fold(0, u64::saturating_add))?;
        }
        let mut tables = profiles.iter().map(|profile| table::write(out, self.session, options, profile));
        tables.try_fold(ShownColumns::Nothing, |most, shown| Ok(most.max(shown?)))
    }
}
