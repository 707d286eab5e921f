//! Reads jitdump files, in which a JIT compiler logs the code that it makes.
//!
//! The format is in Linux's `tools/perf/Documentation/jitdump-specification.txt`. The file itself serves as the file
//! of code: each load has its own offset there, so new code at an old address never meets what was cached.

use std::ops::Range;
use std::path::PathBuf;

use object::{Endian, Endianness};
use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use crate::dso::dwarf::lines::Line;
use crate::dso::elf::string_at;
use crate::dso::find::search::{Finder, Root};
use crate::dso::symbols::Symbol;
use crate::recording::Bytes;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const PREFIX_SIZE: usize = 16;
const FLAG_ARCH_TIMESTAMP: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;

/// The clock of a file's timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitClock {
    Perf,
    /// The TSC, or Arm's virtual counter.
    Hardware,
}

/// From `timestamp` on, the code at `offset` of the file is at `addresses`.
#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub timestamp: u64,
    pub addresses: Range<Address>,
    pub offset: Offset,
}

struct JitFunction {
    code: Range<Offset>,
    address: Address,
    name: Range<usize>,
    /// The entries of its debug record.
    lines: Option<Range<usize>>,
}

pub struct JitDump {
    pub bytes: Bytes,
    pub path: PathBuf,
    endian: Endianness,
    pub clock: JitClock,
    /// The timestamp of the header.
    pub made: u64,
    pub placements: Vec<Placement>,
    /// In order of offset.
    functions: Vec<JitFunction>,
    pub damage: Option<String>,
}

impl JitDump {
    /// A runtime announces its file by mapping it. `None` for the path of any other mapping.
    pub fn announced_by(path: &[u8]) -> Option<&str> {
        let path = str::from_utf8(path.ends_with(b".dump").then_some(path)?).ok()?;
        let (_, id) = path.rsplit_once("/jit-")?;
        (id.starts_with(|first: char| first.is_ascii_digit()) && !id.contains('/')).then_some(path)
    }

