//! `annotate`, against the true paths of the recordings in `traces/`.

mod support;

use std::collections::BTreeMap;

use support::command::{on, refusal, run, text, trace};
use support::truth::{self, Place, tally};

struct Instruction {
    place: Place,
    count: u64,
    taken: Option<u64>,
    targets: BTreeMap<String, u64>,
}

/// Listings that were made with `--all`, so that each starts at its function's first instruction.
fn parse(listings: &str) -> Vec<Instruction> {
    let (mut instructions, mut title, mut start) = (Vec::<Instruction>::new(), ("", ""), None);
    for line in listings.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [function, "in", file, _, "instructions", ..] => (title, start) = ((function, file), None),
            ["=>", target, count, _] => {
                let targets = &mut instructions.last_mut().unwrap().targets;
                targets.insert(target.trim_end_matches(':').into(), count.parse().unwrap());
            }
            [count, address, ref rest @ ..] if count.parse::<u64>().is_ok() => {
                let address = u64::from_str_radix(address.trim_end_matches(':'), 16).unwrap();
                let offset = address - *start.get_or_insert(address);
                instructions.push(Instruction {
                    place: Place { file: title.1.trim_end_matches(':').into(), function: title.0.into(), offset },
                    count: count.parse().unwrap(),
                    taken: if let [.., "taken", count, _] = rest { count.parse().ok() } else { None },
                    targets: BTreeMap::new(),
                });
            }
            _ => {}
        }
    }
    instructions
}

fn counts(listings: &str) -> BTreeMap<Place, u64> {
    parse(listings).into_iter().filter(|it| it.count != 0).map(|it| (it.place, it.count)).collect()
}

#[test]
fn each_instruction_has_its_true_count() {
    for name in ["pt-multi", "pt-thread", "pt-stacks", "etm-threads", "ete-cpu", "etm-thumb"] {
        let wanted = tally(truth::paths(name).into_values().flatten());
        assert_eq!(counts(&text(&trace(name), "annotate --all --top 100")), wanted, "{name}");
    }
}

#[test]
fn a_thread_can_be_selected() {
    for (tid, path) in truth::paths("pt-multi") {
        assert_eq!(counts(&text(&trace("pt-multi"), &format!("annotate --all --top 100 --tid {tid}"))), tally(path));
    }
}

#[test]
fn branches_go_where_they_truly_went() {
    for name in ["pt-threads", "pt-thread", "ete-cpu", "etm-thumb"] {
        let paths = truth::paths(name);
        let steps = tally(paths.values().flat_map(|path| path.iter().zip(&path[1..])));
        let listed = parse(&text(&trace(name), "annotate --all --top 100"));
        let (mut conditional, mut indirect) = (0, 0);
        for (index, it) in listed.iter().enumerate() {
            let onward = steps.iter().filter(|((from, _), _)| **from == it.place).map(|((_, to), count)| (*to, *count));
            if let Some(taken) = it.taken {
                let elsewhere = onward.clone().filter(|(to, _)| **to != listed[index + 1].place);
                assert_eq!(taken, elsewhere.map(|(_, count)| count).sum::<u64>(), "{name}: {:?}", it.place);
                conditional += 1;
            }
            // A system call leaves the trace, and the true path with it.
            if !it.targets.is_empty() && !it.targets.contains_key("[untraced]") {
                let named = |to: &Place| format!("{}+{:#x}", to.function, to.offset).replace("+0x0", "");
                assert_eq!(
                    it.targets,
                    onward.map(|(to, count)| (named(to), count)).collect(),
                    "{name}: {:?}",
                    it.place
                );
                indirect += 1;
            } else if it.taken.is_none() {
                assert!(onward.count() <= 1, "{name}: {:?} went several ways, and none is shown", it.place);
            }
        }
        assert!(conditional >= 5 && indirect >= 10, "{name}: {conditional}, {indirect}");
    }
}

#[test]
fn without_a_name_the_hottest_come_first() {
    let mut functions = Vec::from_iter(truth::instructions_by_function("pt-demo"));
    functions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let listings = text(&trace("pt-demo"), "annotate --top 3");
    let titles = listings.lines().filter_map(|line| Some(line.split_once(" instructions (")?.0));
    assert!(titles.eq(functions[..3].iter().map(|(name, count)| format!("{name} in /usr/bin/demo: {count}"))));
}

#[test]
fn the_one_stale_request_shows_under_its_source_line() {
    for name in ["pt-demo", "etm-demo"] {
        let listing = text(&trace(name), "annotate look_up");
        assert!(listing.lines().next().unwrap().ends_with(", 200 calls"), "{listing}");
        let mut lines = listing.lines().skip_while(|line| !line.ends_with("demo.c:44  if (id == STALE_AT)"));
        assert!(lines.any(|line| line.ends_with("taken 1 (0.5%)")), "{listing}");
        assert!(lines.any(|line| line.trim().starts_with("1 ") && line.contains("rebuild_cache [")), "{listing}");
    }
}

#[test]
fn a_function_that_cannot_be_shown_is_explained() {
    let said = |words| refusal(&mut on(&trace("pt-multi"), words));
    assert!(said("annotate cheksum").contains("Near names that ran: checksum"));
    assert!(said("annotate checksum --tid 7").contains("--tid"));
    assert!(said("annotate checksum --tid 4001").contains("none of it ran"));
    let mut without_sources = support::command::unspool();
    without_sources.args(["annotate", "look_up", "--search-dir", "root/usr"]).current_dir(trace("pt-demo"));
    let elsewhere = run(&mut without_sources);
    assert!(elsewhere.out.contains("demo.c:44\n") && elsewhere.err.contains("--source-map"), "{}", elsewhere.err);
}
