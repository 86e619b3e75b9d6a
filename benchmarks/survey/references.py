"""The rivals and floors that several cases share."""

import os
from harness import run_peer
from functools import cache

import numpy as np

from survey import inputs
from survey.cases import Reference
from survey.measure import Cost, Process, measure

SMALL_OPERATIONS = 200
FIT_PASSES = 100  # What an optimiser needs: about 50 evaluations, each a pass forwards and one backwards.
HAS_PEERS = "DIFFEO_PEERS" in os.environ


def rival(name, call):
    return Reference("rival", name, measure(call))


def peer(name, target, **arguments):
    """A rival that `benchmarks/peers/survey_peer.py` measures in the peers' own Python."""
    return Reference("rival", name, run_peer(f"survey_peer.{target}", **arguments))


def floor(name, call):
    return _at_least_a_small_call(name, measure(call))


def copying(size):
    """The floor for a call that reads and writes `size` bytes in all."""
    return _at_least_a_small_call("its bytes at copy speed", Cost(size * _seconds_a_byte(), size / 2**20))


def passes(number, samples, ndim):
    """The floor for a call that must visit `samples` pixels or points `number` times."""
    name = "1 resampling pass" if number == 1 else f"{number} resampling passes"
    megabytes = 4 * samples * (ndim + 2) / 2**20
    return _at_least_a_small_call(name, Cost(number * samples * _seconds_a_sample(ndim), megabytes))


def starting(then=None):
    """The floor for a process: to start, and `then` to make a call."""
    start = _start()
    if then is None:
        return Reference("floor", "import numpy, numba", start)
    seconds, megabytes = measure(then)
    cost = Cost(start.seconds + seconds, start.megabytes + megabytes)
    return Reference("floor", "import numpy, numba + the call in Python", cost)


def _at_least_a_small_call(name, cost):
    if cost.seconds < _small_call():
        name, cost = f"{SMALL_OPERATIONS} small NumPy operations", cost._replace(seconds=_small_call())
    return Reference("floor", name, cost)


@cache
def _small_call():
    few = np.ones((5, 2))
    return measure(lambda: [few + few for _ in range(SMALL_OPERATIONS)]).seconds


@cache
def _seconds_a_byte():
    source, target = np.ones((2, 2**20))
    return measure(lambda: np.copyto(target, source)).seconds / (2 * source.nbytes)


@cache
def _seconds_a_sample(ndim):
    """Of linear interpolation by `scipy.ndimage.map_coordinates`."""
    from scipy.ndimage import map_coordinates

    image = np.ones(inputs.sides(100_000, ndim), np.float32)
    positions = 0.9 * np.indices(image.shape, np.float32) + 0.3
    return measure(lambda: map_coordinates(image, positions, order=1)).seconds / image.size


@cache
def _start():
    return min(measure(Process(("-c", "import numpy, numba"))) for _ in range(3))
