//! The names that perf gives to the addresses of a file.

use tempfile::tempdir;
use unspool_flow::Offset;
use unspool_testkit::elf_file::{
    AARCH64, ARM, ElfFile, FUNCTION, I386, LABEL, LOCAL_FUNCTION, LOCAL_LABEL, RESOLVER, WEAK_FUNCTION, X86_64,
};

use super::unwind::{with_gopclntab, words};
use super::{listing, recorded, symfs};
use crate::dso::symbols::demangle::demangle;
use crate::dso::{Dso, Search};

pub fn load(file: ElfFile, demangle: bool) -> Dso {
    let root = tempdir().unwrap();
    file.write(root.path().join("app"));
    let dso = recorded(Search { demangle, ..symfs(root.path()) }, "/app", None);
    dso.code().unwrap();
    dso
}

fn text(machine: u16) -> ElfFile {
    ElfFile::new(machine).code(".text", 0x1000, &[0; 0x100])
}

#[test]
fn the_best_alias_wins_in_either_order() {
    let pairs = [
        (("typed", LOCAL_FUNCTION), ("label_name", LABEL)),
        (("local", LOCAL_FUNCTION), ("weak_name", WEAK_FUNCTION)),
        (("__global", FUNCTION), ("local_name", LOCAL_FUNCTION)),
        (("_one", FUNCTION), ("__two_underscores", FUNCTION)),
        (("longer", FUNCTION), ("short", FUNCTION)),
        (("sys_read", FUNCTION), ("SyS_read", FUNCTION)),
    ];
    for (better, worse) in pairs {
        for order in [[better, worse], [worse, better]] {
            let file =
                order.iter().fold(text(X86_64), |file, (name, info)| file.symbol(".text", name, 0x1000, 8, *info));
            assert_eq!(listing(&load(file, true)), [format!("0x1000..0x1008 {}", better.0)]);
        }
    }
}

#[test]
fn sizes_are_fixed_before_aliases_are_chosen() {
    let file = (text(X86_64).symbol(".text", "the_better_name", 0x1000, 0, FUNCTION))
        .symbol(".text", "_last", 0x1000, 0, LOCAL_LABEL)
        .symbol(".text", "end", 0x1040, 0, FUNCTION)
        .dynamic_symbol(".text", "exported", 0x1080, 4, FUNCTION);
    assert_eq!(listing(&load(file, true)), ["0x1000..0x1040 _last", "0x1040..0x3000 end", "0x1080..0x1084 exported"]);
}

#[test]
fn an_address_belongs_to_the_innermost_symbol() {
    let file =
        text(X86_64).symbol(".text", "outer", 0x1010, 0x40, FUNCTION).symbol(".text", "inner", 0x1020, 8, FUNCTION);
    let dso = load(file, true);
    let names =
        [0x100f, 0x1010, 0x1027, 0x1028, 0x1050].map(|offset| dso.symbol(Offset(offset)).map(|found| found.name()));
    assert_eq!(names, [None, Some("outer"), Some("inner"), Some("outer"), None]);
}

#[test]
fn arm_mapping_symbols_and_thumb_bits_are_dropped() {
    let file = (text(ARM).symbol(".text", "thumb", 0x1001, 0x20, FUNCTION))
        .symbol(".text", "$t", 0x1000, 0, LOCAL_LABEL)
        .symbol(".text", "$d.1", 0x1010, 0, LOCAL_LABEL);
    assert_eq!(listing(&load(file, true)), ["0x1000..0x1020 thumb"]);
}

