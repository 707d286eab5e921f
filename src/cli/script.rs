//! `unspool script`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use super::calls::one_call;
use super::options::filters::{Filters, function_names};
use super::options::header::HeaderOptions;
use super::options::input::InputOptions;
use super::options::matching::review;
use super::outcome::{say, with_progress};
use crate::decode::Session;
use crate::output::disassembly::Syntax;
use crate::output::file::stdout;
use crate::output::script::{FieldChoices, Script, ScriptForm, ScriptOptions, Times};
use crate::output::unmatched::{NameKind, Unmatched};
use crate::output::{emptiness, unwinding};
use crate::recording::kind;
use crate::synth::Itrace;

const ITRACE_HELP: &str = "\
Which samples to make of the trace [default: cxwpoIe]
  b, c, r      branches, calls, returns
  i[PERIOD]    instructions, every N i (instructions), t (ticks), ns, us or ms
  y[PERIOD]    cycles
  e[-o][-l]    gaps, less overflows or lost data
  p, w, x      power events and sync marks, PTWRITE, transactions
  o, I         counter samples in the trace, interrupts and their flag
  g[N], l[N]   with call chains, with branch stacks
  G[N], L[N]   add call chains or branch stacks to recorded samples
  sN           skip the first N samples
  q, qq        only the addresses that packets state, only those at sync marks
  A            approximate IPC
  Z, T         ignore the trace's time, take its timestamps for perf's";

/// Print a trace and its samples, with perf script's options and text
#[derive(Args)]
#[command(after_help = "Example:\n  unspool script -i perf.data --itrace=b -F tid,time,flags,ip,sym,addr --last 1ms")]
pub struct ScriptArguments {
    #[arg(long, value_name = "LETTERS", help = ITRACE_HELP, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = Itrace::FOR_SCRIPT)]
    itrace: Vec<String>,
    /// Leave the trace undecoded
    #[arg(long)]
    no_itrace: bool,
    /// List the sideband records and, without --no-itrace, the trace's packets
    #[arg(short = 'D', long)]
    #[arg(conflicts_with_all = ["itrace", "insn_trace", "call_trace", "call_ret_trace", "fields"])]
    #[arg(conflicts_with_all = ["graph_function", "time", "last", "pid", "tid", "comms", "dsos", "symbols", "header"])]
    dump_raw_trace: bool,
    /// Every instruction, with its bytes or its text
    #[arg(long, value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "raw")]
    insn_trace: Option<InstructionForm>,
    /// Calls, indented by depth
    #[arg(long)]
    call_trace: bool,
    /// Calls and returns, indented by depth
    #[arg(long)]
    call_ret_trace: bool,
    /// Only calls of these functions, with all that they call
    #[arg(long, value_name = "LIST")]
    graph_function: Vec<String>,
    /// Only this call, such as submit#4500, or the slowest call of this function
    #[arg(long, value_name = "CALL", conflicts_with_all = ["time", "last", "cpu", "no_itrace", "dump_raw_trace"])]
    call: Option<String>,
    /// The fields to print, as a list or as +FIELD and -FIELD, perhaps after a type such as hw:
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Times since the first line
    #[arg(long)]
    reltime: bool,
    /// Times since the line before
    #[arg(long, conflicts_with = "reltime")]
    deltatime: bool,
    /// Leave out call chains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// The most frames of a call chain to print. As in perf, a larger size of --itrace=g overrides it
    #[arg(long, value_name = "N", default_value_t = 127)]
    max_stack: usize,
    /// End call chains at these functions
    #[arg(long, value_name = "LIST")]
    stop_bt: Vec<String>,
    /// Leave inlined functions out of call chains
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,
    /// End each branch stack where its thread's last one began, so that no branch is counted twice
    #[arg(long)]
    disjoint_stacks: bool,
    /// Let this shared library choose the samples, through perf's dlfilter interface
    #[arg(long, value_name = "FILE", conflicts_with = "dump_raw_trace")]
    dlfilter: Option<PathBuf>,
    /// An argument for the filter; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "dlfilter")]
    dlarg: Vec<OsString>,
    /// Show inlined functions in call chains, as is the default
    #[arg(long)]
    inline: bool,
    /// Show whole paths in the field srcline
    #[arg(long)]
    full_source_path: bool,
    /// Show instructions as text wherever they would be shown as bytes
    #[arg(long)]
    xed: bool,
    /// How to write x86 instructions
    #[arg(
        short = 'M',
        long,
        visible_alias = "disassembler-style",
        value_enum,
        ignore_case = true,
        default_value = "att"
    )]
    syntax: Syntax,
    /// List only this many of the newest blocks of a branch stack; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_blocks: usize,
    /// Print one JSON object a line, with the chosen fields
    #[arg(long, conflicts_with_all = ["dump_raw_trace", "reltime", "deltatime", "inline", "header", "header_only"])]
    json: bool,
    #[command(flatten)]
    header: HeaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    shown: Shown,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum InstructionForm {
    Raw,
    Disasm,
}

#[derive(Args)]
#[command(next_help_heading = "Sideband records")]
struct Shown {
    /// Print forks, names and exits
    #[arg(long)]
    show_task_events: bool,
    /// Print mappings
    #[arg(long)]
    show_mmap_events: bool,
    /// Print context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Print where records were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Print patches to the kernel's code
    #[arg(long)]
    show_text_poke_events: bool,
    /// Print namespaces
    #[arg(long)]
    show_namespace_events: bool,
    /// Print BPF programs and other generated kernel code
    #[arg(long)]
    show_bpf_events: bool,
    /// Print control groups
    #[arg(long)]
    show_cgroup_events: bool,
}

