//! Kernel code as it was before and after text pokes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::tempdir;
use unspool_flow::{Address, Offset};
use unspool_testkit::elf_file::{ElfFile, X86_64};

use super::{Replay, TEXT};
use crate::dso::Search;
use crate::machine::DsoId;
use crate::recording::testing::PerfData;

fn replay(data: &PerfData, code: &[u8]) -> Replay {
    let folder = tempdir().unwrap();
    let vmlinux = folder.path().join("vmlinux");
    ElfFile::new(X86_64).code(".text", TEXT, code).write(&vmlinux);
    Replay::with(data, Search { vmlinux: Some(vmlinux), ..Search::default() })
}

#[test]
fn a_poke_gives_versions_to_the_cells_that_can_reach_it() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1).at(10).text_poke(TEXT + 46, &[1], &[2]).at(20).text_poke(TEXT + 111, &[0], &[3]);
    let replay = replay(&data, &[0; 128]);
    let patches = replay.machine.patches(DsoId(0));
    assert_eq!(*patches.cells(), [0x1000, 0x1020, 0x1060].map(|start| Offset(start)..Offset(start + 32)));
    let number = |offset, time| patches.version(Offset(offset), replay.at(time)).map(|version| version.number);
    assert_eq!([number(0x101f, 5), number(0x101f, 25), number(0x1040, 25)], [Some(0), Some(1), None]);
    let space = replay.machine.space(replay.thread(1, 15), replay.at(15));
    assert_eq!((space.since, space.until), (replay.at(10), replay.at(20)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 64, failure_persistence: None, ..Default::default() })]

    /// The model is a copy of memory after each poke. The file may be any of them.
    #[test]
    fn code_is_as_it_was_at_the_time(pokes in prop::collection::vec((0..150usize, 1..40usize), 1..12), copied in 0..12usize) {
        let (mut data, mut states) = (PerfData::per_cpu(), vec![(0..=255).collect::<Vec<u8>>()]);
        for (time, &(start, length)) in (1..).zip(&pokes) {
            let (mut state, new) = (states[time - 1].clone(), vec![200 + time as u8; length]);
            data.at(time as u64).text_poke(TEXT + start as u64, &state[start..][..length], &new);
            state[start..][..length].copy_from_slice(&new);
            states.push(state);
        }
        let replay = replay(&data, &states[copied % states.len()]);
        let (patches, kernel) = (replay.machine.patches(DsoId(0)), replay.machine.dso(DsoId(0)));
        for (time, state) in (0..).zip(&states) {
            prop_assert_eq!(&replay.code(0, TEXT + 3, time, 300), &state[3..]);
            for cell in patches.cells().iter().filter(|cell| cell.start >= Offset(0x1000)) {
                let version = patches.version(cell.start + 31, replay.at(time)).unwrap();
                prop_assert_eq!(&patches.bytes(kernel, &version), &state[cell.start.0 as usize - 0x1000..][..47]);
            }
        }
    }
}

#[test]
fn out_of_line_code_has_its_bytes_from_pokes_and_goes_away() {
    const PAGE: u64 = 0xffff_ffff_c000_0000;
    let mut data = PerfData::per_cpu();
    data.at(10).ksymbol(PAGE, 3, 2, false, "ftrace_trampoline").at(11).text_poke(PAGE, &[], &[1, 2, 3]);
    data.at(20).text_poke(PAGE, &[1, 2, 3], &[]).ksymbol(PAGE, 3, 2, true, "ftrace_trampoline");
    data.at(30).ksymbol(PAGE, 2, 2, false, "kprobe_insn_page").text_poke(PAGE, &[], &[4, 5]);
    let replay = Replay::of(&data);
    assert_eq!([5, 15, 25, 35].map(|time| replay.code(0, PAGE, time, 8)), [vec![], vec![1, 2, 3], vec![], vec![4, 5]]);
    assert_eq!(replay.place(0, PAGE + 1, 15), "ftrace_trampoline+0x1 (ftrace_trampoline)");
    assert_eq!(replay.machine.next_map(None, Address(PAGE), replay.at(25)).unwrap().end, Address(PAGE + 2));
}
