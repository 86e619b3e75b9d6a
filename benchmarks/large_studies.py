"""How an atlas scales with its subjects and its workers, and whether it survives SIGKILL."""

import harness
import itertools
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import diffeo
from diffeo.tasks import workers


def write_digits(folder, count, zoom=1):
    digits = np.load(harness.data_path("mnist/mnist5k.npz"))["x"][1000 : 1000 + count]
    for number, digit in enumerate(digits):
        np.save(folder / f"{number}.npy", np.kron(digit, np.ones((zoom, zoom), np.uint8)))


class IterationClock:
    """A progress listener that times the iterations of the finest level."""

    def __init__(self):
        self.marks = []

    def __call__(self, progress):
        if progress.stage == "Fitting":
            self.marks.append((time.perf_counter(), time.process_time()))

    def median(self):
        """Seconds on the wall, and seconds of this process."""
        return np.median(np.diff(self.marks, axis=0), axis=0)


def time_and_memory(folder):
    clock = IterationClock()
    atlas = diffeo.build_atlas(folder, sparsity=0, iterations=8, scale=14, progress=clock)
    return (
        clock.median()[0],
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        atlas.params.nbytes / 2**20,
    )


def subjects():
    """With the cache of subjects at its default size, and with none."""
    for run, (count, cache) in enumerate([(20, 512), (20, 512), (200, 512), (2000, 512), (20, 0), (2000, 0)]):
        os.environ["DIFFEO_CACHE_MB"] = str(cache)
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            write_digits(Path(folder), count, zoom=3)
            seconds, peak, params = fresh.submit(time_and_memory, folder).result()
        if run:  # The first compiles.
            harness.show(
                f"{count} subjects",
                cache_mb=cache,
                ms_a_subject=1e3 * seconds / count,
                peak_mb=peak,
                params_mb=params,
            )
    del os.environ["DIFFEO_CACHE_MB"]


def traffic_of_last_map(pool_class):
    """Patches the pool to keep its last evaluation, and returns a function that sizes its traffic."""
    original, last = pool_class.map, []

    def remembering(self, function, jobs):
        results = original(self, function, jobs)
        if jobs and getattr(jobs[0][0], "__name__", "") == "_terms":
            last[:] = jobs, results
        return results

    pool_class.map = remembering
    return lambda: [sum(len(pickle.dumps(item)) for item in part) / 2**20 for part in last]


def two_workers():
    brains = np.load(harness.data_path("oasis_3d/brains_2mm.npz"))["images"]
    megabytes, runs = traffic_of_last_map(workers._Cluster), []
    with tempfile.TemporaryDirectory() as folder:
        for number, brain in enumerate(brains):
            diffeo.write(
                Path(folder) / f"{number}.nii", diffeo.Image(brain, diffeo.Grid(brain.shape, spacing=2))
            )
        for count in (1, 2):
            settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            with LocalCluster(n_workers=count, **settings) as cluster, Client(cluster) as client:
                diffeo.build_atlas(
                    sorted(Path(folder).iterdir())[:2], sparsity=0, iterations=1, client=client
                )
                clock = IterationClock()
                options = {"sparsity": 0, "iterations": 15, "client": client, "progress": clock}
                seconds, atlas = harness.timed(lambda options=options: diffeo.build_atlas(folder, **options))
            runs.append((seconds, atlas.params))
            (wall, client_seconds), (sent, received) = clock.median(), megabytes()
            figures = {"iteration": wall, "client": client_seconds, "mb_out": sent, "mb_back": received}
            harness.show(
                f"{count} workers", seconds=seconds, **figures, params_mb=atlas.params.nbytes / 2**20
            )
    harness.show("two workers", ratio=runs[0][0] / runs[1][0], same=np.array_equal(runs[0][1], runs[1][1]))


def kills():
    """SIGKILL at 20 random moments, each followed by the same command."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "digits").mkdir()
        write_digits(folder / "digits", 40)
        command = [sys.executable, "-m", "diffeo", "atlas", folder / "digits", "-o"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        seconds, _ = harness.timed(
            lambda: subprocess.run([*command, folder / "unbroken"], check=True, **quiet)
        )
        expected, killed, same = (folder / "unbroken" / "atlas.diffeo").read_bytes(), 0, []
        for trial in itertools.count():
            result = folder / str(trial) / "atlas.diffeo"
            while not result.exists():
                try:
                    limit = rng.uniform(0.1, 0.9) * seconds if killed < 20 else None
                    subprocess.run([*command, result.parent], check=True, timeout=limit, **quiet)
                except subprocess.TimeoutExpired:
                    killed += 1
            same.append(result.read_bytes() == expected)
            if killed >= 20:
                break
    harness.show("SIGKILL", kills=killed, finished_runs=len(same), same_bytes=all(same))


if __name__ == "__main__":
    harness.main(subjects, two_workers, kills)
