//! `profile`, against what the programs' sources and the simulators' truth files say.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;

use object::{Object, ObjectSymbol};
use support::command::{on, refusal, run, same_every_way, text, trace};
use support::program::Program;
use support::truth::{DEMOS, REQUESTS, truth};
use unspool_testkit::elf_file::{ElfFile, X86_64};
use unspool_testkit::perf_data::PerfData;

const CACHE_SLOTS: u64 = 256;

fn profile(case: &str, words: &str) -> String {
    text(&trace(case), &format!("profile -o - {words}"))
}

fn stacks(folded: &str) -> BTreeMap<&str, u64> {
    folded
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(stack, count)| (stack, count.parse().unwrap()))
        .collect()
}

fn address(case: &str, program: &str, name: &str) -> u64 {
    let bytes = fs::read(trace(case).join("root/usr/bin").join(program)).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    // The low bit marks Thumb code.
    file.symbols().find(|symbol| symbol.name() == Ok(name)).unwrap().address() & !1
}

/// The lines of a profile for BOLT: kind, two addresses and count.
fn bolt_records(profile: &str) -> Vec<(&str, Option<u64>, Option<u64>, u64)> {
    let hex = |word| u64::from_str_radix(word, 16).ok();
    let words = profile.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    words.map(|words| (words[0], hex(words[1]), hex(words[2]), words[3].parse().unwrap())).collect()
}

/// The length-delimited fields of a protocol buffer that have this tag.
fn fields(mut message: &[u8], tag: u64) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let [key, value] = [(); 2].map(|()| prost::encoding::decode_varint(&mut message).unwrap());
        if key & 7 == 2 {
            found.extend(Some(message.split_off(..value as usize).unwrap()).filter(|_| key >> 3 == tag));
        }
    }
    found
}

#[test]
fn a_thread_has_its_true_share() {
    let selected = profile("etm-threads", "--format folded --tid 4102");
    assert_eq!(stacks(&selected).values().sum::<u64>(), truth("etm-threads", "thread 4102 instructions"));
}

#[test]
fn time_is_that_between_the_edges_of_the_trace() {
    let edges = text(&trace("pt-demo"), "script --itrace=b --ns -F time,flags,ip,addr");
    let time = |line: &str| line.split(':').next().unwrap().trim().replace('.', "").parse::<u64>().unwrap();
    let sum = |edge| edges.lines().filter(|line| line.contains(edge)).map(time).sum::<u64>();
    let traced = sum("tr end") - sum("tr strt");
    let spread: u64 = stacks(&profile("pt-demo", "--format folded --weight time")).values().sum();
    assert!(spread.abs_diff(traced) < traced / 100, "{spread} ns are spread, of {traced}");
}

#[test]
fn stacks_are_those_that_the_program_had() {
    let folded = profile("pt-stacks", "--format folded --weight calls");
    let expected = [
        "_start;main;try_tail_calls;tail_last;at_tail_target",
        "_start;main;try_tail_calls;at_after_tail",
        "_start;main;try_retpoline;thunk_target;at_thunk_target",
        "_start;main;try_retpoline;at_after_thunk",
        "_start;main;try_longjmp;dive;dive;dive;dive;at_before_longjmp",
        "_start;main;try_longjmp;at_after_longjmp",
        "_start;main;try_signal;raise_signal;on_signal;at_in_handler",
        "_start;main;try_signal;at_after_signal",
        "coroutine_main;produce;at_in_coroutine",
        "_start;main;try_coroutine;at_after_switch",
        &format!("_start;main;try_recursion;{}at_bottom", "descend;".repeat(101)),
        "_start;main;try_recursion;at_after_recursion",
        "_start;main;try_own_address;at_after_own_address",
    ];
    for stack in expected {
        assert_eq!(stacks(&folded).get(format!("stacks;{stack}").as_str()), Some(&20), "{stack}");
    }
}

#[test]
fn a_tail_call_replaces_its_caller_and_exceptions_add_no_frames() {
    for (case, program) in DEMOS {
        let folded = profile(case, "--format folded --weight calls");
        let calls = |rest: &str| stacks(&folded)[format!("{program};_start;main;handle_request;{rest}").as_str()];
        assert_eq!(calls("look_up;rebuild_cache;checksum"), CACHE_SLOTS, "{case}");
        assert_eq!(calls("send_reply;checksum"), calls("send_reply;encode_checked"), "{case}");
    }
    for stack in stacks(&profile("etm-threads", "--format folded")).into_keys() {
        let frames: Vec<_> = stack.split(';').filter(|frame| *frame != "fibonacci").collect();
        assert!(frames.windows(2).all(|pair| pair[0] != pair[1]), "{stack}");
    }
}

#[test]
fn ranges_and_branches_balance() {
    for (case, program) in DEMOS {
        let profile = profile(case, "--format bolt");
        let records = bolt_records(&profile);
        let mut arrivals = BTreeMap::<_, i64>::new();
        for &(kind, from, to, count) in &records {
            let (place, sign) = if kind == "B" { (to, 1) } else { (from, -1) };
            *arrivals.entry(place).or_default() += sign * count as i64;
        }
        // No interrupt or system call has started a range.
        assert!(arrivals.iter().all(|(place, balance)| place.is_none() || *balance == 0), "{case}: {arrivals:x?}");
        let entry = Some(address(case, program, "handle_request"));
        assert_eq!(records.iter().filter(|it| it.0 == "B" && it.2 == entry).map(|it| it.3).sum::<u64>(), REQUESTS);
    }
}

