//! `unspool report`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Command};

use super::options::echo::given_options;
use super::options::filters::Filters;
use super::options::header::HeaderOptions;
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::review;
use super::outcome::{say, with_progress};
use super::pager;
use crate::output::file::{OutputFile, stdout};
use crate::output::html::Page;
use crate::output::report::{GraphStyle, Mode, Report, ReportChoices, ShownColumns, SortKey, parse_percent};
use crate::output::unmatched::Unmatched;
use crate::output::{emptiness, unwinding};
use crate::synth::Itrace;

const GRAPH_HELP: &str = "\
Show call graphs, as these words say [default: graph,0.5,function,percent]
  graph, fractal, flat, folded, none   the form
  PERCENT[,COUNT]                      the least share, and the most branches of a node
  caller, callee                       which end comes first
  function, srcline, address           what tells frames apart
  percent, period, count               the figure";

const TEXT_ONLY: [&str; 19] = [
    "header",
    "header_only",
    "itrace",
    "no_itrace",
    "stdio",
    "quiet",
    "sort",
    "show_nr_samples",
    "show_total_period",
    "children",
    "no_children",
    "call_graph",
    "max_stack",
    "branch_stack",
    "no_branch_stack",
    "branch_history",
    "percent_limit",
    "field_separator",
    "lines_under",
];

/// Show where the instructions, calls and time went: exactly, or from samples as perf report does
#[derive(Args)]
#[command(after_help = "Examples:\n  unspool report -i perf.data --sort sym --percent-limit 1\n  \
    unspool report -i perf.data --html report.html")]
pub struct ReportArguments {
    /// Sample the trace with these letters, as `script` has them, instead of counting all of it
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = Itrace::FOR_SAMPLING)]
    itrace: Vec<String>,
    /// Leave the trace undecoded, and report the recorded samples alone
    #[arg(long, conflicts_with = "itrace")]
    no_itrace: bool,
    /// Print text, as is the default
    #[arg(long)]
    stdio: bool,
    /// Write the exact report as one page, with a flame graph and annotated functions, that needs no network.
    /// - is standard output
    #[arg(long, value_name = "FILE", conflicts_with_all = TEXT_ONLY)]
    html: Option<PathBuf>,
    /// Leave out the headings
    #[arg(short, long)]
    quiet: bool,
    /// What a row stands for: comm, pid, tid, tgid, cpu, dso, sym, srcline, srcfile; with -b also dso_from, dso_to,
    /// symbol_from, symbol_to, srcline_from, srcline_to, cycles, mispredict [default: comm,dso,sym]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', value_parser = SortKey::parse)]
    sort: Vec<SortKey>,
    /// Charge inlined code to its innermost line under this folder, such as that of your own sources
    #[arg(long, value_name = "DIR")]
    lines_under: Option<PathBuf>,
    /// Part the columns with this text
    #[arg(short = 't', long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Show the number of samples. An exact report always shows its counts
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show the sum of the samples' periods. In an exact report, each instruction or branch has a period of 1
    #[arg(long)]
    show_total_period: bool,
    /// Add what each function's callees did, as is the default where there are call graphs
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Rank functions by what they did themselves
    #[arg(long)]
    no_children: bool,
    #[arg(short = 'g', long, value_name = "WORDS", help = GRAPH_HELP, value_parser = GraphStyle::parse)]
    #[arg(num_args = 0..=1, default_missing_value = "graph")]
    call_graph: Option<GraphStyle>,
    /// The most frames to take from a sample's call chain [default: 127]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=2048))]
    max_stack: Option<u16>,
    /// Count taken branches, as is the default for samples that have branch stacks
    #[arg(short, long, overrides_with = "no_branch_stack")]
    branch_stack: bool,
    /// Count samples even if they have branch stacks
    #[arg(long)]
    no_branch_stack: bool,
    /// Show the branches that led to each sample as its call graph
    #[arg(long, conflicts_with = "branch_stack")]
    branch_history: bool,
    /// Leave out rows and parts of call graphs below this share
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    header: HeaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    filters: Filters,
}

