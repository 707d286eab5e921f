"""Each table against the true path and the source of the demo."""

from collections import Counter
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from recordings import REQUESTS, SLOW_REQUEST, TRACES, open_sample, total, true_instructions, truth

import unspool

TABLES = ["branches", "calls", "gaps", "functions", "stacks", "edges", "threads"]
DEMOS = ["pt-demo", "pt-thread", "etm-demo"]


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("name", ["pt-demo", "pt-thread", "pt-threads"])
def test_branches_are_the_true_ones(name: str, jobs: int) -> None:
    digests: dict[int, tuple[int, int]] = {}
    for row in pa.table(open_sample(name, jobs).branches()).to_pylist():
        count, digest = digests.get(row["tid"], (0, 0xCBF29CE484222325))
        for address in (row["source"], row["target"]):
            digest = (digest ^ address) * 0x100000001B3 % 2**64
        digests[row["tid"]] = (count + 1, digest)
    lines = (words for words in truth(name, "thread") if words[1] == "branches")
    assert digests == {int(tid): (int(count), int(digest, 16)) for tid, _, count, digest in lines}


@pytest.mark.parametrize("name", DEMOS)
def test_all_tables_see_each_request(name: str) -> None:
    recording = open_sample(name)
    rows = {table: pa.table(getattr(recording, table)()).to_pylist() for table in TABLES}
    request = ("call", "main", "handle_request")

    def ends(row: dict[str, object]) -> tuple[object, ...]:
        return row["kind"], row["source_function"], row["target_function"]

    assert Counter(map(ends, rows["branches"]))[request] == REQUESTS
    assert [row["count"] for row in rows["edges"] if ends(row) == request] == [REQUESTS]
    assert [row["calls"] for row in rows["stacks"] if row["stack"][-2:] == ["main", "handle_request"]] == [REQUESTS]
    [function] = (row for row in rows["functions"] if row["function"] == "handle_request")
    assert (function["calls"], Path(function["path"]).name) == (REQUESTS, "demo.c")
    for table in ("functions", "stacks", "threads"):
        assert sum(row["instructions"] for row in rows[table]) == true_instructions(name)

    calls = [row for row in rows["calls"] if row["function"] == "handle_request"]
    [main] = (row for row in rows["calls"] if row["function"] == "main")
    assert [(row["parent"], row["caller"]) for row in calls] == [(main["id"], "main")] * REQUESTS
    assert max(calls, key=lambda row: row["instructions"]) is calls[SLOW_REQUEST]
    assert rows["gaps"] == []


def test_what_is_unknown_is_null() -> None:
    recording = open_sample("pt-thread")
    branches, calls = pa.table(recording.branches()), pa.table(recording.calls())
    assert (recording.time_unit, recording.time_span) == (None, None)
    assert branches["time"].null_count == branches["cpu"].null_count == branches.num_rows
    assert calls["duration"].null_count == calls.num_rows


@pytest.mark.parametrize("name", TABLES)
def test_each_library_reads_each_table(name: str) -> None:
    table = getattr(open_sample("pt-threads"), name)()
    whole = pa.table(table)
    whole.validate(full=True)
    assert pa.schema(table) == whole.schema
    assert whole.to_pandas().shape == pl.DataFrame(table).shape == whole.shape
    assert duckdb.sql('SELECT count(*) FROM "table"').fetchall() == [(whole.num_rows,)]


def test_the_whole_span_selects_every_row() -> None:
    recording = open_sample("pt-threads")
    part = recording.select(time=recording.time_span)
    assert pa.table(part.branches()).num_rows == total("pt-threads", "branches")


def test_gaps_are_rows_and_a_warning() -> None:
    with pytest.warns(unspool.LossWarning, match="overflowed"):
        gaps = pa.table(open_sample("pt-multi").gaps())
    assert gaps["cause"].to_pylist().count("overflow") == total("pt-multi", "overflows")


def test_a_selection_is_that_part_of_the_branches() -> None:
    recording = open_sample("pt-threads")
    rows = pa.table(recording.branches()).to_pylist()
    start, end, tid = rows[len(rows) // 4]["time"], rows[len(rows) // 2]["time"], rows[len(rows) // 2]["tid"]
    part = pa.table(recording.select(time=(start, end), tids=[tid]).branches())
    assert part.to_pylist() == [row for row in rows if row["tid"] == tid and start <= row["time"] <= end]


def test_errors_have_types_and_name_the_file() -> None:
    with pytest.raises(FileNotFoundError, match="absent"):
        unspool.open(TRACES / "absent")
    with pytest.raises(unspool.Error, match="README"):
        unspool.open(TRACES / "README.md")
    with pytest.raises(unspool.Error, match="no times"):
        open_sample("pt-thread").select(time=(1, 2))
