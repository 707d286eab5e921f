//! Line, function and branch coverage of the sources of some binaries.

mod branches;
mod jump_tables;
pub mod lcov;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_flow::{Kind, Offset};

use self::branches::{LineBranches, MachineBranch};
use self::jump_tables::JumpTable;
use super::binary::BinaryCounts;
use super::code::{self, StaticInstruction};
use crate::dso::{Dso, InlineScope, Line, Symbol, normal_path};

/// What ran of a function, in all its copies.
#[derive(Default)]
struct FunctionCoverage {
    /// That of its symbol, if the debug data lacks it.
    linkage_name: Option<String>,
    entries: u64,
}

/// What ran of one source file.
#[derive(Default)]
struct FileCoverage {
    /// By the line of the declaration, and the name.
    functions: BTreeMap<(u32, String), FunctionCoverage>,
    lines: BTreeMap<u32, u64>,
    branches: BTreeMap<u32, LineBranches>,
}

/// What ran of each source file.
#[derive(Default)]
pub struct Coverage {
    /// By the path that `--source-map` gives, without `.` and `..`.
    files: BTreeMap<String, FileCoverage>,
    /// How many jumps went through a table that could not be read, so that only the arms that ran are known.
    pub unread_tables: usize,
}

impl Coverage {
    /// Returns whether the binary has line tables.
    pub fn add(&mut self, dso: &Dso, counts: &BinaryCounts) -> bool {
        let mut survey = BinaryCoverage::new(dso, counts);
        let offsets = |addresses: Range<u64>| {
            let start = dso.offset_of_link_address(addresses.start)?;
            Some(start..Offset(start.0.saturating_add(addresses.end.checked_sub(addresses.start)?)))
        };
        let rows = dso.line_rows().filter_map(|(addresses, line)| Some((offsets(addresses)?, line)));
        let mut rows: Vec<_> = rows.collect();
        // Every unit that has an inline function describes the one copy that the linker kept.
        rows.sort_by_key(|(offsets, _)| offsets.start);
        let mut done = Offset(0);
        for (offsets, line) in rows {
            code::instructions(dso, offsets.start.max(done)..offsets.end).for_each(|it| survey.add(it, &line));
            done = done.max(offsets.end);
        }
        self.unread_tables += survey.add_jump_tables();
        let files = survey.finish();
        let has_lines = !files.is_empty();
        for (path, file) in files {
            let path = normal_path(&dso.source_path(&path)).to_string_lossy().into_owned();
            self.files.entry(path).or_default().merge(file);
        }
        has_lines
    }
}

impl FileCoverage {
    fn merge(&mut self, other: FileCoverage) {
        for (key, more) in other.functions {
            let function = self.functions.entry(key).or_default();
            function.entries += more.entries;
            function.linkage_name = function.linkage_name.take().or(more.linkage_name);
        }
        other.lines.into_iter().for_each(|(line, count)| *self.lines.entry(line).or_default() += count);
        other.branches.into_iter().for_each(|(line, more)| self.branches.entry(line).or_default().merge(more));
    }
}

/// One copy of a function: by its number in the debug data or, for assembly that has only lines, by its symbol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum CopyKey {
    Described(usize),
    Symbol(Option<u32>),
}

/// What is known of one copy of a function.
#[derive(Default)]
struct CopyCoverage {
    /// The file and line of its declaration, and its name.
    declaration: Option<(Arc<str>, u32, String)>,
    linkage_name: Option<String>,
    /// `None` for a part whose entries are not the function's.
    entries: Option<u64>,
    has_run: bool,
}

/// Gathers the coverage of one binary, instruction by instruction in order.
struct BinaryCoverage<'a> {
    dso: &'a Dso,
    counts: &'a BinaryCounts,
    files: BTreeMap<Arc<str>, FileCoverage>,
    /// For each line and each copy of it, the count of its most frequent instruction.
    lines: FxHashMap<(Arc<str>, u32, CopyKey), u64>,
    copies: BTreeMap<CopyKey, CopyCoverage>,
    /// Jumps whose target the instruction does not state.
    jumps: BTreeMap<Offset, Line>,
}

