//! The text of instructions in `annotate` and `script`, and the listings of branch stacks.

mod support;

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;
use support::command::{objects, once, text, trace};
use support::demo::{folder_with, running_demo};

/// One for each of x86-64, i386, A64 and T32.
const EVERY_SET: [&str; 4] = ["pt-demo", "pt-thread", "etm-demo", "etm-thumb"];

/// The address and the text of each instruction in a listing.
fn listed(listing: &str) -> Vec<(u64, &str)> {
    let columns = listing.lines().filter_map(|line| line.trim_start().split_once('\t'));
    columns.filter_map(|(address, rest)| Some((u64::from_str_radix(address, 16).ok()?, rest))).collect()
}

#[test]
fn a_direct_call_names_the_function_that_the_trace_enters() {
    for name in EVERY_SET {
        let calls = text(&trace(name), "script --itrace=c -F addr,sym,symoff,disasm");
        let mut checked = 0;
        // A call that an interrupt came before has no target.
        for (target, instruction) in
            calls.lines().filter(|line| !line.contains("[unknown]")).filter_map(|line| line.split_once("\t\t"))
        {
            if let Some(("callq" | "calll" | "bl", named)) =
                instruction.split_once(' ').filter(|_| !instruction.contains('*'))
            {
                assert!(target.ends_with(&format!(" {named}")), "{name}: {instruction} goes to {target}");
                checked += 1;
            }
        }
        assert!(checked > 1000, "{name}: {checked}");
    }
}

#[test]
fn variables_are_named_although_their_pages_are_not_on_record() {
    let shown = once(&trace("pt-demo"), "script --itrace=i7i -F disasm -S next_random,rebuild_cache,look_up");
    assert!(shown.contains("  # random_state+0x0\n") && shown.contains("  # cache+0x0\n"));
}

#[test]
fn xed_and_the_syntax_flag_choose_how_instructions_are_shown() {
    let shown = |flags: &str| once(&trace("pt-demo"), &format!("script --itrace=r -S checksum {flags}"));
    assert!(shown("-F insn").starts_with(" insn: c3\n"));
    assert!(shown("-F insn --xed").starts_with("\t\tretq\n"));
    assert!(shown("-F disasm -M intel").starts_with("\t\tret\n"));
    let whole = |flags: &str| once(&trace("etm-thumb"), &format!("script {flags}"));
    assert_eq!(whole("--insn-trace=disasm"), whole("--insn-trace --xed"));
}

#[test]
fn a_listing_is_a_stretch_of_the_path_that_ends_at_the_sample() {
    for name in EVERY_SET {
        let path = once(&trace(name), "script --itrace=i1i -F ip");
        let path: Vec<u64> = path.lines().map(|line| u64::from_str_radix(line.trim(), 16).unwrap()).collect();
        let samples = text(&trace(name), "script --itrace=i499il6 -F ip,brstack,brstackinsn");
        // Where the trace stops and starts again, a stack has an address of zero.
        let unbroken =
            samples.split_terminator("\n\n").filter(|sample| !sample.contains("0x0/") && sample.contains('#'));
        assert!(unbroken.clone().count() > 50, "{name}");
        for sample in unbroken {
            let addresses: Vec<u64> = listed(sample).iter().map(|(address, _)| *address).collect();
            assert!(path.windows(addresses.len()).any(|ran| ran == addresses), "{name}: {sample}");
            assert_eq!(sample.split_whitespace().next().unwrap(), format!("{:x}", addresses.last().unwrap()));
        }
    }
}

#[test]
fn max_blocks_keeps_the_newest_blocks() {
    let listing = |flags: &str| once(&trace("pt-demo"), &format!("script -F ip,brstackinsnlen {flags}"));
    assert_eq!(listing("--itrace=i1000il32 --max-blocks 2"), listing("--itrace=i1000il3"));
}

#[test]
fn thumb_code_is_listed_without_any_symbols() {
    let (case, stripped) = (trace("etm-thumb"), tempfile::tempdir().unwrap());
    let mut program = fs::read(case.join("root/usr/bin/demo32")).unwrap();
    // `e_shoff`, then `e_shnum` and `e_shstrndx`.
    program[32..36].fill(0);
    program[48..52].fill(0);
    fs::create_dir_all(stripped.path().join("root/usr/bin")).unwrap();
    fs::write(stripped.path().join("root/usr/bin/demo32"), program).unwrap();
    fs::copy(case.join("perf.data"), stripped.path().join("perf.data")).unwrap();
    let [whole, bare] = [&*case, stripped.path()].map(|case| once(case, "script --itrace=i499il6 -F ip,brstackinsn"));
    assert!(whole.contains("\tfibonacci:") && !bare.contains("fibonacci"));
    assert_eq!(listed(&bare), listed(&whole));
}

#[test]
fn a_listing_has_the_code_of_its_time() {
    let listing = text(&trace("pt-kernel"), "script --itrace=i50il4 -F ip,brstackdisasm");
    let mnemonics: BTreeSet<_> = listed(&listing).into_iter().map(|(at, rest)| (at, rest.get(..3).unwrap())).collect();
    assert!(mnemonics.iter().any(|&(at, word)| word == "nop" && mnemonics.contains(&(at, "jmp"))));
}

#[test]
fn a_recorded_stack_is_listed_with_what_the_hardware_said() {
    let first = &objects(&once(&trace("pt-demo"), "script --json --itrace=i1000il2 -F ip,brstack"))[0];
    let number = |value: &Value| u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap();
    let entry = |index: usize, flags| {
        ["from", "to"].map(|end| number(&first["brstack"][index][end])).into_iter().chain([flags])
    };
    let (mispredicted, predicted, not_taken, cycles) = (1, 2, 1 << 33, |count: u64| count << 4);
    let entries = [entry(0, mispredicted | cycles(4)), entry(1, predicted | not_taken | cycles(9))];
    let entries = entries.map(|entry| entry.collect::<Vec<_>>().try_into().unwrap());
    let case = folder_with(running_demo("demo").branch_sample(number(&first["ip"]), &entries));

    let stack = once(case.path(), "script -F brstack");
    assert!(stack.contains("/M/-/-/4//- ") && stack.ends_with("/PN/-/-/9//- \n"), "{stack}");
    let listing = once(case.path(), "script -F brstackinsn");
    let branches: Vec<_> = listed(&listing)
        .into_iter()
        .enumerate()
        .filter_map(|(at, (_, rest))| Some((at, rest.split_once('#')?.1)))
        .collect();
    let second = format!(" MISPRED 4 cycles [13] {:.2} IPC", branches[1].0 as f32 / 4.0);
    assert_eq!(branches, [(0, " PRED 9 cycles [9]"), (branches[1].0, &*second)]);
}

/// GNU objdump shows the same table and conditions.
#[test]
fn thumb_code_has_its_conditions_and_its_data_is_no_code() {
    let list = |function| text(&trace("etm-thumb"), &format!("annotate --all {function}"));
    let listing = list("execute") + &list("handle_request");
    assert!(listing.contains("... 8 bytes of data") && !listing.contains(" 101a8:"), "{listing}");
    assert!(listing.contains("10266:  moveq r0, r2") && listing.contains("10270:  movne r0, #1"), "{listing}");
    assert!(text(&trace("etm-thumb"), "script --insn-trace=disasm -F ip,disasm").contains("movne r0, #1"));
}
