//! Puts the comparison of two threads into words.

use std::fmt::{self, Write};

use super::SIDES;
use super::divergence::{self, Comparison, Repeat, Sequel};
use crate::analysis::backtrace::BacktraceFrame;
use crate::decode::Session;
use crate::machine::{Location, ThreadId};
use crate::output::annotate::{instruction_text, place_name, source_place};
use crate::output::backtrace::write_frames;
use crate::output::disassembly::Syntax;
use crate::output::terminal::printable;

pub fn thread_name(session: &Session, thread: ThreadId) -> String {
    format!("{} {}", printable(divergence::name(session, thread)), session.machine.tid(thread))
}

pub struct Verdict<'a> {
    pub sessions: [&'a Session; 2],
    pub threads: [ThreadId; 2],
    pub comparison: Comparison,
    /// A's, at the last instruction that both ran.
    pub stack: Vec<BacktraceFrame>,
}

/// Such as `look_up+0x9 (demo.c:44)`.
fn describe(session: &Session, at: Location) -> String {
    let dso = session.machine.dso(at.dso);
    let place = dso.line(at.offset).map_or_else(|| dso.short_name().into(), |line| source_place(&line));
    printable(&format!("{} ({place})", place_name(session, at)))
}

impl Verdict<'_> {
    fn write_branches(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let branches = &self.comparison.branches;
        let sources: Vec<_> = branches.iter().map(|branch| describe(self.sessions[0], branch.from)).collect();
        let Some(width) = sources.iter().map(|text| text.chars().count()).max() else { return Ok(()) };
        writeln!(out, "\n  The last branches that both took:")?;
        for (source, Repeat { to, times, .. }) in sources.iter().zip(branches) {
            let times = if *times > 1 { format!(", {times} times") } else { String::new() };
            writeln!(out, "    {source:width$} => {}{times}", describe(self.sessions[0], *to))?;
        }
        Ok(())
    }

    fn write_last_instruction(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (session, Some([run, _])) = (self.sessions[0], self.comparison.common) else { return Ok(()) };
        let text = instruction_text(session, run.last(), run.isa, Syntax::Att).0;
        writeln!(out, "\n  The last instruction that both ran:")?;
        writeln!(out, "    {}  {}", describe(session, run.last()), printable(&text))?;
        write_source(out, session, run.last())
    }

    fn write_sequel(&self, out: &mut fmt::Formatter<'_>, side: usize) -> fmt::Result {
        let (session, name) = (self.sessions[side], SIDES[side]);
        let (verb, at, remark) = match self.comparison.sequels[side] {
            Sequel::End => return writeln!(out, "  {name} ends"),
            Sequel::Gap => return writeln!(out, "  {name} has a gap, so what it ran next is unknown"),
            Sequel::Generated(at) => ("enters", at, ""),
            Sequel::StartsAt(at) => ("starts at", at, ""),
            Sequel::BranchesTo(at) => ("branches to", at, ""),
            Sequel::FallsThroughTo(at) => ("goes on to", at, ""),
            Sequel::ResumesAt(at) => ("resumes at", at, ", after a signal or code that was not traced"),
        };
        writeln!(out, "  {name} {verb} {}{}{remark}", describe(session, at), self.build(side, at))?;
        write_source(out, session, at)
    }

    /// Names the build where the other recording knows the file's name only as another build.
    fn build(&self, side: usize, at: Location) -> String {
        let ours = self.sessions[side].machine.dso(at.dso);
        let theirs = self.sessions[1 - side].machine.dsos().iter().filter(|dso| dso.short_name() == ours.short_name());
        let ids: Vec<_> = theirs.filter_map(|dso| dso.build_id()).collect();
        let id = ours.build_id().filter(|id| !ids.is_empty() && !ids.contains(id));
        id.map(|id| format!(" in another build of {} ({id})", printable(ours.short_name()))).unwrap_or_default()
    }
}

fn write_source(out: &mut fmt::Formatter<'_>, session: &Session, at: Location) -> fmt::Result {
    let dso = session.machine.dso(at.dso);
    let text = dso.line(at.offset).and_then(|line| session.sources.line(dso, &line));
    text.map_or(Ok(()), |text| writeln!(out, "      | {}", printable(&text.trim().replace('\t', " "))))
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b] = [0, 1].map(|side| thread_name(self.sessions[side], self.threads[side]));
        let count = self.comparison.instructions;
        write!(out, "A ({a}) and B ({b}) ")?;
        match self.comparison.sequels {
            [Sequel::End, Sequel::End] if count == 0 => {
                return writeln!(out, "ran nothing in user space, which is all that is compared");
            }
            [Sequel::End, Sequel::End] => return writeln!(out, "ran the same {count} instructions"),
            [Sequel::Gap, _] | [_, Sequel::Gap] => writeln!(out, "agree for {count} instructions, up to a gap")?,
            [Sequel::End, _] | [_, Sequel::End] => writeln!(out, "agree for {count} instructions, until one ends")?,
            [Sequel::Generated(_), _] => {
                writeln!(out, "agree for {count} instructions, up to JIT code, which cannot be compared")?;
            }
            _ if count == 0 => writeln!(out, "start in different places")?,
            _ => writeln!(out, "part ways after {count} instructions")?,
        }
        self.write_branches(out)?;
        self.write_last_instruction(out)?;
        if !self.stack.is_empty() {
            writeln!(out, "\n  The stack there:")?;
            write_frames(out, self.sessions[0], &self.stack)?;
        }
        out.write_char('\n')?;
        (0..2).try_for_each(|side| self.write_sequel(out, side))?;
        out.write_char('\n')
    }
}
