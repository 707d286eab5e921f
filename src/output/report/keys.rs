//! The keys of `--sort`: what each tells apart, how it orders, and how it prints.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::path::PathBuf;

use unspool_flow::Address;

use super::profile::{CodePoint, Subject};
use crate::analysis::{Group, Grouping, UNKNOWN};
use crate::decode::Session;
use crate::dso::normal_path;
use crate::output::terminal::{is_control, printable};
use crate::recording::SidebandIndex;

/// Which point of a sample a key looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchEnd {
    Own,
    From,
    To,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortKey {
    Comm,
    /// As in perf, this is the thread.
    Pid,
    Tid,
    Tgid,
    Cpu,
    Dso(BranchEnd),
    Symbol(BranchEnd),
    Line(BranchEnd),
    File,
    Cycles,
    Mispredict,
}

/// Each key with its names and its heading.
const KEYS: [(SortKey, &[&str], &str); 17] = [
    (SortKey::Comm, &["comm"], "Command"),
    (SortKey::Pid, &["pid"], "    Pid:Command"),
    (SortKey::Tid, &["tid"], "    Tid:Command"),
    (SortKey::Tgid, &["tgid"], "   Tgid:Command"),
    (SortKey::Cpu, &["cpu"], "CPU"),
    (SortKey::Dso(BranchEnd::Own), &["dso"], "Shared Object"),
    (SortKey::Symbol(BranchEnd::Own), &["symbol", "sym"], "Symbol"),
    (SortKey::Line(BranchEnd::Own), &["srcline"], "Source:Line"),
    (SortKey::File, &["srcfile"], "Source File"),
    (SortKey::Dso(BranchEnd::From), &["dso_from"], "Source Shared Object"),
    (SortKey::Dso(BranchEnd::To), &["dso_to"], "Target Shared Object"),
    (SortKey::Symbol(BranchEnd::From), &["symbol_from", "sym_from"], "Source Symbol"),
    (SortKey::Symbol(BranchEnd::To), &["symbol_to", "sym_to"], "Target Symbol"),
    (SortKey::Line(BranchEnd::From), &["srcline_from"], "From Source:Line"),
    (SortKey::Line(BranchEnd::To), &["srcline_to"], "To Source:Line"),
    (SortKey::Cycles, &["cycles"], "Basic Block Cycles"),
    (SortKey::Mispredict, &["mispredict"], "Branch Mispredicted"),
];

/// One key's value in a row. Rows of equal weight are ordered by these, field by field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyCell<'a> {
    is_unresolved: bool,
    name: Cow<'a, str>,
    /// perf orders the files of a branch's ends backwards, with the unknown one first.
    file_of_end: Option<Reverse<&'a str>>,
    number: u64,
    /// The whole path of a source file, since the text has only its end.
    pub source: PathBuf,
    pub text: String,
}

impl<'a> KeyCell<'a> {
    fn named(name: impl Into<Cow<'a, str>>) -> KeyCell<'a> {
        let name = name.into();
        KeyCell { text: name.to_string(), name, ..KeyCell::default() }
    }

    fn numbered(number: i64, text: String) -> KeyCell<'a> {
        KeyCell { number: number.abs_diff(i64::MIN), text, ..KeyCell::default() }
    }
}

impl SortKey {
    pub fn parse(name: &str) -> Result<SortKey, String> {
        let name = name.trim().to_lowercase();
        KEYS.iter().find(|(_, names, _)| names.contains(&name.as_str())).map(|known| known.0).ok_or_else(|| {
            format!("the key `{name}` is not implemented; choose from {}", KEYS.map(|known| known.1[0]).join(", "))
        })
    }

    fn describe(self) -> (&'static str, &'static str) {
        KEYS.iter().find(|known| known.0 == self).map_or(("", ""), |known| (known.1[0], known.2))
    }

