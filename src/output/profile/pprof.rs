//! Call stacks as a gzipped `perftools.profiles.Profile`. The field numbers are those of pprof's `profile.proto`.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::stacks::{Measure, ProfileStacks};
use crate::analysis::Numbering;

const MEASURES: [(Measure, &str, &str); 4] = [
    (Measure::Instructions, "instructions", "count"),
    (Measure::Calls, "calls", "count"),
    (Measure::Time, "time", "nanoseconds"),
    (Measure::Cycles, "cycles", "count"),
];

/// A part of the profile. Parts that follow each other add up, so each is written when it is made.
#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<PprofSample>,
    #[prost(message, repeated, tag = 3)]
    mappings: Vec<PprofMapping>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<PprofLocation>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<PprofFunction>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 14)]
    default_sample_type: u64,
}

/// The name and unit of a measure. A `Label` has the same fields: its key and its text.
#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

/// One call stack and its weights.
#[derive(Message)]
struct PprofSample {
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<ValueType>,
}

/// A file. With `has_functions`, pprof does not look for it.
#[derive(Message)]
struct PprofMapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 5)]
    filename: u64,
    #[prost(uint64, tag = 6)]
    build_id: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

/// A frame.
#[derive(Message)]
struct PprofLocation {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<PprofLine>,
}

/// A line of a function.
#[derive(Message)]
struct PprofLine {
    #[prost(uint64, tag = 1)]
    function: u64,
    #[prost(uint64, tag = 2)]
    line: u64,
}

/// A function and where it starts in the source.
#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 3)]
    system_name: u64,
    #[prost(uint64, tag = 4)]
    filename: u64,
    #[prost(uint64, tag = 5)]
    start_line: u64,
}

struct PprofWriter<W> {
    out: W,
    strings: Numbering<String>,
}

impl<W: Write> PprofWriter<W> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.number(text.into()).into()
    }

    fn part(&mut self, part: PprofProfile) -> io::Result<()> {
        self.out.write_all(&part.encode_to_vec())
    }

    /// A frame has a function and a location, both with its number plus one as their ID.
    fn frames(&mut self, stacks: &ProfileStacks) -> io::Result<()> {
        let mut files = Numbering::default();
        for (frame, id) in stacks.frames.values.iter().zip(1..).filter(|(frame, _)| !frame.mangled.is_empty()) {
            let (source, line) = frame.source.as_ref().map_or(("", 0), |(path, line)| (path, u64::from(*line)));
            let [name, system_name, filename] = [&frame.name, &frame.mangled, source].map(|text| self.string(text));
            let mapping = frame.file.clone().map_or(0, |file| u64::from(files.number(file)) + 1);
            self.part(PprofProfile {
                functions: vec![PprofFunction { id, name, system_name, filename, start_line: line }],
                locations: vec![PprofLocation { id, mapping, lines: vec![PprofLine { function: id, line }] }],
                ..Default::default()
            })?;
        }
        for (file, id) in files.values.iter().zip(1..) {
            let filename = self.string(&file.path);
            let build_id = self.string(&file.build_id.map(|it| it.to_string()).unwrap_or_default());
            let mappings = vec![PprofMapping { id, filename, build_id, has_functions: true }];
            self.part(PprofProfile { mappings, ..Default::default() })?;
        }
        Ok(())
    }

    fn samples(&mut self, stacks: &ProfileStacks, default: Measure) -> io::Result<()> {
        let measures: Vec<_> = MEASURES.into_iter().filter(|(measure, ..)| measure.of(&stacks.total) != 0).collect();
        for (measure, name, unit) in &measures {
            let unit = if *measure == Measure::Time && stacks.is_in_ticks { &"ticks" } else { unit };
            let [name, unit] = [name, unit].map(|text| self.string(text));
            let (sample_types, default_sample_type) =
                (vec![ValueType { name, unit }], if *measure == default { name } else { 0 });
            self.part(PprofProfile { sample_types, default_sample_type, ..Default::default() })?;
        }
        let key = self.string("comm");
        for (stack, weight) in stacks.iter() {
            let Some((&comm, frames)) = stack.split_last() else { continue };
            let locations: Vec<_> = frames.iter().map(|frame| u64::from(*frame) + 1).collect();
            let values: Vec<_> = measures.iter().map(|(measure, ..)| measure.of(weight)).collect();
            let labels = vec![ValueType { name: key, unit: self.string(&stacks.frames.values[comm as usize].name) }];
            self.part(PprofProfile { samples: vec![PprofSample { locations, values, labels }], ..Default::default() })?;
        }
        Ok(())
    }
}

pub fn write(out: &mut impl Write, stacks: &ProfileStacks, default: Measure) -> io::Result<()> {
    let mut writer =
        PprofWriter { out: BufWriter::new(GzEncoder::new(out, Compression::fast())), strings: Numbering::default() };
    // The format wants the empty string first.
    writer.string("");
    writer.frames(stacks)?;
    writer.samples(stacks, default)?;
    let strings = std::mem::take(&mut writer.strings.values);
    writer.part(PprofProfile { strings, ..Default::default() })?;
    writer.out.into_inner()?.finish().map(drop)
}
