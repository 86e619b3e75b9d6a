"""Options that several commands share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from diffeo.errors import InputError
from diffeo.extras import require

Folder = Annotated[Path, Parameter(alias="-o", help="The folder for the results.")]
File = Annotated[Path, Parameter(alias="-o", help="The file to write. Its suffix chooses the format.")]
Overwrite = Annotated[bool, Parameter(help="Replace earlier results, once the new ones are complete.")]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0), help="The seed of the random numbers.")]
Device = Annotated[Literal["cpu", "cuda"], Parameter(help="Where to compute.")]


@Parameter(name="*")
@dataclass(frozen=True)
class Matching:
    """How data are compared.

    Args:
        loss: For images: ssd, robust, correlation, ncc, mi. For shapes: landmarks, robust, varifold, current.
        align: The pose that is found first, and left out of the statistics.
        scale: The finest kernel width or cell side, in world units. Default: from the data.
        noise_variance: More gives a smoother warp, and less a closer match. Default: from the data.
    """

    loss: str = "auto"
    align: Literal["auto", "none", "rigid", "similarity", "affine"] = "auto"
    scale: float | None = None
    noise_variance: float | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return asdict(self)


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Cells:
    """What a table may leave open.

    Args:
        decimal: A table's decimal mark.
        sheet: The sheet of a workbook, or the array of an .npz file.
    """

    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as `diffeo.read` takes them."""
        chosen = asdict(self).items() - asdict(type(self)()).items()
        return {name.removeprefix("tps_"): value for name, value in chosen}


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Reading(Cells):
    """What a file of data may leave open.

    Args:
        layout: Whether a table holds landmarks, or series in rows or in columns.
        time: Whether a table's first row or column holds times.
        channel_axis: The axis of a NumPy array that holds channels.
        tps_scale: Multiply TPS coordinates by their SCALE.
        tps_curves: Append the points of TPS curves to the landmarks.
    """

    layout: Literal["auto", "landmarks", "rows", "columns"] = "auto"
    time: Annotated[bool | None, Parameter(negative="--no-time")] = None
    channel_axis: int | None = None
    tps_scale: Annotated[bool, Parameter(negative="--no-tps-scale")] = True
    tps_curves: Annotated[bool, Parameter(negative="--no-tps-curves")] = True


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


DEFAULT_MATCHING, DEFAULT_CELLS, DEFAULT_READING, NO_CLUSTER = Matching(), Cells(), Reading(), Cluster()
