//! The ways of giving a decoder code, and of changing it.

use std::collections::HashMap;
use std::sync::mpsc;

use unspool_memory::{Address, Cause, Edge, Error, TraceDecoder, pt};

/// dec ecx; jnz back; syscall
const LOOP: &[u8] = &[0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05];
/// nop; dec ecx; jnz back; syscall
const LONGER_LOOP: &[u8] = &[0x90, 0xff, 0xc9, 0x75, 0xfb, 0x0f, 0x05];

/// PSB, PSBEND, TIP.PGE `start`, these packets, TIP.PGD
fn trace(start: u64, packets: &[u8]) -> Vec<u8> {
    [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0xd1], &start.to_le_bytes(), packets, &[0x01]].concat()
}

const TWICE: &[u8] = &[0b1100];

fn starts(decoder: &mut TraceDecoder, trace: &[u8]) -> Result<Vec<u64>, Cause> {
    decoder.blocks(trace).map(|block| block.map(|block| block.address.0).map_err(|gap| gap.cause)).collect()
}

fn new() -> TraceDecoder {
    TraceDecoder::new(pt::Config::default()).unwrap()
}

#[test]
fn code_is_replaced_patched_and_removed() {
    let (mut decoder, trace) = (new(), trace(0x1000, TWICE));
    assert_eq!(starts(&mut decoder, &trace), Err(Cause::Unmapped));
    decoder.add_code(Address(0x1000), LOOP).unwrap();
    assert_eq!(starts(&mut decoder, &trace), Ok(vec![0x1000, 0x1000, 0x1004]));
    decoder.add_code(Address(0x1000), LONGER_LOOP).unwrap();
    assert_eq!(starts(&mut decoder, &trace), Ok(vec![0x1000, 0x1000, 0x1005]));
    decoder.add_code(Address(0x1004), &[0xfc]).unwrap();
    assert_eq!(starts(&mut decoder, &trace), Ok(vec![0x1000, 0x1001, 0x1005]));
    decoder.remove_code(Address(0x1005)..Address(0x2000)).unwrap();
    assert_eq!(starts(&mut decoder, &trace), Err(Cause::Unmapped));
    assert!(matches!(decoder.add_code(Address(u64::MAX), LOOP), Err(Error::CodeOutOfRange { .. })));
}

#[test]
fn code_that_comes_late_counts_as_if_it_had_always_been_there() {
    let (mut whole, mut late, trace) = (new(), new(), trace(0x1000, TWICE));
    whole.add_code(Address(0x1000), LONGER_LOOP).unwrap();
    late.add_code(Address(0x1000), &LONGER_LOOP[..3]).unwrap();
    assert!(starts(&mut late, &trace).is_err());
    late.add_code(Address(0x1003), &LONGER_LOOP[3..]).unwrap();
    assert_eq!(starts(&mut late, &trace), Ok(vec![0x1000, 0x1000, 0x1005]));
    assert_eq!(starts(&mut late, &trace), starts(&mut whole, &trace));
}

#[test]
fn pages_are_read_once_and_an_instruction_may_straddle_two() {
    let (mut decoder, (sender, asked)) = (new(), mpsc::channel());
    decoder
        .read_pages_with(move |address, page| {
            sender.send(address.0).unwrap();
            match address.0 {
                0x1000 => page[4093..].copy_from_slice(&LOOP[..3]),
                0x2000 => page[..3].copy_from_slice(&LOOP[3..]),
                _ => return false,
            }
            true
        })
        .unwrap();
    for _ in 0..2 {
        assert_eq!(starts(&mut decoder, &trace(0x1ffd, TWICE)), Ok(vec![0x1ffd, 0x1ffd, 0x2001]));
    }
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), [0x1000, 0x2000]);
    assert_eq!(starts(&mut decoder, &trace(0x5000, TWICE)), Err(Cause::Unmapped));
}

/// A 64-bit executable with one segment, whose code is at `0x40_0078`.
fn elf(flags: u32, code: &[u8]) -> Vec<u8> {
    let size = 120 + code.len() as u64;
    let words = [0x0001_0102_464c_457f, 0, 0x1_003e_0002, 0, 64, 0, 0x0038_0040_0000_0000, 1];
    let segment = [u64::from(flags) << 32 | 1, 0, 0x40_0000, 0x40_0000, size, size, 0x1000];
    words.into_iter().chain(segment).flat_map(u64::to_le_bytes).chain(code.iter().copied()).collect()
}

#[test]
fn an_elf_file_is_loaded_at_its_bias() {
    let mut decoder = new();
    decoder.add_elf(&elf(5, LOOP), 0x1000).unwrap();
    assert_eq!(starts(&mut decoder, &trace(0x40_1078, TWICE)), Ok(vec![0x40_1078, 0x40_1078, 0x40_107c]));
    for bad in [&elf(4, LOOP), &elf(5, LOOP)[..122], LOOP] {
        assert!(matches!(decoder.add_elf(bad, 0), Err(Error::Elf(_))));
    }
}

#[test]
fn damaged_elf_files_are_loaded_or_refused() {
    let (mut decoder, mut loaded) = (new(), 0);
    let is_seeded = unspool_fuzz::run(2000, |random| {
        let mut file = elf(5, LOOP);
        let at = random.index(file.len());
        file[at] = random.pick(&[0, 1, 2, 0x7f, 0xff]);
        loaded += usize::from(decoder.add_elf(&file, random.pick(&[0, u64::MAX - 0x40_0040])).is_ok());
    });
    assert!(!is_seeded || (100..1900).contains(&loaded), "{loaded}");
}

#[test]
fn a_long_loop_is_counted_exactly_and_an_interrupt_changes_nothing() {
    let mut decoder = new();
    decoder.add_code(Address(0x1000), LOOP).unwrap();
    // FUP 1002, TIP.PGD, TIP.PGE 1002
    let interrupt = [0x3d, 0x02, 0x10, 0x01, 0x31, 0x02, 0x10];
    let edge = |to| Edge { from: Address(0x1002), to: Address(to) };
    for middle in [&[][..], &interrupt] {
        let trace = trace(0x1000, &[&[0xfe; 5000], middle, &[0xfe; 5000], &[0b100]].concat());
        let (mut counts, mut map) = (HashMap::new(), vec![0; 1 << 16]);
        decoder.edges(&trace, &mut counts).unwrap();
        decoder.bitmap(&trace, &mut map).unwrap();
        assert_eq!(counts, HashMap::from([(edge(0x1000), 60_000), (edge(0x1004), 1)]));
        assert_eq!((map[edge(0x1000).cell(1 << 16)], map[edge(0x1004).cell(1 << 16)]), (255, 1));
        assert_eq!(map.iter().filter(|count| **count != 0).count(), 2);
    }
}

#[test]
fn a_trace_without_a_sync_mark_and_an_empty_bitmap_are_errors() {
    let error = new().bitmap(&[0xfe; 100], &mut [0]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "trace that precedes the first sync mark cannot be read (at offset 0x0 of the trace)"
    );
    assert_eq!(new().bitmap(&[], &mut []), Err(Error::BitmapSize(0)));
}