impl Shown {
    fn kinds(&self) -> Vec<u32> {
        let choices: [(bool, &[u32]); 8] = [
            (self.show_task_events, &[kind::COMM, kind::FORK, kind::EXIT]),
            (self.show_mmap_events, &[kind::MMAP, kind::MMAP2]),
            (self.show_switch_events, &[kind::SWITCH, kind::SWITCH_CPU_WIDE]),
            (self.show_lost_events, &[kind::LOST]),
            (self.show_text_poke_events, &[kind::TEXT_POKE, kind::KSYMBOL]),
            (self.show_namespace_events, &[kind::NAMESPACES]),
            (self.show_bpf_events, &[kind::KSYMBOL, kind::BPF_EVENT]),
            (self.show_cgroup_events, &[kind::CGROUP]),
        ];
        choices.iter().filter(|(shown, _)| *shown).flat_map(|(_, kinds)| kinds.iter().copied()).collect()
    }
}

impl ScriptArguments {
    /// The letters and fields that the `--*-trace` options stand for.
    fn shortcuts(&self) -> impl Iterator<Item = (&'static str, &'static str)> + Clone {
        let all = [
            (self.insn_trace == Some(InstructionForm::Raw), "i0nse", "+insn,-event,-period"),
            (self.insn_trace == Some(InstructionForm::Disasm), "i0nse", "+disasm,-event,-period"),
            (self.call_trace, "cewp", "-ip,-addr,-event,-period,+callindent"),
            (self.call_ret_trace, "crewp", "-ip,-addr,-event,-period,+callindent,+flags"),
        ];
        all.into_iter().filter(|(given, ..)| *given).map(|(_, letters, fields)| (letters, fields))
    }

    fn itrace(&self) -> Result<Itrace> {
        let mut given =
            self.shortcuts().map(|(letters, _)| letters).chain(self.itrace.iter().map(String::as_str)).peekable();
        let mut itrace = Itrace::parse(if given.peek().is_none() { Itrace::FOR_SCRIPT } else { "" })?;
        given.try_for_each(|letters| itrace.add(letters))?;
        itrace.disjoint_stacks = self.disjoint_stacks;
        Ok(if self.no_itrace { Itrace::default() } else { itrace })
    }

    fn choices(&self) -> Result<FieldChoices> {
        let mut choices = FieldChoices::default();
        let mut lists = self.shortcuts().map(|(_, fields)| fields).chain(self.fields.iter().map(String::as_str));
        lists.try_for_each(|list| choices.apply(list))?;
        if self.xed {
            choices.disassemble();
        }
        Ok(choices)
    }

    fn options(&self, session: &Session, itrace: Itrace, choices: FieldChoices) -> Result<ScriptOptions> {
        let times = match (self.reltime, self.deltatime) {
            (true, _) => Times::SinceFirst,
            (_, true) => Times::SincePrevious,
            _ => Times::Absolute,
        };
        Ok(ScriptOptions {
            form: if self.json { ScriptForm::Json } else { ScriptForm::Text },
            itrace,
            choices,
            filter: self.filters.resolve(session, self.reltime)?,
            records: self.shown.kinds(),
            nanoseconds: self.ns || self.shortcuts().next().is_some(),
            times,
            callchains: !self.hide_call_graph,
            max_stack: self.max_stack,
            stop_at: function_names(&self.stop_bt)?,
            graph_functions: function_names(&self.graph_function)?,
            name_width: self.call_trace.then_some(50),
            inlined: !self.no_inline,
            full_source_paths: self.full_source_path,
            syntax: self.syntax,
            max_blocks: NonZeroUsize::new(self.max_blocks),
        })
    }

    pub fn run(self) -> Result<()> {
        if self.header.header_only {
            return self.header.print_alone(&self.input);
        } else if self.dump_raw_trace {
            return super::dump::dump(&self.input, &self.filters.tasks.cpus, true, !self.no_itrace);
        }
        let (itrace, choices) = (self.itrace()?, self.choices()?);
        let mut recording = self.input.recording()?;
        itrace.apply_to(&mut recording)?;
        let mut session = self.input.decoding.session(recording)?;
        let options = self.options(&session, itrace, choices)?;
        if let Some(call) = &self.call {
            session = session.with_inlined()?;
            session.excerpt = Some(one_call(&session, &options.filter, call).context("--call")?.1);
        }
        let script = Script::new(&session, options.clone())?;
        self.header.print(&session.recording)?;
        let mut why_empty = None;
        if let Some(file) = &self.dlfilter {
            with_progress(&session, true, || script.write_filtered(file, &self.dlarg, &mut stdout()?))?;
        } else if with_progress(&session, true, || script.write(&mut stdout()?))
            .context("cannot write to standard output")?
            == 0
        {
            let reason =
                emptiness::explain(&session, &options.filter, &options.itrace, &options.graph_functions.texts());
            why_empty = Some(format!("nothing to print: {reason}"));
        }
        if options.callchains && unwinding::lacks_callers(&session.recording) {
            say(unwinding::MISSING_CALLERS);
        }
        let names = Unmatched::of(&options.filter).and(NameKind::Function, &options.graph_functions.texts());
        review(
            &self.input.decoding,
            &session,
            names.and_optional(NameKind::Function, &options.stop_at.texts()),
            why_empty,
        )?;
        self.input.conclude(session)
    }
}
