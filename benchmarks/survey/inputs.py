"""Inputs, drawn from fixed seeds. A case's `Setting` gives their space, dimension, type and size."""

import itertools
import math
from functools import lru_cache

import numpy as np

import diffeo

CELLS = {1: (23,), 2: (5, 5), 3: (3, 3, 3)}
CONTROL_POINTS = {1: 13, 2: 60, 3: 150}
SPEED, HIGH_SPEED = 0.4, 2.0  # A field's top speed, in kernel widths or in `CPAB_LENGTH`s.
CPAB_LENGTH = 0.2
_TINY_SIDES = {1: (31,), 2: (13, 17), 3: (9, 11, 7)}
_BLOBS = 9


def sides(samples, ndim):
    """Odd and unequal sides of an array of about that many samples."""
    ratios = np.array([1.0, 1.25, 0.8][:ndim])
    return tuple(int(side) | 1 for side in ratios * (samples / ratios.prod()) ** (1 / ndim))


def image_sides(s, usual):
    return _TINY_SIDES[s.ndim] if s.size == "tiny" else sides(s.count(0, usual), s.ndim)


def points(s, count, seed=0):
    """Scattered over the unit box."""
    return np.random.default_rng(seed).random((count, s.ndim)).astype(s.dtype)


def grid(shape):
    return diffeo.Grid.spanning([(0, 1)] * len(shape), shape)


def space(s, nodes=None):
    """A space on the unit box, with about `nodes` boxes or control points."""
    if s.space == "cpab":
        return diffeo.CPAB(sides(nodes, s.ndim) if nodes else CELLS[s.ndim])
    nodes = nodes or CONTROL_POINTS[s.ndim]
    lattice, width = grid(sides(nodes, s.ndim)).points(), nodes ** (-1 / s.ndim)
    return diffeo.LDDMM(lattice + np.random.default_rng(0).normal(0, width / 10, lattice.shape), width)


def params(s, space, batch=None, speed=SPEED):
    """A function that gives slightly different parameters each time, so that no cache remembers a result."""
    drawn, probes = space.sample(batch or 1, rng=1), points(s, 200)
    length = CPAB_LENGTH if s.space == "cpab" else space.kernel_width
    drawn *= speed * length / np.linalg.norm(space.velocity(drawn, probes), axis=-1).max()
    drawn, calls = (drawn if batch else drawn[0]).astype(s.dtype), itertools.count()
    return lambda: drawn * (1 + 1e-6 * next(calls))


def noise(shape, dtype):
    return np.random.default_rng(0).random(shape).astype(dtype)


def bent(positions, subject):
    """Positions in the unit box, under a smooth warp of the subject's own that belongs to neither space."""
    rng, ndim = np.random.default_rng([1, subject]), positions.shape[-1]
    return positions + 0.04 * np.sin(positions @ rng.normal(0, 4, (ndim, ndim)) + rng.uniform(0, 7, ndim))


@lru_cache(maxsize=256)
def scene(shape, subject):
    """An array in [0, 1] of discs or balls with soft edges, which each subject bends in its own way."""
    rng, positions = np.random.default_rng(2), bent(grid(shape).points(), subject).astype(np.float32).T
    values = np.zeros(positions.shape[1], np.float32)
    for centre in rng.uniform(0.25, 0.75, (_BLOBS, len(shape), 1)).astype(np.float32):
        distances = np.linalg.norm(positions - centre, axis=0)
        values += rng.uniform(0.3, 1) * (1 - np.tanh(60 * (distances - rng.uniform(0.04, 0.2))))
    values += np.random.default_rng([3, subject]).normal(0, 0.02, values.shape)
    return (values / values.max()).clip(0).reshape(shape)


def images(s, usual, count):
    """`count` subjects with `usual` samples at the usual size."""
    return [diffeo.Image(scene(image_sides(s, usual), k).astype(s.dtype)) for k in range(count)]


def study(s, usual=12):
    """A study that grows by its number of subjects."""
    shape = _TINY_SIDES[s.ndim] if s.size == "tiny" else sides({1: 150, 2: 900, 3: 2500}[s.ndim], s.ndim)
    return [diffeo.Image(scene(shape, k).astype(s.dtype)) for k in range(s.count(4, usual))]


def landmarks(s, count, subject):
    jitter = np.random.default_rng([4, subject]).normal(0, 0.002, (count, s.ndim))
    return diffeo.Shape((bent(points(s, count), subject) + jitter).astype(s.dtype))


def outline(s, count, subject):
    """A closed curve, or the surface of a ring, with about `count` vertices."""
    if s.ndim == 2:
        turns, ring = np.linspace(0, 2 * np.pi, count, endpoint=False), np.arange(count)
        vertices = 0.5 + (0.3 + 0.06 * np.cos(3 * turns))[:, None] * np.c_[np.cos(turns), np.sin(turns)]
        return diffeo.Shape(bent(vertices, subject).astype(s.dtype), np.c_[ring, np.roll(ring, 1)])
    shape = sides(count, 2)
    around, along = 2 * np.pi * np.indices(shape).reshape(2, -1) / np.reshape(shape, (2, 1))
    radii = 0.3 + 0.12 * np.cos(around)
    vertices = 0.5 + np.c_[1.2 * radii * np.cos(along), radii * np.sin(along), 0.12 * np.sin(around)]
    numbers = np.arange(math.prod(shape)).reshape(shape)
    a, b, c, d = (np.roll(numbers, shift, (0, 1)).ravel() for shift in [(0, 0), (1, 0), (1, 1), (0, 1)])
    return diffeo.Shape(bent(vertices, subject).astype(s.dtype), np.r_[np.c_[a, b, c], np.c_[a, c, d]])


def rising(s):
    """x and y, for a monotone curve."""
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 4, s.count(30, 3001))
    return x.astype(s.dtype), (x + np.sin(3 * x) / 3 + rng.normal(0, 0.2, len(x))).astype(s.dtype)


def skewed(s):
    """Samples, for a distribution."""
    rng, count = np.random.default_rng(6), s.count(30, 3001)
    return (rng.gamma(3, size=count) + 9 * (rng.random(count) < 0.3)).astype(s.dtype)
