//! The table of samples, and those of what goes with them: payloads, power events and context switches.

use rusqlite::{Connection, Result};
use unspool_flow::{Flags, Note};

use super::names::{EventKey, HOST, Names};
use super::{insert_numbers, insertion, signed};
use crate::analysis::{AddrLocation, Filter, Resolver, Stamp};
use crate::decode::Task;
use crate::output::payloads;
use crate::recording::{Body, Record};
use crate::synth::{Sample, SampleKind, Samples, SynthEvent};

/// The flags that say which type of branch a sample is.
const BRANCH_TYPE: Flags =
    Flags::all().difference(Flags::IN_TX.union(Flags::INTERRUPTS_OFF).union(Flags::INTERRUPTS_TOGGLED));

pub enum ExportRow<'a> {
    Sample(SampleRow<'a>),
    /// A branch that was not asked for. It keeps its ID, since calls refer to branches by their number.
    Unwanted,
    Switch {
        stamp: Stamp,
        other: Task,
        is_out: bool,
        is_preempted: bool,
    },
}

pub struct SampleRow<'a> {
    stamp: Stamp,
    event: EventKey,
    is_branch: bool,
    note: Option<Note>,
    ends: [(u64, AddrLocation<'a>); 2],
    flags: Flags,
    period: u64,
    weight: u64,
    ipc: (u64, u64),
}

pub struct RowCollector<'r, 'a> {
    pub resolver: &'r mut Resolver<'a>,
    pub filter: &'r Filter,
    pub rows: &'r mut Vec<ExportRow<'a>>,
}

impl Samples for RowCollector<'_, '_> {
    fn sample(&mut self, sample: &Sample<'_>) {
        let is_branch = matches!(sample.what, SampleKind::Branch);
        let event = match sample.what {
            SampleKind::Recorded(_, record, _) => record.origin.event.map(EventKey::Recorded),
            what => SynthEvent::ALL.iter().position(|made| Some(*made) == SynthEvent::of(&what)).map(EventKey::Made),
        };
        let Some(event) = event.filter(|_| self.filter.has_stamp(self.resolver.session, sample.stamp)) else {
            return self.rows.extend(is_branch.then_some(ExportRow::Unwanted));
        };
        self.rows.push(ExportRow::Sample(SampleRow {
            stamp: *sample.stamp,
            event,
            is_branch,
            note: if let SampleKind::Note(note) = sample.what { Some(note.clone()) } else { None },
            ends: [sample.ip, sample.addr].map(|at| (at.0, self.resolver.resolve(sample.stamp.task, at))),
            flags: sample.flags,
            period: sample.period,
            weight: sample.weight,
            ipc: sample.ipc.unwrap_or_default(),
        }));
    }

    fn record(&mut self, index: usize, record: &Record<'_>) {
        let session = self.resolver.session;
        let stamp = Stamp::of_record(session, index, record);
        let Body::Switch(switch) = record.body else { return };
        if self.filter.has_stamp(session, &stamp) {
            let moment = stamp.task.moment;
            let other = Task::new(switch.other.and_then(|(_, tid)| session.machine.thread(tid, moment).value), moment);
            self.rows.push(ExportRow::Switch {
                stamp,
                other,
                is_out: switch.out,
                is_preempted: switch.out && switch.preempt,
            });
        }
    }
}

#[derive(Default)]
pub struct SampleTables {
    pub written: u64,
    branches: u64,
    /// For each sample that is no branch, how many branches came before it.
    others: Vec<u64>,
    switches: u64,
}

impl SampleTables {
    /// The ID of the sample of a branch, by its number among branches.
    pub fn id_of_branch(&self, number: u64) -> u64 {
        number + self.others.partition_point(|before| *before < number) as u64
    }

    pub fn insert(&mut self, connection: &Connection, names: &mut Names<'_>, rows: &[ExportRow<'_>]) -> Result<()> {
        let mut statement = connection.prepare(&insertion("samples", 25))?;
        for row in rows {
            match *row {
                ExportRow::Unwanted => self.branches += 1,
                ExportRow::Sample(ref sample) => {
                    _ = statement.execute(signed(self.columns(connection, names, sample)?))?
                }
                ExportRow::Switch { stamp, other, is_out, is_preempted } => {
                    let (own, other) = (names.task(connection, stamp.task)?, names.task(connection, other)?);
                    let (from, to) = if is_out { (own, other) } else { (other, own) };
                    let flags = u64::from(is_out) | u64::from(is_preempted) << 1;
                    self.switches += 1;
                    let (id, time) = (self.switches, stamp.time.0);
                    let row = [id, HOST, time, cpu_of(&stamp), from.thread, from.comm, to.thread, to.comm, flags];
                    insert_numbers(connection, "context_switches", row)?;
                }
            }
        }
        Ok(())
    }

    fn columns(&mut self, connection: &Connection, names: &mut Names<'_>, sample: &SampleRow<'_>) -> Result<[u64; 25]> {
        let SampleRow { stamp, ends: [(ip, from), (to_ip, to)], flags, period, weight, ipc, .. } = *sample;
        if sample.is_branch {
            self.branches += 1;
        } else {
            self.others.push(self.branches);
        }
        self.written += 1;
        let id = self.branches + self.others.len() as u64;
        sample.note.iter().try_for_each(|note| insert_note(connection, names, id, note))?;
        let (event, task) = (names.event(connection, sample.event)?, names.task(connection, stamp.task)?);
        let (from, to) = (names.place(connection, from)?, names.place(connection, to)?);
        let (kind, in_tx) = ((flags & BRANCH_TYPE).bits().into(), flags.contains(Flags::IN_TX).into());
        #[rustfmt::skip]
        let columns = [
            id, event, task.machine, task.thread, task.comm,
            from[0], from[1], from[2], ip, stamp.time.0, cpu_of(&stamp),
            to[0], to[1], to[2], to_ip,
            period, weight, 0, 0,
            kind, in_tx, 0, ipc.0, ipc.1, flags.bits().into(),
        ];
        Ok(columns)
    }
}

/// -1 if unknown.
fn cpu_of(stamp: &Stamp) -> u64 {
    stamp.cpu.map_or(u64::MAX, u64::from)
}

fn insert_note(connection: &Connection, names: &Names<'_>, id: u64, note: &Note) -> Result<()> {
    match *note {
        Note::Payload { value, exact } => insert_numbers(connection, "ptwrite", [id, value, exact.into()]),
        Note::Frequency(ratio) => {
            let (khz, nominal) = payloads::frequency(names.session, ratio);
            let percent = (1000 * u64::from(ratio)).checked_div(nominal).map_or(0, |permille| (permille + 5) / 10);
            insert_numbers(connection, "cbr", [id, ratio.into(), khz.saturating_add(500) / 1000, percent])
        }
        Note::Wait(word) => insert_numbers(connection, "mwait", [id, word & 0xff, word >> 32 & 3]),
        Note::Sleep(word) => insert_numbers(connection, "pwre", [id, word >> 12 & 15, word >> 8 & 15, word >> 7 & 1]),
        Note::Stopped { exact } => insert_numbers(connection, "exstop", [id, exact.into()]),
        Note::Wake(word) => insert_numbers(connection, "pwrx", [id, word & 15, word >> 4 & 15, word >> 8 & 15]),
        _ => Ok(()),
    }
}
