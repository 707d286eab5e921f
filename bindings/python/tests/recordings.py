"""The recordings in traces/, and their true figures."""

from pathlib import Path

import unspool

TOP = Path(__file__).resolve().parents[3]
TRACES = TOP / "traces"
# How many requests demo.c handles, and which of them rebuilds the cache.
REQUESTS = 200
SLOW_REQUEST = 137


def open_sample(name: str, jobs: int | None = None) -> unspool.Recording:
    return unspool.open(TRACES / name / "perf.data", symfs=TRACES / name / "root", jobs=jobs)


def truth(name: str, key: str) -> list[list[str]]:
    """The other words of each line of truth.txt that starts with `key`."""
    lines = (line.split() for line in (TRACES / name / "truth.txt").read_text().splitlines())
    return [words[1:] for words in lines if words[:1] == [key]]


def total(name: str, key: str) -> int:
    return int(truth(name, key)[0][0])


def true_instructions(name: str) -> int:
    return sum(int(words[2]) for words in truth(name, "thread") if words[1] in ("insns", "instructions"))
