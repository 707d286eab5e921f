//! Exact profiles for compilers and other tools, summed over recordings.

mod binary;
mod compilers;
mod lcov;
mod pprof;
mod stacks;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use self::binary::BinaryCounts;
pub use self::binary::Identity;
use self::lcov::Coverage;
pub use self::stacks::Measure;
use self::stacks::Stacks;
use crate::analysis::{CallTree, EdgeCounts, Filter, Grouping, WHOLE_STACKS};
use crate::decode::Session;
use crate::dso::Dso;
use crate::machine::DsoId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProfileFormat {
    /// For perf2bolt --pa
    Bolt,
    /// For llvm-profgen --unsymbolized-profile
    Llvm,
    /// For create_llvm_prof or create_gcov with --profiler=text
    Autofdo,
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

/// Why a profile would be empty.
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
    #[error("the trace has no {0}")]
    NoMeasure(&'static str),
}

/// Keeps text from a recording on its line and in its field.
fn one_line(text: &str, separator: char) -> String {
    text.replace(|letter: char| super::terminal::is_control(letter) || letter == separator, "_")
}

/// The ranges and branches of one binary.
#[derive(Default)]
pub struct BinaryProfile {
    is_coverage: bool,
    /// `None` until the first recording has named its main program.
    identity: Option<Identity>,
    counts: BinaryCounts,
    /// The first recording in which it ran, which is kept to read it.
    home: Option<(Session, DsoId)>,
    /// The instructions that ran in it, and in all.
    instructions: (u64, u64),
    others: BTreeSet<String>,
    /// The build ID and the place of a file of the same name that is not it.
    other_build: Option<(Option<String>, Option<PathBuf>)>,
}

impl BinaryProfile {
    pub fn new(format: ProfileFormat, identity: Option<Identity>) -> BinaryProfile {
        BinaryProfile { is_coverage: format == ProfileFormat::Lcov, identity, ..BinaryProfile::default() }
    }

    /// Returns the binary's file in this recording, if it ran there.
    pub fn add(&mut self, session: &Session, counts: &EdgeCounts) -> Option<DsoId> {
        self.identity = self.identity.take().or_else(|| Identity::of_main_program(session, counts));
        self.instructions.1 += counts.total();
        let (identity, mut found) = (self.identity.as_ref()?, None);
        for (&id, file) in &counts.files {
            let dso = session.machine.dso(id);
            if !identity.is(dso) {
                self.others.extend((file.total != 0).then(|| dso.path().to_owned()));
                if dso.short_name() == identity.name {
                    self.other_build = Some((dso.build_id().map(ToString::to_string), dso.found_at().map(Into::into)));
                }
            } else if file.total != 0 {
                if self.is_coverage {
                    self.counts.add_instructions(dso, file);
                } else {
                    self.counts.add_ranges(id, dso, file);
                }
                self.instructions.0 += file.total;
                found = Some(id);
            }
        }
        found
    }

    /// Takes a recording for which [`add`](Self::add) returned `dso`, and frees it unless it is the first.
    pub fn keep(&mut self, session: Session, dso: DsoId) {
        self.home.get_or_insert((session, dso));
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

    pub fn finish(&self, format: ProfileFormat) -> Result<Finished<'_>, Empty> {
        let (dso, (inside, all)) = (self.dso()?, self.instructions);
        let share = 100.0 * inside as f64 / all as f64;
        let note = format!("{share:.2}% of the trace lay in {}: {inside} of {all} instructions", dso.path());
        let content = match format {
            ProfileFormat::Lcov => {
                Content::Coverage(Coverage::new(dso, &self.counts).ok_or_else(|| Empty::NoLines(dso.path().into()))?)
            }
            _ => Content::Ranges(dso, &self.counts),
        };
        Ok(Finished { format, content, note })
    }
}

/// The call stacks of all that ran.
pub struct StackProfile {
    format: ProfileFormat,
    stacks: Stacks,
    cut_at: Option<usize>,
}

impl StackProfile {
    pub fn new(format: ProfileFormat) -> StackProfile {
        StackProfile { format, stacks: Stacks::default(), cut_at: None }
    }

    /// Returns whether anything ran.
    pub fn add(&mut self, session: &Session, filter: &Filter) -> bool {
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
                Ok(Finished { format: self.format, content: Content::Stacks(&self.stacks, measure), note })
            }
            Measure::Time => Err(Empty::NoMeasure("time; record with timestamps, or weigh by instructions")),
            Measure::Cycles => Err(Empty::NoMeasure("cycles; record with intel_pt/cyc/ or cs_etm/cycacc/")),
            _ => Err(Empty::NoMeasure("calls of functions that have symbols")),
        }
    }
}

enum Content<'a> {
    Ranges(&'a Dso, &'a BinaryCounts),
    Coverage(Coverage),
    Stacks(&'a Stacks, Measure),
}

/// A profile that is not empty.
pub struct Finished<'a> {
    format: ProfileFormat,
    content: Content<'a>,
    /// How much of the trace it holds.
    pub note: String,
}

impl Finished<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match (&self.content, self.format) {
            (Content::Ranges(dso, counts), ProfileFormat::Bolt) => compilers::write_bolt(out, dso, counts),
            (Content::Ranges(dso, counts), ProfileFormat::Llvm) => compilers::write_llvm(out, dso, counts),
            (Content::Ranges(dso, counts), _) => compilers::write_autofdo(out, dso, counts),
            (Content::Coverage(coverage), _) => coverage.write(out),
            (Content::Stacks(stacks, measure), ProfileFormat::Pprof) => pprof::write(out, stacks, *measure),
            (Content::Stacks(stacks, measure), _) => stacks.write_folded(out, *measure),
        }
    }
}
