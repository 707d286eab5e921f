//! What processes have mapped.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::tempdir;
use unspool_flow::{Address, Offset};
use unspool_testkit::elf_file::{ElfFile, FUNCTION, I386, X86_64, write};

use super::Replay;
use crate::dso::Search;
use crate::dso::tests::symfs;
use crate::recording::testing::{self, PerfData};
use crate::recording::{BuildId, Image, ImageKind};

#[test]
fn fork_shares_maps_until_either_side_changes_and_exec_drops_them() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1).mmap2(0x1000, 0x1000, 0, "/shell").at(10).fork(2, 2).fork(1, 3);
    data.task(1, 3).at(20).mmap2(0x2000, 0x1000, 0, "/late").task(2, 2).at(30).exec("ls");
    let replay = Replay::of(&data);
    assert_eq!([replay.place(2, 0x1004, 25), replay.place(2, 0x2004, 25)], ["0x4 (/shell)", ""]);
    assert_eq!([replay.place(1, 0x2004, 15), replay.place(1, 0x2004, 25)], ["", "0x4 (/late)"]);
    assert_eq!([replay.place(2, 0x1004, 35), replay.place(1, 0x1004, 35)], ["", "0x4 (/shell)"]);
    let space = |tid| replay.machine.space(replay.thread(tid, 25), replay.at(25));
    assert_eq!((space(1), space(1).since, space(2).until), (space(3), replay.at(20), replay.at(30)));
    assert_ne!(space(1).value, space(2).value);
}

#[test]
fn the_next_mapping_is_looked_for_up_to_the_exec() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1).at(10).mmap2(0x5000, 0x1000, 0, "/other").at(20).mmap2(0x1000, 0x1000, 0, "/first");
    data.at(30).mmap2(0x1000, 0x1000, 0, "/second").at(40).exec("new").at(50).mmap2(0x2000, 0x1000, 0, "/new");
    let replay = Replay::of(&data);
    let next = |address, time| {
        let map = replay.machine.next_map(replay.thread(1, time), Address(address), replay.at(time))?;
        Some(replay.machine.dso(map.dso).name())
    };
    assert_eq!([next(0x1000, 5), next(0x2000, 5), next(0x2000, 45)], [Some("/first"), None, Some("/new")]);
}

#[test]
fn a_file_is_known_by_its_build_id() {
    let root = tempdir().unwrap();
    ElfFile::new(X86_64).code(".text", 0, &[0xc3]).build_id(&[1; 8]).write(root.path().join("copy"));
    let mut data = PerfData::per_cpu();
    data.task(1, 1).mmap2_with_id(0x1000, 0x1000, 0x1000, "/app", &[1; 8]).mmap2_with_id(0x2000, 1, 0, "/app", &[2; 8]);
    data.mmap2(0x3000, 0x1000, 0, "/copy").build_id("/copy", &[1; 8]);
    let replay = Replay::with(&data, symfs(root.path()));
    assert_eq!((replay.machine.dsos().len(), replay.code(1, 0x1000, 0, 1)), (2, vec![0xc3]));
    let file = |address| replay.machine.locate(replay.thread(1, 0), Address(address), replay.at(0)).unwrap().dso;
    assert_eq!(file(0x1000), file(0x3008));
}

#[test]
fn each_word_size_has_its_own_vdso() {
    let root = tempdir().unwrap();
    for (machine, name, id) in [(X86_64, "[vdso]", 1), (I386, "[vdso32]", 2)] {
        let file = ElfFile::new(machine).code(".text", 0, &[id]).dynamic_symbol(".text", "time", 0, 1, FUNCTION);
        file.build_id(&[id; 4]).write(root.path().join(format!(".debug/{name}/{}/vdso", BuildId::new(&[id; 4]))));
    }
    let mut data = PerfData::per_cpu();
    data.task(1, 1).mmap2(0x7fff_0000_0000, 0x2000, 0, "[vdso]").task(2, 2).mmap2(0xf700_0000, 0x2000, 0, "[vdso]");
    let replay = Replay::with(data.build_id("[vdso]", &[1; 4]), symfs(root.path()));
    assert_eq!(replay.place(1, 0x7fff_0000_1000, 0), "time+0x0 ([vdso])");
    assert!(replay.problem(2, 0xf700_1000).contains("is for tasks of another word size"));
    let replay = Replay::with(data.build_id("[vdso32]", &[2; 4]), symfs(root.path()));
    assert_eq!(
        (replay.place(2, 0xf700_1000, 0), replay.code(2, 0xf700_1000, 0, 1)),
        ("time+0x0 ([vdso32])".into(), vec![2])
    );
}

#[test]
fn images_are_mapped_from_the_start_for_all_or_for_one_process() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("flat.bin");
    write(&path, [1, 2, 3, 4]);
    let mut data = PerfData::per_cpu();
    let mut recording = testing::open(&data.task(1, 1).comm("one").task(2, 2).comm("two").file()).unwrap();
    let image = |pid, start, offset| Image {
        pid,
        path: path.clone(),
        kind: ImageKind::Dump,
        start: Address(start),
        len: 2,
        offset: Offset(offset),
    };
    recording.images = vec![image(Some(1), 0x1002, 0), image(None, 0x1000, 2)];
    let replay = Replay::from(recording, Search::default());
    assert_eq!([1, 2, 9].map(|tid| replay.code(tid, 0x1000, 0, 8)), [vec![3, 4, 1, 2], vec![3, 4], vec![3, 4]]);
}

#[test]
fn many_mappings_and_forks_take_little_room() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1);
    for index in 0..4096 {
        data.at(index).mmap2(index << 13, 0x1000, 0, "/app").fork(2 + index as u32, 2 + index as u32);
    }
    let replay = Replay::of(&data);
    assert_eq!([replay.place(102, 100 << 13, 5000), replay.place(102, 101 << 13, 5000)], ["0x0 (/app)", ""]);
    assert!(replay.machine.forest.size() < 4096 * 64);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 64, failure_persistence: None, ..Default::default() })]

    /// The model is an array with the mapping and the offset of each address.
    #[test]
    fn later_mappings_split_earlier_ones(mappings in prop::collection::vec((0..48u64, 0..16u64), 1..30)) {
        let mut data = PerfData::per_cpu();
        for (index, &(start, length)) in (1..).zip(&mappings) {
            data.task(1, 1).at(index).mmap2(start, length, 100 * index, "/app");
        }
        let (replay, mut model) = (Replay::of(&data), [None; 64]);
        for (index, &(start, length)) in (1..).zip(&mappings) {
            (0..length).for_each(|at| model[(start + at) as usize] = Some((index, 100 * index + at)));
            for address in 0..64 {
                let same = |other: &u64| model[*other as usize].map(|cell| cell.0) == model[address as usize].map(|cell| cell.0);
                let expected = model[address as usize].map(|(_, offset)| {
                    ((0..=address).rev().take_while(same).last().unwrap(), (address..64).take_while(same).last().unwrap() + 1, offset)
                });
                let map = replay.machine.map(replay.thread(1, index), Address(address), replay.at(index));
                prop_assert_eq!(map.map(|map| (map.start.0, map.end.0, map.offset_of(Address(address)).0)), expected);
            }
        }
    }
}
