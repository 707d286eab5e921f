//! The kernel's lists of its symbols and its modules: `/proc/kallsyms` and `/proc/modules`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use memchr::memmem;
use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use crate::dso::symbols::elf_symbols::is_kernel_noise;
use crate::dso::symbols::{self, Binding, Symbol};
use crate::dso::text::{TextFile, hexadecimal, is_line_end, word};
use crate::recording::{Bytes, Files};

/// Names both the per-CPU copies of the system call entry and, in MMAP records, their mappings.
pub const ENTRY_TRAMPOLINE: &str = "__entry_SYSCALL_64_trampoline";

/// The symbols between which the linker puts a part of the kernel. A list is in order of address.
const BOUNDS: [(&str, &str); 4] =
    [("_stext", "_etext"), ("_sdata", "_edata"), ("_sinittext", "_einittext"), ("__bss_start", "__bss_stop")];

pub struct Kallsyms {
    pub path: PathBuf,
    text: TextFile,
    table: OnceLock<KallsymsTable>,
}

struct KallsymsTable {
    /// In order of address.
    entries: Vec<KallsymsEntry>,
    /// Indexes of `entries` for each module. The kernel counts as the first.
    owned_by: Vec<Vec<u32>>,
    /// The number of each module, by its name in brackets. The kernel's name is empty.
    modules: FxHashMap<Vec<u8>, u32>,
    warning: Option<String>,
}

/// One symbol. The text is shorter than 4 GiB, or else the symbols beyond that are left out.
struct KallsymsEntry {
    address: Address,
    name: Range<u32>,
    module: u32,
    binding: Binding,
}

impl KallsymsEntry {
    fn name(&self) -> Range<usize> {
        self.name.start as usize..self.name.end as usize
    }
}

/// `ADDRESS TYPE NAME [MODULE]`
struct KallsymsLine<'a> {
    address: Address,
    kind: u8,
    name: &'a [u8],
    module: &'a [u8],
}

impl<'a> KallsymsLine<'a> {
    fn parse(mut line: &'a [u8]) -> Option<KallsymsLine<'a>> {
        let address = Address(hexadecimal(word(&mut line)?)?);
        let &[kind] = word(&mut line)? else { return None };
        Some(KallsymsLine { address, kind, name: word(&mut line)?, module: line })
    }

    fn is_shown(&self) -> bool {
        let is_code_or_data = b"TWDB".contains(&self.kind.to_ascii_uppercase());
        is_code_or_data && !is_kernel_noise(self.name) && self.name != ENTRY_TRAMPOLINE.as_bytes()
    }
}

impl Kallsyms {
    pub fn bytes(&self) -> Bytes {
        self.text.0.clone()
    }

    pub fn new(path: PathBuf, text: TextFile) -> Kallsyms {
        Kallsyms { path, text, table: OnceLock::new() }
    }

    /// Finds one symbol without parsing the rest. Hidden addresses, which read as zero, are not found.
    pub fn address_of(&self, name: &str) -> Option<Address> {
        let text = self.text.body();
        let mut from = 0;
        loop {
            let at = from + memmem::find(text.get(from..)?, name.as_bytes())?;
            let start = text[..at].iter().rposition(is_line_end).map_or(0, |newline| newline + 1);
            let end = text[at..].iter().position(is_line_end).map_or(text.len(), |length| at + length);
            if let Some(line) =
                KallsymsLine::parse(text[start..end].trim_ascii()).filter(|line| line.name == name.as_bytes())
            {
                return Some(line.address).filter(|&address| address != Address(0));
            }
            from = end + 1;
        }
    }

    /// The addresses of global symbols, against which modules are linked.
    pub fn globals(&self) -> impl Iterator<Item = (&[u8], Address)> {
        let globals = self.table().entries.iter().filter(|entry| entry.binding != Binding::Local);
        globals.map(|entry| (&self.text.0[entry.name()], entry.address))
    }

    /// The symbols of `module` (such as `[ext4]`, or empty for the kernel), or of all, at the offsets from `place`.
    pub fn symbols(&self, module: Option<&str>, place: impl Fn(Address) -> Option<Offset>) -> Vec<Symbol> {
        let KallsymsTable { entries, owned_by, modules, .. } = self.table();
        let symbol = |index: usize| {
            let entry = Some(&entries[index]).filter(|entry| !entry.name.is_empty())?;
            let name = self.text.0.slice(entry.name());
            let mut symbol = Symbol::new(place(entry.address)?, self.size(entry, entries.get(index + 1)), name, false);
            symbol.binding = entry.binding;
            Some(symbol)
        };
        let owned = module.map(|name| modules.get(name.as_bytes()).map_or(&[][..], |at| &owned_by[*at as usize]));
        let mut symbols = Vec::with_capacity(owned.map_or(entries.len(), <[u32]>::len));
        match owned {
            Some(owned) => symbols.extend(owned.iter().filter_map(|index| symbol(*index as usize))),
            None => symbols.extend((0..entries.len()).filter_map(symbol)),
        }
        symbols::settle(&mut symbols);
        symbols
    }

