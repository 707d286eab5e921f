//! Finds the names on a command line that match nothing in a recording.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use unspool_flow::Address;

use crate::analysis::Filter;
use crate::decode::Session;
use crate::dso::{Dso, FunctionNames, Symbol, last_word};
use crate::machine::{Dated, ThreadId};
use crate::recording::{Body, SidebandIndex, kind};

/// Demangling all symbols costs about as much as scanning them for this many names.
const MOST_SCANS: usize = 16;
const MOST_SUGGESTIONS: usize = 5;
/// A longer name is suggested without its scopes and parameters.
const LONGEST_SUGGESTION: usize = 60;

/// What the items of a list name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameKind {
    /// A number, or a range such as `0-3`.
    Cpu,
    Pid,
    Tid,
    Comm,
    Dso,
    Function,
}

/// The items of one option's list that have matched nothing so far.
pub struct UnmatchedList {
    kind: NameKind,
    names: BTreeSet<String>,
    /// What the first of them may have been meant for.
    near: Vec<String>,
    /// Whether inlined functions were looked at too.
    has_inlined: bool,
    /// Whether no item has matched, so that the option selects nothing.
    pub is_whole: bool,
}

/// The lists of a command line.
#[derive(Default)]
pub struct Unmatched(Vec<UnmatchedList>);

impl Unmatched {
    /// All the names of `filter`, until they are crossed off.
    pub fn of(filter: &Filter) -> Unmatched {
        let numbers = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>();
        Unmatched::default()
            .and(NameKind::Cpu, &Vec::from_iter(filter.selection.cpus.iter().map(cpu_range)))
            .and(NameKind::Pid, &numbers(&filter.selection.pids))
            .and(NameKind::Tid, &numbers(&filter.selection.tids))
            .and(NameKind::Comm, &filter.comms)
            .and(NameKind::Dso, &filter.dsos)
            .and(NameKind::Function, &filter.symbols.texts())
    }

    /// Adds a list that selects.
    pub fn and(self, kind: NameKind, names: &[String]) -> Unmatched {
        self.with_list(kind, names, true)
    }

    /// Adds a list without which the command has as much to show.
    pub fn and_optional(self, kind: NameKind, names: &[String]) -> Unmatched {
        self.with_list(kind, names, false)
    }

    fn with_list(mut self, kind: NameKind, names: &[String], is_whole: bool) -> Unmatched {
        self.0.extend((!names.is_empty()).then(|| UnmatchedList {
            kind,
            names: names.iter().cloned().collect(),
            near: Vec::new(),
            has_inlined: false,
            is_whole,
        }));
        self
    }

    /// Drops what matches in `session`. Symbols are known only after its decode.
    pub fn cross_off(mut self, session: &Session) -> Unmatched {
        self.0.iter_mut().for_each(|list| list.cross_off(session));
        self.0.retain(|list| !list.names.is_empty());
        self
    }

    pub fn append(&mut self, other: Unmatched) {
        self.0.extend(other.0);
    }

    pub fn lists(&self) -> &[UnmatchedList] {
        &self.0
    }
}

impl UnmatchedList {
    fn cross_off(&mut self, session: &Session) {
        let (machine, before) = (&session.machine, self.names.len());
        // Samples need no record that describes their thread.
        let sampled = || session.recording.sideband.select(|it| it == kind::SAMPLE).map(|(_, record)| record.origin);
        match self.kind {
            NameKind::Cpu => {
                let traced = session.streams().iter().map(|stream| stream.cpu);
                let cpus: BTreeSet<_> = traced.chain(sampled().map(|it| it.cpu)).flatten().collect();
                self.names.retain(|text| {
                    let (first, last) = text.split_once('-').unwrap_or((text, text));
                    let range = first.parse().unwrap_or(0)..=last.parse().unwrap_or(0);
                    !cpus.iter().any(|cpu| range.contains(cpu))
                });
            }
            NameKind::Pid => {
                let pids = machine.threads().map(|thread| machine.pid(thread)).chain(sampled().map(|it| it.pid));
                self.remove(pids.map(|pid| pid.to_string()));
            }
            NameKind::Tid => {
                let tids = machine.threads().map(|thread| machine.tid(thread)).chain(sampled().map(|it| it.tid));
                self.remove(tids.map(|tid| tid.to_string()));
            }
            NameKind::Comm => self.remove(machine.threads().flat_map(|thread| comms(session, thread))),
            NameKind::Dso => self.remove(machine.dsos().iter().flat_map(|dso| [dso.short_name(), dso.name()])),
            NameKind::Function => {
                self.has_inlined = session.inlined.is_some();
                // An exact name is found without the scan of every symbol that each other name takes.
                self.remove(files_that_ran(session).flat_map(Dso::symbols).map(Symbol::mangled));
                if self.names.len() > MOST_SCANS {
                    self.remove(files_that_ran(session).flat_map(Dso::symbols).map(Symbol::name));
                }
                self.names.retain(|name| !is_address_of_code(session, name) && home_of(session, name).is_none());
                let symbols =
                    files_that_ran(session).flat_map(|dso| dso.symbols().iter().chain(dso.inlined_functions()));
                let symbols = symbols.map(Symbol::name);
                self.near = self.names.first().map(|name| near_names(symbols, name)).unwrap_or_default();
            }
        }
        self.is_whole &= self.names.len() == before;
    }

