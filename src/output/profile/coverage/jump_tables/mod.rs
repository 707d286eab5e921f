//! The arms of jump tables, read from the code, since a trace shows only those that ran.
//!
//! Each function with an indirect jump is walked along its branches, with what is known of its registers. The address
//! of a table is the same on every path to its jump, so the first path to reach an instruction is the only one taken.

mod a64;
mod arm32;
#[cfg(test)]
mod tests;
mod x86;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use unspool_flow::{Instruction, Isa, Kind, Offset};

use crate::dso::{Architecture, Dso, Symbol};
use crate::output::profile::code::{self, StaticInstruction};

/// The tables of a function are read up to this many entries for each of its instructions.
const MOST_ENTRIES: u64 = 64;
/// Only this many of the latest stores and registers are remembered.
const MOST_VALUES: usize = 64;

/// A table and the jumps that go through it.
pub struct JumpTable {
    pub jumps: Vec<Offset>,
    /// By where a jump lands. They differ where the table is one of branch instructions.
    pub arms: BTreeMap<Offset, Offset>,
}

/// How an entry of a table becomes a target: it is extended, shifted left and added to a base.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TableLayout {
    /// The link-time address of the first entry.
    address: u64,
    entry_size: u8,
    is_signed: bool,
    shift: u8,
    base: u64,
    /// How many entries a check of the index allows.
    length: Option<u64>,
}

impl TableLayout {
    fn of_pointers(address: u64, entry_size: u8) -> TableLayout {
        TableLayout { address, entry_size, is_signed: false, shift: 0, base: 0, length: None }
    }
}

/// What a register or a place in memory is known to hold.
#[derive(Clone, Copy)]
enum TrackedValue {
    /// This address, perhaps with an unknown index added.
    Address(u64),
    /// A number below this.
    Index(u64),
    Entry(TableLayout),
}

/// A register by its number, or the memory at a distance from where one points.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ValuePlace {
    register: usize,
    displacement: Option<u64>,
}

impl ValuePlace {
    fn register(register: usize) -> ValuePlace {
        ValuePlace { register, displacement: None }
    }
}

/// What is known at one point of one path.
#[derive(Clone, Default)]
struct TrackedValues {
    /// The latest last.
    known: Vec<(ValuePlace, TrackedValue)>,
    /// The register that the flags compare with a number, and that number.
    compared: Option<(usize, u64)>,
    /// The register that was last put on the stack and has not changed since, and where it went.
    spilled: Option<(usize, ValuePlace)>,
}

impl TrackedValues {
    fn get(&self, place: ValuePlace) -> Option<TrackedValue> {
        self.known.iter().find(|(known, _)| *known == place).map(|(_, value)| *value)
    }

    fn set(&mut self, place: ValuePlace, value: Option<TrackedValue>) {
        self.known.retain(|(known, _)| *known != place);
        self.known.extend(value.map(|value| (place, value)));
        if self.known.len() > MOST_VALUES {
            self.known.remove(0);
        }
    }
}

pub fn is_indirect_jump(instruction: &Instruction) -> bool {
    matches!(instruction.kind, Kind::Jump | Kind::RegisterJump) && instruction.target.is_none()
}

/// The tables of the functions that hold `jumps`.
pub fn find(dso: &Dso, jumps: impl Iterator<Item = Offset>) -> Vec<JumpTable> {
    let mut parts = FxHashMap::<u32, Vec<&Symbol>>::default();
    dso.symbols().iter().for_each(|symbol| parts.entry(code::function_index(dso, symbol)).or_default().push(symbol));
    let holders: BTreeSet<_> = jumps.filter_map(|jump| Some(code::function_index(dso, dso.symbol(jump)?))).collect();
    let pointers = dso.relocated_pointers();
    let mut tables = Vec::new();
    // By address, with the jumps through it and the targets of its entries.
    let mut read = BTreeMap::<TableLayout, (BTreeSet<Offset>, Vec<Offset>)>::new();
    for (symbol, parts) in holders.into_iter().filter_map(|index| dso.function(index).zip(parts.get(&index))) {
        let code = parts.iter().flat_map(|part| code::instructions(dso, part.start..part.end));
        let instructions: BTreeMap<_, _> = code.map(|it| (it.offset, it)).collect();
        let entries_left = Cell::new(MOST_ENTRIES * instructions.len() as u64);
        let function = FunctionCode { dso, pointers: &pointers, instructions, entries_left };
        if function.is_arm32() {
            let jumps = function.instructions.values();
            tables
                .extend(jumps.filter(|it| is_indirect_jump(&it.decoded)).filter_map(|it| arm32::table(&function, it)));
            continue;
        }
        for (layout, (jumps, targets)) in function.walk(symbol.start) {
            read.entry(layout).or_insert((BTreeSet::new(), targets)).0.extend(jumps);
        }
    }
    // Nothing marks the end of a table, and the entries of the next may pass for its own.
    let starts: BTreeSet<u64> = read.keys().map(|layout| layout.address).collect();
    tables.extend(read.into_iter().map(|(layout, (jumps, mut targets))| {
        let room = starts.range(layout.address..).nth(1).map_or(u64::MAX, |next| next - layout.address);
        targets.truncate(room.div_ceil(layout.entry_size.into()).try_into().unwrap_or(usize::MAX));
        JumpTable { jumps: jumps.into_iter().collect(), arms: targets.into_iter().map(|to| (to, to)).collect() }
    }));
    tables
}

