//! `profile --format lcov`, against the sources of the recorded programs and of small ones that are built here.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSymbol};
use support::command::{on, refusal, run, same_every_way, text, trace};
use support::program::Program;
use support::truth::{DEMOS, REQUESTS};
use tempfile::{TempDir, tempdir};
use unspool_testkit::perf_data::PerfData;

const CACHE_SLOTS: u64 = 256;

/// Builds `source` as the library `app`, without the C library.
fn build(name: &str, source: &str, flags: &str) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(name), source).unwrap();
    let mut compiler = Command::new("cc");
    run(compiler.args(["-g", "-nostdlib", "-o", "app", name]).args(flags.split(' ')).current_dir(folder.path()));
    folder
}

/// The records of a binary that never ran.
fn unrun_coverage(binary: &Path, words: &str) -> String {
    let mut command = on(&trace("pt-demo"), &format!("profile --format lcov -o - {words}"));
    let lcov = run(command.arg("--binary").arg(trace("pt-demo/root/usr/bin/demo")).arg("--binary").arg(binary)).out;
    assert!(lcov.contains(&format!("FNDA:{REQUESTS},handle_request\n")), "{lcov}");
    lcov.split("TN:\n").filter(|file| !file.contains("traces/src")).collect()
}

/// The records of the fixed-address program `app` in `folder`, for a trace whose addresses are its symbols.
fn coverage(folder: &Path, packets: &str) -> String {
    let bytes = fs::read(folder.join("app")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let labels = file.symbols().map(|symbol| (symbol.name().unwrap().to_owned(), symbol.address())).collect();
    let packets = Program { sections: Vec::new(), labels }.trace(packets);
    let mut data = PerfData::per_thread();
    data.task(7, 7).comm("app").mmap2(0x40_0000, 0x4000, 0, "/app").itrace_start().trace(&packets);
    fs::write(folder.join("perf.data"), data.file()).unwrap();
    let command = || {
        let mut command = on(folder, "profile --format lcov -o -");
        command.arg("--symfs").arg(folder);
        command
    };
    let lcov = same_every_way(command, |command| run(command).out);
    assert_consistent(&lcov);
    lcov
}

/// The counts of the ways of each branch, by line and block.
fn branches(lcov: &str) -> BTreeMap<(u32, u32), Vec<&str>> {
    let mut branches = BTreeMap::<_, Vec<_>>::new();
    for fields in lcov.lines().filter_map(|line| Some(line.strip_prefix("BRDA:")?.split(',').collect::<Vec<_>>())) {
        branches.entry((fields[0].parse().unwrap(), fields[1].parse().unwrap())).or_default().push(fields[3]);
    }
    branches
}

/// Holds a file to what lcov 2 checks as it reads.
#[track_caller]
fn assert_consistent(lcov: &str) {
    for file in lcov.split("TN:\n") {
        let records =
            |kind| file.lines().filter_map(move |line| Some(line.strip_prefix(kind)?.split(',').collect::<Vec<_>>()));
        let lines: BTreeMap<u32, bool> = records("DA:").map(|it| (it[0].parse().unwrap(), it[1] != "0")).collect();
        let entered: BTreeMap<&str, bool> = records("FNDA:").map(|it| (it[1], it[0] != "0")).collect();
        let mut functions = BTreeMap::<u32, (Option<u32>, bool)>::new();
        for fields in records("FN:") {
            let function = functions.entry(fields[0].parse().unwrap()).or_default();
            *function = (fields[1].parse().ok(), function.1 | entered[fields.last().unwrap()]);
        }
        for (&start, &(end, has_run)) in &functions {
            let end = end.or(functions.range(start..).nth(1).map(|(next, _)| next - 1)).unwrap_or(u32::MAX);
            assert!(lines.contains_key(&start), "line {start} has a function and no count:\n{file}");
            let mut inside = lines.range(start..).take_while(|(line, _)| **line <= end);
            assert_eq!(inside.any(|(_, has_run)| *has_run), has_run, "the function on line {start}:\n{file}");
        }
        let mut taken = BTreeMap::<u32, bool>::new();
        for ((line, _), ways) in branches(file) {
            *taken.entry(line).or_default() |= ways.iter().any(|count| !matches!(*count, "0" | "-"));
        }
        taken.iter().for_each(|(line, taken)| assert_eq!(lines.get(line), Some(taken), "line {line}:\n{file}"));
    }
}

#[test]
fn coverage_follows_the_source() {
    let source = fs::read_to_string(trace("src/demo.c")).unwrap();
    let line = |code: &str| source.lines().position(|line| line.trim() == code).unwrap() as u32 + 1;
    for (case, _) in DEMOS {
        let lcov = text(&trace(case), "profile --format lcov -o -");
        let has = |record: String| assert!(lcov.lines().any(|line| line == record), "{case} lacks {record}:\n{lcov}");
        has(format!("FNDA:{REQUESTS},handle_request"));
        has(format!("DA:{},1", line("rebuild_cache();")));
        has(format!("DA:{},{CACHE_SLOTS}", line("cache[slot] = checksum(next_random());")));
        let mut ways = branches(&lcov)[&(line("if (id == STALE_AT)"), 0)].clone();
        ways.sort();
        assert_eq!(ways, ["1", "199"], "{case}");
        assert_consistent(&lcov);
    }
}

#[test]
fn a_part_of_a_run_is_consistent_and_has_the_code_that_never_ran() {
    let [start, middle] =
        ["0%-5%", "10%-100%"].map(|time| text(&trace("pt-demo"), &format!("profile --format lcov -o - --time {time}")));
    assert!(start.contains("FNDA:0,rebuild_cache\n") && start.contains(",0,-\n"), "{start}");
    assert_consistent(&start);
    assert_consistent(&middle);
    assert_consistent(&text(&trace("pt-stacks"), "profile --format lcov -o -"));
}

const SWITCHES: &str = "int sink(int value) { return value; }
int pick(int key) {
    switch (key) {
    case 0: return sink(5) + 1;
    case 1: return sink(7) * 3;
    case 2: case 3: return sink(11) - 2;
    case 4: return sink(17) ^ 9;
    case 5: return sink(19) | 4;
    case 6: return sink(23) & 6;
    }
    return 0;
}
int interpret(const char *code) {
    static const void *const labels[] = { &&add, &&twice, &&negate, &&stop };
    int value = 0;
    goto *labels[(int)*code++];
add: value += sink(1); goto *labels[(int)*code++];
twice: value *= sink(2); goto *labels[(int)*code++];
negate: value = -sink(value); goto *labels[(int)*code++];
stop: return value;
}
";

#[test]
#[cfg(target_arch = "x86_64")]
fn each_arm_of_a_jump_table_is_a_branch_though_none_ran() {
    for layout in ["-fPIC -shared", "-fno-pie -static", "-m32 -fPIC -shared", "-m32 -fno-pie -static"] {
        for level in ["-O0", "-O2 -fno-inline -fno-ipa-cp"] {
            let folder = build("app.c", SWITCHES, &format!("{level} {layout}"));
            let lcov = unrun_coverage(&folder.path().join("app"), "");
            let arms: Vec<_> = branches(&lcov).into_values().map(|ways| ways.len()).filter(|ways| *ways > 2).collect();
            assert_eq!(arms, [6, 4], "{level} {layout}:\n{lcov}");
            assert_consistent(&lcov);
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_arms_of_a_table_have_their_counts_and_an_unread_table_has_those_that_ran() {
    let source = r#".file 1 "app.c"
        .globl _start
        .type _start, @function
        _start: .loc 1 2
            jmp *table(,%rax,8)
        .Lone: .loc 1 3
            jmp _start
        .Ltwo: .loc 1 4
            jmp _start
        .Lthree: .loc 1 5
            jmp *%rbx
            .loc 1 6
            syscall
        .size _start, . - _start
        .section .rodata
        table: .quad .Lone, .Ltwo, .Lone, .Lthree"#;
    let folder = build("app.s", source, "-static");
    let lcov = coverage(folder.path(), "sync(_start) tip(_start+7) tip(_start+7) tip(_start+11) tip(_start+13) pgd");
    assert_eq!(Vec::from_iter(branches(&lcov)), [((2, 0), vec!["2", "0", "1"]), ((5, 0), vec!["1"])], "{lcov}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn inlined_copies_add_up_and_are_their_function() {
    let source = r#"volatile int sink;
        static inline __attribute__((always_inline)) void add(int value) {
            sink += value;
        }
        static inline __attribute__((always_inline)) void never(void) {
            sink = 0;
        }
        void _start(void) {
            add(1);
            add(2);
            add(3);
            __asm__ volatile("syscall");
            never();
        }"#;
    let lcov = coverage(build("app.c", source, "-O0 -fno-pie -static").path(), "sync(_start) pgd");
    for record in ["DA:3,3", "FNDA:3,add", "DA:6,0", "FNDA:0,never", "FNDA:1,_start"] {
        assert!(lcov.lines().any(|line| line == record), "{record}:\n{lcov}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_nested_function_and_a_branch_that_was_not_reached_are_consistent() {
    let source = r#"volatile int sink;
        void _start(void) {
            void nested(void) {
                sink = 1;
            }
            sink = 2;
            __asm__ volatile("syscall"); if (sink) nested();
        }"#;
    let lcov = coverage(build("app.c", source, "-O0 -fno-pie -static").path(), "sync(_start) pgd");
    assert!(lcov.contains("FN:3,5,nested\n") && lcov.contains("FN:2,_start\n"), "{lcov}");
    assert_eq!(Vec::from_iter(branches(&lcov)), [((7, 0), vec!["-", "-"]), ((7, 1), vec!["1"])]);
}

#[test]
fn a_source_map_gives_the_paths_also_for_a_build_on_windows() {
    for old in ["/build/app", r"C:\build\app"] {
        let folder = build("app.c", "int f(void) { return 1; }", &format!("-shared -fdebug-prefix-map=/={old}/"));
        let lcov = unrun_coverage(&folder.path().join("app"), &format!("--source-map {old}=/moved"));
        assert!(
            lcov.starts_with(&format!("SF:/moved{}/app.c\n", folder.path().canonicalize().unwrap().display())),
            "{lcov}"
        );
    }
}

#[test]
fn several_binaries_add_up_and_one_named_twice_counts_once() {
    let lcov = |programs: &[&str]| {
        let mut command = on(&trace("pt-multi"), "profile --format lcov -o -");
        programs.iter().for_each(|name| _ = command.arg("--binary").arg(trace("pt-multi/root/usr/bin").join(name)));
        run(&mut command).out
    };
    let total = |lcov: String| -> u64 {
        lcov.lines().filter_map(|line| line.strip_prefix("DA:")?.split(',').nth(1)?.parse::<u64>().ok()).sum()
    };
    assert_eq!(total(lcov(&["demo", "sort"])), total(lcov(&["demo"])) + total(lcov(&["sort"])));
    assert_eq!(lcov(&["demo", "demo"]), lcov(&["demo"]));
    let mut command = on(&trace("pt-multi"), "profile --format bolt -o - --binary a --binary b");
    assert!(refusal(&mut command).contains("only the format lcov"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_header_is_one_file_by_any_path_and_the_branches_of_its_copies_add_up() {
    let folder = tempdir().unwrap();
    let header = "static int clamp(int value) {\n if (value > 100)\n return 100;\n return value;\n}\n";
    let one =
        "#include \"../inc/h.h\"\nint other(void);\nvoid _start(void) { clamp(1); other(); __asm__(\"syscall\"); }";
    let other = "#include \"./../inc/h.h\"\nint other(void) { return clamp(200); }";
    for (name, text) in [("inc/h.h", header), ("src/one.c", one), ("lib/other.c", other)] {
        unspool_testkit::elf_file::write(folder.path().join(name), text.as_bytes());
    }
    let words = "-g -O0 -nostdlib -fno-pie -static -o app src/one.c ./lib/other.c";
    run(Command::new("cc").args(words.split(' ')).current_dir(folder.path()));
    // Each copy jumps over `return 100` or not, and then three functions return.
    let lcov = coverage(folder.path(), "sync(_start) tnt(TTNTT) pgd");
    let root = folder.path().canonicalize().unwrap();
    let paths = Vec::from_iter(lcov.lines().filter_map(|line| Some(Path::new(line.strip_prefix("SF:")?).as_os_str())));
    assert_eq!(paths, ["inc/h.h", "lib/other.c", "src/one.c"].map(|name| root.join(name)));
    assert_eq!(Vec::from_iter(branches(&lcov)), [((2, 0), vec!["1", "1"])], "{lcov}");
    assert!(lcov.contains("DA:3,1\nDA:4,1\n"), "{lcov}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_branch_that_one_copy_inverts_is_paired_by_where_it_leads() {
    let source = r#".file 1 "app.c"
        .globl _start
        .type _start, @function
        _start: .loc 1 2
            je 1f
            .loc 1 3
            nop
        1:  .loc 1 4
            jmp twin
        .size _start, . - _start
        .type twin, @function
        twin: .loc 1 2
            jne 2f
            .loc 1 4
            syscall
        2:  .loc 1 3
            nop
        .size twin, . - twin"#;
    // Both go to line 4, so the way to line 3 was never taken.
    let lcov = coverage(build("app.s", source, "-static").path(), "sync(_start) tnt(TN) pgd");
    assert_eq!(Vec::from_iter(branches(&lcov)), [((2, 0), vec!["2", "0"])], "{lcov}");
}
