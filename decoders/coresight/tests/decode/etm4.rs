//! ETMv4 and ETE: a program, its trace, and the flow that the specification gives them.

use unspool_coresight::{Config, CoreSight, Profile};
use unspool_flow::{
    Address, Cause, Chunk, Code, Decoder, Graphs, Isa, Join, PlaceId, Reason, Scope, Ticks, TraceContext,
};

use crate::kit::*;

const PROGRAM: &[u32] = &[
    0xd503_201f, // 1000: nop
    0x5400_0041, // 1004: b.ne 100c
    0xd503_201f, // 1008: nop
    0x9400_0005, // 100c: bl 1020
    0xd503_201f, // 1010: nop
    0xd400_0001, // 1014: svc
    0xd503_207f, // 1018: wfi
    0x17ff_fff9, // 101c: b 1000
    0xd503_201f, // 1020: nop
    0xd65f_03c0, // 1024: ret
    0xd503_3fdf, // 1028: isb
    0xd69f_03e0, // 102c: eret
];

/// A-sync, Trace Info, Trace On, and address 0x1000 with a context.
const START: &str = "SYNC 0100 04 82 00080000 30";

#[track_caller]
fn check_with(decoder: CoreSight, trace: &str, expected: &str) {
    let found = flow(decoder, &words(PROGRAM), &format!("{START} {trace}"));
    assert_eq!(found, format!("0>1000 TRACE_BEGIN, {expected}"));
}

#[track_caller]
fn check(config: Config, trace: &str, expected: &str) {
    check_with(CoreSight::new(config), trace, expected);
}

#[test]
fn atoms_and_an_address() {
    // NEE, 1010, E. This unit does not trace WFI.
    check(etm4(0, 0), "fe 9504 f7", "1000..1008, 1008..1010>, 1020..1028>, 1010..101c, 101c..1020>");
}

#[test]
fn a_wait_takes_an_atom_where_the_unit_traces_it() {
    check(ete(), "ff 9504 f7", "1000..1008>, 100c..1010>, 1020..1028>, 1010..101c");
}

#[test]
fn a_return_without_an_address_comes_from_the_return_stack() {
    let expected = "1000..1008>, 100c..1010>, 1020..1028>, 1010..101c, 101c..1020>";
    check(etm4(RETURN_STACK, 0), "c0", expected);
    check(etm4(0, 0), "c0", "1000..1008>, 100c..1010>, 1020..1028, 1024>0 RETURN TRACE_END, Mismatch 1024");
}

#[test]
fn a_system_call_and_its_return() {
    // EEE, 1010, a call that returns to 1018, the handler at 1028, EE, exception return, 1018, E.
    let expected = "1000..1008>, 100c..1010>, 1020..1028>, 1010..1018, 1014>1028 CALL SYSTEM, \
                    1028..102c, 102c..1030, 102c>1018 RETURN SYSTEM, 1018..101c, 101c..1020>";
    check(etm4(0, 0), "ff 9504 0605 9506 950a db 07 9506 f7", expected);
}

#[test]
fn an_interrupt_into_untraced_code_ends_the_trace() {
    let expected = "1000..1004, 1000>0 CALL ASYNC INTERRUPT TRACE_END, 0>1004 TRACE_BEGIN, 1004..1008";
    check(etm4(0, 0), "061d 9501 04 90 f6", expected);
}

#[test]
fn atoms_after_an_exception_without_a_handler_go_on_at_its_return_address() {
    let ended = "1000..1004, 1000>0 CALL ASYNC INTERRUPT TRACE_END";
    check(etm4(0, 0), "061d 9501 f6", &format!("{ended}, 0>1004 TRACE_BEGIN, 1004..1008"));
    // A reset returns nowhere.
    check(etm4(0, 0), "0601 9501 f6", &format!("{ended}, Mismatch 1000"));
}

#[test]
fn an_exception_that_carries_a_branch_target_pops_nothing() {
    // EEE, a fault at the return's target 1018, the handler at 1020, E, and E after the popped 1010.
    let expected = "1000..1008>, 100c..1010>, 1024 Preempted, 1020..1028, 1024>1020 CALL INTERRUPT, \
                    1020..1028>, 1010..101c, 101c..1020>";
    check(etm4(RETURN_STACK, 0), "ff 0656 9506 9508 db", expected);
}

#[test]
fn speculation_is_cancelled_corrected_and_discarded() {
    // EEE, 1010; cancel two and invert the first; EE, commit 2; discard.
    check(etm4(0, 8), "ff 9504 2f02 db 2d02 0003", "1000..1008, 1008..1010, 100c>0 CALL TRACE_END");
}

#[test]
fn depth_and_cycle_counts_commit() {
    check(etm4(0, 2), "ff", "1000..1008>");
    let decoder = CoreSight::new(etm4(0, 8)).with_cycles(true);
    check_with(decoder, "db 17", "1000..1008>, 100c Cycles { count: 3, exact: true }, 100c..1010>");
}

