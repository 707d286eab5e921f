//! Coverage at -O0, by gcov's instrumentation and from a trace.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::entries::EntryCounts;
use crate::workshop::Workshop;

/// What ran of one line.
#[derive(Default)]
struct LineVerdict {
    has_run: bool,
    /// How many ways its branches have, and how many of them were gone.
    ways: (usize, usize),
}

/// What ran of a program.
pub struct LineCoverage {
    /// By the file's name and the line.
    lines: BTreeMap<(String, u64), LineVerdict>,
    pub entries: EntryCounts,
}

fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).into()
}

fn items<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[key].as_array().into_iter().flatten()
}

impl LineCoverage {
    pub fn of_gcov(workshop: &mut Workshop) -> Result<LineCoverage> {
        let data: Vec<_> =
            workshop.sources.iter().map(|name| format!("gcov-{}", name.replace(".c", ".gcda"))).collect();
        data.iter().for_each(|name| _ = std::fs::remove_file(workshop.path(name)));
        workshop.build("gcc -O0 -g --coverage", "gcov")?;
        workshop.check("gcov")?;
        let text = workshop.run(&format!("gcov --json-format --branch-probabilities --stdout {}", data.join(" ")))?;
        let units: Vec<Value> = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let files = || units.iter().flat_map(|unit| items(unit, "files"));
        let mut lines = BTreeMap::<_, LineVerdict>::new();
        for (file, line) in files().flat_map(|file| items(file, "lines").map(move |line| (file, line))) {
            let place = file["file"].as_str().map(file_name).zip(line["line_number"].as_u64());
            let verdict = lines.entry(place.context("gcov gives a line no place")?).or_default();
            verdict.has_run |= line["count"] != 0;
            verdict.ways.0 += items(line, "branches").count();
            verdict.ways.1 += items(line, "branches").filter(|branch| branch["count"] != 0).count();
        }
        let functions = files().flat_map(|file| items(file, "functions"));
        let entries = functions.filter_map(|it| it["name"].as_str().zip(it["execution_count"].as_u64())).collect();
        Ok(LineCoverage { lines, entries })
    }

    pub fn of_lcov(text: &str) -> Result<LineCoverage> {
        let (mut file, mut lines, mut entries) = (String::new(), BTreeMap::<_, LineVerdict>::new(), Vec::new());
        for (kind, rest) in text.lines().filter_map(|line| line.split_once(':')) {
            match (kind, &rest.split(',').collect::<Vec<_>>()[..]) {
                ("SF", _) => file = file_name(rest),
                ("FNDA", [count, name]) => entries.push((*name, count.parse()?)),
                ("DA", [line, count]) => {
                    lines.entry((file.clone(), line.parse()?)).or_default().has_run = *count != "0"
                }
                ("BRDA", [line, _, _, count]) => {
                    let ways = &mut lines.entry((file.clone(), line.parse()?)).or_default().ways;
                    *ways = (ways.0 + 1, ways.1 + usize::from(!matches!(*count, "0" | "-")));
                }
                _ => {}
            }
        }
        Ok(LineCoverage { lines, entries: entries.into_iter().collect() })
    }

    /// A sentence on how far `ours` agrees, and a list of the lines on which it does not.
    pub fn compare(&self, ours: &LineCoverage) -> Result<(String, String)> {
        let both: Vec<_> = self.lines.iter().filter_map(|(at, its)| Some((at, its, ours.lines.get(at)?))).collect();
        let mut differences = String::new();
        for ((file, line), its, our) in &both {
            let (its, our) = ((its.has_run, its.ways), (our.has_run, our.ways));
            if its != our {
                writeln!(differences, "{file}:{line}: (has run, (ways, ways gone)) is {our:?}, and for gcov {its:?}")?;
            }
        }
        let branching: Vec<_> = both.iter().filter(|(_, its, our)| its.ways.0 != 0 && our.ways.0 != 0).collect();
        let alike: Vec<_> = branching.iter().filter(|(_, its, our)| its.ways.0 == our.ways.0).collect();
        let sentence = format!(
            "Of {} lines that both know, {} have gcov's verdict. Both find branches on {}, and equally many on {}; \
             of those, {} have as many taken as gcov says.",
            both.len(),
            both.iter().filter(|(_, its, our)| its.has_run == our.has_run).count(),
            branching.len(),
            alike.len(),
            alike.iter().filter(|(_, its, our)| its.ways == our.ways).count(),
        );
        Ok((sentence, differences))
    }
}
