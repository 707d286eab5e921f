//! Call stacks where programs and kernels do more than call and return. Each expected chain follows from the source.

use unspool_testkit::elf_file::X86_64;
use unspool_testkit::perf_data::{PerfData, fields};

use super::case::Case;
use super::kernel::{kernel, with_kcore};
use crate::support::perfetto::View;

/// `mov (%rdi),%rsp`, three bytes.
const LOAD_SP: &str = "db 488b27";

/// The chain at each call of `probe`, without that.
fn chains(case: &Case) -> Vec<String> {
    let samples = case.output("script --itrace=i1ig --no-inline -F ip,sym -S probe");
    let names = |sample: &str| sample.split_whitespace().skip(3).step_by(2).collect::<Vec<_>>().join(" ");
    samples.split("\n\n").filter(|sample| !sample.trim().is_empty()).map(names).collect()
}

fn user(source: &str, packets: &str) -> Case {
    let mut case = Case::user(source, PerfData::per_cpu());
    case.trace(packets);
    case
}

fn tips(places: &str) -> String {
    places.split_whitespace().map(|place| format!(" tip({place})")).collect()
}

/// The first line of `calls`, and whether any call has a duration.
fn calls(case: &Case, function: &str) -> (String, bool) {
    let text = case.output(&format!("calls {function}"));
    (text.lines().next().unwrap().into(), text.contains("Durations"))
}

#[test]
fn a_retpoline_is_passed_through_wherever_it_lies() {
    // `call 1f; int3; 1: mov %rax,(%rsp); ret`, inside the function.
    let source = "main: call dispatch; syscall
                  dispatch: db e801000000cc48890424; ret
                  target: call probe; ret
                  probe: ret";
    let case = user(source, &format!("sync(main,100) {} pgd", tips("target target+5 main+5")));
    assert_eq!(chains(&case), ["target main"]);
    assert_eq!(calls(&case, "dispatch"), ("dispatch: 1 call".into(), true));
}

#[test]
fn calls_that_only_fill_the_return_predictor_open_no_frames() {
    // Twice `call 1f; int3; 1:`, and then `add $16,%rsp`.
    let source = "main: call fill; call probe; syscall
                  fill: db e801000000cce801000000cc4883c410; call probe; ret
                  probe: ret";
    let case = user(source, &format!("sync(main,100) {} pgd", tips("fill+21 main+5 main+10")));
    assert_eq!(chains(&case), ["fill main", "main"]);
    assert_eq!(calls(&case, "fill").0, "fill: 1 call");
}

#[test]
fn a_return_through_a_thunk_is_that_of_the_function() {
    let source = "main: call work; syscall; work: nop; jmp __x86_return_thunk; __x86_return_thunk: ret";
    let case = user(source, "sync(main,100) tip(main+5) pgd");
    for fields in ["callindent", "callindent,ip"] {
        let lines = case.output(&format!("script --itrace=r -F {fields}"));
        assert!(lines.contains("work") && !lines.contains("thunk"), "{lines}");
    }
    let timeline = View::read(&case.command("timeline -o -")().output().unwrap().stdout);
    assert_eq!([timeline.named("work").len(), timeline.named("__x86_return_thunk").len()], [1, 0]);
}

#[test]
fn a_fiber_starts_on_a_new_stack_and_resumes_with_its_own_frames() {
    let source = format!(
        "main: call switch; call probe; call switch; syscall
         one: call wait; call probe; call switch
         two: call wait; call probe; call switch
         wait: call probe; call switch; call probe; ret
         switch: {LOAD_SP}; ret
         probe: ret"
    );
    // Both fibers wait at one address. Which of them goes on there shows only when `wait` returns.
    let path = "one wait+5 two wait+5 main+5 main+10 wait+10 wait+15 one+5 one+10 wait+10 wait+15 two+5 two+10 main+15";
    let case = user(&source, &format!("sync(main,100) {} pgd", tips(path)));
    assert_eq!(chains(&case), ["wait one", "wait two", "main", "wait [unknown]", "one", "wait two", "two"]);
    assert_eq!(calls(&case, "wait"), ("wait: 2 calls".into(), false));
}

#[test]
fn a_fiber_resumes_at_a_label_of_the_function_that_switched() {
    let source = format!(
        "main: call resume; syscall
         resume: {LOAD_SP}; jmp*; call probe; ret
         body: call wait; syscall
         wait: {LOAD_SP}; jmp*; ret
         probe: ret"
    );
    let case = user(&source, &format!("sync(main,100) {} pgd", tips("body resume+5 resume+10 main+5")));
    assert_eq!(chains(&case), ["resume main"]);
}

#[test]
fn a_longjmp_may_go_to_a_parked_stack_that_called_setjmp_at_the_same_place() {
    let source = format!(
        "main: call switch; call probe; syscall
         body: call switch; syscall
         switch: call _setjmp; call*; ret
         _setjmp: ret
         longjmp: {LOAD_SP}; jmp*
         probe: ret"
    );
    let path = "switch+5 longjmp body switch+5 longjmp switch+5 probe switch+7 main+5 main+10";
    let case = user(&source, &format!("sync(main,100) {} pgd", tips(path)));
    assert_eq!(chains(&case), ["switch [unknown]", "main"]);
}

/// `descend` calls `setjmp` if its first branch is not taken, and then whatever the trace says.
fn jumping_back(packets: &str) -> Case {
    let source = format!(
        "main: call descend; call probe; syscall
         descend: db 7405; call _setjmp; call*; ret
         _setjmp: ret
         longjmp: {LOAD_SP}; jmp*
         probe: ret"
    );
    user(
        &source,
        &format!(
            "sync(main,100) {packets} tip(longjmp) tip(descend+7) tip(probe) tip(descend+9) tip(main+5) tip(main+10) pgd"
        ),
    )
}

