//! Where the user's own perf keeps its build-ID cache.

use std::env;
use std::path::PathBuf;

/// `buildid.dir` of the user's configuration, or else `~/.debug`.
pub fn own_cache() -> Option<PathBuf> {
    let home = env::home_dir();
    let path = env::var_os("PERF_CONFIG").map(PathBuf::from).or_else(|| Some(home.as_ref()?.join(".perfconfig")));
    let text = path.filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    buildid_dir(&encoding_rs::UTF_8.decode(&text).0).map(PathBuf::from).or_else(|| Some(home?.join(".debug")))
}

/// The file has Git's syntax, in which the last value counts.
fn buildid_dir(text: &str) -> Option<&str> {
    let (mut is_within, mut found) = (false, None);
    for line in text.split(['\n', '\r']).map(str::trim) {
        if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_within = section.trim().eq_ignore_ascii_case("buildid");
        } else if let Some((key, value)) = line.split_once('=')
            && is_within
            && key.trim().eq_ignore_ascii_case("dir")
        {
            let quoted = value.trim().strip_prefix('"').and_then(|rest| rest.split('"').next());
            found = quoted.or_else(|| value.split(['#', ';']).next().map(str::trim));
        }
    }
    found.filter(|folder| !folder.is_empty())
}

#[cfg(test)]
#[test]
fn the_last_folder_of_the_section_counts() {
    assert_eq!(buildid_dir("[buildid]\ndir = /a\r\n\n\tDir=/b c # mine\n# dir = /c\n[other]\ndir = /d"), Some("/b c"));
    assert_eq!(buildid_dir("[BuildId] ; cache\n dir = \"/a#b\" "), Some("/a#b"));
    assert_eq!(buildid_dir("dir = /a"), None);
    unspool_fuzz::run(300, |random| {
        let pieces = ["[buildid]", "[", "]", "dir", "=", "\"", "#", "\n", " ", "é"];
        let text = String::from_iter((0..random.index(16)).map(|_| random.pick(&pieces)));
        assert!(buildid_dir(&text).is_none_or(|folder| !folder.contains('\n')));
    });
}
