-- The tables and views that queries written for perf's SQLite export expect. An ID of 0 means unknown.

CREATE TABLE selected_events (id integer NOT NULL PRIMARY KEY, name varchar(80));
CREATE TABLE machines (id integer NOT NULL PRIMARY KEY, pid integer, root_dir varchar(4096));
CREATE TABLE threads (id integer NOT NULL PRIMARY KEY, machine_id bigint, process_id bigint, pid integer, tid integer);
CREATE TABLE comms (
    id integer NOT NULL PRIMARY KEY, comm varchar(16), c_thread_id bigint, c_time bigint, exec_flag boolean,
    has_calls boolean
);
CREATE TABLE comm_threads (id integer NOT NULL PRIMARY KEY, comm_id bigint, thread_id bigint);
CREATE TABLE dsos (
    id integer NOT NULL PRIMARY KEY, machine_id bigint, short_name varchar(256), long_name varchar(4096),
    build_id varchar(64)
);
CREATE TABLE symbols (
    id integer NOT NULL PRIMARY KEY, dso_id bigint, sym_start bigint, sym_end bigint, binding integer,
    name varchar(2048)
);
-- perf has no such table. It has a row for each symbol whose first line is known.
CREATE TABLE symbol_lines (symbol_id integer NOT NULL PRIMARY KEY, file text, line integer);
CREATE TABLE branch_types (id integer NOT NULL PRIMARY KEY, name varchar(80));
CREATE TABLE samples (
    id integer NOT NULL PRIMARY KEY, evsel_id bigint, machine_id bigint, thread_id bigint, comm_id bigint,
    dso_id bigint, symbol_id bigint, sym_offset bigint, ip bigint, time bigint, cpu integer,
    to_dso_id bigint, to_symbol_id bigint, to_sym_offset bigint, to_ip bigint,
    period bigint, weight bigint, transaction_ bigint, data_src bigint,
    branch_type integer, in_tx boolean, call_path_id bigint, insn_count bigint, cyc_count bigint, flags integer
);
CREATE TABLE call_paths (id integer NOT NULL PRIMARY KEY, parent_id bigint, symbol_id bigint, ip bigint);
CREATE TABLE calls (
    id integer NOT NULL PRIMARY KEY, thread_id bigint, comm_id bigint, call_path_id bigint,
    call_time bigint, return_time bigint, branch_count bigint, call_id bigint, return_id bigint,
    parent_call_path_id bigint, flags integer, parent_id bigint, insn_count bigint, cyc_count bigint
);
CREATE TABLE ptwrite (id integer NOT NULL PRIMARY KEY, payload bigint, exact_ip integer);
CREATE TABLE cbr (id integer NOT NULL PRIMARY KEY, cbr integer, mhz integer, percent integer);
CREATE TABLE mwait (id integer NOT NULL PRIMARY KEY, hints integer, extensions integer);
CREATE TABLE pwre (id integer NOT NULL PRIMARY KEY, cstate integer, subcstate integer, hw integer);
CREATE TABLE exstop (id integer NOT NULL PRIMARY KEY, exact_ip integer);
CREATE TABLE pwrx (id integer NOT NULL PRIMARY KEY, deepest_cstate integer, last_cstate integer, wake_reason integer);
CREATE TABLE context_switches (
    id integer NOT NULL PRIMARY KEY, machine_id bigint, time bigint, cpu integer,
    thread_out_id bigint, comm_out_id bigint, thread_in_id bigint, comm_in_id bigint, flags integer
);

INSERT INTO selected_events VALUES (0, 'unknown');
INSERT INTO machines VALUES (0, 0, 'unknown'), (1, -1, '');
INSERT INTO threads VALUES (0, 0, 0, -1, -1);
INSERT INTO comms VALUES (0, 'unknown', 0, 0, 0, NULL);
INSERT INTO dsos VALUES (0, 0, 'unknown', 'unknown', '');
INSERT INTO symbols VALUES (0, 0, 0, 0, 0, 'unknown');
INSERT INTO samples VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
-- Path 1 is the root of all others.
INSERT INTO call_paths VALUES (0, 0, 0, 0), (1, 0, 0, 0);
INSERT INTO calls VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

