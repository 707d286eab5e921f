"""Sums the profiles of many recordings on a Dask cluster, and prints the busiest functions.

Each worker needs the unspool package, and has to see the recordings at the same paths. Those that `unspool archive`
has packed bring their own binaries.
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from distributed import Client

import unspool

# How many profiles one task adds up.
FAN_IN = 8


@dataclass
class Profile:
    """Instructions by file and function, and what could not be decoded."""

    instructions: Counter[tuple[str, str]] = field(default_factory=Counter)
    losses: list[str] = field(default_factory=list)


def profile(path: Path, symfs: Path | None) -> Profile:
    """The profile of one recording. One that cannot be read costs only itself."""
    result = Profile()
    try:
        # Dask decides how many recordings are decoded at once.
        recording = unspool.open(path, symfs=symfs, jobs=1)
    except (OSError, unspool.Error) as error:
        return Profile(losses=[str(error)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", unspool.LossWarning)
        rows = pa.table(recording.functions()).to_pylist()
    for row in rows:
        result.instructions[row["file"] or "[unknown]", row["function"]] += row["instructions"]
    result.losses = [f"{path}: {warning.message}" for warning in caught]
    return result


def merge(*profiles: Profile) -> Profile:
    total = Profile()
    for part in profiles:
        total.instructions.update(part.instructions)
        total.losses += part.losses
    return total


def sum_profiles(client: Client, paths: Sequence[Path], symfs: Path | None = None) -> Profile:
    """Decodes and adds on the workers, so that only the sum comes back."""
    parts = client.map(profile, [path.absolute() for path in paths], symfs=symfs and symfs.absolute(), pure=False)
    while len(parts) > 1:
        parts = [client.submit(merge, *parts[first : first + FAN_IN]) for first in range(0, len(parts), FAN_IN)]
    return merge(*client.gather(parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--scheduler", help="its address; by default, a cluster is started on this machine")
    parser.add_argument("--symfs", type=Path, help="a copy of the traced machines' root")
    arguments = parser.parse_args()
    # Catching warnings is safe only in a worker with one thread.
    local = {} if arguments.scheduler else {"threads_per_worker": 1, "dashboard_address": None}
    with Client(arguments.scheduler, **local) as client:
        total = sum_profiles(client, arguments.recordings, arguments.symfs)
    for (file, function), instructions in total.instructions.most_common(20):
        print(f"{instructions:16}  {function!r} in {file!r}")
    for loss in total.losses:
        print(loss, file=sys.stderr)


if __name__ == "__main__":
    main()
