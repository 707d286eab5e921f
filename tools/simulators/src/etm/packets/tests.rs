//! The encoder against the packet formats of the ETMv4 architecture specification.

use super::*;

fn a64(pc: u64) -> Address {
    Address { pc, isa: Isa::A64 }
}

/// The bytes of `events`, on a unit whose last address was 0x40_1000.
fn encode(tid_field: TidField, count_cycles: bool, events: impl FnOnce(&mut Encoder)) -> Vec<u8> {
    let mut encoder = Encoder::new(tid_field, count_cycles);
    encoder.remember(a64(0x40_1000));
    events(&mut encoder);
    encoder.flush_atoms();
    encoder.out
}

fn plain(events: impl FnOnce(&mut Encoder)) -> Vec<u8> {
    encode(TidField::None, false, events)
}

#[test]
fn atoms_take_the_six_formats() {
    let (all_e, then_n) = ("E".repeat(24), "E".repeat(23) + "N");
    let formats: [&[(&str, u8)]; 6] = [
        &[("N", 0xf6), ("E", 0xf7)],
        &[("EN", 0xd9), ("NE", 0xda)],
        &[("ENN", 0xf9), ("EEE", 0xff)],
        &[("NEEE", 0xdc), ("NNNN", 0xdd), ("NENE", 0xde), ("ENEN", 0xdf)],
        &[("NEEEE", 0xf5), ("NNNNN", 0xd5), ("NENEN", 0xd6), ("ENENE", 0xd7)],
        &[("EEEE", 0xc0), ("EEEN", 0xe0), (&all_e, 0xd4), (&then_n, 0xf4)],
    ];
    for (atoms, header) in formats.concat() {
        assert_eq!(plain(|encoder| atoms.chars().for_each(|atom| encoder.atom(atom == 'E'))), [header], "{atoms}");
    }
}

#[test]
fn an_address_takes_its_shortest_form() {
    let address = |to| plain(|encoder| encoder.address(to));
    assert_eq!(address(a64(0x40_1000)), [0x90]);
    assert_eq!(address(a64(0x40_11fc)), [0x95, 0x7f]);
    assert_eq!(address(a64(0x41_1204)), [0x95, 0x81, 0x89]);
    assert_eq!(address(a64(0x1234_0604)), [0x9a, 0x01, 0x03, 0x34, 0x12]);
    assert_eq!(address(a64(0xaaaa_1234_0604)), [0x9d, 0x01, 0x03, 0x34, 0x12, 0xaa, 0xaa, 0, 0]);
    assert_eq!(address(Address { pc: 0x40_1006, isa: Isa::T32 }), [0x96, 0x03]);
    assert_eq!(address(Address { pc: 0x1234_8606, isa: Isa::T32 }), [0x9b, 0x03, 0x86, 0x34, 0x12]);
}

#[test]
fn an_exact_match_counts_back_from_the_newest_address() {
    let bytes = plain(|encoder| [0x40_1004, 0x40_1008, 0x40_1000].into_iter().for_each(|pc| encoder.address(a64(pc))));
    assert_eq!(bytes, [0x95, 0x01, 0x95, 0x02, 0x92]);
}

#[test]
fn a_context_names_the_thread_only_when_it_changes() {
    let twice = |encoder: &mut Encoder| {
        encoder.address_and_context(a64(0x40_1000), 0x1004, false);
        encoder.address_and_context(a64(0x40_1000), 0x1004, true);
    };
    let expected = |info| [0x82, 0x00, 0x08, 0x40, 0x00, info, 0x04, 0x10, 0, 0, 0x81, 0x30, 0x90];
    assert_eq!(encode(TidField::ContextId, false, twice), expected(0xb0));
    assert_eq!(encode(TidField::Vmid, false, twice), expected(0x70));
}

#[test]
fn an_exception_says_whether_its_address_is_also_a_branch_target() {
    assert_eq!(plain(|encoder| encoder.exception(Exception::Call, a64(0x40_1000), false)), [0x06, 0x05, 0x90]);
    assert_eq!(plain(|encoder| encoder.exception(Exception::Irq, a64(0x40_1000), true)), [0x06, 0x5c, 0x90]);
}

#[test]
fn a_timestamp_gives_the_low_groups_that_changed() {
    let bytes = plain(|encoder| [0x4001, 0x4002].into_iter().for_each(|ticks| encoder.timestamp(ticks, 0)));
    assert_eq!(bytes, [0x02, 0x81, 0x80, 0x01, 0x02, 0x02]);
}

#[test]
fn trace_info_states_the_threshold_that_cycle_counts_leave_out() {
    let bytes = encode(TidField::None, true, |encoder| {
        encoder.sync();
        [None, Some(259), Some(260), Some(456)].into_iter().for_each(|cycles| encoder.cycle_count(cycles));
    });
    assert_eq!(bytes[..12], [[0; 11].as_slice(), &[0x80]].concat());
    assert_eq!(bytes[12..], [0x01, 0x09, 0x01, 0x80, 0x02, 0x0f, 0x13, 0x0d, 0xf4, 0x0e, 0xc8, 0x01]);
}
