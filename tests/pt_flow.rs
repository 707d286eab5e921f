//! The rules of Intel PT's flow, and its errata, on programs and packets written from the SDM.

mod support;

use support::program::Program;

#[test]
fn conditional_branches_take_bits_and_direct_ones_take_none() {
    let program = Program::new("top: nop; test: jcc top; on: jmp end; hlt; end: syscall");
    assert_eq!(program.flow("sync pge(top) tnt(TTN) pgd"), "top test top test top test on end");
    let branches = ["tr strt jmp 0 => top", "jcc test => top", "jmp on => end", "tr end syscall end => 0"];
    assert_eq!(program.branches("sync pge(top) tnt(TN) pgd"), branches);
}

#[test]
fn bits_run_on_across_packets_of_either_length() {
    let program = Program::new("spin: jcc spin; end: syscall");
    let packets = format!("sync(spin) tnt({}) tnt(T) pad {} tnt(TN) pgd", "T".repeat(47), "tnt(TTTTTT) ".repeat(20));
    assert_eq!(program.flow(&packets), "spin ".repeat(47 + 1 + 120 + 2) + "end");
}

#[test]
fn the_mode_decides_how_long_an_instruction_is() {
    // A MOV with 8 bytes of immediate; DEC and a MOV with 4; or DEC and a MOV with 2. NOPs are the rest.
    let program = Program::new("a: db 48b89090909090909090; end: retf");
    let flow = |bits| program.flow(&format!("psb mode({bits}) fup(a) psbend pgd"));
    assert_eq!(flow(64), "a end");
    assert_eq!(flow(32), "a a+1 a+6 a+7 a+8 a+9 end");
    assert_eq!(flow(16), "a a+1 a+4 a+5 a+6 a+7 a+8 a+9 end");
}

#[test]
fn a_mode_holds_from_the_next_target_on() {
    let program = Program::new(
        "long: db 4890; leave: retf
         bits 32; legacy: db 4890; down: retf
         bits 16; real: call near; back: retf; near: ret",
    );
    let packets = "sync(long) mode(32) tip(legacy) mode(16) tip(real) tnt(T) mode(64) tip(legacy) pgd";
    assert_eq!(program.flow(packets), "long leave legacy legacy+1 down real near back legacy down");
}

#[test]
fn every_compression_of_an_address() {
    let program = Program::new(
        "org 0x7f0012340000; a: jmp*; b: jmp*
         org 0x7f0056780000; c: jmp*
         org 0xffff800000001000; d: jmp*
         org 0xffff900000002000; e: jmp*
         org 0x00ab000000003000; f: jmp*",
    );
    assert_eq!(program.flow("sync(a) tip(1,b) tip(2,c) tip(3,d) tip(4,e) tip(6,f) tip(3,a) pgd"), "a b c d e f a");
}

#[test]
fn a_sync_mark_resets_the_last_address_and_a_suppressed_one_does_not() {
    let program = Program::new("low: syscall; org 0x7f0000001000; high: syscall; next: syscall");
    assert_eq!(program.flow("sync(high) pgd pge(1,next) pgd sync pge(1,low) pgd"), "high next low");
}

#[test]
fn a_return_takes_a_bit_or_a_target() {
    let program = Program::new("main: call f; one: call*; two: syscall; f: ret; other: ret");
    assert_eq!(program.flow("sync(main) tnt(T) tip(f) tnt(T) pgd"), "main f one f two");
    assert_eq!(program.flow("sync(main) tip(one) tip(f) tip(two) pgd"), "main f one f two");
}

#[test]
fn a_return_elsewhere_still_uses_up_its_call() {
    let program = Program::new("main: call f; back: syscall; f: call g; skipped: hlt; g: ret; thunk: ret");
    assert_eq!(program.flow("sync(main) tip(thunk) tnt(T) pgd"), "main f g thunk back");
}

#[test]
fn a_call_to_the_next_instruction_is_not_returned_to() {
    let program = Program::new("main: call f; back: syscall; f: call here; here: db 58; out: ret");
    assert_eq!(program.flow("sync(main) tnt(T) pgd"), "main f here out back");
}