/// The tables are at 0x2000, and the slots of `puts` and `_Znwm` at 0x5000 and 0x5008.
#[test]
fn stubs_are_named_by_their_slots_in_each_linkers_form() {
    let relative = |slot: u32, next: u32| (slot - 0x2000 - next).to_le_bytes();
    let gnu = |slot, at: u32| [b"\xff\x25", &relative(slot, at + 6)[..], b"\x68\0\0\0\0\xe9\0\0\0\0"].concat();
    let mold = |slot, at: u32| [b"\xf3\x0f\x1e\xfa\x41\xbb\0\0\0\0\xff\x25", &relative(slot, at + 16)[..]].concat();
    let retpoline =
        |slot, at: u32| [b"\x4c\x8b\x1d", &relative(slot, at + 7)[..], b"\xe9\0\0\0\0", &[0xcc; 20]].concat();
    let i386 = |slot: u32, _| [b"\xff\x25", &slot.to_le_bytes()[..], &[0x90; 10]].concat();
    // bti c; adrp x16; ldr x17; add x16; br x17; nop
    let bti = |slot: u32, _| {
        words(&[0xd503_245f, 0xf000_0010, 0xf940_0211 | (slot & 0xfff) << 7, 0x9100_0210, 0xd61f_0220, 0xd503_201f])
    };
    let long_arm = |slot: u32, at: u32| words(&[0xe59f_c004, 0xe08c_c00f, 0xe59c_f000, slot - 0x2000 - at - 12]);
    type Stub<'a> = &'a dyn Fn(u32, u32) -> Vec<u8>;
    let forms: [(u16, &str, u32, Stub); 6] = [
        (X86_64, ".rela.plt", 16, &gnu),
        (X86_64, ".rela.plt", 32, &mold),
        (X86_64, ".rela.plt", 48, &retpoline),
        (I386, ".rel.plt", 16, &i386),
        (AARCH64, ".rela.plt", 32, &bti),
        (ARM, ".rel.plt", 32, &long_arm),
    ];
    for (machine, table, header, stub) in forms {
        let size = stub(0x5000, 0).len() as u32;
        let code = [vec![0x90; header as usize], stub(0x5008, header), stub(0x5000, header + size)].concat();
        let file = (text(machine).code(".plt", 0x2000, &code).symbol(".text", "_init", 0x1000, 0, FUNCTION))
            .dynamic_symbol("", "puts", 0, 0, FUNCTION)
            .dynamic_symbol("", "_Znwm", 0, 0, FUNCTION)
            .relocation(table, 0x5000, 7, 1, 0)
            .relocation(table, 0x5008, 7, 2, 0);
        let [first, second, end] = [0, 1, 2].map(|index| 0x2000 + header + index * size);
        let expected = [
            "0x1000..0x2000 _init".to_owned(),
            format!("0x2000..{first:#x} .plt"),
            format!("{first:#x}..{second:#x} operator new(unsigned long)@plt"),
            format!("{second:#x}..{end:#x} puts@plt"),
        ];
        assert_eq!(listing(&load(file, true)), expected);
    }
}

#[test]
fn arm_stubs_are_named_by_their_slots_whatever_their_lengths() {
    let stubs: [&[u32]; 4] = [
        &[0xe52d_e004, 0xe59f_e004, 0xe08f_e00e, 0xe5be_f008, 0],
        // add ip, pc, #0; add ip, ip, #0x2000; ldr pc, [ip, #0xfe4]!
        &[0xe28f_c600, 0xe28c_ca02, 0xe5bc_ffe4],
        // The same after `bx pc`, and in the long form.
        &[0xe7fd_4778, 0xe28f_c600, 0xe28c_ca02, 0xe5bc_ffdc],
        &[0xe28f_c200, 0xe28c_c600, 0xe28c_ca02, 0xe5bc_ffcc],
    ];
    let code: Vec<_> = stubs.concat().into_iter().flat_map(u32::to_le_bytes).collect();
    let file =
        (1..).zip(["puts", "exit", "free"]).fold(text(ARM).code(".plt", 0x2000, &code), |file, (index, name)| {
            file.dynamic_symbol("", name, 0, 0, FUNCTION).relocation(".rel.plt", 0x4ffc + 4 * index, 22, index, 0)
        });
    let file = file.symbol(".text", "_init", 0x1000, 0, FUNCTION);
    let expected = [
        "0x1000..0x2000 _init",
        "0x2000..0x2014 .plt",
        "0x2014..0x2020 puts@plt",
        "0x2020..0x2024 free.thumb@plt",
        "0x2024..0x2030 free@plt",
        "0x2030..0x2040 exit@plt",
    ];
    assert_eq!(listing(&load(file, true)), expected);
}

#[test]
fn x86_has_second_stubs_eager_stubs_and_resolvers() {
    let jump = |distance: u32| [b"\xff\x25", &distance.to_le_bytes()[..], b"\x66\x90"].concat();
    let second = |distance| [b"\xf3\x0f\x1e\xfa", &jump(distance)[..], &[0x90; 4]].concat();
    let file = (text(X86_64).code(".plt", 0x2000, &[0x90; 48]))
        .code(".plt.sec", 0x3000, &[second(0x5000 - 0x300a), second(0x5008 - 0x301a)].concat())
        .code(".plt.got", 0x4000, &[jump(0x5010 - 0x4006), jump(0x5018 - 0x400e)].concat())
        .symbol(".text", "strlen", 0x1000, 8, RESOLVER)
        .dynamic_symbol("", "puts", 0, 0, FUNCTION)
        .dynamic_symbol("", "free", 0, 0, FUNCTION)
        .relocation(".rela.plt", 0x5008, 7, 1, 0)
        .relocation(".rela.plt", 0x5000, 37, 0, 0x1000)
        .relocation(".rela.dyn", 0x5010, 6, 2, 0)
        .relocation(".rela.dyn", 0x5018, 37, 0, 0x1080);
    let expected = [
        "0x1000..0x1008 strlen",
        "0x2000..0x2030 .plt",
        "0x3000..0x3010 strlen@plt",
        "0x3010..0x3020 puts@plt",
        "0x4000..0x4008 free@plt",
        "0x4008..0x4010 offset_0x4008@plt",
    ];
    assert_eq!(listing(&load(file, true)), expected);
}

