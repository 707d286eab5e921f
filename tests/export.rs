//! The database that `export` writes.

mod support;

use support::command::trace;
use support::database::Database;
use support::perfetto::written;

#[test]
fn the_database_has_every_branch_and_calls_point_at_theirs() {
    let case = trace("pt-multi");
    assert!(!written(&case, "export", "db").is_empty());
    let database = Database::of(&case);
    let truth = std::fs::read_to_string(case.join("truth.txt")).unwrap();
    let threads = truth.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let branches =
        threads.filter(|it| it[0] == "thread" && it[2] == "branches").map(|it| format!("{} {}", it[1], it[3]));
    let counts = "SELECT tid, count(*) FROM samples_view WHERE event LIKE 'branches%' GROUP BY tid";
    assert_eq!(database.rows(counts), branches.collect::<Vec<_>>());
    let ends = "SELECT DISTINCT a.to_symbol = c.symbol AND b.symbol = c.symbol, a.branch_type_name, b.branch_type_name
        FROM calls_view c JOIN samples_view a ON a.id = call_id JOIN samples_view b ON b.id = return_id
        WHERE c.symbol = 'handle_request' AND c.flags = ''";
    assert_eq!(database.rows(ends), ["1 call return"]);
    let strays = "SELECT count(*) FROM calls c JOIN calls p ON p.id = c.parent_id WHERE p.id > 0 AND NOT
        (p.call_path_id = c.parent_call_path_id AND p.call_time <= c.call_time AND c.return_time <= p.return_time)";
    assert_eq!(database.rows(strays), ["0"]);
    let callers = "SELECT DISTINCT parent_symbol FROM call_paths_view WHERE symbol = 'rebuild_cache' AND parent_id > 1";
    assert_eq!(database.rows(callers), ["look_up"]);
    for view in database.rows("SELECT name FROM sqlite_master WHERE type = 'view'") {
        let is_empty = database.rows(&format!("SELECT * FROM {view} LIMIT 1")).is_empty();
        assert_eq!(is_empty, ["ptwrite", "mwait", "pwr", "exstop"].iter().any(|it| view.starts_with(it)), "{view}");
    }
}

/// An exception that pre-empts a call or a return has one sample with it.
#[test]
fn arm_calls_point_at_their_branches_when_exceptions_come_between() {
    let mut preempted = 0;
    for case in ["etm-demo", "ete-cpu", "etm-threads", "etm-thumb"] {
        let database = Database::with(&trace(case), "--no-inline");
        let ends = "FROM calls c JOIN call_paths p ON p.id = c.call_path_id
            JOIN samples a ON a.id = call_id JOIN samples b ON b.id = return_id WHERE c.id > 0 AND c.flags = 0";
        let strays = format!(
            "SELECT c.id {ends} AND NOT (a.thread_id = c.thread_id AND b.thread_id = c.thread_id
            AND a.branch_type & 2 AND a.to_symbol_id IN (0, p.symbol_id)
            AND b.symbol_id = p.symbol_id AND (b.to_symbol_id != p.symbol_id OR b.branch_type & 4))"
        );
        assert_eq!(database.rows(&strays), [""; 0], "{case}");
        preempted += database.rows(&format!("SELECT c.id {ends} AND 0 IN (a.to_ip, b.to_ip)")).len();
    }
    assert_ne!(preempted, 0);
}
