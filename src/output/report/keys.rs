//! The keys of `--sort`: what each tells apart, how it orders, and how it prints.

use std::borrow::Cow;
use std::cmp::Reverse;

use unspool_flow::Address;

use super::profile::{Point, Subject};
use crate::analysis::{Group, Grouping, UNKNOWN};
use crate::decode::Session;
use crate::output::losses::printable;
use crate::recording::Moment;

/// Which point of a sample a key looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Own,
    From,
    To,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Comm,
    /// As in perf, this is the thread.
    Pid,
    Tid,
    Tgid,
    Cpu,
    Dso(End),
    Symbol(End),
    Line(End),
    Cycles,
    Mispredict,
}

/// Each key with its names and its heading.
const KEYS: [(Key, &[&str], &str); 16] = [
    (Key::Comm, &["comm"], "Command"),
    (Key::Pid, &["pid"], "    Pid:Command"),
    (Key::Tid, &["tid"], "    Tid:Command"),
    (Key::Tgid, &["tgid"], "   Tgid:Command"),
    (Key::Cpu, &["cpu"], "CPU"),
    (Key::Dso(End::Own), &["dso"], "Shared Object"),
    (Key::Symbol(End::Own), &["symbol", "sym"], "Symbol"),
    (Key::Line(End::Own), &["srcline"], "Source:Line"),
    (Key::Dso(End::From), &["dso_from"], "Source Shared Object"),
    (Key::Dso(End::To), &["dso_to"], "Target Shared Object"),
    (Key::Symbol(End::From), &["symbol_from", "sym_from"], "Source Symbol"),
    (Key::Symbol(End::To), &["symbol_to", "sym_to"], "Target Symbol"),
    (Key::Line(End::From), &["srcline_from"], "From Source:Line"),
    (Key::Line(End::To), &["srcline_to"], "To Source:Line"),
    (Key::Cycles, &["cycles"], "Basic Block Cycles"),
    (Key::Mispredict, &["mispredict"], "Branch Mispredicted"),
];

/// One key's value in a row. Rows of equal weight are ordered by these, field by field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell<'a> {
    is_unresolved: bool,
    name: Cow<'a, str>,
    /// perf orders the files of a branch's ends backwards, with the unknown one first.
    file_of_end: Option<Reverse<&'a str>>,
    number: u64,
    pub text: String,
}

impl<'a> Cell<'a> {
    fn named(name: impl Into<Cow<'a, str>>) -> Cell<'a> {
        let name = name.into();
        Cell { text: name.to_string(), name, ..Cell::default() }
    }

    fn numbered(number: i64, text: String) -> Cell<'a> {
        Cell { number: number.abs_diff(i64::MIN), text, ..Cell::default() }
    }
}

impl Key {
    pub fn parse(name: &str) -> Result<Key, String> {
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
    pub fn end(self) -> Option<End> {
        match self {
            Key::Dso(end) | Key::Symbol(end) | Key::Line(end) => Some(end),
            Key::Cycles | Key::Mispredict => Some(End::From),
            _ => None,
        }
    }

    /// perf pads the other keys only where a column follows.
    pub fn is_always_padded(self) -> bool {
        !matches!(self, Key::Symbol(_) | Key::Line(_))
    }

    pub fn grouping(keys: &[Key]) -> Grouping {
        let has = |key| keys.contains(&key);
        Grouping {
            comm: has(Key::Comm),
            pid: has(Key::Tgid),
            thread: has(Key::Pid) || has(Key::Tid),
            cpu: has(Key::Cpu),
        }
    }

    pub fn cell<'a>(self, session: &'a Session, group: &Group<'a>, subject: &Subject) -> Cell<'a> {
        let cell = self.raw_cell(session, group, subject);
        if cell.text.contains(char::is_control) { Cell { text: printable(&cell.text), ..cell } } else { cell }
    }

    fn raw_cell<'a>(self, session: &'a Session, group: &Group<'a>, subject: &Subject) -> Cell<'a> {
        let task = |id: i32, comm: &str| Cell::numbered(id.into(), format!("{id:7}:{comm}"));
        match self {
            Key::Comm => Cell::named(group.comm.unwrap_or(":-1")),
            Key::Pid | Key::Tid => group.thread.map_or_else(|| task(-1, ":-1"), |(tid, comm)| task(tid, comm)),
            Key::Tgid => {
                let (machine, pid) = (&session.machine, group.pid.unwrap_or(-1));
                task(pid, machine.thread(pid, Moment::END).value.map_or("", |it| machine.comm(it, Moment::END).value))
            }
            Key::Cpu => group
                .cpu
                .map_or(Cell::numbered(-1, "-001".into()), |cpu| Cell::numbered(cpu.into(), format!("{cpu:03}"))),
            Key::Dso(end) => {
                let function = subject.point(end).function;
                let name = function.file_name(session);
                match end {
                    End::Own => Cell { is_unresolved: function.dso.is_none(), ..Cell::named(name) },
                    _ => {
                        Cell { file_of_end: function.dso.map(|_| Reverse(name)), text: name.into(), ..Cell::default() }
                    }
                }
            }
            Key::Symbol(end) => symbol_cell(session, subject.point(end), end),
            Key::Line(end) => Cell::named(subject.point(end).line(session)),
            Key::Cycles => match subject.flags.cycles() {
                0 => Cell::numbered(0, "-".into()),
                cycles => Cell::numbered(-i64::from(cycles), cycles.to_string()),
            },
            Key::Mispredict if subject.flags.mispredicted() => Cell::named("Y"),
            Key::Mispredict => Cell::named(if subject.flags.predicted() { "N" } else { "N/A" }),
        }
    }

    /// The room that perf keeps for a cell, if that may be more than its text.
    pub fn room(self, subject: &Subject, filters_files: bool) -> usize {
        const ADDRESS_DIGITS: usize = 16;
        match self {
            Key::Dso(end) if subject.point(end).has_bare_address() && !filters_files => ADDRESS_DIGITS,
            Key::Symbol(end) if subject.point(end).has_bare_address() => "[.] 0x".len() + ADDRESS_DIGITS,
            _ => 0,
        }
    }
}

/// The ends of branches are ordered by address, and other symbols by name.
fn symbol_cell<'a>(session: &'a Session, point: &Point, end: End) -> Cell<'a> {
    let is_kernel = point
        .function
        .dso
        .map_or_else(|| session.machine.is_kernel(point.address), |dso| session.machine.dso(dso).is_kernel());
    let level = match point.function.dso {
        None if end != End::Own => 'H',
        _ if is_kernel => 'k',
        _ => '.',
    };
    if let Some(symbol) = point.function.symbol(session) {
        let text = format!("[{level}] {}", symbol.name());
        let file = point.function.dso.map_or(0, |dso| dso.0);
        return match end {
            End::Own => {
                Cell { number: u64::from(file) << 32 | u64::from(symbol.index), text, ..Cell::named(symbol.name()) }
            }
            _ => Cell { number: symbol.start.0, text, ..Cell::default() },
        };
    }
    let shown = point.offset.filter(|_| !is_kernel).map_or(point.address.0, |offset| offset.0);
    let text = match shown {
        _ if !point.has_bare_address() => format!("[{level}] {UNKNOWN} in {}", point.function.file_name(session)),
        0 => format!("[{level}] {shown:016}"),
        _ => format!("[{level}] {shown:#018x}"),
    };
    let number = if end == End::Own || point.address == Address::NONE { shown } else { point.address.0 };
    Cell { is_unresolved: true, number, text, ..Cell::default() }
}
