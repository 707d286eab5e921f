"""The examples of docs/python.md, as they stand there."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from recordings import REQUESTS, TOP, TRACES


def test_the_examples_run(tmp_path: Path) -> None:
    (tmp_path / "traces").symlink_to(TRACES)
    program = "\n".join(re.findall(r"```python\n(.*?)```", (TOP / "docs/python.md").read_text(), re.DOTALL))
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert re.search(r"main;handle_request;look_up;rebuild_cache \d+\n", printed)
    with closing(sqlite3.connect(tmp_path / "calls.db")) as database:
        query = "SELECT count(*) FROM calls WHERE function = 'handle_request'"
        assert database.execute(query).fetchone() == (REQUESTS,)
