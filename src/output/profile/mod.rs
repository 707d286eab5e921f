//! Exact profiles for compilers and other tools, summed over recordings.

mod binary;
mod code;
mod compilers;
mod contexts;
mod coverage;
mod gcc;
mod pprof;
mod stacks;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;

use self::binary::BinaryCounts;
pub use self::binary::Identity;
use self::contexts::ContextProfile;
use self::coverage::Coverage;
use self::gcc::GccProfile;
pub use self::gcc::GccVersion;
pub use self::stacks::Measure;
use self::stacks::ProfileStacks;
use crate::analysis::{CallTree, ContextCounts, DEEPEST_CONTEXT, EdgeCounts, Filter, Grouping, WHOLE_STACKS};
use crate::decode::Session;
use crate::dso::Dso;
use crate::machine::DsoId;
use crate::output::advice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProfileFormat {
    /// For perf2bolt --pa
    Bolt,
    /// For llvm-profgen --unsymbolized-profile
    Llvm,
    /// With calling contexts, for llvm-profgen --perfscript
    LlvmCs,
    /// For create_llvm_prof --profiler=text
    Autofdo,
    /// For gcc -fauto-profile
    Gcc,
    /// Line, function and branch coverage, for genhtml
    Lcov,
    /// A call stack a line, for flame graphs
    Folded,
    /// Call stacks, for pprof
    Pprof,
}

impl ProfileFormat {
    pub fn has_stacks(self) -> bool {
        matches!(self, ProfileFormat::Folded | ProfileFormat::Pprof)
    }
}

/// Why there is no profile.
#[derive(Debug, thiserror::Error)]
pub enum Empty {
    #[error("no instruction ran")]
    NothingRan,
    #[error("{wanted} did not run; name one of these with --binary: {ran}")]
    NotRun { wanted: String, ran: String },
    #[error("the trace is of another build of {name}: it has build ID {traced}, and --binary has {given}")]
    OtherBuild { name: String, traced: String, given: String },
    #[error(
        "--binary is another build of {name} than {}, with which the trace was decoded; name that file or, if \
         --binary is what ran, put it at the recorded path below a --symfs folder",
        found.display()
    )]
    OtherCode { name: String, found: PathBuf },
    #[error("{0} has no line tables; build it with -g, or give its debug file with --search-dir")]
    NoLines(String),
    #[error("{0} was not built by GCC 12 or later; say which GCC is to read the profile with --gcc-version")]
    NoGcc(String),
    #[error("the trace has no {0}; {1}, or weigh by instructions")]
    NoMeasure(&'static str, &'static str),
}

/// Keeps text from a recording on its line and in its field.
fn one_line(text: &str, separator: char) -> String {
    text.replace(|letter: char| super::terminal::is_control(letter) || letter == separator, "_")
}

/// The ranges and branches of one binary.
#[derive(Default)]
pub struct BinaryProfile {
    is_by_line: bool,
    /// `None` until the first recording has named its main program.
    identity: Option<Identity>,
    counts: BinaryCounts,
    contexts: ContextProfile,
    /// The first recording in which it ran, which is kept to read it.
    home: Option<(Rc<Session>, DsoId)>,
    /// The instructions that ran in it, and in all.
    instructions: (u64, u64),
    others: BTreeSet<String>,
    /// The build ID and the place of a file of the same name that is not it.
    other_build: Option<(Option<String>, Option<PathBuf>)>,
}

impl BinaryProfile {
    pub fn new(format: ProfileFormat, identity: Option<Identity>) -> BinaryProfile {
        let is_by_line = matches!(format, ProfileFormat::Lcov | ProfileFormat::Gcc);
        BinaryProfile { is_by_line, identity, ..BinaryProfile::default() }
    }

    /// Returns whether the binary ran in this recording.
    pub fn add(&mut self, session: &Rc<Session>, counts: &EdgeCounts) -> bool {
        self.identity = self.identity.take().or_else(|| Identity::of_main_program(session, counts));
        self.instructions.1 += counts.total();
        let Some(identity) = &self.identity else { return false };
        let before = self.instructions.0;
        for (&id, file) in &counts.files {
            let dso = session.machine.dso(id);
            if !identity.is(dso) {
                self.others.extend((file.total != 0).then(|| dso.path().to_owned()));
                if dso.short_name() == identity.name {
                    self.other_build = Some((dso.build_id().map(ToString::to_string), dso.found_at().map(Into::into)));
                }
            } else if file.total != 0 {
                if self.is_by_line {
                    self.counts.add_instructions(id, dso, file);
                } else {
                    self.counts.add_ranges(id, dso, file);
                }
                self.instructions.0 += file.total;
                self.home.get_or_insert_with(|| (Rc::clone(session), id));
            }
        }
        self.instructions.0 != before
    }