#[test]
fn elements_from_before_the_sync_are_committed_first() {
    let trace = "SYNC 01 04 02 82 00080000 30 db 2d03";
    assert_eq!(flow(CoreSight::new(etm4(0, 8)), &words(PROGRAM), trace), "0>1000 TRACE_BEGIN, 1000..1008>");
}

#[test]
fn a_q_element_has_a_path_only_without_branches_on_the_way() {
    check(etm4(0, 0), "a5 03 02 f7", "1000..1008>, 100c..1010>");
    let expected = "1000..1008>, Elided 100c, 0>1020 TRACE_BEGIN, 1020..1028";
    check(etm4(0, 0), "f7 ac05 9508 f7", expected);
}

#[test]
fn a_source_address_implies_the_untaken_branches() {
    check(ete(), "b403 f7", "1000..1008, 1008..1010>, 1020..1028");
}

#[test]
fn a_transaction_fails() {
    let expected = "1004 Transaction(Flags(IN_TX)), 1000..1008, 100c Transaction(Flags(TX_ABORT)), 100c Preempted, \
                    1008..1010, 100c>1000 ASYNC TX_ABORT IN_TX, 1000..1008>";
    check(ete(), "f6 0a f7 063170 9a00080000 f7", expected);
}

#[test]
fn events_and_instrumentation_are_notes() {
    let expected = "1004 Trigger(2), 1004 Payload { value: 7, exact: false }, 1000..1008";
    check(ete(), "f6 72 09 00 0700000000000000", expected);
}

#[test]
fn a_timestamp_dates_the_branch_before_it_and_the_start_of_the_trace() {
    let found = flow(CoreSight::new(etm4(TIMESTAMPS, 0)), &words(PROGRAM), &format!("{START} f7 0205 f7 0209"));
    assert_eq!(found, "time 5, 0>1000 TRACE_BEGIN, 1000..1008>, time 9, 100c..1010>");
}

#[test]
fn an_overflow_and_a_bad_packet_are_gaps_until_the_next_sync() {
    for (bytes, cause) in [("0005", "Overflow"), ("20", "BadPacket")] {
        let expected =
            format!("1000..1008, 1004>0 CONDITIONAL TRACE_END, {cause} 1004, 0>1000 TRACE_BEGIN, 1000..1008>");
        check(etm4(0, 0), &format!("f6 {bytes} 9500 f7 {START} f7"), &expected);
    }
}

#[test]
fn each_chunk_restarts() {
    let expected = "1000..1008, 1004>0 CONDITIONAL TRACE_END, Unsynced 0, 0>1000 TRACE_BEGIN, 1000..1008>";
    check(etm4(0, 0), &format!("f6 9a00 | f7 f7 {START} f7"), expected);
}

#[test]
fn missing_code_is_a_gap_until_the_next_address() {
    let expected = "1000..1008>, 100c..1010>, 1020..1028>, Unmapped 2000, 0>1000 TRACE_BEGIN, 1000..1008";
    check(etm4(0, 0), "ff 958010 ff 958008 f6", expected);
}

#[test]
fn code_that_cannot_have_made_the_trace_is_a_gap() {
    // An N for the call, and an exception beyond a branch.
    let refuted = "1000..1008>, 100c..1010, 100c>0 CALL TRACE_END, Mismatch 100c";
    check(etm4(0, 0), "fd", refuted);
    check(etm4(0, 0), "061d 9503", "Mismatch 1000");
    // Further atoms are passed over until the trace states an address.
    check(etm4(0, 0), "fd f7 f7 9508 f6", &format!("{refuted}, 0>1020 TRACE_BEGIN, 1020..1028"));
}

#[test]
fn a_branch_whose_stated_target_is_not_the_codes_is_a_gap_at_the_branch() {
    // E, and a broadcast target of 1020 where the code has 100c.
    let refuted = "1000..1008, 1004>0 CONDITIONAL TRACE_END, Mismatch 1004";
    check(etm4(0, 0), "f7 9508 f6", &format!("{refuted}, 0>1020 TRACE_BEGIN, 1020..1028"));
    check(etm4(0, 0), "f7 9508", refuted);
    check(etm4(0, 0), "f7 9503 f7", "1000..1008>, 100c..1010>");
}

#[test]
fn an_exception_behind_the_flow_is_a_gap() {
    // E, an interrupt that returns to 1008, the handler at 1028, E.
    let expected = "1000..1008, 1004>0 CONDITIONAL TRACE_END, Mismatch 1004, 0>1028 TRACE_BEGIN, 1028..102c";
    check(etm4(0, 0), "f7 061d 9502 950a f7", expected);
}

#[test]
fn an_exception_at_the_start_of_a_handler_is_a_branch_of_its_own() {
    let expected = "1000..1004, 1000>1020 CALL INTERRUPT, 1020>1028 CALL ASYNC INTERRUPT, 1028..102c";
    // A fault at 1004, its handler at 1020, an interrupt there, its handler at 1028, E.
    check(etm4(0, 0), "0617 9501 9508 061d 9508 950a f7", expected);
    // The second exception may carry the address of the first handler.
    check(etm4(0, 0), "0617 9501 065c 9508 950a f7", expected);
}

