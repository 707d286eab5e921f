//! Names source files by as little of their paths as tells them apart.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::keys::KeyCell;

/// Puts folders before the cells of one column whose files have the same name.
pub fn tell_apart<'c, 'a: 'c>(cells: impl Iterator<Item = &'c mut KeyCell<'a>>) {
    let mut namesakes = FxHashMap::<_, Vec<&mut KeyCell<'_>>>::default();
    for cell in cells {
        // Where debug data has no line, the symbol table gives a bare name, which may be that of any of them.
        if let Some(name) = cell.source.file_name().filter(|name| *name != cell.source) {
            namesakes.entry(name.to_owned()).or_default().push(cell);
        }
    }
    for cells in namesakes.into_values() {
        let mut paths = Vec::from_iter(cells.iter().map(|cell| cell.source.clone()));
        paths.sort();
        paths.dedup();
        for cell in cells {
            let shared = |other: &PathBuf| {
                other.iter().rev().zip(cell.source.iter().rev()).take_while(|it| it.0 == it.1).count()
            };
            let folders = paths.iter().filter(|other| **other != cell.source).map(shared).max().unwrap_or(0);
            for folder in cell.source.iter().rev().skip(1).take(folders) {
                let folder = crate::output::terminal::printable(&folder.to_string_lossy());
                cell.text = format!("{}/{}", folder.trim_end_matches('/'), cell.text);
            }
        }
    }
}

#[cfg(test)]
#[test]
fn namesakes_get_the_folders_that_differ() {
    let mut cells =
        ["/a/x/mod.rs", "/b/y/../x/mod.rs", "/a/y/mod.rs", "/a/./lib.rs", "/a/lib.rs", "lib.rs"].map(|path| {
            let mut cell = KeyCell::default();
            (cell.source, cell.text) =
                (crate::dso::normal_path(path), format!("{}:1", path.rsplit('/').next().unwrap()));
            cell
        });
    tell_apart(cells.iter_mut());
    assert_eq!(
        cells.map(|cell| cell.text),
        ["a/x/mod.rs:1", "b/x/mod.rs:1", "y/mod.rs:1", "lib.rs:1", "lib.rs:1", "lib.rs:1"]
    );
}