impl ReportArguments {
    fn itrace(&self) -> Result<Option<Itrace>> {
        let mut itrace = Itrace::default();
        self.itrace.iter().try_for_each(|letters| itrace.add(letters))?;
        Ok((self.no_itrace || !self.itrace.is_empty()).then_some(itrace))
    }

    fn choices(&self, itrace: Option<Itrace>) -> ReportChoices {
        let modes = [
            (self.branch_history, Mode::BranchHistory),
            (self.branch_stack, Mode::Branches),
            (self.no_branch_stack, Mode::Code),
        ];
        ReportChoices {
            itrace,
            mode: modes.into_iter().find_map(|(is_given, mode)| is_given.then_some(mode)),
            keys: self.sort.clone(),
            graph: self.call_graph,
            children: (self.children || self.no_children).then_some(self.children),
            percent_limit: self.percent_limit,
            max_stack: self.max_stack.map(usize::from),
            shows_samples: self.show_nr_samples,
            shows_period: self.show_total_period,
            quiet: self.quiet,
            separator: self.field_separator.clone(),
            lines_under: self.lines_under.clone(),
        }
    }

    fn write_page(&self, path: &Path) -> Result<()> {
        let session = self.inlining.apply(self.input.open()?)?;
        ensure!(
            !session.streams().is_empty(),
            "{} has no trace, which --html needs; `unspool report` without it shows recorded samples",
            session.recording.path.display()
        );
        let filter = self.filters.resolve(&session, false)?;
        let mut output = OutputFile::create(path)?;
        let mut options = given_options(ReportArguments::augment_args(Command::new("report")));
        options.retain(|option| !["--html", "--jobs", "--strict"].contains(&option.flag.as_str()));
        let page = with_progress(&session, false, || Page::new(&session, &filter, &options));
        let why_empty =
            (!page.has_flow).then(|| format!("the page is empty: {}", emptiness::why_no_flow(&session, &filter, &[])));
        review(&self.input.decoding, &session, Unmatched::of(&filter), why_empty)?;
        page.write(output.file()).map_err(|cause| output.error(cause))?;
        output.finish()?;
        self.input.conclude(session)
    }

    pub fn run(self) -> Result<()> {
        if let Some(path) = &self.html {
            return self.write_page(path);
        } else if self.header.header_only {
            return self.header.print_alone(&self.input);
        }
        let (itrace, mut recording) = (self.itrace()?, self.input.recording()?);
        itrace.iter().try_for_each(|itrace| itrace.apply_to(&mut recording))?;
        let session = self.input.decoding.session(recording)?;
        // Samples are reported as perf does, by their symbols, unless --inline is given.
        let is_sampled = itrace.is_some() || session.streams().is_empty();
        let session = if is_sampled && !self.inlining.inline { session } else { self.inlining.apply(session)? };
        let filter = self.filters.resolve(&session, false)?;
        let report = Report::new(&session, self.choices(itrace.clone()), filter.clone())?;
        self.header.print(&session.recording)?;
        let profiles = with_progress(&session, false, || report.count());
        let shown = if pager::is_watched() && !is_sampled {
            let mut text = Vec::new();
            let shown = report.write(&mut text, &profiles);
            pager::show(text).map(|()| shown)?
        } else {
            let mut out = BufWriter::new(stdout()?);
            report.write(&mut out, &profiles).and_then(|shown| out.flush().map(|()| shown))
        };
        let why_empty = match shown.context("cannot write to standard output")? {
            ShownColumns::Nothing => {
                let itrace = itrace.map_or_else(|| Itrace::parse("b"), Ok)?;
                Some(format!("nothing to report: {}", emptiness::explain(&session, &filter, &itrace, &[])))
            }
            ShownColumns::AllBelowLimit => {
                Some("nothing to report: every row has a smaller share than --percent-limit".into())
            }
            ShownColumns::Rows => None,
        };
        if profiles.iter().any(|profile| profile.misses_folder) {
            say("no line that ran lies under --lines-under; `unspool functions --json` gives the paths of sources");
        }
        if report.shows_callers() && unwinding::lacks_callers(&session.recording) {
            say(unwinding::MISSING_CALLERS);
        }
        review(&self.input.decoding, &session, Unmatched::of(&filter), why_empty)?;
        drop(profiles);
        self.input.conclude(session)
    }
}
