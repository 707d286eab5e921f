//! User code that is in no ordinary file, and address filters.

use unspool_testkit::elf_file::{ElfFile, I386, X86_64};
use unspool_testkit::jit_file::JitFile;
use unspool_testkit::perf_data::PerfData;

use super::case::{Case, TEXT_OFFSET};

const ID: [u8; 20] = [0x11; 20];

fn cached(name: &str) -> String {
    format!("root/.debug/.build-id/11/{}/{name}", "11".repeat(19))
}

#[test]
fn the_vdso_comes_from_the_cache_for_either_word_size() {
    for (machine, bits, name, start, flow) in [
        (X86_64, 64, "[vdso]", 0x7fff_f7fc_1000, "main clock out end"),
        (I386, 32, "[vdso32]", 0xf7fc_1000, "main clock clock+1 out end"),
    ] {
        let source = format!("main: call*; end: retf; org {start}; clock: db 4890; out: ret");
        let mut case = Case::new(&source, PerfData::per_cpu());
        case.write("root/demo", case.elf(machine, 0, 0).bytes());
        case.write(&cached("vdso"), case.elf(machine, 1, start - TEXT_OFFSET).build_id(&ID).bytes());
        case.map(0, "/demo");
        case.data.mmap2(start - TEXT_OFFSET, 0x2000, 0, "[vdso]").build_id(name, &ID);
        case.trace(&format!("psb tsc(100) mode({bits}) fup(main) psbend tip(clock) tnt(T) pgd"));
        assert_eq!(case.flow(""), flow);
        assert_eq!(case.places("")[1], format!("clock clock ({name})"));
    }
}

#[test]
fn a_deleted_file_or_one_in_a_container_is_found_by_its_build_id() {
    for (recorded, kept_at, options) in [
        ("/app (deleted)", cached("elf"), ""),
        ("/usr/bin/app", "layers/3f/diff/usr/bin/app".to_owned(), "--search-dir layers"),
    ] {
        let mut case = Case::new("main: jmp end; hlt; end: syscall", PerfData::per_cpu());
        case.data.mmap2_with_id(0x1000, 0x1000, TEXT_OFFSET, recorded, &ID);
        case.trace("sync(main,100) pgd");
        // The host has another program by that name.
        case.write("root/usr/bin/app", case.elf(X86_64, 0, 0).build_id(&[0x22; 20]).bytes());
        assert_eq!(case.flow(""), "no-code@main");
        case.write(&kept_at, case.elf(X86_64, 0, 0).build_id(&ID).bytes());
        assert_eq!(case.places(options), [format!("main main ({recorded})"), format!("end end ({recorded})")]);
    }
}

#[test]
fn a_missing_file_is_reported_as_often_as_perf_reports_it() {
    for (has_vdso, expected) in [(false, "no-code@a no-code@b"), (true, "no-code@a")] {
        let mut case = Case::new("a: syscall; b: syscall; c: syscall", PerfData::per_cpu());
        case.map(0, "/gone");
        if has_vdso {
            case.data.mmap2(0x7000, 0x1000, 0, "[vdso]");
        }
        assert_eq!(case.trace("sync(off,100) pge(a) pgd pge(b) pgd pge(c) pgd").flow(""), expected);
    }
}

fn runtime() -> Case {
    let source = "main: call*; end: syscall; org 0x50000; heap: nop; nop; ret; org 0x51000; moved: nop; nop; ret";
    let mut case = Case::user(source, PerfData::per_cpu());
    case.data.at(10).mmap2(0x50000, 0x2000, 0x50000, "//anon");
    case
}

