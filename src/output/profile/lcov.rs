//! Line, function and branch coverage in the tracefile format of lcov's geninfo(1).

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use unspool_flow::{Kind, Offset};

use super::binary::BinaryCounts;
use super::one_line;
use crate::dso::Dso;

#[derive(Default)]
struct FileCoverage {
    /// The line and the entries of each.
    functions: BTreeMap<String, (u32, u64)>,
    /// For each line and each function that has a copy of it, the count of its most frequent instruction.
    lines: BTreeMap<u32, BTreeMap<Option<u32>, u64>>,
    /// By line and offset: how often it was taken and not taken, or `None` if it never ran.
    branches: BTreeMap<(u32, Offset), Option<[u64; 2]>>,
}

pub struct Coverage(BTreeMap<Arc<str>, FileCoverage>);

/// The conditional branches of code that may never have run.
fn conditional_branches(dso: &Dso, offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
    let code = dso.code().map_or(&[][..], |code| code);
    let decode = move |offset: Offset| Some((offset, dso.isa_at(offset)?.decode(code.get(offset.0 as usize..)?)?));
    std::iter::successors(decode(offsets.start), move |(offset, it)| decode(*offset + it.length.into()))
        .take_while(move |(offset, _)| *offset < offsets.end)
        .filter(|(_, instruction)| instruction.conditional && instruction.kind != Kind::Plain)
        .map(|(offset, _)| offset)
}

impl Coverage {
    /// `None` if the binary has no line tables.
    pub fn new(dso: &Dso, counts: &BinaryCounts) -> Option<Coverage> {
        let mut files = BTreeMap::<_, FileCoverage>::new();
        for (addresses, line) in dso.line_rows().filter(|(addresses, line)| line.line != 0 && !addresses.is_empty()) {
            let Some(start) = dso.offset_of_link_address(addresses.start) else { continue };
            let offsets = start..Offset(start.0.saturating_add(addresses.end - addresses.start));
            let (file, symbol) = (files.entry(line.file).or_default(), dso.symbol(start));
            let most = file.lines.entry(line.line).or_default().entry(symbol.map(|it| it.index)).or_default();
            file.branches.extend(conditional_branches(dso, offsets.clone()).map(|at| ((line.line, at), None)));
            for (&offset, ran) in counts.instructions.range(offsets) {
                *most = ran.count.max(*most);
                let ways = ran.taken.map(|taken| [taken, ran.count.saturating_sub(taken)]);
                file.branches.extend(ways.map(|ways| ((line.line, offset), Some(ways))));
            }
        }
        for symbol in dso.symbols().iter().filter(|symbol| !symbol.mangled().contains(".cold")) {
            let Some(frame) = dso.frames(symbol.start).pop() else { continue };
            let Some((file, line)) = frame.line.and_then(|it| Some((files.get_mut(&it.file)?, it.line))) else {
                continue;
            };
            let function =
                file.functions.entry(one_line(symbol.mangled(), ',')).or_insert((frame.declared_at.unwrap_or(line), 0));
            function.1 += counts.entries.get(&symbol.start).copied().unwrap_or(0);
        }
        (!files.is_empty()).then_some(Coverage(files))
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (path, file) in &self.0 {
            writeln!(out, "TN:\nSF:{}", one_line(path, '\n'))?;
            file.write(out)?;
            writeln!(out, "end_of_record")?;
        }
        Ok(())
    }
}

impl FileCoverage {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.functions.iter().try_for_each(|(name, (line, _))| writeln!(out, "FN:{line},{name}"))?;
        self.functions.iter().try_for_each(|(name, (_, entries))| writeln!(out, "FNDA:{entries},{name}"))?;
        let entered = self.functions.values().filter(|function| function.1 != 0).count();
        writeln!(out, "FNF:{}\nFNH:{entered}", self.functions.len())?;

        let mut previous = None;
        for (&(line, _), ways) in &self.branches {
            let block = previous.filter(|(earlier, _)| *earlier == line).map_or(0, |(_, block)| block + 1);
            previous = Some((line, block));
            for way in 0..2 {
                writeln!(out, "BRDA:{line},{block},{way},{}", ways.map_or("-".into(), |ways| ways[way].to_string()))?;
            }
        }
        let gone = self.branches.values().flatten().flatten().filter(|count| **count != 0).count();
        writeln!(out, "BRF:{}\nBRH:{gone}", 2 * self.branches.len())?;

        let lines = self.lines.iter().map(|(line, copies)| (line, copies.values().sum::<u64>()));
        lines.clone().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        writeln!(out, "LF:{}\nLH:{}", self.lines.len(), lines.filter(|line| line.1 != 0).count())
    }
}
