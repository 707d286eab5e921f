//! Unwind tables, written by hand from their specifications, and what follows from them and from symbols.

use unspool_flow::Offset;
use unspool_testkit::elf_file::{AARCH64, ARM, ElfFile, FUNCTION, LOCAL_FUNCTION, LOCAL_LABEL, X86_64};

use super::symbols::load;
use crate::dso::{Dso, Role};

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&words(&[body.len() as u32]), body].concat()
}

/// DW_CFA_advance_loc 1 and DW_CFA_def_cfa_offset 16, as after a push; then back to 8 at 15 bytes in.
const PUSHES: &[u8] = &[0x41, 0x0e, 16, 0x4e, 0x0e, 8];
const HAS_PUSHED: &[u8] = &[0x0e, 16];
const OUTERMOST: &[u8] = &[0x0e, 16, 0x07, 16];

/// Four entries of 16 bytes from 0x1000 on. The first has an LSDA, and the second jumps into the first.
pub fn with_eh_frame(has_header: bool) -> ElfFile {
    // "zLR", with absolute 4-byte pointers. The CFA is RSP + 8.
    let mut frames = with_length(b"\0\0\0\0\x01zLR\0\x01\x78\x10\x02\x03\x03\x0c\x07\x08\x90\x01");
    let mut header = [vec![1, 0x03, 0x03, 0x3b], words(&[0x2000, 4])].concat();
    for (start, rules) in (0x1000..).step_by(16).zip([PUSHES, HAS_PUSHED, OUTERMOST, &[]]) {
        let (at, lsda) = (frames.len() as u32, if start == 0x1000 { 0x3000 } else { 0 });
        header.extend(words(&[start, 0x2000 + at].map(|address| address.wrapping_sub(0x4000))));
        frames.extend(with_length(&[&words(&[at + 4, start, 16]), &[4][..], &words(&[lsda]), rules].concat()));
    }
    let mut text = [0x90; 0x50];
    text[0x10..0x12].copy_from_slice(&[0xeb, 0xf4]);
    let file = (ElfFile::new(X86_64).code(".text", 0x1000, &text).code(".eh_frame", 0x2000, &frames)).code(
        ".gcc_except_table",
        0x3000,
        &[0xff, 0xff, 1, 8, 1, 5, 12, 0, 6, 5, 0, 0],
    );
    if has_header { file.code(".eh_frame_hdr", 0x4000, &header) } else { file }
}

/// A function with a landing pad, one that cannot be unwound, and a leaf.
pub fn with_exidx() -> ElfFile {
    let relative = |target: u32, place: u32| target.wrapping_sub(place) & 0x7fff_ffff;
    let [first, second, third] = [0, 1, 2].map(|index| relative(0x1000 + 16 * index, 0x2000 + 8 * index));
    let index = [first, relative(0x3000, 0x2004), second, 1, third, 0x80b0_b0b0];
    let table = [words(&[0, 0x01b1_08ab, 0xb0b0_b0b0]), vec![0xff, 0xff, 1, 4, 2, 4, 12, 0]].concat();
    (ElfFile::new(ARM).code(".text", 0x1000, &[0; 0x30]).code(".ARM.exidx", 0x2000, &words(&index))).code(
        ".ARM.extab",
        0x3000,
        &table,
    )
}

/// `main.cold` at 0x1000 has a frame from its fifth byte on, and lines 7 and 9 of `/src/a.go`. `main.leaf` follows.
pub fn with_gopclntab() -> ElfFile {
    let (names, units, files) = (b"main.cold\0main.leaf\0".to_vec(), words(&[0]), b"/src/a.go\0".to_vec());
    let values = vec![0, 2, 4, 48, 12, 0, 2, 16, 0, 16, 4, 4, 12, 0];
    let index = [0, 20, 16, 56, 32];
    let functions = words(&[&index[..], &[0, 0, 0, 0, 1, 6, 9, 0, 0], &[16, 10, 0, 0, 6, 6, 6, 0, 0]].concat());
    let (mut table, mut at) = (words(&[0xffff_fff1, 0x0801_0000, 2, 0, 1, 0, 0x1000, 0]), 72);
    let parts = [names, units, files, values, functions];
    for part in &parts {
        table.extend(words(&[at, 0]));
        at += part.len() as u32;
    }
    ElfFile::new(X86_64).code(".text", 0x1000, &[0x90; 0x20]).data(".gopclntab", &[table, parts.concat()].concat())
}