#[test]
fn jit_code_is_followed_as_it_moves_and_is_replaced() {
    let mut case = runtime();
    let dump = (JitFile::new(20, true).load(50, 1, 0x50000, "first", case.program.bytes("heap", "heap+3")))
        .moved(150, 1, 0x50000, 0x51000, 3)
        .load(160, 2, 0x50000, "second", &[0x66, 0x90, 0xc3]);
    case.write("root/jit-7.dump", dump.0);
    case.data.at(20).mmap2(0x9000, 0x1000, 0, "/jit-7.dump");
    case.trace(
        "sync(main,100) tip(heap) tnt(T) pgd
         sync(main,200) tip(heap) tnt(T) pgd pge(main) tip(moved) tnt(T) pgd",
    );
    let flow = "main heap heap+1 heap+2 end main heap heap+2 end main moved moved+1 moved+2 end";
    assert_eq!(case.flow(""), flow);
    let calls = case.script("--itrace=c -F addr,sym");
    let jitted: Vec<_> = calls.iter().filter(|call| !call.starts_with("=> 0")).collect();
    assert_eq!(jitted, ["=> heap first", "=> heap second", "=> moved first"]);
    std::fs::copy(case.path("perf.data"), case.path("again.data")).unwrap();
    let mut diff = crate::support::command::unspool();
    diff.args(["diff", "perf.data", "again.data", "--first-divergence", "--symfs", "root"]).current_dir(case.path(""));
    assert!(crate::support::command::run(&mut diff).out.contains("agree for 1 instructions, up to JIT code"));
}

#[test]
fn a_perf_map_gives_names_and_the_gap_says_that_it_has_no_bytes() {
    let mut case = runtime();
    case.write("root/tmp/perf-7.map", "50000 3 Main::run\n");
    case.trace("sync(main,100) tip(heap) tip(1,0x1002) tip(end) pgd");
    assert_eq!(case.script("--itrace=ce -F addr,sym")[..2], ["=> heap Main::run", "no-code@heap"]);
    assert!(case.complaints("").contains("names the JIT code but does not hold its bytes"));
}

#[test]
fn a_disable_binds_to_the_branch_that_leaves_the_recorded_filters() {
    let source = "a: jmp b; b: call outside; c: jcc outside; d: syscall; outside: ret";
    // Offsets in the file: `a` to `d`, or `outside`.
    for filter in ["filter 0x1000/0x12@/demo", "filter 0x1000/0x1000@/demo,stop 0x1012/0x1@/demo"] {
        for disable in ["pgd(outside)", "pgd"] {
            let mut data = PerfData::per_cpu();
            data.filter = filter.to_owned();
            let mut case = Case::user(&format!("org 0x400000; {source}"), data);
            case.trace(&format!("sync(off,100) pge(a) {disable} pge(d) pgd"));
            let branches = [
                "tr strt jmp 0 => a",
                "jmp a => b",
                "tr end call b => outside",
                "tr strt jmp 0 => d",
                "tr end syscall d => 0",
            ];
            assert_eq!(case.script("--itrace=be -F flags,ip,addr"), branches, "{filter} {disable}");
        }
    }
}

#[test]
fn code_after_an_exec_is_decoded_although_the_clock_has_stood_still() {
    let source = "org 0x1000; exec: syscall; org 0x9000; entry: nop; exit: syscall";
    for enabled_by_exec in [false, true] {
        let mut case = Case::user(source, PerfData::per_cpu());
        case.data.enable_on_exec = enabled_by_exec;
        case.write("root/next", case.elf(X86_64, 1, 0).bytes());
        case.data.at(500).exec("next").at(600);
        case.map(1, "/next");
        case.trace(if enabled_by_exec { "sync(off,100) pge(entry) pgd" } else { "sync(exec,100) pgd pge(entry) pgd" });
        let flow = case.script("--itrace=i0nse -F comm,ip");
        assert_eq!(flow, ["demo exec", "next entry", "next exit"][enabled_by_exec.into()..]);
    }
}

#[test]
fn the_end_of_a_trace_is_its_last_instruction_and_not_its_last_time() {
    let mut case = Case::user("early: syscall; late: nop; fault: nop", PerfData::per_cpu());
    let idle: String = (1..5).map(|step| format!("sync(off,{}) ", step * 100_000)).collect();
    case.trace(&format!("sync(early,100) pgd tsc(5000) pge(late) fup(fault) pgd {idle}"));
    assert_eq!(case.flow("--last 1us"), "late");
}

/// The longest call of `work`, which makes a system call, where `between` happens while that is not traced.
fn longest_call(between: impl Fn(&mut PerfData)) -> Option<String> {
    let mut case = Case::user("main: call work; end: syscall; work: syscall; ret", PerfData::per_cpu());
    let [first, second] =
        ["sync(main,100) pgd pad pad pad", "sync(off,5000) pge(work+2) tip(end) pgd"].map(|it| case.program.trace(it));
    between(case.data.at(200).trace(&first).at(300));
    case.data.at(6000).trace(&second);
    case.output("calls work").lines().find_map(|line| Some(line.split_once("max ")?.1.to_owned()))
}