#[test]
fn returns_past_a_depth_of_64_have_targets() {
    let program = Program::new("main: call f; end: syscall; f: jcc out; again: call f; out: ret");
    for depth in [63, 64, 65, 300] {
        let (compressed, stated) = (depth.min(64), depth - depth.min(64));
        let last = if depth < 64 { "tnt(T)" } else { "tip(end)" };
        let (down, up) = ("tnt(N) ".repeat(depth), "tnt(T) ".repeat(compressed) + &"tip(out) ".repeat(stated));
        let expected = format!("main {}f {}end", "f again ".repeat(depth), "out ".repeat(depth + 1));
        assert_eq!(program.flow(&format!("sync(main) {down} tnt(T) {up} {last} pgd")), expected);
    }
}

#[test]
fn calls_are_remembered_while_tracing_is_off_but_not_past_a_sync_mark() {
    let program = Program::new("main: call f; back: syscall; f: syscall; out: ret");
    assert_eq!(program.flow("sync(main) pgd pge(out) tnt(T) pgd"), "main f out back");
    assert_eq!(program.flow("sync(main) pgd sync pge(out) tnt(T) pgd"), "main f mismatch@out");
}

#[test]
fn targets_may_be_deferred_behind_later_bits() {
    let program = Program::new("a: jcc a; b: jmp*; c: jcc c; d: call*; end: syscall; f: jcc f; out: ret");
    let expected = "a b c c d f out end";
    assert_eq!(program.flow("sync(a) tnt(N) tip(c) tnt(TN) tip(f) tnt(NT) pgd"), expected);
    assert_eq!(program.flow("sync(a) tnt(NTNNT) tip(c) tip(f) pgd"), expected);
    assert_eq!(program.flow("sync(a) tnt(NTNNT) mtc(1) tip(c) cyc(3) tip(f) pgd sync sync"), expected);
}

#[test]
fn an_interrupt_comes_before_the_instruction_that_it_names() {
    let program = Program::new("a: nop; b: jmp c; c: nop; d: nop; end: syscall; handler: iret");
    assert_eq!(program.flow("sync(a) fup(d) tip(handler) tip(d) pgd"), "a b c handler d end");
    assert_eq!(program.flow("sync(a) fup(a) pgd pge(a) fup(b) pgd pge(b) pgd"), "a b c d end");
    assert_eq!(
        program.branches("sync(c) fup(d) tip(handler) fup(handler) tip(handler) tip(handler) tip(d) fup(end) pgd"),
        ["hw int d => handler", "hw int handler => handler", "iret handler => handler", "iret handler => d"]
            .into_iter()
            .chain(["tr end async end => 0"])
            .collect::<Vec<_>>()
    );
}

#[test]
fn nothing_is_claimed_past_the_last_packet() {
    let program = Program::new("a: jcc b; b: nop; jmp b");
    assert_eq!(program.flow("sync(a) tnt(T)"), "a");
    assert_eq!(program.flow("sync(a) tnt(T) db(6d00)"), "a");
}

#[test]
fn sync_marks_in_the_flow_change_nothing() {
    let program = Program::new("a: nop; b: nop; c: jcc a; end: syscall");
    let packets = "sync(a) sync(b) tnt(T) sync(a) sync(a) tnt(T) sync(c) tnt(N) sync(end) pgd sync";
    assert_eq!(program.flow(packets), "a b c a b c a b c end");
}

#[test]
fn bits_left_over_when_tracing_stops_are_not_used_later() {
    let program = Program::new("a: jmp*; b: jmp*; c: jcc a; end: syscall");
    assert_eq!(program.flow("sync(a) tnt(T) stop sync(b) tip(c) tnt(N) pgd"), "b c end");
}