#[test]
fn demangling_can_be_turned_off() {
    let file = text(X86_64).symbol(".text", "_ZN1a1bEv", 0x1000, 8, FUNCTION);
    assert_eq!(listing(&load(file.clone(), false)), ["0x1000..0x1008 _ZN1a1bEv"]);
    let dso = load(file, true);
    assert_eq!((dso.symbols()[0].name(), dso.symbols()[0].mangled()), ("a::b()", "_ZN1a1bEv"));
}

/// The C++ names are as `c++filt -i` gives them.
#[test]
fn names_are_demangled_as_by_perf() {
    let names = [
        ("_Z1fP3vecILj8ELln2EE", "f(vec<8u, -2l>*)"),
        ("_Z1f1AIiJEE", "f(A<int>)"),
        ("_Z1fSt8functionIFviEEDn", "f(std::function<void (int)>, decltype(nullptr))"),
        ("_ZN1AC2IiEEPKcT_", "A::A<int>(char const*, int)"),
        ("_ZNSi3getEv", "std::istream::get()"),
        ("_ZNSoD1Ev", "std::basic_ostream<char, std::char_traits<char> >::~basic_ostream()"),
        ("_ZThn8_N1A1fEv", "non-virtual thunk to A::f()"),
        ("_Z1fIJiiEEvDpOT_", "void f<int, int>(int&&, int&&)"),
        ("_Z1fv@@V1", "f()@@V1"),
        ("camlStdlib__List__$40_5", "Stdlib.List.@_5"),
        ("_Z1fv.cold", "f() [clone .cold]"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
    ];
    for (mangled, name) in names {
        assert_eq!(demangle(mangled).as_deref(), Some(name));
    }
    assert_eq!(["f", "_Z", "main"].map(demangle), [None, None, None]);
}

#[test]
fn a_stripped_file_may_hold_a_compressed_table() {
    let mut packed = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    std::io::Write::write_all(&mut packed, &text(X86_64).symbol(".text", "inner", 0x1000, 8, LOCAL_FUNCTION).bytes())
        .unwrap();
    let file = text(X86_64)
        .dynamic_symbol(".text", "outer", 0x1010, 8, FUNCTION)
        .data(".gnu_debugdata", &packed.finish().unwrap());
    assert_eq!(listing(&load(file, true)), ["0x1000..0x1008 inner", "0x1010..0x1018 outer"]);
}

#[test]
fn a_name_that_would_grow_without_bound_stays_mangled() {
    // Each parameter is a template of two of the one before.
    let doubling = |count| {
        let parameters =
            "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().take(count).map(|last| format!("S_IS{last}_S{last}_E"));
        format!("_Z1f1AIiiES_IS0_S0_E{}", String::from_iter(parameters))
    };
    assert!(demangle(&doubling(7)).unwrap().len() > 1000);
    assert_eq!(demangle(&doubling(35)), None);
    let nested_packs = format!("_Z1fIJ{}EEv{}i{}", "i".repeat(100), "Dp1AIT_".repeat(8), "E".repeat(8));
    assert_eq!(demangle(&nested_packs), None);
}

#[test]
fn a_name_that_only_libstdcxx_can_parse_is_demangled() {
    let name = "_ZSt10from_charsIjENSt9enable_ifIXsrSt5__or_IJS1_IJSt7is_sameINSt9remove_cvIT_E4typeEaES2_IS6_sES2_IS6_iES2_\
        IS6_lES2_IS6_xEEES1_IJS2_IS6_hES2_IS6_tES2_IS6_jES2_IS6_mES2_IS6_yEEES2_IcS6_EEE5valueESt17from_chars_resultE4typeEPKc\
        SP_RS4_i";
    assert!(
        demangle(name)
            .unwrap()
            .ends_with("std::from_chars<unsigned int>(char const*, char const*, unsigned int&, int)")
    );
}

#[test]
fn a_stripped_go_program_has_names_and_lines() {
    let dso = load(with_gopclntab(), true);
    assert_eq!(listing(&dso), ["0x1000..0x1010 main.cold", "0x1010..0x1020 main.leaf"]);
    assert_eq!([0x1003, 0x1004].map(|at| dso.source_line_text(Offset(at), true)), ["/src/a.go:7", "/src/a.go:9"]);
    let rows: Vec<_> = dso.line_rows().map(|(addresses, line)| (addresses, line.line)).take(2).collect();
    assert_eq!(rows, [(0x1000..0x1004, 7), (0x1004..0x1010, 9)]);
}
