//! ETMv3 and PTM: a program, its trace, and the flow that the specifications give them.

use unspool_coresight::{Config, CoreSight};

use crate::kit::*;

const PROGRAM: &[u32] = &[
    0xe320_f000, // 1000: nop
    0x0b00_0002, // 1004: bleq 1014
    0xf57f_f05b, // 1008: dmb
    0xef00_0000, // 100c: svc
    0xeaff_fffa, // 1010: b 1000
    0xe320_f000, // 1014: nop
    0xe12f_ff1e, // 1018: bx lr
];

const ETM3_START: &str = "sync 08 21 00100000";
const PTM_START: &str = "sync 08 00100000 21";

#[track_caller]
fn check(config: Config, start: &str, trace: &str, expected: &str) {
    let found = flow(CoreSight::new(config), &words(PROGRAM), &format!("{start} {trace}"));
    assert_eq!(found, format!("0>1000 TRACE_BEGIN, {expected}"));
}

#[test]
fn etm3_has_an_atom_for_each_instruction() {
    check(etm3(0), ETM3_START, "90 05 88", "1000..1008>, 1014..101c>, 1008..100c, 100c..1010");
    check(etm3(0), ETM3_START, "c4 84", "1000..1008, 1008..100c");
}

#[test]
fn an_etm3_exception_may_cancel_the_last_instruction() {
    let (irq, cancelling_irq) = ("8b90808048 1c", "8b90808048 3c");
    let expected = "1004 Preempted, 1000..1008, 1004>1014 CALL ASYNC INTERRUPT, 1014..1018";
    check(etm3(0), ETM3_START, &format!("88 {irq} 84"), expected);
    let expected = "1000..1004, 1000>1014 CALL ASYNC INTERRUPT, 1014..1018";
    check(etm3(0), ETM3_START, &format!("88 {cancelling_irq} 84"), expected);
}

#[test]
fn an_i_sync_may_tell_of_an_overflow() {
    let expected = "1000..1004, 1000>0 TRACE_END, Overflow 1000, 0>1014 TRACE_BEGIN, 1014..1018";
    check(etm3(0), ETM3_START, "84 08 41 14100000 84", expected);
}

#[test]
fn a_ptm_branch_packet_stands_for_an_atom() {
    let expected = "1000..1008>, 1014..101c>, 1008..100c, 100c..1014>";
    check(ptm(0), PTM_START, "80 05 80", expected);
    check(ptm(V7_RETURN_STACK), PTM_START, "90", expected);
}

#[test]
fn a_barrier_takes_an_atom_where_the_ptm_traces_it() {
    check(armv7(0, 0x411c_f312, 1 << 24), PTM_START, "8c", "1000..1008, 1008..100c");
}

#[test]
fn a_waypoint_update_says_what_ran_before_an_exception() {
    // N, up to the SVC, the exception with its handler at 1014, a branch to 1010 that is an exception return, E.
    let expected = "1000..1008, 1008..100c, 100c..1010, 100c>1014 CALL SYSTEM, 1014..101c, 1018>1010 RETURN SYSTEM, \
                    1010..1014>";
    check(ptm(0), PTM_START, "82 7207 8b50 14 09 76 80", expected);
}