#[test]
fn no_call_lasts_across_a_pause_or_a_dropped_buffer() {
    assert!(longest_call(|_| {}).is_some());
    assert_eq!(longest_call(|data| _ = data.pause()), None);
    assert_eq!(longest_call(|data| _ = data.aux(4096, 0).skip(4096)), None);
}

#[test]
fn text_that_was_moved_onto_huge_pages_is_still_its_files() {
    const HUGE: u64 = 0x20_0000;
    let flow = |is_program: bool, maps: &[(u64, u64, &str)]| {
        let mut case = Case::new("org 0x400000; entry: syscall", PerfData::per_cpu());
        // A flat file, whose code lies 1 MiB into it.
        case.write("root/demo", [&vec![0; 0x10_0000], &case.program.sections[0].code[..]].concat());
        if !is_program {
            case.data.mmap2(0x1000, 0x1000, 0, "/launcher");
        }
        for &(start, length, path) in maps {
            case.data.mmap2(start, length, if path == "/demo" { start - 0x30_0000 } else { start }, path);
        }
        case.trace("sync(entry,100) pgd").flow("")
    };
    let text = (0x30_0000, 2 * HUGE, "/demo");
    for (is_program, anonymous, is_kept) in [
        (true, (0x40_0000, 0x1000), true),
        (true, (HUGE, 3 * HUGE), true),
        (false, (0x40_0000, HUGE), true),
        // A library may have been unloaded, and a JIT compiler have its place.
        (false, (0x40_0000, 0x1000), false),
        (false, (0x40_0000, 8 * HUGE), false),
    ] {
        let got = flow(is_program, &[text, (anonymous.0, anonymous.1, "//anon")]);
        assert_eq!(got, if is_kept { "entry" } else { "no-code@entry" }, "{anonymous:x?}");
    }
    // perf lists the maps of a running program like this.
    let listed = [(0x30_0000, 0x10_0000, "/demo"), (0x40_0000, HUGE, "/anon_hugepage"), (0x60_0000, 0x1000, "/demo")];
    assert_eq!(flow(false, &listed), "entry");
}

#[test]
fn a_vdso_without_a_build_id_is_the_one_that_fits_the_trace() {
    let mut case = Case::new("org 0x7fff00001000; entry: jcc exit; nop; exit: syscall", PerfData::per_cpu());
    let image = |code: &[u8], id: u8| {
        let code = [code, b"\0linux-vdso.so.1\0"].concat();
        ElfFile::new(X86_64).code(".text", 0x1000, &code).build_id(&[id; 20]).bytes()
    };
    // The other kernel's starts with an indirect jump.
    let (other, own) = (image(&[0xff, 0xe0], 1), image(&case.program.sections[0].code, 2));
    for (path, bytes) in
        [("other/a.so", &other), ("both/a.so", &other), ("both/b.so", &own), ("cache/[vdso]/02/vdso", &own)]
    {
        case.write(path, bytes);
    }
    case.data.mmap2(0x7fff_0000_0000, 0x2000, 0, "[vdso]");
    case.trace("sync(entry,100) tnt(T) pgd");
    assert_eq!([case.flow("--search-dir both"), case.flow("--buildid-dir cache")], ["entry exit"; 2]);
    assert_eq!(case.flow("--search-dir other"), "no-code@entry");
    assert!(case.complaints("--search-dir other").contains("cannot have made the trace"));
}

#[test]
fn a_time_that_has_run_past_a_threads_turn_does_not_give_its_trace_to_the_next() {
    let mut case = Case::user("first: syscall; second: syscall", PerfData::per_cpu());
    let turn = case.program.trace("sync(first,100) pgd tsc(250) pge(second) pgd");
    case.data.at(200).switch(true).at(210).trace(&turn).task(7, 8).at(900).switch(false);
    case.trace("sync(off,890) pge(first) pgd");
    assert_eq!(case.script("--itrace=i0nse -F tid,ip"), ["7 first", "7 second", "8 first"]);
}
