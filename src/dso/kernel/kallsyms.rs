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
    /// Indexes of `entries` for each module, by its name in brackets. The kernel's name is empty.
    owned_by: FxHashMap<Vec<u8>, Vec<usize>>,
    warning: Option<String>,
}

struct KallsymsEntry {
    address: Address,
    binding: Binding,
    name: Range<usize>,
    module: Range<usize>,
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
        globals.map(|entry| (&self.text.0[entry.name.clone()], entry.address))
    }

    /// The symbols of `module` (such as `[ext4]`, or empty for the kernel), or of all, at the offsets from `place`.
    pub fn symbols(&self, module: Option<&str>, place: impl Fn(Address) -> Option<Offset>) -> Vec<Symbol> {
        let KallsymsTable { entries, owned_by, .. } = self.table();
        let symbol = |index: usize| {
            let entry = Some(&entries[index]).filter(|entry| !entry.name.is_empty())?;
            let name = self.text.0.slice(entry.name.clone());
            let mut symbol = Symbol::new(place(entry.address)?, self.size(entry, entries.get(index + 1)), name, false);
            symbol.binding = entry.binding;
            Some(symbol)
        };
        let mut symbols = match module {
            Some(module) => owned_by.get(module.as_bytes()).into_iter().flatten().copied().filter_map(symbol).collect(),
            None => (0..entries.len()).filter_map(symbol).collect(),
        };
        symbols::settle(&mut symbols);
        symbols
    }

    /// A symbol reaches to the next, but the last of a module does not reach across to another.
    fn size(&self, entry: &KallsymsEntry, next: Option<&KallsymsEntry>) -> u64 {
        let start = Offset(entry.address.0);
        let at_most = symbols::page_after(start) - start;
        match next {
            Some(next) if self.text.0[next.module.clone()] == self.text.0[entry.module.clone()] => {
                next.address - entry.address
            }
            Some(next) => at_most.min(next.address - entry.address),
            None => at_most,
        }
    }

    /// What was wrong with the file, if it has been parsed.
    pub fn warning(&self) -> Option<String> {
        Some(format!("{}: {}", self.path.display(), self.table.get()?.warning.as_ref()?))
    }

    /// What shows that the end of the list is lost. A whole one may lack its last line end, so that shows nothing.
    fn sign_of_cut(&self) -> Option<String> {
        let is_open = |(start, end): &&(&str, &str)| self.address_of(start).is_some() && self.address_of(end).is_none();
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
            let mut entries = Vec::new();
            let parsed = text.parse_lines("ADDRESS TYPE NAME [MODULE]", |line| {
                let line = KallsymsLine::parse(line)?;
                if line.is_shown() && line.address != Address(0) {
                    let binding = match line.kind {
                        b'W' => Binding::Weak,
                        b'A'..=b'Z' => Binding::Global,
                        _ => Binding::Local,
                    };
                    let (name, module) = (text.range_of(line.name), text.range_of(line.module));
                    entries.push(KallsymsEntry { address: line.address, binding, name, module });
                }
                Some(())
            });
            let cut = self.sign_of_cut().map(|sign| {
                // Where the symbols at the last address end is unknown, so they only end those before.
                let end = entries.last().map(|last| last.address);
                let last = entries.iter_mut().rev().take_while(|entry| Some(entry.address) == end);
                last.for_each(|entry| entry.name.end = entry.name.start);
                format!("it is cut short ({sign}), so later names are missing; copy /proc/kallsyms again")
            });
            entries.sort_by_key(|entry| entry.address);
            let hidden = "it gives no addresses; copy /proc/kallsyms as root, or with kernel.kptr_restrict=0";
            let warning = cut.or(parsed.err()).or_else(|| entries.is_empty().then(|| hidden.to_owned()));
            KallsymsTable { owned_by: group_by_module(text, &entries), entries, warning }
        })
    }
}

fn group_by_module(text: &TextFile, entries: &[KallsymsEntry]) -> FxHashMap<Vec<u8>, Vec<usize>> {
    let mut groups: FxHashMap<&[u8], Vec<usize>> = FxHashMap::default();
    for (index, entry) in entries.iter().enumerate() {
        groups.entry(&text.0[entry.module.clone()]).or_default().push(index);
    }
    groups.into_iter().map(|(module, indexes)| (module.to_vec(), indexes)).collect()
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
