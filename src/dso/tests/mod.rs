//! Tests of finding files and reading them, and what the machine's tests share with them.

mod damage;
mod finding;
mod lines;
mod symbols;
mod text;
mod unwind;

use std::path::Path;
use std::sync::Arc;

pub use self::symbols::load;
use super::{Dso, DsoOrigin, Finder, Search};
use crate::recording::{BuildId, Files};

/// The file that a recording calls `path`.
pub fn recorded(search: Search, path: &str, build_id: Option<&[u8]>) -> Dso {
    let finder = Arc::new(Finder::new(search, &Files::default()).unwrap());
    let origin = DsoOrigin::File { other_paths: Vec::new(), pid: std::process::id() as i32 };
    Dso::new(&finder, finder.host(), path, build_id.map(BuildId::new), origin)
}

pub fn symfs(root: &Path) -> Search {
    Search { symfs: Some(root.to_owned()), ..Search::default() }
}

/// `START..END NAME` for each symbol.
pub fn listing(dso: &Dso) -> Vec<String> {
    dso.symbols().iter().map(|symbol| format!("{symbol:?}")).collect()
}
