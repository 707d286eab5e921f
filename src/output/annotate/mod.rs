//! A function's instructions among its source lines, with how often each ran and where its branches went.

mod choice;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use unspool_flow::{Address, Isa, Kind, Offset};

pub use self::choice::{hottest, named};
use super::disassembly::{Disassembler, Syntax, code_before};
use super::terminal::printable;
use crate::analysis::functions::InlineReader;
use crate::analysis::{AddrLocation, EdgeCounts, FileCounts, Function, InstructionCount, WHOLE_FILE};
use crate::decode::Session;
use crate::dso::{Dso, Line, last_word};
use crate::machine::{DsoId, Location, Version};
use crate::recording::SidebandIndex;

/// More bytes than this that did not run are folded into one row.
const LONGEST_UNFOLDED: u64 = 32;
const MOST_TARGETS: usize = 8;
/// How many forms of a patched instruction are shown.
const MOST_FORMS: usize = 4;

/// How much of a function is listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    All,
    /// What ran, and short stretches of what did not.
    Folded,
    /// Like `Folded`, but with at most this many of the instructions that ran.
    Hottest(usize),
}

pub enum ListingRow {
    /// The text is empty if the file was not found.
    Source { place: String, text: String },
    /// `branch` says how often a conditional one was taken.
    Instruction { address: u64, count: u64, text: String, branch: String },
    /// Where the indirect branch above went.
    Target(String),
    /// Stands for code that is left out.
    Fold(String),
}

pub struct Listing {
    title: String,
    pub rows: Vec<ListingRow>,
}

fn link_address(dso: &Dso, offset: Offset) -> u64 {
    dso.link_address(offset).unwrap_or(offset.0)
}

fn code_at(dso: &Dso, offset: Offset) -> &[u8] {
    dso.code().ok().and_then(|code| code.get(usize::try_from(offset.0).ok()?..)).unwrap_or_default()
}

/// Such as `main+0x1c`, or the address in its file if it has no symbol.
pub fn place_name(session: &Session, at: Location) -> String {
    let spot = AddrLocation::at(session, Some(at));
    match spot.symbol.zip(spot.symbol_offset()) {
        Some((symbol, 0)) => symbol.name().into(),
        Some((symbol, distance)) => format!("{}+{distance:#x}", symbol.name()),
        None => format!("{:#x}", link_address(session.machine.dso(at.dso), at.offset)),
    }
}

/// Such as `demo.c:44`, or `demo.c:?` for code that the compiler gave no line.
pub fn source_place(line: &Line) -> String {
    let file = line.file.rsplit(['/', '\\']).next().unwrap_or_default();
    if line.line == 0 { format!("{file}:?") } else { format!("{file}:{}", line.line) }
}

/// The instruction and its length, which is zero if the bytes are none. One that the kernel patched during the
/// recording has each of its forms, and the length of the first.
pub fn instruction_text(session: &Session, at: Location, isa: Isa, syntax: Syntax) -> (String, u64) {
    let dso = session.machine.dso(at.dso);
    let symbol_at = |address: Address| {
        let offset =
            dso.link_address(at.offset).map_or(Some(Offset(address.0)), |_| dso.offset_of_link_address(address.0))?;
        dso.symbol(offset).map(|symbol| (symbol.name(), offset - symbol.start))
    };
    let before = code_before(isa, Address(at.offset.0), |from, buffer| {
        let mut code = code_at(dso, Offset(from.0));
        code.read(buffer).unwrap_or(0)
    });
    let (address, disassembler) =
        (Address(link_address(dso, at.offset)), Disassembler { syntax, shows_addresses: true });
    let form = |code: &[u8]| {
        let mut text = Vec::new();
        let length = disassembler.write(&mut text, isa, &before, code, address, symbol_at);
        (String::from_utf8_lossy(&text).replace("+0x0 [", " ["), length as u64)
    };
    let patches = session.machine.patches(at.dso);
    let Some(Version { cell, number }) = patches.version(at.offset, SidebandIndex::END) else {
        return form(code_at(dso, at.offset));
    };
    let mut forms = Vec::new();
    for number in 0..=number {
        let bytes = patches.bytes(dso, &Version { cell: cell.clone(), number });
        let next = form(bytes.get((at.offset - cell.start) as usize..).unwrap_or_default());
        if forms.len() <= MOST_FORMS && !forms.contains(&next) {
            forms.push(next);
        }
    }
    let (first, length) = forms.remove(0);
    let later = forms.iter().zip(1..).map(|((text, _), place)| if place < MOST_FORMS { text } else { "..." });
    (later.fold(first, |all, text| format!("{all}  | patched to {text}")), length)
}

