//! Every call as a slice on its thread's track, for Perfetto.

mod json;
mod perfetto;
mod select;

use std::io::{self, Write};
use std::ops::RangeInclusive;

use parking_lot::Mutex;

use self::select::{SelectedItem, Selector};
use super::losses::explain;
use super::payloads;
use crate::analysis::calls::{CallEvents, CallMark, Track};
use crate::analysis::{Filter, FunctionEdges};
use crate::decode::{ReorderBuffer, Session};
use crate::recording::SidebandIndex;

#[derive(Clone, Copy)]
pub enum TimelineFormat {
    Protobuf,
    TraceEventJson,
}

pub struct Timeline<'a> {
    pub session: &'a Session,
    pub filter: &'a Filter,
    pub format: TimelineFormat,
    /// In order. Only what overlaps one of them is written, unless there are none.
    pub windows: Vec<RangeInclusive<u64>>,
    pub min_duration: u64,
}

impl<'a> Timeline<'a> {
    /// Returns how many slices it has written.
    pub fn write(&self, out: &mut (impl Write + Send)) -> io::Result<u64> {
        let (head, tail) = match self.format {
            TimelineFormat::Protobuf => (perfetto::head(), ""),
            TimelineFormat::TraceEventJson => (json::HEAD.into(), json::TAIL),
        };
        out.write_all(&head)?;
        let activations = CallEvents::new(self.session, self.filter);
        let selector = Mutex::new(Selector::new(
            &self.windows,
            self.min_duration,
            matches!(self.format, TimelineFormat::TraceEventJson),
        ));
        let selector = || selector.lock();
        let deliver = |bytes: &mut Vec<u8>| out.write_all(bytes).map(|()| bytes.clear());
        let reorder = ReorderBuffer::new(deliver);
        let new_worker = || (FunctionEdges::new(self.session), Vec::new(), Vec::new(), json::SliceSources::default());
        self.session.for_each_slice(&activations.request(), new_worker, |(edges, items, bytes, sources), slice| {
            activations.run(slice, edges, |tracks, events| selector().select(tracks, events, items));
            self.encode(items, sources, bytes);
            reorder.finish(slice.number, bytes)
        })?;
        drop(reorder);
        let (mut items, mut bytes) = (Vec::new(), Vec::new());
        activations.finish(|tracks, events| selector().select(tracks, events, &mut items));
        self.encode(&mut items, &mut json::SliceSources::default(), &mut bytes);
        bytes.extend(tail.bytes());
        out.write_all(&bytes)?;
        Ok(selector().slices)
    }

    fn encode(&self, items: &mut Vec<SelectedItem>, sources: &mut json::SliceSources, out: &mut Vec<u8>) {
        match self.format {
            TimelineFormat::Protobuf => items.iter().for_each(|item| perfetto::write(self.session, item, out)),
            TimelineFormat::TraceEventJson => {
                items.iter().for_each(|item| json::write(self.session, sources, item, out))
            }
        }
        items.clear();
    }
}

/// The last names that a track's process and its thread had.
fn names_of(session: &Session, track: &Track) -> (String, String) {
    let machine = &session.machine;
    let name = |thread: Option<_>| thread.map_or("[unknown]", |thread| machine.comm(thread, SidebandIndex::END).value);
    let thread = match track.cpu {
        Some(cpu) => format!("{} (CPU {cpu})", name(track.thread)),
        None => name(track.thread).into(),
    };
    (name(machine.thread(track.pid, SidebandIndex::END).value.or(track.thread)).into(), thread)
}

/// Viewers merge tracks that have the same numbers, so idle and unknown threads get ones that Linux never gives.
fn ids_of(track: &Track) -> (u64, u64) {
    const UNUSED: u64 = 1 << 30;
    match (u64::try_from(track.pid), u64::try_from(track.tid)) {
        (Ok(pid @ 1..), Ok(tid @ 1..)) => (pid, tid),
        _ => (UNUSED, UNUSED + track.number as u64),
    }
}

fn describe(session: &Session, mark: CallMark) -> String {
    match mark {
        CallMark::Gap(cause) => format!("gap: {}", explain(cause).0.replace('_', " ")),
        CallMark::SwitchIn(cpu) => format!("switch in: CPU {cpu}"),
        CallMark::SwitchOut(cpu) => format!("switch out: CPU {cpu}"),
        CallMark::StrayReturn(to) => format!("return to {:#x}, which is no caller", to.0),
        CallMark::FirstLine(_) => "first line".into(),
        CallMark::LastLine => "last line".into(),
        CallMark::Payload(value) => format!("ptwrite: {value:#x}"),
        CallMark::Frequency(ratio, cpu) => {
            let cpu = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
            match payloads::frequency(session, ratio).0.saturating_add(500) / 1000 {
                0 => format!("frequency: {ratio} times the bus clock{cpu}"),
                megahertz => format!("frequency: {megahertz} MHz{cpu}"),
            }
        }
    }
}
