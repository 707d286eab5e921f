"""The Dask example, on a local cluster."""

from distributed import Client, LocalCluster
from fleet import sum_profiles
from recordings import TRACES, true_instructions

COPIES = 10


def test_two_workers_sum_the_profiles() -> None:
    paths = [TRACES / "pt-demo/perf.data"] * COPIES + [TRACES / "absent"]
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        total = sum_profiles(client, paths, TRACES / "pt-demo/root")
    assert total.instructions.total() == COPIES * true_instructions("pt-demo")
    assert total.instructions["/usr/bin/demo", "handle_request"] > 0
    [loss] = total.losses
    assert "absent" in loss
