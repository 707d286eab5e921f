//! The files of a recording's `truth` folder, which the plugin writes and the judge reads.
//!
//! A stream is an AUX buffer's owner: a CPU or, with `--per-thread`, a thread.
//!
//! * `path.STREAM`: a little-endian 64-bit address for each traced instruction. A word `1 << 62 | TID` names the thread
//!   of those that follow.
//! * `stacks.STREAM`: for every 1,000th instruction, a line with its thread, time and address, and its chain.
//! * `frames`: three words for each [`FrameEvent`] of any thread, in the order of time.
//! * `about`: the [`Traits`] that hold, by name.

use crate::common::files;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// A chain is written for every so many instructions of a stream, as `--itrace=i1000ig` samples them.
pub const CHAIN_PERIOD: u64 = 1000;
const THREAD_MARK: u64 = 1 << 62;

/// An instruction that ran.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct Executed {
    pub tid: u32,
    pub address: u64,
}

/// A part of a true call chain, which runs from the innermost frame outwards.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Link {
    Return(u64),
    /// That of a call to just beyond itself, as in a retpoline. A decoder may take it for no call.
    Optional(u64),
    /// The frames beyond lie on another stack, or are being replaced by exec. A decoder may end the chain here.
    Boundary,
}

impl std::fmt::Display for Link {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Link::Return(address) => write!(out, "{address:x}"),
            Link::Optional(address) => write!(out, "?{address:x}"),
            Link::Boundary => write!(out, "|"),
        }
    }
}

impl Link {
    fn parse(word: &str) -> Option<Link> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        match word.strip_prefix('?') {
            Some(digits) => hex(digits).map(Link::Optional),
            None if word == "|" => Some(Link::Boundary),
            None => hex(word).map(Link::Return),
        }
    }
}

/// What can happen to the frame of a traced call or signal.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FrameChange {
    /// It begins, at the event's target.
    Open,
    /// It jumps to the target with its return address on top of the stack, as a tail call does.
    Jump,
    /// It returns, or `longjmp` or an exception removes it.
    Exit,
    /// Its thread leaves it behind on a borrowed stack. A decoder may or may not call that an exit.
    Abandon,
    /// It ends while nothing is traced, or by exec.
    Cut,
}

/// A change to a frame. Frames are numbered as they open.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FrameEvent {
    pub change: FrameChange,
    pub frame: u64,
    pub target: u64,
    /// In nanoseconds.
    pub time: u64,
}

/// What the judge must know of how a recording was made.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub coresight: bool,
    pub per_thread: bool,
    /// The trace states the time at nearly every branch.
    pub fine_clock: bool,
}

const TRAIT_NAMES: [&str; 3] = ["coresight", "per-thread", "fine-clock"];

/// The files of one stream.
struct StreamWriter {
    number: u32,
    path: BufWriter<File>,
    stacks: BufWriter<File>,
    count: u64,
    tid: Option<u32>,
}

/// Writes the truth of one recording.
pub struct TruthWriter {
    folder: PathBuf,
    streams: Vec<StreamWriter>,
    frames: BufWriter<File>,
}

impl TruthWriter {
    /// Replaces the truth of any earlier recording in `folder`.
    pub fn create(folder: &Path, traits: Traits) -> Result<TruthWriter> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        let values = [traits.coresight, traits.per_thread, traits.fine_clock];
        let names = TRAIT_NAMES.iter().zip(values).filter(|(_, holds)| *holds).map(|(name, _)| format!("{name}\n"));
        files::write(&folder.join("about"), names.collect::<String>())?;
        Ok(TruthWriter { folder: folder.into(), streams: Vec::new(), frames: files::create(&folder.join("frames"))? })
    }

    /// The index of the stream with this number.
    pub fn stream(&mut self, number: u32) -> Result<usize> {
        if let Some(index) = self.streams.iter().position(|stream| stream.number == number) {
            return Ok(index);
        }
        let create = |kind| files::create(&self.folder.join(format!("{kind}.{number}")));
        let (path, stacks) = (create("path")?, create("stacks")?);
        self.streams.push(StreamWriter { number, path, stacks, count: 0, tid: None });
        Ok(self.streams.len() - 1)
    }

    /// Whether the stream's next instruction is one of those with a chain.
    pub fn wants_chain(&self, stream: usize) -> bool {
        (self.streams[stream].count + 1).is_multiple_of(CHAIN_PERIOD)
    }

    /// `chain` is as it was before the instruction ran.
    pub fn executed(&mut self, stream: usize, insn: Executed, time: u64, chain: &[Link]) -> std::io::Result<()> {
        let wants_chain = self.wants_chain(stream);
        let stream = &mut self.streams[stream];
        stream.count += 1;
        if stream.tid.replace(insn.tid) != Some(insn.tid) {
            stream.path.write_all(&(THREAD_MARK | u64::from(insn.tid)).to_le_bytes())?;
        }
        if wants_chain {
            let links: String = chain.iter().map(|link| format!(" {link}")).collect();
            writeln!(stream.stacks, "{} {time} {:x}{links}", insn.tid, insn.address)?;
        }
        stream.path.write_all(&insn.address.to_le_bytes())
    }

    pub fn frame_event(&mut self, event: FrameEvent) -> std::io::Result<()> {
        let words = [event.frame << 8 | event.change as u64, event.target, event.time];
        self.frames.write_all(words.map(u64::to_le_bytes).as_flattened())
    }

    pub fn finish(mut self) -> std::io::Result<()> {
        let streams = self.streams.iter_mut().flat_map(|stream| [&mut stream.path, &mut stream.stacks]);
        streams.chain([&mut self.frames]).try_for_each(Write::flush)
    }
}