#[test]
fn the_flow_cannot_pass_through_zeroed_code() {
    let program = words(&[0xd503_201f, 0, 0, 0x1400_0000]);
    let flow = |trace: &str| flow(CoreSight::new(etm4(0, 0)), &program, &format!("{START} {trace}"));
    let refuted = "0>1000 TRACE_BEGIN, 1000..1004, Mismatch 1004";
    assert_eq!(flow("f7"), refuted);
    assert_eq!(flow("061d 9503"), "0>1000 TRACE_BEGIN, Mismatch 1000");
    // The UDF traps, and the handler is at 100c.
    assert_eq!(flow("0607 9501 9503 f7"), "0>1000 TRACE_BEGIN, 1000..1004, 1000>100c CALL INTERRUPT, 100c..1010>");
}

#[test]
fn an_address_before_its_64_bit_context_keeps_its_upper_half() {
    // In A32 an interrupt at 1004, the handler's address, its context, E.
    let trace = "SYNC 0100 82 00080000 20 061d 9501 9d 00080000 0080ffff 81 31 f7";
    let expected =
        "0>1000 TRACE_BEGIN, 1000..1004, 1000>ffff800000001000 CALL ASYNC INTERRUPT, Unmapped ffff800000001000";
    assert_eq!(flow(CoreSight::new(etm4(0, 0)), &words(&[0xe320_f000; 2]), trace), expected);
}

/// Has no code, and notes at each look-up whether a guest is running.
struct Guests(Vec<bool>);

impl Code for Guests {
    fn scope(&mut self, _: &Scope, _: Reason, _: Ticks, context: &TraceContext) -> Scope {
        Scope::new(context.guest.into(), context.guest.into(), Ticks(u64::MAX))
    }

    fn place(&mut self, scope: &Scope, _: Address, _: Isa) -> Result<PlaceId, Cause> {
        self.0.push(scope.task == 1);
        Err(Cause::Unmapped)
    }
}

#[test]
fn el0_is_a_guests_from_el1_until_el2_or_another_thread() {
    const THREAD_IN_VMID: u32 = 1 << 7 | 1 << 15;
    let contexts = [(0, 7), (2, 7), (1, 7), (0, 7), (2, 7), (0, 7), (1, 7), (0, 8)];
    let runs = contexts.map(|(level, thread)| format!("82 00080000 7{level} 0{thread}000000 f7"));
    let (trace, graphs) = (hex(&format!("SYNC 0100 {}", runs.concat())), Graphs::new().unwrap());
    let (chunk, mut guests) = (Chunk::new(&trace, 0, Join::Restarts, Ticks(0)), Guests(Vec::new()));
    let (mut decoder, mut log) = (CoreSight::new(etm4(THREAD_IN_VMID, 0)), Log::new(&graphs, Ticks(0)));
    decoder.run(chunk, u64::MAX, &graphs, &mut Default::default(), &mut guests, &mut log);
    assert_eq!(guests.0, [false, false, true, true, false, false, true, false]);
}

#[test]
fn calls_between_a32_and_t32() {
    let program = words(&[
        0xfa00_0000, // 1000: blx 1008
        0xe12f_ff1e, // 1004: bx lr
        0xf7ff_bf00, // 1008: nop; 100a: blx 1004
        0x0000_effc,
    ]);
    let found = flow(CoreSight::new(etm4(0, 0)), &program, "SYNC 0100 82 00080000 20 ff");
    assert_eq!(found, "0>1000 TRACE_BEGIN, 1000..1004>, 1008..100e>, 1004..1008");
}

#[test]
fn an_exception_may_lie_inside_a_wide_thumb_instruction() {
    // nop; ldm.w; bx lr. The load is interrupted, and runs again after a handler that is only the return.
    let config = Config::etm4(etm4_registers(0, 0), Profile::MicrocontrollerV7).unwrap();
    let trace = "SYNC 0100 83 00100000 20 061f 9602 9603 f7 07 9601 f7";
    let flow = flow(CoreSight::new(config), &words(&[0xe890_bf00, 0x4770_01fe]), trace);
    assert!(flow.starts_with("0>1000 TRACE_BEGIN, 1000..1002, 1000>1006 CALL ASYNC INTERRUPT, 1006..1008"), "{flow}");
    assert!(flow.ends_with("1002..1008") && !flow.contains("Mismatch"), "{flow}");
}

#[test]
fn m_profile_exceptions_chain() {
    // nop; bx lr. SysTick, whose handler returns into PendSV's.
    let config = Config::etm4(etm4_registers(0, 0), Profile::MicrocontrollerV7).unwrap();
    let trace = "SYNC 0100 83 00100000 20 061f 9601 9600 f7 07 061d 9b7fffffff 9b00100000 f7";
    let expected = "0>1000 TRACE_BEGIN, 1000..1002, 1000>1000 CALL ASYNC INTERRUPT, \
                    1000..1004, 1002>1000 CALL ASYNC INTERRUPT, 1000..1004";
    assert_eq!(flow(CoreSight::new(config), &words(&[0x4770_bf00]), trace), expected);
}
