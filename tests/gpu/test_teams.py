"""Kernels that run in teams, as Python, with the members as far out of step as a GPU may let them be."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from diffeo.kernels import cuda, teams

from . import stand_in
from .workloads import lattice_space

SIZE = 2
FUNCTIONS = {"is_in_team", "is_team_leader", "own_share", "team_total", "wait_for_team"}


class Team:
    """Only one member runs at a time, and it goes on until it has to meet the others."""

    def __init__(self):
        self.turn, self.meeting = threading.Lock(), threading.Barrier(SIZE, timeout=60)
        self.own, self.shares = threading.local(), {}

    def run(self, member, body, *args):
        self.own.member = member
        with self.turn:
            body(*args)

    def is_in_team(self):
        return True

    def is_team_leader(self):
        return self.own.member == 0

    def own_share(self, start, stop):
        return range(start + self.own.member, stop, SIZE)

    def wait_for_team(self):
        self.turn.release()
        self.meeting.wait()
        self.turn.acquire()

    def team_total(self, vector):
        self.shares[self.own.member] = vector
        self.wait_for_team()
        total = tuple(np.sum(list(self.shares.values()), axis=0))
        self.wait_for_team()
        return total


@pytest.fixture
def teamwork(launches, monkeypatch):
    """Repeats each launch of a kernel in teams, and lists the kernel with its arrays from both runs."""
    runs, team, on_cpu = [], Team(), cuda.launch

    def launch(kernel, rows, items, args):
        copies = {}  # An array that is passed twice stays one array.
        own = [copies.setdefault(id(a), a.get()) if isinstance(a, stand_in.ndarray) else a for a in args]
        on_cpu(kernel, rows, items, args)
        if kernel not in teams.TEAM_KERNELS:
            return
        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(SIZE) as pool:
            for module in [each for name, each in sys.modules.items() if name.startswith("diffeo.kernels.")]:
                for name in vars(module).keys() & FUNCTIONS:
                    patch.setattr(module, name, getattr(team, name))
            for place in np.ndindex(rows, items):
                for member in [pool.submit(team.run, k, kernel.body, *place, *own) for k in range(SIZE)]:
                    member.result()
        runs.extend((kernel, copies[id(a)], a.get()) for a in args if id(a) in copies)

    monkeypatch.setattr(cuda, "launch", launch)
    return runs


def test_no_member_overwrites_what_another_has_yet_to_read(teamwork, rng):
    space, xp = lattice_space((2, 2)), stand_in.cupy
    warp, points = space.exp(xp.asarray(rng.normal(0, 0.3, space.shape))), xp.asarray(rng.random((2, 2)))
    warp(points)  # On a short trail.
    moved, pullback = warp.vjp(points)
    pullback(moved)
    assert {kernel for kernel, _, _ in teamwork} == teams.TEAM_KERNELS
    differ = {
        k.body.__name__ for k, *pair in teamwork if not np.allclose(*pair, 1e-12, 1e-12, equal_nan=True)
    }
    assert differ == set()