    /// Decodes a recording again, after [`add`](Self::add) has found the binary in it, to count by calling context.
    pub fn add_contexts(&mut self, session: &Session, filter: &Filter, counts: &EdgeCounts) {
        let is_it = |id: &DsoId| self.identity.as_ref().is_some_and(|it| it.is(session.machine.dso(*id)));
        let ids: Vec<_> = counts.files.keys().copied().filter(is_it).collect();
        if let Some(&id) = ids.first() {
            self.contexts.add(session.machine.dso(id), &ids, &ContextCounts::new(session, filter, &ids));
        }
    }

    fn dso(&self) -> Result<&Dso, Empty> {
        match (&self.home, &self.identity, &self.other_build) {
            (Some((session, dso)), ..) => Ok(session.machine.dso(*dso)),
            (_, Some(Identity { name, build_id: Some(given), .. }), Some((Some(traced), _))) => {
                Err(Empty::OtherBuild { name: name.clone(), traced: traced.clone(), given: given.to_string() })
            }
            (_, Some(identity), Some((_, Some(found)))) => {
                Err(Empty::OtherCode { name: identity.name.clone(), found: found.clone() })
            }
            (_, Some(identity), _) if !self.others.is_empty() => {
                let ran = self.others.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
                Err(Empty::NotRun { wanted: identity.name.clone(), ran })
            }
            _ => Err(Empty::NothingRan),
        }
    }

    fn share(&self, dso: &Dso) -> String {
        let (inside, all) = self.instructions;
        let share = 100.0 * inside as f64 / all as f64;
        format!("{share:.2}% of the trace lay in {}: {inside} of {all} instructions", dso.path())
    }

    /// A profile for a compiler. Without `gcc`, one for GCC is for the version that built the binary.
    pub fn finish(&self, format: ProfileFormat, gcc: Option<GccVersion>) -> Result<Finished<'_>, Empty> {
        let dso = self.dso()?;
        let mut notes = vec![self.share(dso)];
        if format == ProfileFormat::Autofdo && compilers::misleads_old_autofdo(dso) {
            notes.push(format!(
                "this profile needs AutoFDO 0.20 or later: 0.19 would misplace its counts, by the way {} is linked",
                dso.short_name()
            ));
        }
        if format == ProfileFormat::LlvmCs {
            let cut = |depth| format!("there are too many calling contexts, so each keeps its {depth} innermost calls");
            notes.extend(self.contexts.depth.filter(|depth| *depth < DEEPEST_CONTEXT).map(cut));
            let name = self.identity.as_ref().map_or(dso.short_name(), |identity| &identity.name);
            return Ok(Finished { format, content: Content::Contexts(dso, name, &self.contexts), notes });
        }
        if format != ProfileFormat::Gcc {
            return Ok(Finished { format, content: Content::Ranges(dso, &self.counts), notes });
        }
        let version = gcc.or_else(|| GccVersion::of_binary(dso, &self.counts));
        let profile = GccProfile::new(dso, &self.counts, version.unwrap_or(GccVersion::OLDEST));
        let profile = profile.ok_or_else(|| Empty::NoLines(dso.path().into()))?;
        notes.push(format!("the profile is for GCC {}", version.ok_or_else(|| Empty::NoGcc(dso.path().into()))?));
        Ok(Finished { format, content: Content::Gcc(profile), notes })
    }

    /// The coverage of all the binaries together. One of them has to have run, and the others count as not covered.
    pub fn finish_coverage(profiles: &[BinaryProfile]) -> Result<Finished<'_>, Empty> {
        let ran = profiles.iter().map(BinaryProfile::dso).reduce(Result::or).unwrap_or(Err(Empty::NothingRan))?;
        let (mut coverage, mut notes) = (Coverage::default(), Vec::new());
        for profile in profiles {
            let idle;
            let dso = match (profile.dso(), profile.identity.as_ref().and_then(|it| Some((it.path()?, it.build_id)))) {
                (Err(Empty::NotRun { .. }), Some((path, build_id))) => {
                    idle = ran.unrecorded(path, build_id);
                    &idle
                }
                (dso, _) => dso?,
            };
            if !coverage.add(dso, &profile.counts) {
                return Err(Empty::NoLines(dso.path().into()));
            }
            notes.push(profile.share(dso));
        }
        notes.extend((coverage.unread_tables != 0).then(|| {
            format!(
                "jump tables that could not be read: {}; only their arms that ran are listed",
                coverage.unread_tables
            )
        }));
        Ok(Finished { format: ProfileFormat::Lcov, content: Content::Coverage(coverage), notes })
    }
}

