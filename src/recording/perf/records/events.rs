//! The events of a recording, and which of them wrote a record.

use rustc_hash::FxHashMap;

use super::kind;
use crate::recording::io::cursor::ByteCursor;
use crate::recording::sample_type::{ADDR, CPU, ID, IDENTIFIER, IP, STREAM_ID, TID, TIME};
use crate::recording::{Attr, Nanos, limits};

#[derive(Clone, Debug)]
pub struct Event {
    /// As perf prints it.
    pub name: String,
    pub attr: Attr,
    pub ids: Vec<u64>,
}

/// Where and when a record was written. Records that perf made up at the start have zeros here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// An index into [`crate::recording::Recording::events`].
    pub event: Option<usize>,
    /// -1 if not recorded.
    pub pid: i32,
    /// -1 if not recorded.
    pub tid: i32,
    pub cpu: Option<u32>,
    /// Zero if not recorded.
    pub time: Nanos,
    /// The sample ID; zero if not recorded.
    pub id: u64,
    /// The hypervisor's process, if the record comes from a guest.
    pub machine_pid: Option<i32>,
    pub vcpu: Option<u32>,
}

impl Origin {
    pub const UNKNOWN: Origin =
        Origin { event: None, pid: -1, tid: -1, cpu: None, time: Nanos(0), id: 0, machine_pid: None, vcpu: None };
}

/// What an ID_INDEX record says of a sample ID.
#[derive(Clone, Copy, Debug)]
pub struct IdPlace {
    /// The ring buffer to which it writes: the `idx` of AUXTRACE records.
    pub ring: u32,
    pub cpu: Option<u32>,
    pub tid: Option<i32>,
    machine_pid: Option<i32>,
    vcpu: Option<u32>,
}

/// The fields that end every record but a sample, if `sample_id_all` is set.
const TRAILER: u64 = TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER;

#[derive(Default)]
pub struct EventTable {
    pub events: Vec<Event>,
    owners: FxHashMap<u64, u32>,
    places: FxHashMap<u64, IdPlace>,
    id_count: usize,
    has_guests: bool,
}

/// A record, taken apart.
pub struct Parts<'a> {
    pub origin: Origin,
    pub attr: &'a Attr,
    /// Without header and trailer.
    pub body: &'a [u8],
}

impl EventTable {
    pub fn single(name: &str, attr: Attr) -> EventTable {
        EventTable { events: vec![Event { name: name.to_owned(), attr, ids: Vec::new() }], ..EventTable::default() }
    }

    /// Fails with the limit that the event would pass, and what that counts.
    pub fn add(&mut self, attr: Attr, ids: impl ExactSizeIterator<Item = u64>) -> Result<(), (usize, &'static str)> {
        self.id_count += ids.len();
        if self.events.len() >= limits::EVENTS {
            return Err((limits::EVENTS, "events"));
        } else if self.id_count > limits::IDS {
            return Err((limits::IDS, "sample IDs"));
        }
        let ids: Vec<u64> = ids.collect();
        self.owners.extend(ids.iter().map(|&id| (id, self.events.len() as u32)));
        self.events.push(Event { name: attr.default_name(), attr, ids });
        Ok(())
    }

    /// `None` if there is no such event, or no room.
    pub fn add_id(&mut self, event: usize, id: u64) -> Option<()> {
        self.id_count = Some(self.id_count + 1).filter(|&count| count <= limits::IDS)?;
        self.events.get_mut(event)?.ids.push(id);
        self.owners.insert(id, event as u32);
        Some(())
    }

    pub fn owner(&self, id: u64) -> Option<usize> {
        self.owners.get(&id).map(|&event| event as usize)
    }

    pub fn place(&self, id: u64) -> Option<IdPlace> {
        self.places.get(&id).copied()
    }

