//! Arm's tables, in the forms that GCC and Clang give them. `tests/coverage.rs` has a compiler make those of x86.

use proptest::prelude::*;
use unspool_testkit::elf_file::{AARCH64, ARM, ElfFile, FUNCTION, I386, LOCAL_LABEL, X86_64};

use super::*;
use crate::dso::tests::{recorded, symfs};

const START: u64 = 0x1000;

/// The arms of each table in a function at [`START`], by how far into it they lie. `data` lies a page later.
fn arms(machine: u16, code: &[u8], data: &[u8], marks: &[(&str, u64)]) -> Vec<Vec<u64>> {
    let mut file = ElfFile::new(machine).code(".text", START, code).code(".rodata", START + 0x1000, data);
    let is_thumb = marks.first().is_some_and(|(name, _)| *name == "$t");
    file = file.symbol(".text", "f", START + u64::from(is_thumb), code.len() as u64, FUNCTION);
    for (name, distance) in marks {
        file = file.symbol(".text", name, START + distance, 0, LOCAL_LABEL);
    }
    let root = tempfile::tempdir().unwrap();
    file.write(root.path().join("app"));
    let dso = recorded(symfs(root.path()), "/app", None);
    let start = dso.offset_of_link_address(START).unwrap();
    let jumps = code::instructions(&dso, start..start + code.len() as u64).filter(|it| is_indirect_jump(&it.decoded));
    let distinct = |table: JumpTable| BTreeSet::from_iter(table.arms.into_values().map(|arm| arm - start));
    find(&dso, jumps.map(|it| it.offset)).into_iter().map(|table| Vec::from_iter(distinct(table))).collect()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn a_table_of_bytes_ends_where_the_check_of_its_index_says() {
    let code = words(&[
        0x7100_081f, // cmp w0, #2
        0x5400_0148, // b.hi 44
        0xb000_0001, // adrp x1, the next page
        0x9100_0021, // add x1, x1, #0
        0x3860_4820, // ldrb w0, [x1, w0, uxtw]
        0x1000_0061, // adr x1, 32
        0x8b20_8820, // add x0, x1, w0, sxtb #2
        0xd61f_0000, // br x0
        0xd503_201f, // nop
        0xd503_201f, // nop
        0xd503_201f, // nop
        0xd65f_03c0, // ret
    ]);
    assert_eq!(arms(AARCH64, &code, &[2, 0, 2, 1], &[]), [[32, 40]]);
}

#[test]
fn a_thumb_table_ends_before_its_padding_and_data_is_no_code() {
    // tbb [pc, r0]; three entries and padding; three times bx lr; a literal that reads as bx r0.
    let code = [0xdf, 0xe8, 0, 0xf0, 2, 4, 3, 0, 0x70, 0x47, 0x70, 0x47, 0x70, 0x47, 0, 0x47];
    assert_eq!(arms(ARM, &code, &[0], &[("$t", 0), ("$d", 4), ("$t", 8), ("$d", 14)]), [[8, 10, 12]]);
}

#[test]
fn an_a32_table_holds_addresses_or_branches() {
    const RETURN: u32 = 0xe12f_ff1e;
    // ldrls pc, [pc, r0, lsl #2]; b 16.
    let addresses = words(&[0x979f_f100, 0xea00_0001, START as u32 + 24, START as u32 + 20, RETURN, RETURN, RETURN]);
    assert_eq!(arms(ARM, &addresses, &[0], &[("$a", 0), ("$d", 8), ("$a", 16)]), [[20, 24]]);
    // addls pc, pc, r0, lsl #2; b 20; b 24; b 28; b 24.
    let branches = words(&[0x908f_f100, 0xea00_0002, 0xea00_0002, 0xea00_0002, 0xea00_0000, RETURN, RETURN, RETURN]);
    assert_eq!(arms(ARM, &branches, &[0], &[("$a", 0)]), [[24, 28]]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_code_after_an_indirect_jump_is_walked(
        (machine, jump) in prop::sample::select(vec![
            (X86_64, vec![0xff, 0xe0]), (I386, vec![0xff, 0xe0]), (AARCH64, words(&[0xd61f_0000])), (ARM, words(&[0x979f_f100])),
        ]),
        rest in prop::collection::vec(any::<u8>(), 0..512),
    ) {
        let code = [jump, rest].concat();
        let arms = arms(machine, &code, &code, &[("$a", 0), ("$d", 400)]);
        prop_assert!(machine == ARM || arms.iter().flatten().all(|arm| *arm < code.len() as u64));
    }
}