#[test]
fn an_overflow_is_one_gap_and_empties_the_stack() {
    let program = Program::new("main: call f; back: syscall; f: jcc f; g: nop; out: ret");
    assert_eq!(program.flow("sync(main) tnt(T) ovf fup(g) tip(back) pgd"), "main f overflow@f g out back");
    assert_eq!(program.flow("sync(main) tnt(T) ovf pge(back) pgd"), "main f overflow@f back");
    assert_eq!(program.flow("sync(main) tnt(T) ovf sync(back) pgd"), "main f overflow@f back");
    assert_eq!(program.flow("sync(main) tnt(T) ovf fup(out) tnt(T)"), "main f overflow@f mismatch@out");
}

#[test]
fn after_a_bad_packet_only_a_sync_mark_is_believed() {
    let program = Program::new("a: jcc a; b: jmp*; end: syscall");
    assert_eq!(program.flow("sync(a) tnt(T) db(02ff) tip(b) tip(b) sync(end) pgd"), "a bad-packet@a end");
    assert_eq!(program.flow("tip(b) tnt(TT) db(0282) sync(end) pgd"), "end");
}

#[test]
fn a_sync_mark_is_found_after_any_amount_of_noise() {
    let (program, folder) = (Program::new("a: syscall; b: syscall"), tempfile::tempdir().unwrap());
    let command = program.raw(folder.path(), "", "script --itrace=i0ns -F ip -j1");
    // The decoder pauses every 16 MiB, and a PSB may straddle that.
    for size in [(16 << 20) - 7, (16 << 20) + 20, 33 << 20] {
        let trace = [program.trace("sync(a) pgd"), [0x02, 0xff].repeat(size / 2), program.trace("sync(b) pgd")];
        std::fs::write(folder.path().join("trace.pt"), trace.concat()).unwrap();
        assert_eq!(program.labelled(&support::command::run(&mut command()).out), ["a", "b"]);
    }
}

#[test]
fn after_a_mismatch_the_next_address_is_believed() {
    let program = Program::new("a: nop; test: jcc a; call: call*; out: ret; end: syscall");
    assert_eq!(program.flow("sync(a) tip(end) pgd"), "a mismatch@test end");
    assert_eq!(program.flow("sync(out) tnt(N) tnt(TT) tip(end) pgd"), "mismatch@out end");
    assert_eq!(program.flow("sync(a) sync(end) pgd"), "a mismatch@test end");
    assert_eq!(program.flow("sync tnt(T) pge(end) pgd"), "mismatch@0 end");
}

#[test]
fn an_endless_loop_is_a_gap_unless_an_interrupt_ends_it() {
    let program = Program::new("a: jmp b; b: jmp a; end: syscall");
    let flow = program.flow("sync(a) tnt(T) tip(end) pgd");
    assert!(flow.starts_with("a b ") && flow.contains(" endless@") && flow.ends_with(" end"), "{flow}");
    assert!(flow.len() < 40, "{flow}");
    assert_eq!(program.flow("sync(a) fup(b) tip(end) pgd"), "a end");
}

#[test]
fn an_emulated_ptwrite_in_an_endless_loop_ends_too() {
    let program = Program::new("top: db eb10; db 0f0b706572662c707477726974652020; back: jmp top; end: syscall");
    let flow = program.flow("sync(top) tnt(T) sync(end) pgd");
    assert!(flow.contains("endless@") && flow.ends_with(" end") && flow.len() < 200, "{flow}");
}

#[test]
fn missing_code_is_one_gap_up_to_the_first_address_that_has_some() {
    let program = Program::new("main: call*; back: nop; write: ptwrite; end: syscall");
    let away = "sync(main) tip(0x9000) tnt(TN) tip(1,0x9100) tnt(T)";
    assert_eq!(program.flow(&format!("{away} tip(1,back) pgd")), "main no-code@0x9000 back write end");
    assert_eq!(program.flow(&format!("{away} ptw(1,ip) fup(write) pgd")), "main no-code@0x9000 write end");
    assert_eq!(program.flow(&format!("{away} sync(end) pgd")), "main no-code@0x9000 end");
}

#[test]
fn after_missing_code_a_deferred_target_gets_the_bits_that_were_its() {
    let program = Program::new("a: jmp*; b: jcc c; hlt; c: jmp*; d: syscall");
    assert_eq!(program.flow("sync(a) tip(0x9000) tnt(NT) tip(b) tip(d) pgd"), "a no-code@0x9000 b c d");
}

