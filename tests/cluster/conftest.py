import logging
import sys

import pytest
from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="session")
def hosts_used():
    """Every host that this process binds or connects to while the cluster starts."""
    hosts, watching = set(), [True]

    def watch(event, arguments):
        if watching and event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
            hosts.add(arguments[1][0])

    sys.addaudithook(watch)
    return hosts, watching.clear


@pytest.fixture(scope="session")
def client(hosts_used, tmp_path_factory):
    """Two real worker processes. With a host named, Dask asks no outside address for its own."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},  # its status pages, on any free port
            local_directory=tmp_path_factory.mktemp("workers"),
            memory_limit="2GB",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        hosts_used[1]()
        yield client