/// Only all is 100%, and only none is 0%.
fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    match percent {
        _ if part == 0 || part == whole => format!("{percent:.0}%"),
        ..0.05 => "<0.1%".into(),
        99.95.. => ">99.9%".into(),
        _ => format!("{percent:.1}%"),
    }
}

impl Listing {
    /// `None` if nothing of the function ran.
    pub fn new(
        session: &Session,
        counts: &EdgeCounts,
        function: Function,
        extent: Extent,
        syntax: Syntax,
    ) -> Option<Listing> {
        let (dso, symbol) = (function.dso?, function.symbol(session).filter(|_| !function.is_inlined()));
        let file = counts.files.get(&dso)?;
        let mut ran = file.instructions(symbol.map_or(WHOLE_FILE, |symbol| symbol.start..symbol.end));
        let reader = InlineReader::new(session);
        if let Some(reader) = reader.as_ref().filter(|_| function.is_inlined()) {
            ran.retain(|it| reader.functions_at(Location { dso, offset: it.offset }).any(|other| other == function));
        } else if symbol.is_none() {
            let mut found = (None, Offset(0)..Offset(0));
            ran.retain(|it| {
                if !found.1.contains(&it.offset) {
                    found = session.machine.dso(dso).function_with_span(it.offset);
                }
                found.0.is_none()
            });
        }
        let total: u64 = ran.iter().map(|it| it.count).sum();
        let calls = symbol
            .map(|symbol| format!(", {} calls", file.entries(session.machine.dso(dso), symbol)))
            .unwrap_or_default();
        let (name, path) = (function.name(session), session.machine.dso(dso).path());
        let place = if function.is_inlined() { "inlined in" } else { "in" };
        let title = format!("{name} {place} {path}: {total} instructions ({}){calls}", share(total, counts.total()));

        let (rows, folded) = (Vec::new(), "did not run");
        let mut lister = Lister { session, function, reader, dso, file, syntax, extent, line: None, rows, folded };
        if function.is_inlined() {
            (lister.extent, lister.folded) = (Extent::Folded, "are other code or did not run");
        } else if symbol.is_none() {
            (lister.extent, lister.folded) = (Extent::Folded, "have a symbol or did not run");
        }
        if let Extent::Hottest(most) = extent
            && ran.len() > most
        {
            ran.select_nth_unstable_by_key(most, |it| (Reverse(it.count), it.offset, it.length));
            ran.truncate(most);
            ran.sort_by_key(|it| (it.offset, it.length));
            lister.folded = "ran less or not at all";
        }
        let (first, last) = (*ran.first()?, *ran.last()?);
        let mut reached = symbol.map_or(first.offset, |symbol| symbol.start);
        for instruction in ran {
            lister.fill(reached, instruction.offset, instruction.isa);
            lister.add(instruction);
            reached = reached.max(instruction.offset + instruction.length.into());
        }
        // A last symbol without a size is taken to reach further than its segment does.
        let segments = session.machine.dso(dso).segments().iter();
        let ends = segments.filter(|it| it.executable).map(|it| Offset(it.offset.0.saturating_add(it.file_size)));
        let limit = ends.filter(|end| *end >= reached).min().unwrap_or(Offset(u64::MAX));
        lister.fill(reached, symbol.map_or(reached, |symbol| symbol.end.min(limit)), last.isa);
        Some(Listing { title, rows: lister.rows })
    }
}

struct Lister<'a> {
    session: &'a Session,
    function: Function,
    reader: Option<InlineReader<'a>>,
    dso: DsoId,
    file: &'a FileCounts,
    syntax: Syntax,
    extent: Extent,
    /// What is known of the code between the instructions that are listed as having run.
    folded: &'static str,
    line: Option<Line>,
    rows: Vec<ListingRow>,
}