fn frames<const N: usize>(dso: &Dso, offsets: [u64; N]) -> [Option<bool>; N] {
    offsets.map(|offset| dso.has_frame(Offset(offset)))
}

/// The role of the function at `offset`, and the start of its whole.
fn role(dso: &Dso, offset: u64) -> (Role, Option<u64>) {
    let symbol = dso.function_with_span(Offset(offset)).0.unwrap();
    (dso.role(symbol), dso.whole(symbol).map(|whole| whole.start.0))
}

#[test]
fn eh_frame_gives_frames_and_landing_pads() {
    for has_header in [false, true] {
        let dso = load(with_eh_frame(has_header), true);
        let expected = [Some(false), Some(true), Some(false), Some(true), None, Some(false), None];
        assert_eq!(frames(&dso, [0x1000, 0x1001, 0x100f, 0x1010, 0x1020, 0x1030, 0x1040]), expected);
        let pads = [0x1001, 0x1002, 0x1006, 0x1007, 0x1016].map(|offset| dso.landing_pad(Offset(offset)));
        assert_eq!(pads, [None, Some(Offset(0x100c)), Some(Offset(0x100c)), None, None]);
        assert_eq!([0x1000, 0x100c].map(|offset| dso.is_landing_pad(Offset(offset))), [false, true]);
    }
}

#[test]
fn debug_frame_is_read_without_its_discarded_entries() {
    let common = with_length(b"\xff\xff\xff\xff\x01\0\x01\x78\x10\x0c\x07\x08");
    let entry = |start, size, rules| with_length(&[&words(&[0, start, 0, size, 0])[..], rules].concat());
    let section = [common, entry(0, 0x2000, HAS_PUSHED), entry(0x1000, 16, PUSHES)].concat();
    let dso = load(ElfFile::new(X86_64).code(".text", 0x1000, &[0; 0x20]).data(".debug_frame", &section), true);
    assert_eq!(frames(&dso, [0x1000, 0x1001, 0x1010]), [Some(false), Some(true), None]);
}

#[test]
fn exidx_gives_functions_and_landing_pads() {
    let dso = load(with_exidx(), true);
    assert_eq!(frames(&dso, [0x1000, 0x1004, 0x1010, 0x1024]), [Some(false), None, None, Some(false)]);
    assert_eq!(dso.landing_pad(Offset(0x1006)), Some(Offset(0x100c)));
    assert_eq!(dso.function_with_span(Offset(0x1024)).1, Offset(0x1020)..Offset(0x1030));
}

#[test]
fn gopclntab_gives_frames() {
    let dso = load(with_gopclntab().symbol(".text", "main.cold", 0x1000, 16, FUNCTION), true);
    assert_eq!(frames(&dso, [0x1003, 0x1004, 0x1014]), [Some(false), Some(true), Some(false)]);
    assert_eq!(role(&dso, 0x1000), (Role::Function, None));
}

#[test]
fn unwind_entries_stand_in_for_missing_symbols() {
    let file = with_eh_frame(true).dynamic_symbol(".text", "named", 0x1020, 16, FUNCTION);
    let dso = load(file.code(".iplt", 0x5000, &[0; 16]), true);
    let found = [0x1004, 0x1010, 0x1024, 0x103f, 0x1040, 0x5008].map(|offset| dso.function_with_span(Offset(offset)));
    let names = found.each_ref().map(|(symbol, _)| symbol.map_or("", |symbol| symbol.name()));
    assert_eq!(names, ["app+0x1000", "app+0x1010", "named", "app+0x1030", "", "app+0x5000"]);
    assert_eq!([&found[0].1, &found[4].1], [&(Offset(0x1000)..Offset(0x1010)), &(Offset(0x1040)..Offset(0x5000))]);
    let made_up: Vec<_> = found.iter().filter_map(|(symbol, _)| symbol.filter(|it| it.is_made_up())).collect();
    assert!(made_up.is_sorted_by_key(|symbol| symbol.index) && made_up[0].index >= 1);
    assert!(made_up.iter().all(|symbol| dso.function(symbol.index).unwrap().start == symbol.start));
    assert!(dso.symbol(Offset(0x1004)).is_none() && dso.function(u32::MAX).is_none());
    let roles = [(Role::Function, None), (Role::Part, Some(0x1000)), (Role::Function, None), (Role::Stub, None)];
    assert_eq!([0x1000, 0x1010, 0x1020, 0x5000].map(|offset| role(&dso, offset)), roles);
}

