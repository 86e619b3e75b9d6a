"""The options that start or join a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from diffeo.errors import InputError
from diffeo.extras import require


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True)
class Cluster:
    """Where subjects are worked on. The result is the same, bit for bit.

    Args:
        workers: Start this many Dask worker processes, which listen on this machine alone.
        scheduler: Join the Dask cluster at this address. Its workers must see the input files.
    """

    workers: int | None = None
    scheduler: str | None = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """A Dask client, or None if no cluster was asked for."""
        if self.workers is None and self.scheduler is None:
            yield None
        elif self.scheduler is None:
            with _local_cluster(self.workers) as cluster, cluster.get_client() as client:
                yield client
        elif self.workers is None:
            with _joined(self.scheduler) as client:
                yield client
        else:
            raise InputError("Give either --workers, to start a cluster, or --scheduler, to join one.")


def _local_cluster(workers: Any) -> Any:
    from diffeo.data import checks
    from diffeo.kernels.threads import thread_count

    distributed = require("distributed", "dask")
    require("cryptography", "dask")
    # A scheduler runs any code it is sent. Keys made for this run keep the machine's other users out,
    # and its status pages, which no key guards, are turned off.
    with require("dask", "dask").config.set(
        {f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")}
    ):
        return distributed.LocalCluster(
            n_workers=checks.count(workers, "--workers"),
            threads_per_worker=1,
            env={"DIFFEO_NUM_THREADS": str(max(1, thread_count() // workers))},
            # Ctrl-C reaches every process, and the task needs its workers in order to stop well.
            preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )


def _joined(address: str) -> Any:
    distributed = require("distributed", "dask")
    try:
        return distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r} ({error}). Check --scheduler.") from error


NO_CLUSTER = Cluster()
