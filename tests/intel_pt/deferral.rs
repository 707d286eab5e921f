//! Where a recording's flow resumes after missing code, if the hardware may have deferred a TIP.

use unspool_testkit::perf_data::PerfData;

use super::case::Case;

/// Any number of bits that end in a T fits `spin`, and so do none.
const PROGRAM: &str = "main: jmp*; spin: jcc spin; on: jmp*; test: jcc test; next: jmp*; end: syscall; back: ret";

fn flow(packets: &str) -> String {
    Case::user(PROGRAM, PerfData::per_thread()).trace(packets).flow("")
}

#[test]
fn a_target_whose_bits_are_in_doubt_is_passed_over() {
    // The full TNT may have been sent before the TIP was due, or may end in turns of the loop.
    let packets = "sync(main) tip(0x9000) tnt(NNNTTT) tip(spin) tnt(TTTTTN) tip(0x9000) tnt(T) tip(end) pgd";
    assert_eq!(flow(packets), "main no-code@0x9000 no-code@0x9000 end");
}

#[test]
fn hardware_that_lets_a_tip_force_out_a_tnt_does_not_defer() {
    let away = "tip(0x9000) tnt(NNNTTT) tip(spin) tnt(N) tip(test) tnt(N) tip(test) tnt(N) tip(end) pgd";
    assert_eq!(flow(&format!("sync(main) {away}")), "main no-code@0x9000 spin on test next test next end");
}

#[test]
fn a_return_forces_out_a_tnt_on_any_hardware() {
    // The TIPs after the partial TNTs may be of returns in the missing code.
    let away =
        "tip(0x9000) tnt(NNNTTT) tip(back) tip(0x9000) tnt(N) tip(0x9000) tnt(T) tip(0x9000) tnt(T) tip(end) pgd";
    let flow = flow(&format!("sync(main) {away}"));
    assert!(!flow.contains("back") && flow.ends_with(" end"), "{flow}");
}

#[test]
fn a_tnt_that_another_packet_forced_out_shows_nothing() {
    let away = "tip(0x9000) tnt(NNNTTT) tip(spin) tnt(N) tip(test) tnt(N) tip(test) mtc(1) tnt(N) tip(end) pgd";
    let flow = flow(&format!("sync(main) {away}"));
    assert!(!flow.contains("spin") && flow.ends_with(" end"), "{flow}");
}

#[test]
fn a_target_after_lost_trace_may_have_lost_its_bits() {
    let mut case = Case::user(PROGRAM, PerfData::per_thread());
    let before = case.program.trace("sync(spin) tnt(NTTTTN) tip(test) tip(main)");
    case.data.aux(before.len() as u64, 1).auxtrace(&before);
    let flow = case.trace("tip(spin) tnt(N) tip(end) pgd").flow("");
    assert!(flow.matches("spin").count() == 1 && flow.ends_with(" end"), "{flow}");
}
