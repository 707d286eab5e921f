"""Times the branches of a recording as Arrow batches, beside `unspool script --itrace=b` into /dev/null.

Each time is the least of several runs, and includes opening the recording. The count is checked against `summary`'s.
"""

import argparse
import json
import subprocess
import timeit
from functools import partial
from pathlib import Path

import pyarrow as pa

import unspool


def count_branches(recording: Path, symfs: Path | None, map_files: bool) -> int:
    table = unspool.open(recording, symfs=symfs, map_files=map_files).branches()
    return sum(batch.num_rows for batch in pa.RecordBatchReader.from_stream(table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--symfs", type=Path)
    parser.add_argument("--command", default="unspool", help="a release build of the command")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    inputs = ["-i", arguments.recording, *(["--symfs", arguments.symfs] if arguments.symfs else [])]

    wanted = json.loads(subprocess.check_output([arguments.command, "summary", "--json", *inputs]))["branches"]
    found = count_branches(arguments.recording, arguments.symfs, map_files=False)
    if found != wanted:
        raise SystemExit(f"Python has {found} branches, and summary {wanted}")

    script = partial(
        subprocess.run, [arguments.command, "script", "--itrace=b", *inputs], stdout=subprocess.DEVNULL, check=True
    )
    text = min(timeit.repeat(script, number=1, repeat=arguments.runs))
    print(f"{found} branches\nscript --itrace=b       {text:.3f} s")
    for map_files in (False, True):
        read = partial(count_branches, arguments.recording, arguments.symfs, map_files)
        arrow = min(timeit.repeat(read, number=1, repeat=arguments.runs))
        print(f"Arrow, map_files={map_files!s:5}  {arrow:.3f} s, {arrow / text:.2f} times as long")


if __name__ == "__main__":
    main()