impl Lister<'_> {
    /// Lists or folds the code between two instructions that ran.
    fn fill(&mut self, mut offset: Offset, end: Offset, isa: Isa) {
        let unfolds = offset < end
            && !self.function.is_inlined()
            && (self.extent == Extent::All || end - offset <= LONGEST_UNFOLDED)
            && self.file.instructions(offset..end).is_empty();
        while unfolds && offset < end {
            if let Some(end_of_data) = self.session.machine.dso(self.dso).end_of_data(offset) {
                let size = end_of_data.min(end) - offset;
                self.rows.push(ListingRow::Fold(format!("... {size} bytes of data")));
                offset = offset + size;
                continue;
            }
            let (text, length) = instruction_text(self.session, Location { dso: self.dso, offset }, isa, self.syntax);
            if length == 0 || length > end - offset {
                break;
            }
            self.push(offset, 0, text, String::new());
            offset = offset + length;
        }
        if offset < end {
            self.rows.push(ListingRow::Fold(format!("... {} bytes that {}", end - offset, self.folded)));
            self.line = None;
        }
    }

    fn add(&mut self, InstructionCount { offset, isa, is_conditional, count, .. }: InstructionCount) {
        let (text, _) = instruction_text(self.session, Location { dso: self.dso, offset }, isa, self.syntax);
        let taken = is_conditional.then(|| self.file.taken(offset));
        let branch = taken.map(|taken| format!("taken {taken} ({})", share(taken, count)));
        self.push(offset, count, text, branch.unwrap_or_default());
        let decoded = isa.decode(code_at(self.session.machine.dso(self.dso), offset));
        let branches = [Kind::Jump, Kind::Call, Kind::Return, Kind::RegisterJump, Kind::FarCall, Kind::FarReturn];
        if decoded.is_some_and(|it| it.target.is_none() && branches.contains(&it.kind)) {
            self.add_targets(offset, count);
        }
    }

    fn add_targets(&mut self, offset: Offset, count: u64) {
        let mut sums = BTreeMap::<_, u64>::new();
        for branch in self.file.branches_from(offset..offset + 1).iter().filter(|branch| branch.is_ordinary()) {
            *sums.entry(branch.to).or_default() += branch.count;
        }
        let mut targets: Vec<_> = sums.into_iter().collect();
        targets.sort_by_key(|(_, times)| Reverse(*times));
        let shown = if self.extent == Extent::All { targets.len() } else { targets.len().min(MOST_TARGETS) };
        let name = |to: Location| match to.dso == self.dso {
            true => place_name(self.session, to),
            false => format!("{} in {}", place_name(self.session, to), self.session.machine.dso(to.dso).short_name()),
        };
        let row =
            |name: String, times: u64| ListingRow::Target(format!("=> {name}: {times} ({})", share(times, count)));
        self.rows.extend(targets[..shown].iter().map(|(to, times)| row(to.map_or("[untraced]".into(), name), *times)));
        if shown < targets.len() {
            let times = targets[shown..].iter().map(|(_, times)| times).sum();
            self.rows.push(row(format!("{} more", targets.len() - shown), times));
        }
    }

    fn push(&mut self, offset: Offset, count: u64, text: String, branch: String) {
        let dso = self.session.machine.dso(self.dso);
        let is_new =
            |line: &Line| self.line.as_ref().is_none_or(|old| (old.line, &old.file) != (line.line, &line.file));
        if let Some(line) = dso.line(offset).filter(|line| line.line != 0 && is_new(line)) {
            let source = self.session.sources.line(dso, &line).unwrap_or_default();
            let at = Location { dso: self.dso, offset };
            let place = match self.reader.as_ref().and_then(|reader| reader.functions_at(at).next()) {
                Some(inner) if inner != self.function => {
                    format!("{} ({})", source_place(&line), last_word(inner.name(self.session)))
                }
                _ => source_place(&line),
            };
            self.rows.push(ListingRow::Source { place, text: source.trim().replace('\t', " ") });
            self.line = Some(line);
        }
        self.rows.push(ListingRow::Instruction { address: link_address(dso, offset), count, text, branch });
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses =
            self.rows.iter().map(|row| if let ListingRow::Instruction { address, .. } = row { *address } else { 0 });
        let width = format!("{:x}", addresses.max().unwrap_or(0)).len().max("Address".len());
        writeln!(out, "{}\n\n{:>12}  {:>width$}", printable(&self.title), "Count", "Address")?;
        for row in &self.rows {
            let line = match row {
                ListingRow::Source { place, text } => format!("{:14}{place}  {text}", ""),
                ListingRow::Instruction { address, count, text, branch } => {
                    format!("{count:12}  {address:width$x}:  {text:36}  {branch}")
                }
                ListingRow::Target(text) => format!("{:14}{:width$}     {text}", "", ""),
                ListingRow::Fold(text) => format!("{:14}{text}", ""),
            };
            writeln!(out, "{}", printable(line.trim_end()))?;
        }
        Ok(())
    }
}
