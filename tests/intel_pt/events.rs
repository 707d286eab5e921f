//! What Intel PT reports beside the flow. The expected lines are those of perf 7.3, with single spaces.
//! Only the letters in `(x)` and `(Dt)` are from its manual, since that version leaves the brackets empty.

use unspool_testkit::perf_data::{PerfData, config};

use super::case::Case;

fn case(source: &str, bits: u64) -> Case {
    let mut data = PerfData::per_cpu();
    data.config |= bits;
    Case::user(source, data)
}

#[test]
fn transactions_begin_commit_and_abort() {
    let mut case = case("begin: xbegin; work: jcc end; hlt; end: xend; again: jmp begin; fallback: syscall", 0);
    case.trace(
        "sync(begin,100) tsx(begin) fup(begin) tnt(T) tsx(commit) fup(end)
         tsx(begin) fup(begin) tsx(abort) fup(work) tip(fallback) pgd",
    );
    assert_eq!(case.flow(""), "begin work end again begin fallback");
    assert_eq!(
        case.script("--itrace=bxe -F event,flags,ip"),
        [
            "transactions: (x) begin",
            "branches:u: jcc (x) work",
            "transactions: end",
            "branches:u: jmp again",
            "transactions: (x) begin",
            "transactions: tx abrt work",
            "branches:u: tx abrt work",
            "branches:u: tr end syscall fallback",
        ]
    );
}

#[test]
fn ptwrite_with_and_without_its_address() {
    let mut case = case("main: nop; write: ptwrite; ptwrite; syscall", config::PTWRITE);
    case.trace("sync(main,100) ptw(0x216948,ip) fup(write) ptw(0xffffffffffffffff) pgd");
    assert_eq!(
        case.script("--itrace=we -F event,synth,ip"),
        ["ptwrite: IP: 1 payload: 0x216948 Hi! write", "ptwrite: IP: 0 payload: 0xffffffffffffffff write"]
    );
}

#[test]
fn an_emulated_ptwrite_spells_its_payload_in_branches() {
    let mark = "db eb10; db 0f0b706572662c707477726974652020";
    let mut case = case(&format!("main: {mark}; bits: {} end: syscall", "db 7200;".repeat(64)), 0);
    let bits: String =
        (0..64).rev().map(|bit| if 0x8000_0000_0000_0123u64 >> bit & 1 != 0 { 'T' } else { 'N' }).collect();
    case.trace(&format!("sync(main,100) tnt({}) tnt({}) pgd", &bits[..40], &bits[40..]));
    assert_eq!(case.script("--itrace=we -F event,synth,ip"), ["ptwrite: IP: 0 payload: 0x8000000000000123 bits"]);
}

#[test]
fn power_events_of_a_sleep() {
    let mut case = case("main: nop; sleep: mwait; end: syscall", config::POWER_EVENTS);
    case.trace("psb tsc(100) cbr(9) mode(64) fup(main) psbend mwait(0x20,1) pwre(0x2100) exstop(ip) fup(sleep) pwrx(0x122) cbr(8) pgd");
    assert_eq!(case.flow(""), "main sleep end");
    assert_eq!(
        case.script("--itrace=pe -F event,synth,ip"),
        [
            "psb: psb offs: 0 main",
            "cbr: cbr: 9 freq: 900 MHz ( 90%) main",
            "mwait: hints: 0x20 extensions: 0x1 sleep",
            "pwre: hw: 0 cstate: 2 sub-cstate: 1 sleep",
            "exstop: IP: 1 sleep",
            "pwrx: deepest cstate: 2 last cstate: 2 wake reason: 0x1 sleep",
            "cbr: cbr: 8 freq: 800 MHz ( 80%) sleep",
        ]
    );
}