    /// A symbol reaches to the next, but the last of a module does not reach across to another.
    fn size(&self, entry: &KallsymsEntry, next: Option<&KallsymsEntry>) -> u64 {
        let start = Offset(entry.address.0);
        let at_most = symbols::page_after(start) - start;
        match next {
            Some(next) if next.module == entry.module => next.address - entry.address,
            Some(next) => at_most.min(next.address - entry.address),
            None => at_most,
        }
    }

    /// What was wrong with the file, if it has been parsed.
    pub fn warning(&self) -> Option<String> {
        Some(format!("{}: {}", self.path.display(), self.table.get()?.warning.as_ref()?))
    }

    /// What shows that the end of the list is lost. A whole one may lack its last line end, so that shows nothing.
    /// `bounds` are those of [`BOUNDS`] that it has.
    fn sign_of_cut(&self, bounds: &[&[u8]]) -> Option<String> {
        let is_open =
            |(start, end): &&(&str, &str)| bounds.contains(&start.as_bytes()) && !bounds.contains(&end.as_bytes());
        let mut lines = self.text.body().rsplit(is_line_end).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        let is_unended = !self.text.body().last().is_some_and(is_line_end);
        let is_in_module =
            is_unended && !lines.next()?.ends_with(b"]") && lines.next().is_some_and(|it| it.ends_with(b"]"));
        let open = BOUNDS.iter().find(is_open).map(|(start, end)| format!("it has {start} but no {end}"));
        open.or_else(|| is_in_module.then(|| "its last line is not whole".into()))
    }

    fn table(&self) -> &KallsymsTable {
        self.table.get_or_init(|| {
            let text = &self.text;
            let mut entries =
                Vec::with_capacity(memchr::memchr_iter(b'\n', text.body()).count().min(text.0.len() / 8) + 1);
            let mut bounds = Vec::new();
            let mut modules = FxHashMap::from_iter([(Vec::new(), 0)]);
            let parsed = text.parse_lines("ADDRESS TYPE NAME [MODULE]", |line| {
                let line = KallsymsLine::parse(line)?;
                let is_bound =
                    |(start, end): &(&str, &str)| line.name == start.as_bytes() || line.name == end.as_bytes();
                if line.name[0] == b'_' && line.address != Address(0) && BOUNDS.iter().any(is_bound) {
                    bounds.push(line.name);
                }
                if line.is_shown() && line.address != Address(0) {
                    let binding = match line.kind {
                        b'W' => Binding::Weak,
                        b'A'..=b'Z' => Binding::Global,
                        _ => Binding::Local,
                    };
                    let (name, count) = (text.range_of(line.name), modules.len() as u32);
                    let name = u32::try_from(name.start).ok()?..u32::try_from(name.end).ok()?;
                    let known = if line.module.is_empty() { Some(0) } else { modules.get(line.module).copied() };
                    let module = known.unwrap_or_else(|| *modules.entry(line.module.to_vec()).or_insert(count));
                    entries.push(KallsymsEntry { address: line.address, binding, name, module });
                }
                Some(())
            });
            let cut = self.sign_of_cut(&bounds).map(|sign| {
                // Where the symbols at the last address end is unknown, so they only end those before.
                let end = entries.last().map(|last| last.address);
                let last = entries.iter_mut().rev().take_while(|entry| Some(entry.address) == end);
                last.for_each(|entry| entry.name.end = entry.name.start);
                format!("it is cut short ({sign}), so later names are missing; copy /proc/kallsyms again")
            });
            if !entries.is_sorted_by_key(|entry| entry.address) {
                entries.sort_by_key(|entry| entry.address);
            }
            let hidden = "it gives no addresses; copy /proc/kallsyms as root, or with kernel.kptr_restrict=0";
            let warning = cut.or(parsed.err()).or_else(|| entries.is_empty().then(|| hidden.to_owned()));
            let mut owned_by = vec![Vec::new(); modules.len()];
            entries.iter().zip(0..).for_each(|(entry, index)| owned_by[entry.module as usize].push(index));
            KallsymsTable { entries, owned_by, modules, warning }
        })
    }
}

/// The name in brackets and the addresses of each module in a copy of `/proc/modules`, and any warning.
pub fn loaded_modules(files: &Files, path: &Path) -> (Vec<(String, Range<Address>)>, Option<String>) {
    let mut modules = Vec::new();
    let Ok(text) = TextFile::read(files, path) else { return (modules, None) };
    let parsed = text.parse_lines("NAME SIZE USES USERS STATE ADDRESS", |mut line| {
        let [name, size, _, _, _, start] = [(); 6].map(|()| word(&mut line));
        let (start, size) = (hexadecimal(start?)?, str::from_utf8(size?).ok()?.parse().ok()?);
        let addresses = Address(start)..Address(start.checked_add(size)?);
        modules.extend((start != 0).then_some((format!("[{}]", str::from_utf8(name?).ok()?), addresses)));
        Some(())
    });
    (modules, parsed.err().map(|why| format!("{}: {why}", path.display())))
}