#[test]
fn longjmp_goes_to_the_activation_that_called_setjmp() {
    let case = jumping_back("tnt(N) tip(descend+7) tip(descend) tnt(T) tip(descend) tnt(T)");
    assert_eq!(chains(&case), ["descend main", "main"]);
}

#[test]
fn frames_are_unknown_while_several_activations_could_be_the_one() {
    let case = jumping_back("tnt(N) tip(descend+7) tip(descend) tnt(N) tip(descend+7)");
    assert_eq!(chains(&case), ["descend [unknown] main", "main"]);
    assert!(case.output("profile --format folded -o -").contains("main;[unknown];descend;probe 1\n"));
}

#[test]
fn an_exception_goes_to_the_call_whose_site_has_the_landing_pad() {
    let source = format!(
        "main: call descend; syscall
         descend: db 7403; call*; ret; call*; ret; call probe; ret
         throw: {LOAD_SP}; jmp*
         probe: ret"
    );
    // Only the outermost activation calls from the second site, which the pad at offset 8 serves.
    let path = "tnt(T) tip(descend) tnt(N) tip(descend) tnt(N) tip(throw) tip(descend+8) tip(descend+13) tip(main+5)";
    let case = user(&source, &format!("sync(main,100) {path} pgd"));
    let common = fields().u32s(&[20, 0]).bytes(b"\x01zLR\0\x01\x78\x10\x02\x03\x03\x0c\x07\x08\x90\x01");
    let frames = common.u32s(&[20, 28, 0x1007, 14]).bytes(&[4]).u32s(&[0x3000]).bytes(&[0; 3]).u32s(&[0]);
    let sites = [0xff, 0xff, 1, 8, 2, 2, 0, 0, 5, 2, 8, 1];
    let file = case.elf(X86_64, 0, 0).code(".eh_frame", 0x2000, &frames.0).code(".gcc_except_table", 0x3000, &sites);
    case.write("root/demo", file.bytes());
    assert_eq!(chains(&case), ["descend main"]);
}

#[test]
fn each_entry_into_a_filtered_range_is_a_call() {
    let round = |time: u64| format!(" tsc({time}) pge(work) tsc({}) pgd", time + 10);
    let case = user("work: nop; ret", &format!("sync(off,100) {}", [200, 300, 400].map(round).concat()));
    assert_eq!(calls(&case, "work"), ("work: 3 calls".into(), true));
}

#[test]
fn a_graph_function_shows_every_call_up_to_its_return() {
    let source = "main: call step; call step; call probe; syscall; step: call probe; ret; probe: ret";
    let case = user(source, &format!("sync(main,100) {} pgd", tips("step+5 main+5 step+5 main+10 main+15")));
    let shown = |letters: &str| {
        let lines = case.output(&format!("script --itrace={letters} -F callindent --graph-function step"));
        lines.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(shown("c"), "step probe step probe");
    assert_eq!(shown("cr"), "step probe probe step step probe probe step");
}

fn in_kernel(source: &str, packets: &str) -> Case {
    let mut case = with_kcore(kernel(source));
    case.trace(packets);
    case
}

#[test]
fn an_iret_to_the_next_instruction_keeps_the_frames() {
    let source = "entry: call sync_core; sysret; sync_core: iret; call probe; ret; probe: ret";
    let case = in_kernel(source, &format!("sync(entry,100) {} pgd", tips("sync_core+2 sync_core+7 entry+5")));
    assert_eq!(chains(&case), ["sync_core entry"]);
}

#[test]
fn a_call_goes_on_while_the_scheduler_turns_tracing_off_and_on() {
    let source = "entry: call sleep; sysret
                  sleep: call __schedule; call probe; ret
                  __schedule: call stop; call start; ret
                  stop: nop; nop; ret
                  start: nop; call probe; ret
                  probe: ret";
    let back = tips("start+6 __schedule+10 sleep+5 sleep+10 entry+5");
    let case = in_kernel(source, &format!("sync(entry,100) fup(stop+1) pgd tsc(5100) pge(start+1) {back} pgd"));
    assert_eq!(chains(&case), ["start sleep entry", "sleep entry"]);
    let text = case.output("calls sleep");
    assert!(text.contains("max 5.0") && text.contains("untraced 4.99"), "{text}");
}

#[test]
fn time_in_an_interrupt_is_not_the_functions_own() {
    let source = "entry: call work; sysret; work: nop; nop; ret; handler: call probe; iret; probe: ret";
    let packets = "sync(entry,100) tsc(110) fup(work+1) tip(handler) tip(handler+5) tsc(610) tip(work+1) tsc(620) tip(entry+5) pgd";
    let case = in_kernel(source, packets);
    assert_eq!(chains(&case), ["handler work entry"]);
    let text = case.output("calls work");
    assert!(text.contains("in interrupts 50"), "{text}");
}

#[test]
fn exec_replaces_the_frames_of_the_user_and_keeps_those_of_the_kernel() {
    let source = "entry: call execve; sysret; execve: call*; call probe; ret; probe: ret
                  org 0x1000; main: call spawn; nop; spawn: syscall; nop; nop; nop; start: nop";
    let mut case = with_kcore(kernel(source));
    case.write("root/demo", case.elf(X86_64, 1, 0).bytes());
    case.map(1, "/demo");
    case.data.at(500).exec("next");
    case.map(1, "/demo");
    let inside = "tip(entry) tip(probe) tsc(600) tip(execve+2) tip(execve+7) tip(entry+5)";
    case.trace(&format!("sync(main,100) {inside} tip(spawn+2) fup(start) tip(probe) pgd"));
    assert_eq!(chains(&case), ["execve entry spawn main", "execve entry spawn main", "start"]);
}
