"""Other threads and Ctrl-C, while a call waits. A FIFO makes it wait for as long as a test needs."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from recordings import TRACES

import unspool

PATIENCE = 120


@pytest.fixture(autouse=True)
def ctrl_c_interrupts() -> Iterator[None]:
    """A shell starts its background jobs with SIGINT ignored, which Python and its children would keep."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_other_threads_run_and_ctrl_c_ends_the_wait(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "fifo")
    interrupted = threading.Event()

    def interrupt() -> None:
        # This returns once unspool has opened the other end.
        with (tmp_path / "fifo").open("wb"):
            signal.raise_signal(signal.SIGINT)
            interrupted.wait(PATIENCE)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        unspool.open(tmp_path / "fifo")
    interrupted.set()


def test_ctrl_c_passes_through_an_arrow_reader() -> None:
    # The signal is left pending by a call from C, so that no Python code sees it before the stream does.
    program = f"""
import _thread, operator, pyarrow, time, unspool
recording = unspool.open({str(TRACES / "pt-demo/perf.data")!r}, symfs={str(TRACES / "pt-demo/root")!r})
reader = pyarrow.RecordBatchReader.from_stream(recording.stacks())
tables = []
try:
    tables.extend(map(operator.methodcaller("__call__"), [_thread.interrupt_main, reader.read_all]))
except BaseException:
    time.sleep(0)
finally:
    print(len(tables))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.stdout, ended.returncode) == ("1\n", -signal.SIGINT), ended.stderr
