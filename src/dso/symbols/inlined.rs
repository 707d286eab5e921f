//! Symbols for functions that are inlined, so that they can be counted and named like any other.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_flow::{Isa, Offset};

use super::{Symbol, SymbolKind};
use crate::dso::dwarf::lines::inlined::InlinedCode;
use crate::dso::{Dso, InlineScope};

/// Indexes from here on are those of inlined functions.
pub const FIRST_INLINED: u32 = 1 << 31;

/// All copies of one function in one file. Its symbol has no code of its own.
pub struct InlinedFunction {
    pub symbol: Symbol,
    /// The path of the file that declares it, and the line.
    pub declared: (Option<String>, Option<u32>),
}

/// What has been read of one file's inlined code.
#[derive(Default)]
pub struct InlinedFunctions {
    /// By the start of each range of a function, with its end.
    code: Mutex<BTreeMap<u64, (u64, Arc<InlinedCode>)>>,
    functions: boxcar::Vec<InlinedFunction>,
    /// The place in `functions` of each index.
    places: Mutex<FxHashMap<u32, usize>>,
}

impl Dso {
    /// The copies in the function that holds `offset`, if debug data knows that.
    pub fn inlined_code(&self, offset: Offset) -> Option<Arc<InlinedCode>> {
        let (lines, address) = (self.lines()?, self.link_address(offset)?);
        let mut known = self.inlined.code.lock();
        if let Some((_, (_, code))) = known.range(..=address).next_back().filter(|(_, (end, _))| address < *end) {
            return Some(Arc::clone(code));
        }
        let mut code = lines.inlined_code(address)?;
        code.skip_padding(|address| self.padding_at(self.offset_of_link_address(address)?));
        let code = Arc::new(code);
        known.extend(code.ranges.iter().map(|range| (range.start, (range.end, Arc::clone(&code)))));
        Some(code)
    }

    /// The length of the instruction there, if it is a no-op with which compilers align x86 or A64 code.
    fn padding_at(&self, offset: Offset) -> Option<u64> {
        let code = self.code().ok()?.get(usize::try_from(offset.0).ok()?..)?;
        let prefixes = code.iter().take(Isa::LONGEST).take_while(|byte| matches!(byte, 0x66 | 0x2e)).count();
        let is_x86 = match code[prefixes..] {
            [0x90, ..] | [0x0f, 0x1f, ..] => true,
            [0x1f, 0x20, 0x03, 0xd5, ..] if prefixes == 0 => false,
            _ => return None,
        };
        Some(self.isa_at(offset).filter(|isa| isa.is_x86() == is_x86)?.decode(code)?.length.into())
    }

    /// For each copy that holds `offset`, outermost first, the index of its function.
    pub fn inlined_calls(&self, offset: Offset) -> Vec<u32> {
        let index = |InlineScope { copy, .. }: &InlineScope| {
            let name = copy.name.as_deref().unwrap_or("??");
            // GCC gives a lambda no linkage name, so only its place tells it from the others.
            let scope = match copy.file_name().zip(copy.declared_at) {
                _ if !self.finder.search.demangle => String::new(),
                Some((file, line)) if name.starts_with("operator()") => {
                    format!("{}{{{file}:{line}}}::", copy.qualifier)
                }
                _ => copy.qualifier.clone(),
            };
            self.index_of_inlined(&(scope + name), (copy.declared_in.clone(), copy.declared_at))
        };
        self.scopes(offset).iter().skip(1).map(index).collect()
    }

    /// It is a hash, since outputs are ordered by it and workers meet functions in any order.
    fn index_of_inlined(&self, name: &str, declared: (Option<String>, Option<u32>)) -> u32 {
        let InlinedFunctions { functions, places, .. } = &self.inlined;
        let (mut places, mut index) =
            (places.lock(), (FxBuildHasher.hash_one((name, &declared)) >> 32) as u32 | FIRST_INLINED);
        while let Some(known) = places.get(&index).map(|place| &functions[*place]) {
            if known.symbol.raw() == name.as_bytes() && known.declared == declared {
                return index;
            }
            index = index.wrapping_add(1) | FIRST_INLINED;
        }
        let mut symbol = Symbol::new(Offset(0), 0, name.as_bytes().to_vec().into(), self.finder.search.demangle);
        (symbol.index, symbol.kind) = (index, SymbolKind::Inlined);
        places.insert(index, functions.push(InlinedFunction { symbol, declared }));
        index
    }

    /// Those that have been met so far, in no order.
    pub fn inlined_functions(&self) -> impl Iterator<Item = &Symbol> {
        self.inlined.functions.iter().map(|(_, function)| &function.symbol)
    }

    /// The file and line at which a function starts in the source.
    pub fn source_of(&self, symbol: &Symbol) -> Option<(String, u32)> {
        match self.inlined_function(symbol.index) {
            Some(InlinedFunction { declared: (file, line), .. }) => Some((self.source_path(file.as_ref()?), (*line)?)),
            None => self.frames(symbol.start).pop()?.line.map(|line| (self.source_path(&line.file), line.line)),
        }
    }

    pub fn inlined_function(&self, index: u32) -> Option<&InlinedFunction> {
        Some(&self.inlined.functions[*self.inlined.places.lock().get(&index)?])
    }
}