    /// Takes no more of `known` than it needs, since symbols are loaded on the way.
    fn remove(&mut self, known: impl Iterator<Item = impl AsRef<str>>) {
        for name in known {
            if self.names.remove(name.as_ref()) && self.names.is_empty() {
                break;
            }
        }
    }
}

impl fmt::Display for UnmatchedList {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.names.iter().map(String::as_str).collect::<Vec<_>>().join(" or ");
        match self.kind {
            NameKind::Cpu => write!(out, "nothing was recorded on --cpu {names}; `unspool summary` lists the CPUs"),
            NameKind::Pid => {
                write!(out, "no thread of the recording matches --pid {names}; `unspool summary` lists them")
            }
            NameKind::Tid => {
                write!(out, "no thread of the recording matches --tid {names}; `unspool summary` lists them")
            }
            NameKind::Comm => write!(out, "no thread is named {names}; `unspool summary` lists them"),
            NameKind::Dso => write!(out, "no file is named {names}; `unspool summary` lists those that ran"),
            NameKind::Function => {
                write!(out, "no file that ran has a symbol {names}; it may be inlined or stripped")?;
                if !self.has_inlined {
                    write!(out, ", and `unspool calls` and `script --call` find inlined functions")?;
                }
                if self.near.is_empty() { Ok(()) } else { write!(out, ". Near names: {}", self.near.join(", ")) }
            }
        }
    }
}

fn cpu_range(range: &RangeInclusive<u32>) -> String {
    if range.start() == range.end() { range.start().to_string() } else { format!("{}-{}", range.start(), range.end()) }
}

/// Whether `text` is a hexadecimal address of code, as it was mapped or linked.
fn is_address_of_code(session: &Session, text: &str) -> bool {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let Ok(address) = u64::from_str_radix(digits, 16) else { return false };
    let (holds, recording) = (|start: u64, len| address.wrapping_sub(start) < len, &session.recording);
    let mut maps = recording.sideband.select(|it| matches!(it, kind::MMAP | kind::MMAP2));
    session.machine.is_kernel(Address(address))
        || files_that_ran(session).flat_map(Dso::segments).any(|it| it.executable && holds(it.address, it.file_size))
        || recording.images.iter().any(|image| holds(image.start.0, image.len))
        || maps.any(|(_, record)| matches!(record.body, Body::Mmap(map) if holds(map.start.0, map.len)))
}

/// Every name that a thread has had.
fn comms(session: &Session, thread: ThreadId) -> impl Iterator<Item = &str> {
    let machine = &session.machine;
    let next = move |comm: &Dated<&str>| (comm.until != SidebandIndex::END).then(|| machine.comm(thread, comm.until));
    std::iter::successors(Some(machine.comm(thread, SidebandIndex::default())), next).map(|comm| comm.value)
}

/// The files whose code or symbols a decode has asked for.
pub fn files_that_ran(session: &Session) -> impl Iterator<Item = &Dso> {
    session.machine.dsos().iter().filter(|dso| dso.status().is_some() || dso.has_loaded_symbols())
}

/// A file that ran and has a function which `name` stands for.
pub fn home_of<'a>(session: &'a Session, name: &str) -> Option<&'a Dso> {
    let names = FunctionNames::new([name]);
    files_that_ran(session).find(|dso| names.are_in(dso))
}

/// The few of `names` that `wanted` may be a slip for, or a part of.
pub fn near_names<'a>(names: impl Iterator<Item = &'a str>, wanted: &str) -> Vec<String> {
    let wanted = last_word(wanted).to_lowercase();
    let slips = (wanted.len() / 3).max(1);
    let distance = |name: &'a str| {
        let word = last_word(name);
        let (lower, extra) = (word.to_lowercase(), word.len().abs_diff(wanted.len()));
        let edits = (extra <= slips).then(|| strsim::osa_distance(&lower, &wanted)).filter(|edits| *edits <= slips);
        let shown = if name.len() <= LONGEST_SUGGESTION { name } else { word };
        Some((edits.or(lower.contains(&wanted).then_some(extra))?, shown))
    };
    let near: BTreeSet<_> = names.filter_map(distance).collect();
    near.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name.into()).collect()
}
