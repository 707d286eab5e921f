//! Reads what `export` writes.

use std::path::Path;

use rusqlite::Connection;
use rusqlite::types::Value as Cell;
use tempfile::TempDir;

use super::command::{on, run};

pub struct Database {
    connection: Connection,
    _folder: TempDir,
}

impl Database {
    pub fn of(case: &Path) -> Database {
        Database::with(case, "")
    }

    pub fn with(case: &Path, options: &str) -> Database {
        let folder = tempfile::tempdir().unwrap();
        run(on(case, &format!("export {options}")).arg("-o").arg(folder.path().join("db")));
        Database { connection: Connection::open(folder.path().join("db")).unwrap(), _folder: folder }
    }

    /// Each row as its values with spaces between.
    pub fn rows(&self, query: &str) -> Vec<String> {
        let mut statement = self.connection.prepare(query).unwrap();
        let columns = statement.column_count();
        let show = |cell| match cell {
            Cell::Integer(number) => number.to_string(),
            Cell::Text(text) => text,
            other => format!("{other:?}"),
        };
        let row =
            |row: &rusqlite::Row<'_>| (0..columns).map(|index| row.get(index).map(show)).collect::<Result<Vec<_>, _>>();
        statement.query_map([], row).unwrap().map(|cells| cells.unwrap().join(" ")).collect()
    }
}
