//! A SQLite database of branches, calls and call paths, laid out as perf's export is.
//!
//! Samples are written in one pass and calls in a second, so that IDs do not depend on where slices are cut.

mod calls;
mod names;
mod samples;

use std::fs::File;
use std::io;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, params_from_iter};

use self::calls::CallTables;
use self::names::Names;
use self::samples::{ExportRow, RowCollector, SampleTables};
use crate::analysis::calls::CallEvents;
use crate::analysis::{Filter, Resolver};
use crate::decode::{ReorderBuffer, Session};
use crate::output::file::PREFIX;
use crate::recording::kind;
use crate::synth::{Branches, Itrace, Synth, Wanted};

/// A file that fails half way is thrown away, so it needs no journal.
const OPENING: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32768; BEGIN;";
const CLOSING: &str = "
    CREATE INDEX pcpid_idx ON calls (parent_call_path_id);
    CREATE INDEX pid_idx ON calls (parent_id);
    UPDATE comms SET has_calls = 1 WHERE id IN (SELECT comm_id FROM calls);
    COMMIT;";

/// Writes the database to `out`, and returns the numbers of samples and calls. It is built in `folder`.
pub fn write(session: &Session, filter: &Filter, folder: &Path, out: &mut File) -> io::Result<(u64, u64)> {
    // SQLite opens only a file that has a name. It loses that at once, so that nothing is left of it after a kill.
    let (mut draft, path) = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?.into_parts();
    let (mut connection, mut names) = (open(&path).map_err(io::Error::other)?, Names::new(session));
    path.close()?;
    let samples = write_samples(&mut connection, &mut names, filter)?;
    let calls = write_calls(&mut connection, &mut names, filter, &samples).map_err(io::Error::other)?;
    connection.execute_batch(CLOSING).map_err(io::Error::other)?;
    io::copy(&mut draft, out)?;
    Ok((samples.written, calls))
}

fn write_samples(connection: &mut Connection, names: &mut Names<'_>, filter: &Filter) -> io::Result<SampleTables> {
    let (session, mut samples) = (names.session, SampleTables::default());
    let mut itrace = Itrace::of(Wanted::PAYLOADS | Wanted::POWER, Branches::All);
    itrace.ipc = true;
    let synth = Synth::new(session, itrace);
    let request = synth.request(&Default::default(), |kind| matches!(kind, kind::SWITCH | kind::SWITCH_CPU_WIDE), 400);
    let tables = &mut samples;
    let reorder = ReorderBuffer::new(move |rows: &mut Vec<ExportRow<'_>>| {
        tables.insert(connection, names, rows).map(|()| rows.clear()).map_err(io::Error::other)
    });
    let new_worker = || (synth.scratch(), Resolver::new(session), Vec::new());
    session.for_each_slice(&request, new_worker, |(scratch, resolver, rows), slice| {
        synth.run(slice, scratch, &mut RowCollector { resolver, filter, rows });
        reorder.finish(slice.number, rows)
    })?;
    drop(reorder);
    Ok(samples)
}

fn write_calls(
    connection: &mut Connection,
    names: &mut Names<'_>,
    filter: &Filter,
    samples: &SampleTables,
) -> rusqlite::Result<u64> {
    let (mut calls, mut result) = (CallTables::new(filter), Ok(()));
    let (tables, outcome) = (&mut calls, &mut result);
    CallEvents::new(names.session, filter).counting_all().watch(move |tracks, events| {
        if outcome.is_ok() {
            *outcome = tables.insert(connection, names, samples, tracks, events);
        }
    });
    result.map(|()| calls.written)
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.execute_batch(OPENING)?;
    connection.execute_batch(include_str!("schema.sql"))?;
    Ok(connection)
}

/// The statement that adds a row of `columns` values to `table`.
fn insertion(table: &str, columns: usize) -> String {
    format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(","))
}

/// SQLite's integers are signed, so high addresses are negative, as in perf's export.
fn signed<const N: usize>(values: [u64; N]) -> impl rusqlite::Params {
    params_from_iter(values.map(u64::cast_signed))
}

fn insert_numbers<const N: usize>(connection: &Connection, table: &str, values: [u64; N]) -> rusqlite::Result<()> {
    connection.execute(&insertion(table, N), signed(values)).map(drop)
}