impl<'a> BinaryCoverage<'a> {
    fn new(dso: &'a Dso, counts: &'a BinaryCounts) -> BinaryCoverage<'a> {
        BinaryCoverage {
            dso,
            counts,
            files: BTreeMap::new(),
            lines: FxHashMap::default(),
            copies: BTreeMap::new(),
            jumps: BTreeMap::new(),
        }
    }

    fn add(&mut self, instruction: StaticInstruction, line: &Line) {
        let StaticInstruction { offset, decoded, .. } = instruction;
        let ran = self.counts.instructions.get(&offset).copied().unwrap_or_default();
        // Only the trace shows that a Thumb instruction in an `it` block is conditional.
        let is_conditional = ran.taken.is_some() || decoded.conditional && decoded.kind != Kind::Plain;
        let is_indirect = jump_tables::is_indirect_jump(&decoded);
        if (is_conditional || is_indirect)
            && let Some(line) = self.line_of_branch(offset, ran.count, line)
        {
            if is_conditional {
                let taken = ran.taken.unwrap_or(0);
                let target = decoded.target.map(|distance| Offset(offset.0.wrapping_add_signed(distance.into())));
                let ways = [(target, taken), (Some(instruction.end()), ran.count.saturating_sub(taken))];
                let branches = &mut self.files.entry(Arc::clone(&line.file)).or_default().branches;
                branches.entry(line.line).or_default().add(MachineBranch::new(self.dso, offset, ways));
            }
            self.jumps.extend(is_indirect.then_some((offset, line)));
        }
        if line.line == 0 {
            return;
        }
        let is_new_line = self.files.entry(Arc::clone(&line.file)).or_default().lines.insert(line.line, 0).is_none();
        // Scopes are slow to look up. Of code that never ran, these instructions are enough to meet every function.
        let symbol = self.dso.symbol(offset);
        if ran.count != 0 || is_new_line || symbol.is_some_and(|symbol| symbol.start == offset) {
            let copy = self.add_copies(offset, ran.count, symbol, line);
            let most = self.lines.entry((Arc::clone(&line.file), line.line, copy)).or_default();
            *most = ran.count.max(*most);
        }
    }

    /// Clang gives no line to a branch that it made of several. That goes with the declaration of its function.
    fn line_of_branch(&mut self, offset: Offset, count: u64, line: &Line) -> Option<Line> {
        if line.line != 0 {
            return Some(line.clone());
        }
        let copy = self.add_copies(offset, count, None, line);
        let (file, line, _) = self.copies.get(&copy)?.declaration.as_ref()?;
        Some(Line { file: Arc::clone(file), line: *line, discriminator: 0 })
    }

    /// Notes the copies of functions that an instruction belongs to, and returns the innermost.
    fn add_copies(&mut self, offset: Offset, count: u64, symbol: Option<&Symbol>, line: &Line) -> CopyKey {
        let scopes = code::source_scopes(self.dso, offset);
        let mut id = scopes.first().map_or(CopyKey::Symbol(symbol.map(|it| it.index)), id_of);
        let outermost = self.copies.entry(id).or_default();
        outermost.note(scopes.first(), count);
        if let Some(symbol) = symbol.filter(|symbol| symbol.start == offset && code::is_entry(self.dso, symbol)) {
            let declared = || (Arc::clone(&line.file), line.line, symbol.mangled().to_owned());
            let (.., name) = outermost.declaration.get_or_insert_with(declared);
            outermost.linkage_name = code::missing_linkage_name(symbol, name).map(Into::into);
            *outermost.entries.get_or_insert(0) += self.counts.entries.get(&offset).copied().unwrap_or(0);
        }
        for scope in scopes.iter().skip(1) {
            id = id_of(scope);
            let inlined = self.copies.entry(id).or_default();
            // Nothing marks an entry into inlined code, so its first instruction that ran stands for it.
            inlined.entries = inlined.entries.filter(|entries| *entries != 0).or(Some(count));
            inlined.note(Some(scope), count);
        }
        id
    }

    /// Returns how many tables could not be read.
    fn add_jump_tables(&mut self) -> usize {
        let (dso, jumps) = (self.dso, std::mem::take(&mut self.jumps));
        let mut tables = jump_tables::find(dso, jumps.keys().copied());
        let targets = |jump: Offset| self.counts.targets(jump);
        let read: FxHashSet<Offset> = tables.iter().flat_map(|table| table.jumps.iter().copied()).collect();
        let stays_inside = |jump: Offset, to: Offset| {
            dso.symbol(jump).zip(dso.symbol(to)).is_some_and(|(one, other)| one.index == other.index && to != one.start)
        };
        let unread =
            jumps.keys().filter(|&&jump| !read.contains(&jump) && targets(jump).any(|it| stays_inside(jump, it.0)));
        let known = tables.len();
        tables.extend(unread.map(|&jump| JumpTable { jumps: vec![jump], arms: BTreeMap::new() }));
        for table in &tables {
            let mut arms: BTreeMap<Offset, u64> = table.arms.values().map(|arm| (*arm, 0)).collect();
            for (to, count) in table.jumps.iter().flat_map(|jump| targets(*jump)) {
                *arms.entry(table.arms.get(&to).copied().unwrap_or(to)).or_default() += count;
            }
            // An interpreter has a copy of its jump after each arm. They are one branch, on a line that ran if any did.
            let with_lines =
                table.jumps.iter().filter_map(|jump| Some((targets(*jump).next().is_none(), *jump, jumps.get(jump)?)));
            if let Some((_, jump, line)) = with_lines.min_by_key(|(never_ran, ..)| *never_ran) {
                let file = self.files.entry(Arc::clone(&line.file)).or_default();
                let ways = arms.into_iter().map(|(arm, count)| (Some(arm), count));
                file.branches.entry(line.line).or_default().add(MachineBranch::new(dso, jump, ways));
            }
        }
        tables.len() - known
    }

    fn finish(mut self) -> BTreeMap<Arc<str>, FileCoverage> {
        for ((path, line, _), count) in self.lines {
            *self.files.entry(path).or_default().lines.entry(line).or_default() += count;
        }
        let mut have_run = Vec::new();
        for copy in self.copies.into_values() {
            let Some((path, line, name)) = copy.declaration else { continue };
            have_run.extend(copy.has_run.then(|| (Arc::clone(&path), (line, name.clone()))));
            let function = self.files.entry(path).or_default().functions.entry((line, name)).or_default();
            function.entries += copy.entries.unwrap_or(0);
            function.linkage_name = function.linkage_name.take().or(copy.linkage_name);
        }
        // A function that was running when the trace began has been entered all the same.
        for (path, key) in have_run {
            let function = self.files.entry(path).or_default().functions.entry(key).or_default();
            function.entries = function.entries.max(1);
        }
        // As in gcov, the line that declares a function runs when that is entered, though it may have no code.
        for file in self.files.values_mut() {
            for (&(line, _), function) in &file.functions {
                let count = file.lines.entry(line).or_default();
                *count = function.entries.max(*count);
            }
        }
        self.files
    }
}

fn id_of(scope: &InlineScope) -> CopyKey {
    CopyKey::Described(scope.copy.number)
}

impl CopyCoverage {
    fn note(&mut self, scope: Option<&InlineScope>, count: u64) {
        self.has_run |= count != 0;
        let declaration = || {
            let InlineScope { copy, line } = scope?;
            // A function may include some of its lines from another file.
            let is_home =
                |line: &&Line| copy.file_name().is_none_or(|name| line.file.rsplit(['/', '\\']).next() == Some(name));
            let file = Arc::clone(&line.as_ref().filter(is_home)?.file);
            Some((file, copy.declared_at.filter(|line| *line != 0)?, copy.name.clone()?))
        };
        self.declaration = self.declaration.take().or_else(declaration);
    }
}