#[test]
fn event_trace_and_the_interrupt_flag() {
    let mut case =
        case("main: nop; mask: cli; unmask: sti; load: nop; end: syscall; handler: iret", config::EVENT_TRACE);
    case.trace(
        "psb tsc(100) mode(64,if) fup(main) psbend mode(64) fup(mask) mode(64,if) fup(unmask)
         evd(0,0xdead0) cfe(1,14) fup(load) mode(64) tip(handler) cfe(2,0,ip) fup(handler) mode(64,if) tip(load) pgd",
    );
    assert_eq!(case.flow(""), "main mask unmask handler load end");
    assert_eq!(
        case.script("--itrace=Ie -F event,synth,ip"),
        [
            "iflag: IFLAG: 1->0 non branch mask",
            "iflag: IFLAG: 0->1 non branch unmask",
            "evt: cfe: INTR IP: 1 vector: 14 PFA: 0xdead0 load",
            "iflag: IFLAG: 1->0 via branch load",
            "evt: cfe: IRET IP: 1 vector: 0 handler",
            "iflag: IFLAG: 0->1 via branch handler",
        ]
    );
    assert_eq!(
        case.script("--itrace=be -F flags,ip,addr"),
        ["hw int (t) load => handler", "iret (Dt) handler => load", "tr end syscall end => 0"]
    );
}

#[test]
fn pebs_records_are_samples_of_the_events_that_had_their_counters() {
    let mut case = case("main: nop; load: nop; test: jcc main; end: syscall", 0);
    case.data.at(10).count_loads(0).count_misses(2).at(300).count_misses(0);
    let record = |counters, time| format!("bbp(4) bip(0,load) bip(1,{counters}) bip(2,{time})");
    case.trace(&format!(
        "sync(main,100) {} bbp(5) bip(0,0xabc00) bip(2,0x2a00000007) bep(ip) fup(test) tnt(T)
         {} bbp(8) bip(0,test) bip(1,main) bip(2,0x8000000000000009) bip(3,end) bep
         sync(main,400) {} bep(ip) fup(test) tnt(N) pgd",
        record(1, 110),
        record(5, 120),
        record(1, 410),
    ));
    assert_eq!(
        case.script("--itrace=oe --ns -F time,event,ip,addr,weight,brstack"),
        [
            "0.000000110: loads: abc00 42 load",
            "0.000000120: loads: 0 0 load",
            "0.000000120: misses: 0 0 load 0x1002/0x1000/M/-/-/9//-",
            "0.000000410: misses: 0 0 load",
        ]
    );
    assert_eq!(case.flow(""), "main load test main load test end");
}

#[test]
fn each_aux_sample_has_its_own_trace() {
    let mut case = case("a: jcc a; b: nop; c: jcc b; end: syscall", 0);
    for (time, packets) in [(200, "tnt(T) sync(a,100) tnt(TN) fup(c) pgd"), (400, "sync(b,300) tnt(N) pgd")] {
        case.data.at(time).aux_sample(case.program.address("c"), &case.program.trace(packets));
    }
    let first = ["instructions:u: a", "instructions:u: a", "instructions:u: b", "branch-misses: c"];
    let second = ["instructions:u: b", "instructions:u: c", "instructions:u: end", "branch-misses: c"];
    assert_eq!(case.script("--itrace=i0nse -F event,ip"), [first, second].concat());
}

#[test]
fn without_branches_events_need_no_code() {
    let mut data = PerfData::per_cpu();
    data.config |= config::PASS_THROUGH | config::PTWRITE;
    let mut case = Case::new("first: ptwrite; second: ptwrite", data);
    case.trace("sync(off,100) ptw(1,ip) fup(first) sync(off,200) ptw(2,ip) fup(1,second)");
    assert_eq!(case.script("--itrace=bwe -F synth,ip"), ["IP: 1 payload: 0x1 first", "IP: 1 payload: 0x2 second"]);
}

#[test]
fn a_stray_cyc_does_not_move_the_clock_of_a_trace_without_cycles() {
    let times = |stray: &str| {
        let mut case = case("main: jmp*; end: syscall", 0);
        case.trace(&format!("psb tsc(100) cbr(9) mode(64) fup(main) psbend {stray} tip(end) pgd"));
        case.script("--itrace=b --ns -F time,ip")
    };
    assert_eq!(times("cyc(31) cyc(31)"), times(""));
}