#[test]
fn an_emulated_ptwrite_is_no_indirect_branch_to_a_deferred_target() {
    let mark = "mark: db eb10; db 0f0b706572662c707477726974652020";
    let bits: Vec<_> = (0..64).map(|bit| format!("bit{bit}")).collect();
    let program = Program::new(&format!("a: jmp*; {mark}; {}: jcc a; b: jmp*; c: syscall", bits.join(": jcc a; ")));
    // Two bits of the payload come before the TIP.
    let rest = format!("{}tnt(NN)", "tnt(NNNNNN) ".repeat(10));
    let flow = program.flow(&format!("sync(a) tip(0x9000) tnt(NN) tip(mark) {rest} tip(c) pgd"));
    assert_eq!(flow, format!("a no-code@0x9000 mark {} b c", bits.join(" ")));
}

#[test]
fn a_target_is_passed_over_if_its_bits_cannot_be_told() {
    // Either the bit or the second TIP is the return's.
    let program = Program::new("a: jmp*; b: ret; d: syscall");
    assert_eq!(program.flow("sync(a) tip(0x9000) tnt(T) tip(b) tip(d) pgd"), "a no-code@0x9000 d");
}

#[test]
fn a_packet_that_got_no_fup_does_not_take_that_of_an_interrupt() {
    let program = Program::new("a: syscall; b: nop; c: nop; d: jmp*; handler: syscall");
    for lone in ["mwait(0,0) pwre(0) exstop pwrx(0)", "mwait(0,0)", "ptw(1,ip) fup"] {
        assert_eq!(program.flow(&format!("sync(a) pgd {lone} pge(b) fup(c) tip(handler) pgd")), "a b handler");
    }
}

#[test]
fn packets_beside_the_flow_leave_it_alone() {
    let program = Program::new("a: nop; b: jcc a; end: syscall");
    let asides = "mnt(1) vmcs(0x5000) trig(1) trig(2,ip) fup(b) bbp(4) bip(1,1) bep(ip) fup(b) cbr(9) tsc(5) tma(1,1)";
    assert_eq!(program.flow(&format!("sync(a) {asides} tnt(TN) pgd stop")), "a b a b end");
}

#[test]
fn a_write_to_cr3_can_end_the_trace() {
    let program = Program::new("a: nop; switch: mov-cr3; b: nop; end: sysret");
    assert_eq!(program.flow("sync(a) pgd"), "a switch");
    assert_eq!(program.flow("sync(a) pip(host) pgd"), "a switch b end");
}

#[test]
fn apx_and_avx10_are_walked_by_length() {
    // MOV with REX2, PUSH2 in map 4, VMINMAXPS, a CALL with REX2, and JMPABS.
    let program = Program::new(
        "rex2: db d55889c1; push2: db 62f46418fff0; minmax: db 62f36c0852cb01; call: db d510ffd0
         abs: db d500a10020000000000000; f: ret; org 0x2000; end: syscall",
    );
    assert_eq!(program.flow("sync(rex2) tip(f) tnt(T) tip(end) pgd"), "rex2 push2 minmax call f abs end");
}

#[test]
fn a_direct_branch_out_of_a_filter_ends_the_trace() {
    let program = Program::new("a: jmp b; b: call far; c: jcc far; d: jmp*; org 0x2000; far: ret");
    let flow = |packets| program.flow_with(packets, "--addr-filter 0x1000-0x1fff");
    assert_eq!(flow("sync pge(a) pgd(far) pge(c) pgd(far) pge(d) pgd(far)"), "a b c d");
}

mod errata {
    use super::Program;

    const BROADWELL: &str = "--cpu-model 6/61";
    const SKYLAKE: &str = "--cpu-model 6/94";
    const SKYLAKE_SERVER: &str = "--cpu-model 6/85/4";
    const APOLLO_LAKE: &str = "--cpu-model 6/92";

