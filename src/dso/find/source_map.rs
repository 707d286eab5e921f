//! `--source-map`: where the sources are that debug data puts elsewhere.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::dso::Dso;

/// Says that the sources recorded below one folder lie below another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceMap {
    old: String,
    pub new: PathBuf,
}

impl FromStr for SourceMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<SourceMap, Self::Err> {
        let (old, new) = text.split_once('=').ok_or("give it as OLD=NEW")?;
        Ok(SourceMap { old: old.into(), new: new.into() })
    }
}

fn is_of_windows(path: &str) -> bool {
    path.contains('\\') || matches!(path.as_bytes(), [drive, b':', b'/', ..] if drive.is_ascii_alphabetic())
}

impl SourceMap {
    /// `None` unless `path` lies below the old folder. Windows takes either slash, and letters in either case.
    pub fn apply(&self, path: &str) -> Option<PathBuf> {
        if !is_of_windows(path) {
            return Some(self.new.join(Path::new(path).strip_prefix(&self.old).ok()?));
        }
        let [old, path] = [&self.old, path].map(|text| PathBuf::from(text.replace('\\', "/")));
        let mut parts = path.components();
        let mut is_next =
            |old: &std::ffi::OsStr| parts.next().is_some_and(|it| it.as_os_str().eq_ignore_ascii_case(old));
        old.iter().all(&mut is_next).then(|| self.new.join(parts.as_path()))
    }
}

/// Without `.` and `..`, by which one header gets many paths.
pub fn normal_path(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => _ = normal.pop(),
            _ => normal.push(part),
        }
    }
    normal
}

impl Dso {
    /// The path to give the user for a source file: that by the first `--source-map` that applies, or else its own.
    pub fn source_path(&self, recorded: &str) -> String {
        let mapped = self.finder.search.source_maps.iter().find_map(|map| map.apply(recorded));
        mapped.map_or_else(|| recorded.into(), |path| path.to_string_lossy().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_replaces_whole_folders_on_either_system() {
        for (map, path, expected) in [
            ("/build=/src", "/build/a/b.c", Some("/src/a/b.c")),
            ("/build/=/src", "/build/b.c", Some("/src/b.c")),
            ("/build=/src", "/builder/b.c", None),
            ("/Build=/src", "/build/b.c", None),
            (r"C:\build\app=/src", r"C:\build\app\Lib\b.c", Some("/src/Lib/b.c")),
            (r"c:/BUILD/app\=/src", r"C:\build\app/lib\b.c", Some("/src/lib/b.c")),
            (r"C:\build=/src", "C:/build/b.c", Some("/src/b.c")),
            (r"\\host\share=/src", r"\\host\share\b.c", Some("/src/b.c")),
            (r"C:\build=/src", r"C:\builder\b.c", None),
            (r"C:\build=/src", r"D:\build\b.c", None),
        ] {
            assert_eq!(map.parse::<SourceMap>().unwrap().apply(path), expected.map(PathBuf::from), "{map} {path}");
        }
    }
}