/// A function with its cold parts.
struct FunctionCode<'a> {
    dso: &'a Dso,
    pointers: &'a FxHashMap<u64, u64>,
    instructions: BTreeMap<Offset, StaticInstruction>,
    entries_left: Cell<u64>,
}

impl FunctionCode<'_> {
    fn bytes(&self, offset: Offset) -> &[u8] {
        self.dso.code().ok().and_then(|code| code.get(offset.0 as usize..)).unwrap_or_default()
    }

    /// Each table, with the jumps through it and the targets of its entries.
    fn walk(&self, entry: Offset) -> BTreeMap<TableLayout, (Vec<Offset>, Vec<Offset>)> {
        let mut tables = BTreeMap::<TableLayout, (Vec<Offset>, Vec<Offset>)>::new();
        let mut left = self.instructions.clone();
        let mut paths = VecDeque::from([(entry, TrackedValues::default())]);
        // What no branch reaches, such as a landing pad, starts with nothing known.
        while let Some((mut at, mut values)) =
            paths.pop_back().or_else(|| Some((*left.first_key_value()?.0, TrackedValues::default())))
        {
            while let Some(instruction) = left.remove(&at) {
                let (decoded, address) = (instruction.decoded, self.dso.link_address(at).unwrap_or(at.0));
                let layout = match instruction.isa {
                    Isa::A64 => a64::step(&mut values, self.bytes(at), address),
                    isa => x86::step(&mut values, isa, self.bytes(at), address),
                };
                if let Some(layout) = layout.filter(|_| is_indirect_jump(&decoded)) {
                    let (jumps, _) = tables.entry(layout).or_insert_with(|| {
                        let targets = self.targets(layout);
                        paths.extend(
                            targets.iter().collect::<BTreeSet<_>>().into_iter().map(|to| (*to, values.clone())),
                        );
                        (Vec::new(), targets)
                    });
                    jumps.push(at);
                }
                if let Some(distance) = decoded.target.filter(|_| decoded.kind == Kind::Jump) {
                    paths.push_back((Offset(at.0.wrapping_add_signed(distance.into())), values.clone()));
                }
                if !decoded.conditional && matches!(decoded.kind, Kind::Jump | Kind::RegisterJump | Kind::Return) {
                    break;
                }
                at = instruction.end();
                // If the callee never returns, what follows belongs to another path, which should get there first.
                if decoded.kind == Kind::Call {
                    paths.push_front((at, values));
                    break;
                }
            }
        }
        tables.retain(|_, (_, targets)| !targets.is_empty());
        tables
    }

    /// The target of each entry, up to the first that leads to no instruction of the function.
    fn targets(&self, layout: TableLayout) -> Vec<Offset> {
        let size = usize::from(layout.entry_size);
        let target = |index: u64| {
            let place = layout.address.wrapping_add(index * size as u64);
            let mut bytes = [0; 8];
            bytes.get_mut(..size)?.copy_from_slice(self.bytes(self.dso.offset_of_link_address(place)?).get(..size)?);
            let (stored, unused) = (u64::from_le_bytes(bytes), 64 - 8 * size as u32);
            let entry = if layout.is_signed { ((stored << unused) as i64 >> unused) as u64 } else { stored };
            let entry = self.pointers.get(&place).copied().unwrap_or(entry);
            let address = layout.base.wrapping_add(entry << layout.shift);
            let address = if self.dso.is_64_bit()? { address } else { address as u32 as u64 };
            let offset = self.dso.offset_of_link_address(address & if self.is_arm32() { !1 } else { !0 })?;
            // A case that cannot happen may lead to the very end of the function.
            let is_end = || self.instructions.range(..offset).next_back().is_some_and(|(_, it)| it.end() == offset);
            (self.instructions.contains_key(&offset) || is_end()).then_some(offset)
        };
        let most = layout.length.unwrap_or(u64::MAX).min(self.entries_left.get());
        let mut targets: Vec<_> = (0..most).map_while(target).collect();
        self.entries_left.update(|left| left - targets.len() as u64);
        // Such a case is no arm. It takes the place of a neighbour, which keeps the positions of the others.
        let is_arm = |offset: &Offset| self.instructions.contains_key(offset);
        let Some(arm) = targets.iter().copied().find(is_arm) else { return Vec::new() };
        targets.iter_mut().filter(|offset| !is_arm(offset)).for_each(|offset| *offset = arm);
        targets
    }

    fn is_arm32(&self) -> bool {
        self.dso.architecture() == Some(Architecture::Arm)
    }
}