    fn program() -> Program {
        Program::new("a: jcc c; b: nop; b2: jmp*; c: nop; c2: jmp*; end: syscall")
    }

    #[test]
    fn bdm64_the_branch_before_an_abort_may_be_wrong() {
        let packets = "sync(a) tsx(begin) fup(a) tnt(N) tip(b) tsx(abort) fup(c2) tip(end) pgd";
        assert_eq!(program().flow_with(packets, BROADWELL), "a b b2 end");
        assert!(program().flow_with(packets, SKYLAKE).contains("mismatch"));
    }

    #[test]
    fn bdm70_a_sync_mark_may_have_an_address_before_tracing_is_on() {
        assert_eq!(program().flow_with("sync(end) pgd sync(c) pge(c) pgd", BROADWELL), "end c c2");
    }

    #[test]
    fn skd007_an_overflow_may_cut_a_cyc_short() {
        let packets = "sync(a) tnt(N) db(0f) ovf fup(end) pgd";
        assert_eq!(program().flow_with(packets, SKYLAKE), "a overflow@b end");
        assert!(!program().flow_with(packets, SKYLAKE_SERVER).contains("overflow"));
    }

    #[test]
    fn skd010_the_fup_after_an_overflow_may_be_missing() {
        assert_eq!(program().flow_with("sync(a) tnt(N) ovf tnt(T) tip(c) pgd", SKYLAKE), "a overflow@b c c2");
    }

    #[test]
    fn skd022_a_vm_entry_that_ends_the_trace_has_a_fup() {
        let program = Program::new("a: nop; enter: vmresume");
        assert_eq!(program.flow_with("sync(a) fup(enter) pgd", SKYLAKE), "a enter");
        assert_eq!(program.flow_with("sync(a) fup(enter) pgd", BROADWELL), "a");
    }

    #[test]
    fn skl014_a_jump_out_of_a_filter_may_have_no_target() {
        let program = Program::new("a: jmp b; b: jmp far; org 0x2000; far: ret");
        assert_eq!(program.flow_with("sync(a) pgd", &format!("{SKYLAKE} --addr-filter 1000-1fff")), "a b");
    }

    #[test]
    fn skl168_cycles_are_not_measured_across_a_sync_mark() {
        // An MTC every 100 ticks and a core at the TSC's speed, but only 80 cycles are reported between two MTCs.
        let packets = "psb tsc(1000) tma(0,0) cbr(10) mode(64) fup(b) psbend cyc(1) mtc(1) cyc(20) tip(b)
                       cyc(30) psb mode(64) fup(b) psbend cyc(30) mtc(2)";
        let clock = "script --itrace=b --ns -F time --nom-freq 10 --tsc-ctc-ratio 100/1";
        let time = |cpu| program().text(packets, &format!("{clock} {cpu}")).trim().to_owned();
        assert_eq!([SKYLAKE, SKYLAKE_SERVER].map(time), ["0.000001120:", "0.000001125:"]);
    }

    #[test]
    fn skz84_a_guests_tma_may_be_spoilt_and_a_byte_longer() {
        let packets = "psb tsc(9) db(0273ffffffffff0e) pip(guest) vmcs(0x5000) mode(64) fup(a) psbend tnt(N) pgd";
        assert_eq!(program().flow_with(packets, SKYLAKE_SERVER), "a b b2");
        assert_ne!(program().flow_with(packets, SKYLAKE), "a b b2");
    }

    #[test]
    fn apl11_a_disable_may_follow_an_overflow() {
        assert_eq!(program().flow_with("sync(a) tnt(N) ovf pgd pge(end) pgd", APOLLO_LAKE), "a overflow@b end");
    }

    #[test]
    fn apl12_a_fup_may_follow_an_overflow_with_tracing_off() {
        let starts =
            |cpu| program().text("sync(a) ovf fup(c) pge(end) pgd", &format!("script --itrace=r -F addr {cpu}"));
        assert_eq!(program().labelled(&starts(APOLLO_LAKE)), ["=> end"]);
        assert_eq!(program().labelled(&starts(SKYLAKE)), ["=> c", "=> end"]);
    }
}