-- An ID is a sum of the flags of a branch. 256 is the start of the trace, and 512 its end.
INSERT INTO branch_types VALUES
(0, 'no branch'), (3, 'call'), (5, 'return'), (9, 'conditional jump'),
(19, 'system call'), (21, 'return from system call'), (33, 'asynchronous branch'),
(67, 'software interrupt'), (69, 'return from interrupt'), (99, 'hardware interrupt'),
(129, 'transaction abort'), (2051, 'vm entry'), (4099, 'vm exit');
INSERT INTO branch_types
SELECT id + 256, 'trace begin / ' || name FROM branch_types
UNION ALL SELECT id + 512, name || ' / trace end' FROM branch_types;
INSERT INTO branch_types VALUES (1, 'unconditional jump'), (257, 'trace begin'), (513, 'trace end');

CREATE VIEW machines_view AS
SELECT id, pid, root_dir, CASE WHEN id = 0 THEN 'unknown' WHEN pid = -1 THEN 'host' ELSE 'guest' END AS host_or_guest
FROM machines;

CREATE VIEW dsos_view AS
SELECT d.id, d.machine_id, m.host_or_guest, d.short_name, d.long_name, d.build_id
FROM dsos AS d LEFT JOIN machines_view AS m ON m.id = d.machine_id;

CREATE VIEW symbols_view AS
SELECT s.id, s.name, d.short_name AS dso, s.dso_id, s.sym_start, s.sym_end,
    CASE s.binding WHEN 0 THEN 'local' WHEN 1 THEN 'global' ELSE 'weak' END AS binding
FROM symbols AS s LEFT JOIN dsos AS d ON d.id = s.dso_id;

CREATE VIEW threads_view AS
SELECT t.id, t.machine_id, m.host_or_guest, t.process_id, t.pid, t.tid
FROM threads AS t LEFT JOIN machines_view AS m ON m.id = t.machine_id;

CREATE VIEW comm_threads_view AS
SELECT x.comm_id, c.comm AS command, x.thread_id, t.pid, t.tid
FROM comm_threads AS x LEFT JOIN comms AS c ON c.id = x.comm_id LEFT JOIN threads AS t ON t.id = x.thread_id;

CREATE VIEW call_paths_view AS
SELECT c.id, printf('%x', c.ip) AS ip, c.symbol_id, s.name AS symbol, s.dso_id, s.dso AS dso_short_name,
    c.parent_id, printf('%x', p.ip) AS parent_ip, p.symbol_id AS parent_symbol_id, ps.name AS parent_symbol,
    ps.dso_id AS parent_dso_id, ps.dso AS parent_dso_short_name
FROM call_paths AS c
JOIN call_paths AS p ON p.id = c.parent_id
LEFT JOIN symbols_view AS s ON s.id = c.symbol_id
LEFT JOIN symbols_view AS ps ON ps.id = p.symbol_id;

CREATE VIEW calls_view AS
SELECT c.id, c.thread_id, t.pid, t.tid, n.comm AS command, c.call_path_id, printf('%x', p.ip) AS ip,
    p.symbol_id, s.name AS symbol, c.call_time, c.return_time, c.return_time - c.call_time AS elapsed_time,
    c.branch_count, c.insn_count, c.cyc_count, coalesce(round(1.0 * c.insn_count / c.cyc_count, 2), 0.0) AS IPC,
    c.call_id, c.return_id,
    CASE c.flags
        WHEN 0 THEN '' WHEN 1 THEN 'no call' WHEN 2 THEN 'no return' WHEN 3 THEN 'no call/return' WHEN 6 THEN 'jump'
        ELSE c.flags
    END AS flags,
    c.parent_call_path_id, c.parent_id
FROM calls AS c
JOIN call_paths AS p ON p.id = c.call_path_id
LEFT JOIN symbols AS s ON s.id = p.symbol_id
LEFT JOIN threads AS t ON t.id = c.thread_id
LEFT JOIN comms AS n ON n.id = c.comm_id;

CREATE VIEW call_lines_view AS
SELECT c.*, l.file, l.line FROM calls_view AS c LEFT JOIN symbol_lines AS l USING (symbol_id);

CREATE VIEW samples_view AS
SELECT x.id, x.time, x.cpu, t.pid, t.tid, n.comm AS command, e.name AS event,
    printf('%x', x.ip) AS ip_hex, s.name AS symbol, x.sym_offset, d.short_name AS dso_short_name,
    printf('%x', x.to_ip) AS to_ip_hex, ts.name AS to_symbol, x.to_sym_offset, td.short_name AS to_dso_short_name,
    b.name AS branch_type_name, x.in_tx, x.insn_count, x.cyc_count,
    coalesce(round(1.0 * x.insn_count / x.cyc_count, 2), 0.0) AS IPC, x.flags
