//! Every kind of packet: its bytes, as the specifications lay them out, and what they say.

use unspool_coresight::{Config, Profile, packets};

use crate::kit::*;

/// Each row is one packet.
#[track_caller]
fn check(config: Config, rows: &[(&str, &str)]) {
    let trace: Vec<u8> = rows.iter().flat_map(|row| hex(row.0)).collect();
    let mut listed = packets(config, &trace);
    for (bytes, text) in rows {
        let packet = listed.next().unwrap();
        assert_eq!((packet.text.as_str(), &trace[packet.bytes]), (*text, &hex(bytes)[..]));
    }
    assert_eq!(listed.next(), None);
}

#[test]
fn etm4_synchronisation() {
    let rows = [
        ("f7 95 00", "UNSYNCED"),
        ("SYNC", "ASYNC"),
        ("01 0d 40 03 8002", "TRACE_INFO speculation 3 threshold 256 in transaction"),
        ("04", "TRACE_ON"),
        ("70", "IGNORE"),
        ("75", "EVENT 0b0101"),
        ("00 03", "DISCARD"),
        ("00 05", "OVERFLOW"),
        ("20", "BAD"),
        ("f7", "UNSYNCED"),
        ("SYNC", "ASYNC"),
        ("9a 01 02", "CUT"),
    ];
    check(etm4(0, 0), &rows);
}

#[test]
fn etm4_atoms() {
    let rows = [
        ("SYNC", "ASYNC"),
        ("f6", "ATOM N"),
        ("d9", "ATOM EN"),
        ("fe", "ATOM NEE"),
        ("dc", "ATOM NEEE"),
        ("dd", "ATOM NNNN"),
        ("de", "ATOM NENE"),
        ("df", "ATOM ENEN"),
        ("f5", "ATOM NEEEE"),
        ("d5", "ATOM NNNNN"),
        ("d6", "ATOM NENEN"),
        ("d7", "ATOM ENENE"),
        ("c0", "ATOM EEEE"),
        ("f4", "ATOM EEEEEEEEEEEEEEEEEEEEEEEN"),
    ];
    check(etm4(0, 0), &rows);
}

#[test]
fn etm4_addresses_and_contexts() {
    let rows = [
        ("SYNC", "ASYNC"),
        ("9d 01 02 03 04 05 06 07 08", "ADDRESS 0x807060504030404"),
        ("9a 02 01 0b 0a", "ADDRESS 0x80706050a0b0208"),
        ("95 7f", "ADDRESS 0x80706050a0b03fc"),
        ("95 81 02", "ADDRESS 0x80706050a0a0404"),
        ("92", "ADDRESS 0x80706050a0b0208"),
        ("91", "ADDRESS 0x80706050a0a0404"),
        ("90", "ADDRESS 0x80706050a0a0404"),
        ("9e 01 82 00 00 00 00 00 00", "ADDRESS 0x8202 T32"),
        ("9b 02 10 20 30", "ADDRESS 0x30201004 T32"),
        ("96 83 ff", "ADDRESS 0x3020ff06 T32"),
        ("80", "CONTEXT"),
        ("81 f2 07000000 04100000", "CONTEXT EL2 NonSecure AArch64 vmid 7 id 4100"),
        ("82 00 08 00 00 39", "ADDRESS 0x1000 EL1 Realm AArch64"),
        ("85 00 08 00 00 01 00 00 00 1b", "ADDRESS 0x100001000 EL3 Root AArch64"),
        ("86 01 10 00 00 00 00 00 00 00", "ADDRESS 0x1002 T32 EL0 Secure AArch32"),
        ("83 02 10 00 00 20", "ADDRESS 0x1004 T32 EL0 NonSecure AArch32"),
        ("01 00", "TRACE_INFO speculation 0 threshold 0"),
        ("95 01", "ADDRESS 0x4"),
    ];
    check(etm4(0, 0), &rows);
}

#[test]
fn etm4_time_and_speculation() {
    let rows = [
        ("SYNC", "ASYNC"),
        ("01 08 10", "TRACE_INFO speculation 0 threshold 16"),
        ("02 ffffffffffffffff ff", "TIMESTAMP 0xffffffffffffffff"),
        ("03 01 8101", "TIMESTAMP 0xffffffffffffff81 cycles 129"),
        ("88", "TIMESTAMP_MARKER"),
        ("0e 02 8001", "CYCLES 144 commit 2"),
        ("0f 00", "CYCLES unknown"),
        ("0c 23", "CYCLES 19 commit 3"),
        ("0d 23", "CYCLES 19 commit 19"),
        ("1e", "CYCLES 18 commit 4"),
        ("2d 8101", "COMMIT 129"),
        ("2e 02", "CANCEL 2"),
        ("2f 03", "CANCEL 3 mispredict"),
        ("32", "CANCEL 0 after EE mispredict"),
        ("37", "CANCEL 1 after N mispredict"),
        ("3f", "CANCEL 5 after E mispredict"),
    ];
    check(etm4(0, 32), &rows);
}

