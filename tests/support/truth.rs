//! The true path of a recording in `traces/`, instruction by instruction.
//!
//! `truth.txt` has only a count and a hash for each thread, so the list is decoded, and then held against those.

use std::collections::BTreeMap;

use super::command::{on, run, trace};

/// Recordings of one run of demo.c each, with nothing lost, and the name of the program.
pub const DEMOS: [(&str, &str); 4] =
    [("pt-demo", "demo"), ("pt-thread", "demo32"), ("etm-demo", "demo"), ("etm-thumb", "demo32")];
/// How many requests demo.c handles.
pub const REQUESTS: u64 = 200;

/// The names of the recordings in `traces/` whose functions are named in one word, which are all but that of C++.
pub fn recordings() -> Vec<String> {
    let folders = trace("").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> =
        folders.filter(|name| trace(name).join("perf.data").exists() && name != "pt-orders").collect();
    names.sort();
    names
}

/// The number that follows `name` in a line of `truth.txt`.
pub fn truth(case: &str, name: &str) -> u64 {
    let truth = std::fs::read_to_string(trace(case).join("truth.txt")).unwrap();
    let rest = truth.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    rest.split(' ').next().unwrap().parse().unwrap()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its path.
    pub file: String,
    pub function: String,
    pub offset: u64,
}

/// By thread ID.
pub fn paths(name: &str) -> BTreeMap<u32, Vec<Place>> {
    let (mut paths, mut hashes) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
    let listed = run(&mut on(&trace(name), "script --itrace=i1i -F tid,ip,sym,symoff,dso --no-demangle")).out;
    for line in listed.lines() {
        let [tid, address, symbol, file] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (tid, (function, offset)) = (tid.parse().unwrap(), symbol.split_once("+0x").unwrap());
        let hash = hashes.entry(tid).or_insert(0xcbf2_9ce4_8422_2325_u64);
        *hash = (*hash ^ hex(address)).wrapping_mul(0x100_0000_01b3);
        let file = file.trim_matches(['(', ')']).into();
        paths.entry(tid).or_default().push(Place { file, function: function.into(), offset: hex(offset) });
    }
    let truth = std::fs::read_to_string(trace(name).join("truth.txt")).unwrap().replace(" hash ", " ");
    let threads = truth.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let threads = threads.filter(|words| words[0] == "thread" && words[2] != "branches");
    let wanted: Vec<_> = threads.map(|words| [words[1], words[3], words[4]].join(" ")).collect();
    let found: Vec<_> = paths.iter().map(|(tid, path)| format!("{tid} {} {:016x}", path.len(), hashes[tid])).collect();
    assert_eq!(found, wanted, "{name}");
    paths
}

/// How often each key comes up.
pub fn tally<Key: Ord>(keys: impl IntoIterator<Item = Key>) -> BTreeMap<Key, u64> {
    let mut counts = BTreeMap::new();
    keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

/// How many instructions each function ran itself, over all threads.
pub fn instructions_by_function(name: &str) -> BTreeMap<String, u64> {
    tally(paths(name).into_values().flatten().map(|place| place.function))
}