FROM samples AS x
LEFT JOIN threads AS t ON t.id = x.thread_id
LEFT JOIN comms AS n ON n.id = x.comm_id
LEFT JOIN selected_events AS e ON e.id = x.evsel_id
LEFT JOIN symbols AS s ON s.id = x.symbol_id
LEFT JOIN dsos AS d ON d.id = x.dso_id
LEFT JOIN symbols AS ts ON ts.id = x.to_symbol_id
LEFT JOIN dsos AS td ON td.id = x.to_dso_id
LEFT JOIN branch_types AS b ON b.id = x.branch_type;

CREATE VIEW ptwrite_view AS
SELECT id, time, cpu, printf('%x', payload) AS payload_hex, CASE exact_ip WHEN 0 THEN 'False' ELSE 'True' END AS exact_ip
FROM ptwrite JOIN samples USING (id);

CREATE VIEW cbr_view AS
SELECT id, time, cpu, cbr, mhz, percent FROM cbr JOIN samples USING (id);

CREATE VIEW mwait_view AS
SELECT id, time, cpu, printf('%x', hints) AS hints_hex, printf('%x', extensions) AS extensions_hex
FROM mwait JOIN samples USING (id);

CREATE VIEW pwre_view AS
SELECT id, time, cpu, cstate, subcstate, CASE hw WHEN 0 THEN 'False' ELSE 'True' END AS hw
FROM pwre JOIN samples USING (id);

CREATE VIEW exstop_view AS
SELECT id, time, cpu, CASE exact_ip WHEN 0 THEN 'False' ELSE 'True' END AS exact_ip
FROM exstop JOIN samples USING (id);

CREATE VIEW pwrx_view AS
SELECT id, time, cpu, deepest_cstate, last_cstate,
    CASE wake_reason
        WHEN 1 THEN 'Interrupt' WHEN 2 THEN 'Timer Deadline' WHEN 4 THEN 'Monitored Address' WHEN 8 THEN 'HW'
        ELSE wake_reason
    END AS wake_reason
FROM pwrx JOIN samples USING (id);

CREATE VIEW power_events_view AS
SELECT x.id, x.time, x.cpu, e.name AS event,
    ifnull(c.cbr, '') AS cbr, ifnull(c.mhz, '') AS mhz, ifnull(c.percent, '') AS percent,
    ifnull(m.hints_hex, '') AS hints_hex, ifnull(m.extensions_hex, '') AS extensions_hex,
    ifnull(p.cstate, '') AS cstate, ifnull(p.subcstate, '') AS subcstate, ifnull(p.hw, '') AS hw,
    ifnull(s.exact_ip, '') AS exact_ip, ifnull(w.deepest_cstate, '') AS deepest_cstate,
    ifnull(w.last_cstate, '') AS last_cstate, ifnull(w.wake_reason, '') AS wake_reason
FROM samples AS x
JOIN selected_events AS e ON e.id = x.evsel_id
LEFT JOIN cbr AS c ON c.id = x.id
LEFT JOIN mwait_view AS m ON m.id = x.id
LEFT JOIN pwre AS p ON p.id = x.id
LEFT JOIN exstop AS s ON s.id = x.id
LEFT JOIN pwrx_view AS w ON w.id = x.id
WHERE e.name IN ('cbr', 'mwait', 'exstop', 'pwre', 'pwrx');

CREATE VIEW context_switches_view AS
SELECT x.id, x.machine_id, x.time, x.cpu, o.pid AS pid_out, o.tid AS tid_out, oc.comm AS comm_out,
    i.pid AS pid_in, i.tid AS tid_in, ic.comm AS comm_in,
    CASE x.flags WHEN 0 THEN 'in' WHEN 1 THEN 'out' WHEN 3 THEN 'out preempt' ELSE x.flags END AS flags
FROM context_switches AS x
JOIN threads AS o ON o.id = x.thread_out_id
JOIN threads AS i ON i.id = x.thread_in_id
JOIN comms AS oc ON oc.id = x.comm_out_id
JOIN comms AS ic ON ic.id = x.comm_in_id;