#[test]
fn etm4_exceptions_and_q_elements() {
    let rows = [
        ("SYNC", "ASYNC"),
        ("06 1d", "EXCEPTION 14"),
        ("06 56", "EXCEPTION 11 at target"),
        ("06 91 10", "EXCEPTION 520"),
        ("07", "EXCEPTION_RETURN"),
        ("05", "FUNCTION_RETURN"),
        ("aa 00 08 00 00 05", "Q count 5 to 0x1000"),
        ("a6 01 06", "Q count 6 to 0x1002 T32"),
        ("a1 07", "Q count 7 to 0x1000"),
        ("ac 8001", "Q count 128"),
        ("af", "Q"),
        ("0a", "BAD"),
    ];
    check(Config::etm4(etm4_registers(0, 0), Profile::MicrocontrollerV8).unwrap(), &rows);
}

#[test]
fn ete_additions() {
    let rows = [
        ("SYNC", "ASYNC"),
        ("b8 00 08 00 00 01 00 00 00", "SOURCE_ADDRESS 0x100001000"),
        ("b6 01 08 00 00", "SOURCE_ADDRESS 0x100001004"),
        ("b4 02", "SOURCE_ADDRESS 0x100001008"),
        ("b2", "SOURCE_ADDRESS 0x100001000"),
        ("0a", "TRANSACTION_START"),
        ("0b", "TRANSACTION_COMMIT"),
        ("06 31 70", "TRANSACTION_FAILURE"),
        ("06 01 70", "RESET"),
        ("09 01 efbeadde00000000", "INSTRUMENTATION EL1 0xdeadbeef"),
        ("07", "BAD"),
    ];
    check(ete(), &rows);
}

#[test]
fn etm3_packets() {
    let rows = [
        ("sync", "ASYNC"),
        ("08 04100000 29 01100080", "ISYNC TraceOn 0x80001000 T32 NonSecure id 4100"),
        ("70 8101 04100000 c3 00100080 09", "ISYNC Overflow 0x80001010 A32 Secure Hyp id 4100 cycles 129"),
        ("cc", "ATOM EEEN"),
        ("8a", "ATOM NE"),
        ("03", "BRANCH 0x80001004 A32"),
        ("85 7f", "BRANCH 0x80007f08 A32"),
        ("83 a0 80 80 10", "BRANCH 0x1002 T32"),
        ("8d 80 80 80 48 3c", "BRANCH 0x18 A32 exception 14 cancel"),
        ("8f 80 80 80 e8", "BRANCH 0x1c A32 exception 15 cancel"),
        ("04 05", "CYCLE_COUNT cycles 5"),
        ("6e 05100000", "CONTEXT_ID 4101"),
        ("3c 02", "VMID 2"),
        ("42 8102", "TIMESTAMP 0x101"),
        ("46 05", "TIMESTAMP 0x105"),
        ("0c", "TRIGGER"),
        ("66", "IGNORE"),
        ("7e", "EXCEPTION_ENTRY"),
        ("76", "EXCEPTION_RETURN"),
        ("62", "BAD"),
    ];
    check(etm3(V7_CONTEXT_ID), &rows);
}

#[test]
fn etm3_cycle_accurate_atoms() {
    let rows = [
        ("sync", "ASYNC"),
        ("c8", "ATOM EEN cycles 3"),
        ("86", "ATOM EN cycles 1"),
        ("e8", "ATOM E cycles 3"),
        ("bc", "ATOM cycles 8"),
        ("96", "ATOM N cycles 0"),
    ];
    check(etm3(V7_CYCLES), &rows);
}

#[test]
fn ptm_packets() {
    let rows = [
        ("sync", "ASYNC"),
        ("08 01100080 09 04100000", "ISYNC Periodic 0x80001000 T32 NonSecure id 4100"),
        ("80", "ATOM E"),
        ("8a", "ATOM EN"),
        ("98", "ATOM NEE"),
        ("a2", "ATOM EEEN"),
        ("f0", "ATOM NNEEE"),
        ("83 21", "BRANCH 0x80001082 T32"),
        ("89 40 15", "BRANCH 0x80000008 T32 exception 10"),
        ("72 85 90 80 80 08", "WAYPOINT 0x1008 A32"),
        ("6e 05100000", "CONTEXT_ID 4101"),
        ("3c 02", "VMID 2"),
        ("42 05", "TIMESTAMP 0x5"),
        ("0c", "TRIGGER"),
        ("66", "IGNORE"),
        ("76", "EXCEPTION_RETURN"),
        ("04", "BAD"),
    ];
    check(ptm(V7_CONTEXT_ID), &rows);
}

#[test]
fn ptm_cycle_counts_and_gray_time() {
    let rows = [
        ("sync", "ASYNC"),
        ("08 00100000 21 44 01", "ISYNC TraceOn 0x1000 A32 Secure cycles 17"),
        ("8e", "ATOM N cycles 3"),
        ("c0 8101", "ATOM E cycles 2064"),
        ("03 08", "BRANCH 0x1004 A32 cycles 2"),
        ("42 0f 04", "TIMESTAMP 0xa cycles 1"),
    ];
    check(armv7(V7_CYCLES, 0x411c_f301, 0), &rows);
}