    pub fn name(self) -> &'static str {
        self.describe().0
    }

    pub fn heading(self) -> &'static str {
        self.describe().1
    }

    /// `None` for a key that is about the task.
    pub fn end(self) -> Option<BranchEnd> {
        match self {
            SortKey::Dso(end) | SortKey::Symbol(end) | SortKey::Line(end) => Some(end),
            SortKey::File => Some(BranchEnd::Own),
            SortKey::Cycles | SortKey::Mispredict => Some(BranchEnd::From),
            _ => None,
        }
    }

    /// perf pads the other keys only where a column follows.
    pub fn is_always_padded(self) -> bool {
        !matches!(self, SortKey::Symbol(_) | SortKey::Line(_))
    }

    pub fn grouping(keys: &[SortKey]) -> Grouping {
        let has = |key| keys.contains(&key);
        Grouping {
            comm: has(SortKey::Comm),
            pid: has(SortKey::Tgid),
            thread: has(SortKey::Pid) || has(SortKey::Tid),
            cpu: has(SortKey::Cpu),
        }
    }

    pub fn cell<'a>(self, session: &'a Session, group: &Group<'a>, subject: &Subject) -> KeyCell<'a> {
        let cell = self.raw_cell(session, group, subject);
        if cell.text.contains(is_control) { KeyCell { text: printable(&cell.text), ..cell } } else { cell }
    }

    fn raw_cell<'a>(self, session: &'a Session, group: &Group<'a>, subject: &Subject) -> KeyCell<'a> {
        let task = |id: i32, comm: &str| KeyCell::numbered(id.into(), format!("{id:7}:{comm}"));
        match self {
            SortKey::Comm => KeyCell::named(group.comm.unwrap_or(":-1")),
            SortKey::Pid | SortKey::Tid => group.thread.map_or_else(|| task(-1, ":-1"), |(tid, comm)| task(tid, comm)),
            SortKey::Tgid => {
                let (machine, pid) = (&session.machine, group.pid.unwrap_or(-1));
                task(
                    pid,
                    machine
                        .thread(pid, SidebandIndex::END)
                        .value
                        .map_or("", |it| machine.comm(it, SidebandIndex::END).value),
                )
            }
            SortKey::Cpu => group
                .cpu
                .map_or(KeyCell::numbered(-1, "-001".into()), |cpu| KeyCell::numbered(cpu.into(), format!("{cpu:03}"))),
            SortKey::Dso(end) => {
                let function = subject.point(end).function;
                let name = function.file_name(session);
                match end {
                    BranchEnd::Own => KeyCell { is_unresolved: function.dso.is_none(), ..KeyCell::named(name) },
                    _ => KeyCell {
                        file_of_end: function.dso.map(|_| Reverse(name)),
                        text: name.into(),
                        ..KeyCell::default()
                    },
                }
            }
            SortKey::Symbol(end) => symbol_cell(session, subject.point(end), end),
            SortKey::Line(end) => line_cell(session, subject.point(end), true),
            SortKey::File => line_cell(session, &subject.own, false),
            SortKey::Cycles => match subject.flags.cycles() {
                0 => KeyCell::numbered(0, "-".into()),
                cycles => KeyCell::numbered(-i64::from(cycles), cycles.to_string()),
            },
            SortKey::Mispredict if subject.flags.mispredicted() => KeyCell::named("Y"),
            SortKey::Mispredict => KeyCell::named(if subject.flags.predicted() { "N" } else { "N/A" }),
        }
    }

    /// The room that perf keeps for a cell, if that may be more than its text.
    pub fn room(self, subject: &Subject, filters_files: bool) -> usize {
        const ADDRESS_DIGITS: usize = 16;
        match self {
            SortKey::Dso(end) if subject.point(end).has_bare_address() && !filters_files => ADDRESS_DIGITS,
            SortKey::Symbol(end) if subject.point(end).has_bare_address() => "[.] 0x".len() + ADDRESS_DIGITS,
            _ => 0,
        }
    }
}

fn line_cell<'a>(session: &Session, point: &CodePoint, has_line: bool) -> KeyCell<'a> {
    let Some((path, line)) = point.source(session) else {
        return KeyCell::named(if has_line { point.line(session) } else { String::new() });
    };
    let name = path.rsplit('/').next().unwrap_or(&path);
    KeyCell {
        source: normal_path(&path),
        ..KeyCell::named(if has_line { format!("{name}:{line}") } else { name.into() })
    }
}

/// The ends of branches are ordered by address, and other symbols by name.
fn symbol_cell<'a>(session: &'a Session, point: &CodePoint, end: BranchEnd) -> KeyCell<'a> {
    let is_kernel = point
        .function
        .dso
        .map_or_else(|| session.machine.is_kernel(point.address), |dso| session.machine.dso(dso).is_kernel());
    let level = match point.function.dso {
        None if end != BranchEnd::Own => 'H',
        _ if is_kernel => 'k',
        _ => '.',
    };
    if let Some(symbol) = point.function.symbol(session) {
        let text =
            format!("[{level}] {}{}", symbol.name(), if point.function.is_inlined() { " (inlined)" } else { "" });
        let file = point.function.dso.map_or(0, |dso| dso.0);
        return match end {
            BranchEnd::Own => KeyCell {
                number: u64::from(file) << 32 | u64::from(symbol.index),
                text,
                ..KeyCell::named(symbol.name())
            },
            _ => KeyCell { number: symbol.start.0, text, ..KeyCell::default() },
        };
    }
    let shown = point.offset.filter(|_| !is_kernel).map_or(point.address.0, |offset| offset.0);
    let text = match shown {
        _ if !point.has_bare_address() => format!("[{level}] {UNKNOWN} in {}", point.function.file_name(session)),
        0 => format!("[{level}] {shown:016}"),
        _ => format!("[{level}] {shown:#018x}"),
    };
    let number = if end == BranchEnd::Own || point.address == Address::NONE { shown } else { point.address.0 };
    KeyCell { is_unresolved: true, number, text, ..KeyCell::default() }
}
