//! Mutates good inputs, and checks that what is read from them stays consistent.

use unspool_flow::Offset;
use unspool_fuzz::Random;
use unspool_testkit::elf_file::{ElfFile, FUNCTION, X86_64};
use unspool_testkit::jit_file::JitFile;

use super::text::KALLSYMS;
use super::{recorded, symfs, unwind};
use crate::dso::elf::Elf;
use crate::dso::kernel::kallsyms::Kallsyms;
use crate::dso::kernel::module;
use crate::dso::symbols::{Symbol, Symbols, elf_symbols};
use crate::dso::text::TextFile;
use crate::dso::{JitDump, Role};

fn fuzz(good: &[u8], check: impl Fn(Vec<u8>)) {
    unspool_fuzz::run(3000, |random| check(mutate(good, random)));
}

fn mutate(good: &[u8], random: &mut Random) -> Vec<u8> {
    let mut below = |bound| random.index(bound);
    // Most of an ELF file is padding.
    let near_content: Vec<_> = (0..good.len()).filter(|&at| good[at.saturating_sub(7)..=at] != [0; 8]).collect();
    let mut bytes = good.to_vec();
    for _ in 0..=below(6) {
        let start = near_content[below(near_content.len())].min(bytes.len());
        let end = (start + 1 + below(16)).min(bytes.len());
        match below(12) {
            0 => bytes.truncate(start),
            1 => _ = bytes.drain(start..end),
            2 => _ = bytes.splice(start..start, good[below(good.len())..].iter().copied().take(40)),
            3..=6 => bytes[start..end].fill([0, 0xff, b'f', b' ', b'\n'][below(5)]),
            _ => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte = below(256) as u8),
        }
    }
    bytes
}

fn check_symbols(symbols: Vec<Symbol>) {
    let table = Symbols::new(symbols);
    for symbol in table.all() {
        assert!(symbol.start <= symbol.end && symbol.name().is_empty() == symbol.mangled().is_empty());
        assert_eq!(table.find(symbol.start).unwrap().start, symbol.start);
    }
}

#[test]
fn mutated_kallsyms() {
    fuzz(KALLSYMS.as_bytes(), |bytes| {
        let list = Kallsyms::new("kallsyms".into(), TextFile(bytes.into()));
        assert!(list.address_of("_text").is_none_or(|address| address.0 != 0));
        for module in [None, Some(""), Some("[ext4]")] {
            check_symbols(list.symbols(module, |address| Some(Offset(address.0))));
        }
    });
}

#[test]
fn mutated_jitdump() {
    let good = (JitFile::new(1, true).lines(0x1000, &[(0x1000, 1, b"a.js"), (0x1002, 2, b"\xff")]))
        .load(2, 1, 0x1000, "first", &[0x90; 5])
        .moved(3, 1, 0x1000, 0x2000, 5)
        .load(4, 2, 0x1000, "_Z6secondv", &[0xc3]);
    fuzz(&good.0, |bytes| {
        let length = bytes.len() as u64;
        let Some(dump) = JitDump::parse("jit-7.dump".into(), bytes.into()) else { return };
        for placement in &dump.placements {
            assert!(placement.offset.0 + (placement.addresses.end - placement.addresses.start) <= length);
            dump.line(placement.offset + 2);
        }
        check_symbols(dump.symbols(true));
    });
}

#[test]
fn mutated_elf() {
    let good =
        (ElfFile::new(X86_64).code(".plt", 0x1000, &[1; 32]).code(".plt.got", 0x2000, b"\xff\x25\0\0\0\0\x66\x90"))
            .symbol(".plt", "_ZN1a1bEv", 0x1000, 0, FUNCTION)
            .dynamic_symbol("", "puts", 0, 0, FUNCTION)
            .relocation(".rela.plt", 0x5000, 7, 1, 0)
            .relocation(".rela.dyn", 0x2006, 6, 1, 0)
            .build_id(&[1; 8]);
    fuzz(&good.bytes(), |bytes| {
        let Ok(elf) = Elf::parse(bytes.into()) else { return };
        check_symbols(elf_symbols::of_program(&elf, None, true));
        check_symbols(module::symbols(&elf));
    });
}

#[test]
fn mutated_unwind_tables() {
    let root = tempfile::tempdir().unwrap();
    let files =
        [unwind::with_eh_frame(true), unwind::with_eh_frame(false), unwind::with_exidx(), unwind::with_gopclntab()];
    let files = files.map(|file| file.bytes());
    unspool_fuzz::run(1000, |random| {
        std::fs::write(root.path().join("app"), mutate(&files[random.index(files.len())], random)).unwrap();
        let dso = recorded(symfs(root.path()), "/app", None);
        for offset in (0x1000..0x1040).step_by(6).map(Offset) {
            let (function, span) = dso.function_with_span(offset);
            assert!(span.contains(&offset) || function.is_some_and(|symbol| symbol.start == symbol.end));
            let whole = function.and_then(|symbol| dso.whole(symbol));
            assert!(whole.is_none_or(|whole| dso.role(whole) == Role::Function));
            let _ = (dso.has_frame(offset), dso.landing_pad(offset), dso.is_landing_pad(offset), dso.line(offset));
        }
    });
}