#[test]
fn a_label_with_a_frame_is_part_of_the_function_around_it() {
    let file = with_eh_frame(true).symbol(".text", "f", 0x1000, 0, FUNCTION);
    assert_eq!(
        role(&load(file.symbol(".text", "again", 0x1004, 0, LOCAL_LABEL), true), 0x1004),
        (Role::Part, Some(0x1000))
    );
}

#[test]
fn names_tell_parts_and_their_wholes() {
    let names =
        ["f", "f", "f.cold", "f.part.0", "__pfx_g", "g", "alias.__part.2", "g.warm", "lost.cold.1", "__cfi_check"];
    let mut text = [0x90; 0xa0];
    // The second `f` jumps to the cold part.
    text[0x10..0x12].copy_from_slice(&[0x74, 0x0e]);
    let file = (0x1000..)
        .step_by(16)
        .zip(names)
        .fold(ElfFile::new(X86_64).code(".text", 0x1000, &text), |file, (at, name)| {
            file.symbol(".text", name, at, 16, FUNCTION)
        });
    let dso = load(file.symbol(".text", "alias", 0x1050, 16, LOCAL_FUNCTION), true);
    let (function, part_of_g) = ((Role::Function, None), (Role::Part, Some(0x1050)));
    let expected =
        [(Role::Part, Some(0x1010)), function, part_of_g, function, part_of_g, part_of_g, (Role::Part, None), function];
    assert_eq!(Vec::from_iter((0x1020..0x10a0).step_by(16).map(|offset| role(&dso, offset))), expected);
}

#[test]
fn stubs_are_told_from_functions_that_only_tail_call() {
    let retpoline = b"\xe8\x01\0\0\0\xcc\x48\x89\x04\x24\xc3".to_vec();
    let cases = [
        (X86_64, "__thunk", 0, retpoline.clone(), Role::Stub),
        (X86_64, "inlines_a_retpoline", 0, retpoline, Role::Function),
        (X86_64, "__x86_return_thunk", 0, vec![0xc3], Role::Stub),
        (X86_64, "wrapper", 0, vec![0xff, 0xe7], Role::Function),
        // adrp x16; add x16, x16, #8 or ldr x16, [x16]; br x16
        (AARCH64, "far", 0, words(&[0x9000_0010, 0x9100_2210, 0xd61f_0200]), Role::Stub),
        (AARCH64, "hook", 0, words(&[0x9000_0010, 0xf940_0210, 0xd61f_0200]), Role::Function),
        // b 1f; 2: ret; 1: ldr x0, [x0]; b 2b
        (AARCH64, "moved", 8, words(&[0x1400_0002, 0xd65f_03c0, 0xf940_0000, 0x17ff_fffe]), Role::Stub),
        // movw ip; movt ip; bx ip, in A32 and, after add ip, pc, in T32
        (ARM, "far", 0, words(&[0xe300_c001, 0xe340_c002, 0xe12f_ff1c]), Role::Stub),
        (ARM, "far", 1, words(&[0x0c01_f240, 0x0c02_f2c0, 0x4760_44fc]), Role::Stub),
    ];
    for (machine, name, at, code, expected) in cases {
        let file = ElfFile::new(machine).code(".text", 0x1000, &code).symbol(".text", name, 0x1000 + at, 16, FUNCTION);
        assert_eq!(role(&load(file, true), 0x1000 + at).0, expected, "{name}");
    }
}
