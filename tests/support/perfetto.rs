//! Reads what `timeline` writes. It shares no code with the product.

use std::collections::BTreeMap;
use std::path::Path;

use super::command::{on, run, same_every_way};

/// The file that a command writes, checked to be the same every way.
pub fn written(case: &Path, words: &str, name: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    same_every_way(
        || on(case, words),
        |command| {
            run(command.arg("-o").arg(&path));
            std::fs::read(&path).unwrap()
        },
    )
}

/// The fields of a protobuf message, by number.
#[derive(Default)]
struct Message<'a> {
    numbers: BTreeMap<u64, u64>,
    parts: Vec<(u64, &'a [u8])>,
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    bytes.split_off(..length).unwrap().iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

impl<'a> Message<'a> {
    fn parse(mut bytes: &'a [u8]) -> Message<'a> {
        let mut message = Message::default();
        while !bytes.is_empty() {
            let (key, value) = (varint(&mut bytes), varint(&mut bytes));
            match key & 7 {
                0 => _ = message.numbers.insert(key >> 3, value),
                2 => message.parts.push((key >> 3, bytes.split_off(..value as usize).unwrap())),
                other => panic!("wire type {other}"),
            }
        }
        message
    }

    fn bytes(&self, field: u64) -> Option<&'a [u8]> {
        self.parts.iter().find(|(number, _)| *number == field).map(|(_, bytes)| *bytes)
    }

    fn child(&self, field: u64) -> Option<Message<'a>> {
        self.bytes(field).map(Message::parse)
    }

    fn text(&self, field: u64) -> Option<String> {
        self.bytes(field).map(|bytes| String::from_utf8(bytes.into()).unwrap())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice {
    pub tid: u64,
    pub start: u64,
    pub end: u64,
    /// Its callers and itself, outermost first.
    pub path: String,
}

#[derive(Default)]
pub struct View {
    /// In the order in which they end.
    pub slices: Vec<Slice>,
    pub marks: Vec<(u64, String)>,
}

impl View {
    pub fn of(case: &Path, options: &str) -> View {
        View::read(&written(case, &format!("timeline {options}"), "out.pftrace"))
    }

    /// Reads the file as Perfetto does: sorted by time, and otherwise in its own order.
    pub fn read(file: &[u8]) -> View {
        let (mut names, mut tids, mut events) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (_, packet) in Message::parse(file).parts {
            let packet = Message::parse(packet);
            names.extend(
                packet.child(12).and_then(|data| data.child(2)).map(|it| (it.numbers[&1], it.text(2).unwrap())),
            );
            tids.extend(packet.child(60).and_then(|track| Some((track.numbers[&1], track.child(4)?.numbers[&2]))));
            if let Some(event) = packet.child(11) {
                let name = event.numbers.get(&10).map(|id| names[id].clone()).or(event.text(23));
                events.push((packet.numbers[&8], tids[&event.numbers[&11]], event.numbers[&9], name));
            }
        }
        events.sort_by_key(|event| event.0);
        let (mut view, mut stacks) = (View::default(), BTreeMap::<u64, Vec<(u64, String)>>::new());
        for (time, tid, kind, name) in events {
            let stack = stacks.entry(tid).or_default();
            match (kind, name) {
                (1, Some(name)) => {
                    stack.push((time, stack.last().map_or(name.clone(), |it| format!("{} {name}", it.1))))
                }
                (2, None) => {
                    view.slices.push(stack.pop().map(|(start, path)| Slice { tid, start, end: time, path }).unwrap())
                }
                (3, Some(name)) => view.marks.push((time, name)),
                other => panic!("{other:?}"),
            }
        }
        assert!(stacks.values().all(Vec::is_empty), "a slice never ends");
        view
    }

    pub fn named(&self, name: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.name() == name).collect()
    }

    pub fn paths(&self) -> Vec<&str> {
        self.slices.iter().map(|slice| slice.path.as_str()).collect()
    }

    pub fn marks(&self) -> Vec<&str> {
        self.marks.iter().map(|(_, name)| name.as_str()).collect()
    }
}

impl Slice {
    pub fn name(&self) -> &str {
        self.path.rsplit(' ').next().unwrap()
    }

    pub fn duration(&self) -> u64 {
        self.end - self.start
    }
}
