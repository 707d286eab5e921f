//! Standing in for perf: its name, its filters and its archives; and completions and the manual.

mod support;

mod as_perf {
    mod archives;
    mod filters;
    mod flags;
    mod header;
    mod named_perf;
}

use support::command::{run, trace, unspool};

#[test]
fn completions_and_the_manual_cover_every_command() {
    let help = run(unspool().arg("--help")).out;
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").collect();
    assert!(names.contains(&"script") && names.contains(&"as-perf"), "{names:?}");

    let manual = run(unspool().arg("manual")).out.replace("\\-", "-");
    assert_eq!(manual.matches(".TH ").count(), 1);
    assert!(manual.contains("--dlfilter") && manual.contains("unspool archive -i perf.data"));
    for name in &names {
        assert!(manual.contains(&format!(".SH \"UNSPOOL {}\"", name.to_uppercase())), "{name}");
    }
    for shell in ["bash", "zsh", "fish"] {
        let script = run(unspool().args(["completions", shell])).out;
        assert!(names.iter().chain(&["dlfilter"]).all(|name| script.contains(name)), "{shell}");
    }
}

#[test]
fn the_command_gets_its_arguments_as_they_were_typed() {
    let words = ["as-perf", "--", "echo", "perf2bolt", "-p", "perf.data"];
    assert_eq!(run(unspool().args(words).current_dir(trace("pt-demo"))).out, "perf2bolt -p perf.data\n");
}