    /// The error is a whole message.
    pub fn find(finder: &Finder, root: &Root, recorded: &str) -> Result<JitDump, String> {
        let mut places = root.resolve(recorded).into_iter().chain(finder.named_like(recorded.as_ref()));
        let remedy = "pass the folder that holds it with --search-dir";
        let path =
            places.find(|path| finder.files.exists(path)).ok_or_else(|| format!("{recorded}: not found; {remedy}"))?;
        let bytes = finder.files.map(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        JitDump::parse(path.clone(), bytes)
            .ok_or_else(|| format!("{}: not a jitdump file of version 1", path.display()))
    }

    pub fn parse(path: PathBuf, bytes: Bytes) -> Option<JitDump> {
        let has_magic = |&endian: &Endianness| JitFields { bytes: &bytes, at: 0, endian }.u32() == Some(MAGIC);
        let endian = [Endianness::Little, Endianness::Big].into_iter().find(has_magic)?;
        let mut header = JitFields { bytes: &bytes, at: 4, endian };
        let (version, size) = (header.u32()?, header.u32()? as usize);
        header.at = 24;
        let made = header.u64()?;
        let clock = if header.u64()? & FLAG_ARCH_TIMESTAMP == 0 { JitClock::Perf } else { JitClock::Hardware };
        // Some runtimes wrote 2 for the same format.
        if !(1..=2).contains(&version) || size < HEADER_SIZE {
            return None;
        }
        let (placements, functions) = (Vec::new(), Vec::new());
        let mut dump = JitDump { bytes: bytes.clone(), path, endian, clock, made, placements, functions, damage: None };
        let (mut at, mut seen) = (size, Seen::default());
        while at < bytes.len() && dump.damage.is_none() {
            match dump.read_record(&bytes, at, &mut seen) {
                Some(end) => at = end,
                None => {
                    let path = dump.path.display();
                    dump.damage =
                        Some(format!("{path}: the record at offset {at:#x} is cut or damaged; later code is lost"));
                }
            }
        }
        Some(dump)
    }

    /// Returns where the next record starts.
    fn read_record(&mut self, bytes: &[u8], at: usize, seen: &mut Seen) -> Option<usize> {
        let mut fields = JitFields { bytes, at, endian: self.endian };
        let (kind, size, timestamp) = (fields.u32()?, fields.u32()? as usize, fields.u64()?);
        let end = at.checked_add(size).filter(|_| size >= PREFIX_SIZE)?;
        fields.bytes = bytes.get(..end)?;
        let (address, size, offset) = match kind {
            CODE_LOAD => self.read_load(&mut fields, seen)?,
            CODE_MOVE => {
                let [_task, _vma, _old, address, size, index] = fields.words()?;
                let Some(code) = seen.code.get(&index) else { return Some(end) };
                (address, size.min(code.end - code.start), code.start)
            }
            CODE_DEBUG_INFO => {
                let [address, _count] = fields.words()?;
                seen.lines.insert(address, fields.at..end);
                return Some(end);
            }
            _ => return Some(end),
        };
        let addresses = Address(address)..Address(address.checked_add(size)?);
        self.placements.push(Placement { timestamp, addresses, offset });
        Some(end)
    }

    fn read_load(&mut self, fields: &mut JitFields, seen: &mut Seen) -> Option<(u64, u64, Offset)> {
        let [_task, _vma, address, size, index] = fields.words()?;
        let name = fields.string();
        // Runtimes pad either the name or the whole record. perf takes the code from the end, which is right for the
        // first kind only; padding there is all zeros.
        let at_end = fields.bytes.len().checked_sub(usize::try_from(size).ok()?).filter(|&start| start >= fields.at)?;
        let is_padded = fields.bytes[fields.at..at_end].iter().all(|&byte| byte == 0);
        let start = Offset(if is_padded { at_end } else { fields.at } as u64);
        seen.code.insert(index, start..start + size);
        let lines = seen.lines.remove(&address);
        self.functions.push(JitFunction { code: start..start + size, address: Address(address), name, lines });
        Some((address, size, start))
    }

    pub fn symbols(&self, demangle: bool) -> Vec<Symbol> {
        let symbol = |JitFunction { code, name, .. }: &JitFunction| {
            Symbol::new(code.start, code.end - code.start, self.bytes.slice(name.clone()), demangle)
        };
        self.functions.iter().map(symbol).collect()
    }

    /// The line of the last entry at or before `offset`.
    pub fn line(&self, offset: Offset) -> Option<Line> {
        let index = self.functions.partition_point(|function| function.code.start <= offset).checked_sub(1)?;
        let function = Some(&self.functions[index]).filter(|function| function.code.contains(&offset))?;
        let (entries, wanted) = (function.lines.clone()?, function.address + (offset - function.code.start));
        let mut fields = JitFields { bytes: &self.bytes[..entries.end], at: entries.start, endian: self.endian };
        let mut file = 0..0;
        let entries = std::iter::from_fn(|| {
            let (address, line, discriminator, name) = (fields.u64()?, fields.u32()?, fields.u32()?, fields.string());
            // This name stands for that of the entry before.
            if self.bytes[name.clone()] != [0xff] {
                file = name;
            }
            Some((Address(address), line, discriminator, file.clone()))
        });
        let (_, line, discriminator, file) = entries.filter(|entry| entry.0 <= wanted).max_by_key(|entry| entry.0)?;
        Some(Line { file: String::from_utf8_lossy(&self.bytes[file]).into(), line, discriminator })
    }
}

/// What later records refer to.
#[derive(Default)]
struct Seen {
    /// By code index.
    code: FxHashMap<u64, Range<Offset>>,
    /// By address. A debug record comes before its load.
    lines: FxHashMap<u64, Range<usize>>,
}

struct JitFields<'a> {
    bytes: &'a [u8],
    at: usize,
    endian: Endianness,
}

impl JitFields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let field = *self.bytes.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(field)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(self.endian.read_u32(self.take()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(self.endian.read_u64(self.take()?))
    }

    fn words<const N: usize>(&mut self) -> Option<[u64; N]> {
        let mut words = [0; N];
        for word in &mut words {
            *word = self.u64()?;
        }
        Some(words)
    }

    fn string(&mut self) -> Range<usize> {
        let range = self.at..self.at + string_at(self.bytes, self.at).len();
        self.at = range.end + 1;
        range
    }
}