/// A sampled instruction with its true chain.
pub struct TrueChain {
    pub insn: Executed,
    pub links: Vec<Link>,
}

/// Reads the truth of one recording.
pub struct TruthReader {
    folder: PathBuf,
    pub traits: Traits,
}

impl TruthReader {
    pub fn open(recording: &Path) -> Result<TruthReader> {
        let folder = recording.join("truth");
        let about = files::read_text(&folder.join("about"))?;
        let [coresight, per_thread, fine_clock] = TRAIT_NAMES.map(|name| about.lines().any(|line| line == name));
        Ok(TruthReader { folder, traits: Traits { coresight, per_thread, fine_clock } })
    }

    /// Each stream's file of one kind.
    fn files(&self, prefix: &str) -> Result<BTreeMap<u32, PathBuf>> {
        let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok();
        let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        Ok(paths.filter_map(|path| Some((number(&path)?, path))).collect())
    }

    pub fn paths(&self) -> Result<BTreeMap<u32, Vec<Executed>>> {
        let read = |(stream, path): (u32, PathBuf)| {
            let (mut steps, mut tid) = (Vec::new(), 0);
            for word in files::read(&path)?.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)) {
                match word >> 62 {
                    1 => tid = word as u32,
                    _ => steps.push(Executed { tid, address: word }),
                }
            }
            Ok((stream, steps))
        };
        self.files("path.")?.into_iter().map(read).collect()
    }

    pub fn chains(&self) -> Result<BTreeMap<u32, Vec<TrueChain>>> {
        let parse = |line: &str| {
            let mut words = line.split(' ');
            let (tid, address) = (words.next()?.parse().ok()?, u64::from_str_radix(words.nth(1)?, 16).ok()?);
            Some(TrueChain { insn: Executed { tid, address }, links: words.map(Link::parse).collect::<Option<_>>()? })
        };
        let read = |(stream, path): (u32, PathBuf)| {
            let chains: Option<_> = files::read_text(&path)?.lines().map(parse).collect();
            Ok((stream, chains.with_context(|| format!("{} is damaged", path.display()))?))
        };
        self.files("stacks.")?.into_iter().map(read).collect()
    }

    pub fn frame_events(&self) -> Result<Vec<FrameEvent>> {
        use FrameChange::{Abandon, Cut, Exit, Jump, Open};
        let bytes = files::read(&self.folder.join("frames"))?;
        let event = |words: &[[u8; 8]; 3]| {
            let [head, target, time] = words.map(u64::from_le_bytes);
            let change = *[Open, Jump, Exit, Abandon, Cut].get(usize::from(head as u8))?;
            Some(FrameEvent { change, frame: head >> 8, target, time })
        };
        bytes.as_chunks().0.as_chunks().0.iter().map(event).collect::<Option<_>>().context("truth/frames is damaged")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_judge_reads_what_the_plugin_wrote() -> Result<()> {
        let recording = tempfile::tempdir()?;
        let traits = Traits { per_thread: true, ..Traits::default() };
        let mut writer = TruthWriter::create(&recording.path().join("truth"), traits)?;
        let stream = writer.stream(7)?;
        let links = [Link::Optional(0x10), Link::Return(u64::MAX), Link::Boundary];
        let path: Vec<_> = (0..1500).map(|n| Executed { tid: n / 600, address: !u64::from(n) }).collect();
        path.iter().try_for_each(|insn| writer.executed(stream, *insn, 5, &links))?;
        let event = FrameEvent { change: FrameChange::Abandon, frame: 300, target: 2, time: 3 };
        writer.frame_event(event)?;
        writer.finish()?;

        let reader = TruthReader::open(recording.path())?;
        assert!(reader.traits.per_thread && !reader.traits.coresight);
        assert_eq!(reader.paths()?[&7], path);
        let chains = &reader.chains()?[&7];
        assert_eq!((chains.len(), chains[0].insn, chains[0].links.as_slice()), (1, path[999], links.as_slice()));
        assert_eq!(reader.frame_events()?, [event]);
        Ok(())
    }
}