/// The call stacks of all that ran.
pub struct StackProfile {
    format: ProfileFormat,
    stacks: ProfileStacks,
    cut_at: Option<usize>,
    /// Remedies that fit the latest recording.
    to_get_times: &'static str,
    to_get_cycles: &'static str,
}

impl StackProfile {
    pub fn new(format: ProfileFormat) -> StackProfile {
        StackProfile { format, stacks: ProfileStacks::default(), cut_at: None, to_get_times: "", to_get_cycles: "" }
    }

    /// Returns whether anything ran.
    pub fn add(&mut self, session: &Session, filter: &Filter) -> bool {
        self.to_get_times = advice::to_get_times(&session.recording);
        self.to_get_cycles = advice::to_get_cycles(&session.recording);
        let trees = CallTree::by_group(session, filter, Grouping { comm: true, ..Grouping::default() }, WHOLE_STACKS);
        for (group, tree) in &trees {
            self.stacks.add(session, group.comm.unwrap_or(":-1"), tree, self.format == ProfileFormat::Pprof);
            self.cut_at = self.cut_at.into_iter().chain(tree.cut_at).min();
        }
        !trees.is_empty()
    }

    pub fn finish(&self, measure: Measure) -> Result<Finished<'_>, Empty> {
        let total = &self.stacks.total;
        let cut = |depth| format!("; there are too many distinct stacks, so each keeps its {depth} outermost callers");
        let note =
            format!("the stacks hold {} instructions{}", total.instructions, self.cut_at.map(cut).unwrap_or_default());
        match measure {
            _ if total.instructions == 0 => Err(Empty::NothingRan),
            _ if measure.of(total) != 0 => {
                Ok(Finished { format: self.format, content: Content::Stacks(&self.stacks, measure), notes: vec![note] })
            }
            Measure::Time => Err(Empty::NoMeasure("time", self.to_get_times)),
            Measure::Cycles => Err(Empty::NoMeasure("cycles", self.to_get_cycles)),
            _ => Err(Empty::NoMeasure("calls of functions that have symbols", "pass the files that have them")),
        }
    }
}

enum Content<'a> {
    Ranges(&'a Dso, &'a BinaryCounts),
    /// With the name by which llvm-profgen will be given the binary.
    Contexts(&'a Dso, &'a str, &'a ContextProfile),
    Gcc(GccProfile),
    Coverage(Coverage),
    Stacks(&'a ProfileStacks, Measure),
}

/// A profile that is not empty.
pub struct Finished<'a> {
    format: ProfileFormat,
    content: Content<'a>,
    /// How much of the trace it holds, and what else the user should know.
    pub notes: Vec<String>,
}

impl Finished<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match (&self.content, self.format) {
            (Content::Ranges(dso, counts), ProfileFormat::Bolt) => compilers::write_bolt(out, dso, counts),
            (Content::Ranges(dso, counts), ProfileFormat::Llvm) => compilers::write_llvm(out, dso, counts),
            (Content::Ranges(dso, counts), _) => compilers::write_autofdo(out, dso, counts),
            (Content::Contexts(dso, name, profile), _) => profile.write(out, dso, name),
            (Content::Gcc(profile), _) => profile.write(out),
            (Content::Coverage(coverage), _) => coverage::lcov::write(out, coverage),
            (Content::Stacks(stacks, measure), ProfileFormat::Pprof) => pprof::write(out, stacks, *measure),
            (Content::Stacks(stacks, measure), _) => stacks.write_folded(out, *measure),
        }
    }
}