    pub fn read_id_index(&mut self, mut body: ByteCursor<'_>) -> Option<()> {
        let count = body.u64()?;
        let mut entries = ByteCursor(body.items(count, 32)?);
        let mut guests = ByteCursor(body.items(count, 16).unwrap_or_default());
        for _ in 0..count {
            let (id, ring, cpu, tid) = (entries.u64()?, entries.u64()?, entries.u64()?, entries.u64()?);
            let machine_pid = guests.u64().map(|pid| pid as i32).filter(|&pid| pid != 0);
            let vcpu = guests.u64().and_then(|vcpu| some_cpu(vcpu as u32)).filter(|_| machine_pid.is_some());
            self.has_guests |= machine_pid.is_some();
            if self.owners.contains_key(&id) {
                let (cpu, tid) = (some_cpu(cpu as u32), some_tid(tid as i32));
                self.places.insert(id, IdPlace { ring: ring as u32, cpu, tid, machine_pid, vcpu });
            }
        }
        Some(())
    }

    /// Whether records can be put in order of time.
    pub fn is_timed(&self) -> bool {
        self.events.first().is_some_and(|first| first.attr.sample_id_all())
            && self.events.iter().any(|event| event.attr.samples(TIME))
    }

    /// `None` if the record is too short for its event, or there are no events.
    #[inline]
    pub fn split<'a>(&'a self, kind: u32, record: &'a [u8]) -> Option<Parts<'a>> {
        let first = &self.events.first()?.attr;
        let mut body = record.get(8..)?;
        let id = find_id(first, kind, body)?;
        let event = if id == 0 || self.events.len() == 1 { Some(0) } else { self.owner(id) };
        let attr = event.map_or(first, |event| &self.events[event].attr);
        let mut origin = Origin { event, id, ..Origin::UNKNOWN };
        if kind == kind::SAMPLE {
            let leading = ByteCursor::at(body, bytes_of(attr, IDENTIFIER | IP));
            read_origin(&mut origin, attr, leading, ADDR | ID | STREAM_ID)?;
        } else if attr.sample_id_all() {
            let trailer = body.split_off(body.len().checked_sub(bytes_of(attr, TRAILER))?..)?;
            read_origin(&mut origin, attr, ByteCursor(trailer), ID | STREAM_ID)?;
        }
        if self.has_guests
            && let Some(place) = self.places.get(&id)
        {
            (origin.machine_pid, origin.vcpu) = (place.machine_pid, place.vcpu);
        }
        Some(Parts { origin, attr, body })
    }
}

/// The room that these one-word fields take in the event's records.
#[inline]
pub fn bytes_of(attr: &Attr, fields: u64) -> usize {
    8 * (attr.sample_type & fields).count_ones() as usize
}

/// All events of a recording keep the ID in the same place, so the first one tells where. Zero if there is none.
#[inline]
fn find_id(first: &Attr, kind: u32, body: &[u8]) -> Option<u64> {
    let offset = match (kind == kind::SAMPLE, first.samples(IDENTIFIER)) {
        _ if !first.samples(ID | IDENTIFIER) => return Some(0),
        (true, true) => 0,
        (true, false) => bytes_of(first, IP | TID | TIME | ADDR),
        (false, _) if !first.sample_id_all() => return Some(0),
        (false, true) => body.len().checked_sub(8)?,
        (false, false) => body.len().checked_sub(bytes_of(first, ID | STREAM_ID | CPU))?,
    };
    ByteCursor::at(body, offset).u64()
}

#[inline]
fn read_origin(origin: &mut Origin, attr: &Attr, mut fields: ByteCursor<'_>, before_cpu: u64) -> Option<()> {
    let task = fields.u64_if(attr.samples(TID), u64::MAX)?;
    (origin.pid, origin.tid) = (task as i32, (task >> 32) as i32);
    let time = fields.u64_if(attr.samples(TIME), 0)?;
    origin.time = Nanos(if time == u64::MAX { 0 } else { time });
    fields.take(bytes_of(attr, before_cpu) as u64)?;
    origin.cpu = some_cpu(fields.u64_if(attr.samples(CPU), u64::MAX)? as u32);
    Some(())
}

pub fn some_cpu(cpu: u32) -> Option<u32> {
    (cpu != u32::MAX).then_some(cpu)
}

pub fn some_tid(tid: i32) -> Option<i32> {
    (tid != -1).then_some(tid)
}