#[test]
fn ranges_cover_every_instruction_once() {
    let profile = profile("etm-demo", "--format bolt");
    let ranges = bolt_records(&profile).into_iter().filter(|record| record.0 != "B");
    let covered: u64 = ranges.map(|(_, first, last, count)| ((last.unwrap() - first.unwrap()) / 4 + 1) * count).sum();
    assert_eq!(covered, truth("etm-demo", "instructions"));
}

#[test]
fn each_compiler_has_its_own_base() {
    // stacks is linked at 0x400000, and its code starts a page later.
    let marker = address("pt-stacks", "stacks", "at_bottom");
    assert!(profile("pt-stacks", "--format bolt").contains(&format!(" {marker:x} 20 0\n")));
    assert!(profile("pt-stacks", "--format autofdo").contains(&format!("->{:x}:20\n", marker - 0x40_0000)));
    let llvm = profile("pt-stacks", "--format llvm");
    assert!(llvm.contains(&format!("->{:x}:20\n", marker - 0x40_1000)));
    let handler = address("pt-stacks", "stacks", "on_signal") - 0x40_1000;
    assert!(llvm.contains(&format!("\n{:x}->{handler:x}:20\n", 1u64.wrapping_sub(0x40_1000))), "{llvm}");
}

#[test]
fn autofdo_has_file_offsets_where_they_are_not_addresses() {
    // As lld lays it out, the code is further from the first segment in memory than in the file.
    let folder = tempfile::tempdir().unwrap();
    let program = Program::new("org 0x9000; main: call leaf; syscall; leaf: ret");
    let code = &program.sections[0].code;
    let file = ElfFile::new(X86_64).code(".init", 0x1000, &[0xc3]).code(".text", 0x9000, code).bytes();
    let offset = file.windows(code.len()).position(|bytes| bytes == code).unwrap() as u64;
    fs::write(folder.path().join("app"), file).unwrap();
    let mut data = PerfData::per_thread();
    data.task(7, 7).mmap2(0x9000, 0x1000, offset, "/app").itrace_start().trace(&program.trace("sync(main) tnt(T) pgd"));
    fs::write(folder.path().join("perf.data"), data.file()).unwrap();
    let printed = run(on(folder.path(), "profile --format autofdo -o -").arg("--symfs").arg(folder.path()));
    assert!(
        offset != 0x8000 && printed.out.contains(&format!("\n{offset:x}->{:x}:1\n", offset + 7)),
        "{}",
        printed.out
    );
    assert!(printed.err.contains("AutoFDO 0.20"), "{}", printed.err);
}

#[test]
fn recordings_add_up_by_build_id() {
    let folder = tempfile::tempdir().unwrap();
    let (binary, output) = (folder.path().join("renamed copy"), folder.path().join("sum"));
    fs::copy(trace("pt-demo/root/usr/bin/demo"), &binary).unwrap();
    let mut command = support::command::unspool();
    let inputs = ["pt-demo", "etm-demo", "pt-demo"].map(|case| trace(case).join("perf.data"));
    command.args(["profile", "--format", "lcov", "--binary"]).arg(binary).arg("-o").arg(&output).arg("-i").args(inputs);
    let said = run(&mut command).err;
    assert!(fs::read_to_string(output).unwrap().contains(&format!("FNDA:{},handle_request\n", 2 * REQUESTS)));
    assert!(said.contains("etm-demo/perf.data adds nothing"), "{said}");
    assert!(said.contains(&format!("lay in /usr/bin/demo: {} of", 2 * truth("pt-demo", "instructions"))), "{said}");
}

#[test]
fn pprof_samples_hold_every_instruction() {
    let command = || on(&trace("pt-multi"), "profile --format pprof -o -");
    let (zipped, mut message) = (same_every_way(command, |it| it.output().unwrap().stdout), Vec::new());
    flate2::read::GzDecoder::new(&zipped[..]).read_to_end(&mut message).unwrap();
    let strings = fields(&message, 6);
    assert!(strings[0].is_empty() && strings.contains(&&b"handle_request"[..]));
    let first_value = |sample| prost::encoding::decode_varint(&mut fields(sample, 2)[0]).unwrap();
    assert_eq!(fields(&message, 2).into_iter().map(first_value).sum::<u64>(), truth("pt-multi", "instructions"));
}

#[test]
fn an_empty_profile_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("profile");
    let refused = |case, words: &str, binary: Option<&str>| {
        let mut command = on(&trace(case), &format!("profile {words}"));
        binary.into_iter().for_each(|path| _ = command.arg("--binary").arg(trace(path)));
        refusal(command.arg("-o").arg(&output))
    };
    assert!(refused("pt-demo", "--format bolt", Some("etm-demo/root/usr/bin/demo")).contains("another build"));
    assert!(refused("pt-demo", "--format llvm", Some("pt-multi/root/usr/bin/sort")).contains("sort did not run"));
    assert!(refused("pt-demo", "--format lcov --tid 1", None).contains("no thread of the recording matches"));
    assert!(refused("pt-thread", "--format folded --weight time", None).contains("has no time"));
    assert!(refused("pt-demo", "--format bolt", Some("src/demo.c")).contains("no ELF file"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
