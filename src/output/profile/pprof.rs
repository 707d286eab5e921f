//! Call stacks as a gzipped `perftools.profiles.Profile`. The field numbers are those of pprof's `profile.proto`.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{bytes, uint64};

use super::stacks::{Measure, Stacks};
use crate::analysis::Numbering;

const SAMPLE_TYPE: u32 = 1;
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING_TABLE: u32 = 6;
const DEFAULT_SAMPLE_TYPE: u32 = 14;

const MEASURES: [(Measure, &str, &str); 4] = [
    (Measure::Instructions, "instructions", "count"),
    (Measure::Calls, "calls", "count"),
    (Measure::Time, "time", "nanoseconds"),
    (Measure::Cycles, "cycles", "count"),
];

/// A message whose fields are all numbers.
fn numbers(fields: &[(u32, u64)]) -> Vec<u8> {
    let mut message = Vec::new();
    fields.iter().for_each(|(tag, value)| uint64::encode(*tag, value, &mut message));
    message
}

struct PprofWriter<W> {
    out: W,
    strings: Numbering<String>,
}

impl<W: Write> PprofWriter<W> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.number(text.into()).into()
    }

    fn field(&mut self, tag: u32, message: Vec<u8>) -> io::Result<()> {
        let mut field = Vec::new();
        bytes::encode(tag, &message, &mut field);
        self.out.write_all(&field)
    }

    /// A frame has a function and a location, both with its number plus one as their ID.
    fn frames(&mut self, stacks: &Stacks) -> io::Result<()> {
        let mut files = Numbering::default();
        for (frame, id) in stacks.frames.values.iter().zip(1..).filter(|(frame, _)| !frame.mangled.is_empty()) {
            let (source, line) = frame.source.as_ref().map_or(("", 0), |(path, line)| (path, u64::from(*line)));
            let [name, system_name, filename] = [&frame.name, &frame.mangled, source].map(|text| self.string(text));
            self.field(FUNCTION, numbers(&[(1, id), (2, name), (3, system_name), (4, filename), (5, line)]))?;
            let mapping = frame.file.clone().map_or(0, |file| u64::from(files.number(file)) + 1);
            let mut location = numbers(&[(1, id), (2, mapping)]);
            bytes::encode(4, &numbers(&[(1, id), (2, line)]), &mut location);
            self.field(LOCATION, location)?;
        }
        for (file, id) in files.values.iter().zip(1..) {
            let filename = self.string(&file.path);
            let build_id = self.string(&file.build_id.map(|it| it.to_string()).unwrap_or_default());
            // The last says that it has functions, so that pprof does not look for the file.
            self.field(MAPPING, numbers(&[(1, id), (5, filename), (6, build_id), (7, 1)]))?;
        }
        Ok(())
    }

    fn samples(&mut self, stacks: &Stacks, default: Measure) -> io::Result<()> {
        let measures: Vec<_> = MEASURES.into_iter().filter(|(measure, ..)| measure.of(&stacks.total) != 0).collect();
        for (measure, name, unit) in &measures {
            let [name, unit] = [name, unit].map(|text| self.string(text));
            self.field(SAMPLE_TYPE, numbers(&[(1, name), (2, unit)]))?;
            if *measure == default {
                self.out.write_all(&numbers(&[(DEFAULT_SAMPLE_TYPE, name)]))?;
            }
        }
        let key = self.string("comm");
        for (stack, weight) in stacks.iter() {
            let Some((&comm, frames)) = stack.split_last() else { continue };
            let locations: Vec<_> = frames.iter().map(|frame| u64::from(*frame) + 1).collect();
            let values: Vec<_> = measures.iter().map(|(measure, ..)| measure.of(weight)).collect();
            let label = numbers(&[(1, key), (2, self.string(&stacks.frames.values[comm as usize].name))]);
            let mut sample = Vec::new();
            uint64::encode_packed(1, &locations, &mut sample);
            uint64::encode_packed(2, &values, &mut sample);
            bytes::encode(3, &label, &mut sample);
            self.field(SAMPLE, sample)?;
        }
        Ok(())
    }
}

pub fn write(out: &mut impl Write, stacks: &Stacks, default: Measure) -> io::Result<()> {
    let mut writer =
        PprofWriter { out: BufWriter::new(GzEncoder::new(out, Compression::fast())), strings: Numbering::default() };
    // The format wants the empty string first.
    writer.string("");
    writer.frames(stacks)?;
    writer.samples(stacks, default)?;
    std::mem::take(&mut writer.strings.values)
        .into_iter()
        .try_for_each(|text| writer.field(STRING_TABLE, text.into()))?;
    writer.out.into_inner()?.finish().map(drop)
}
