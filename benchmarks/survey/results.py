"""Fitted results, which the cases that use a result share."""

from dataclasses import replace
from functools import cache

import diffeo
from survey import inputs

PAIR_SAMPLES = {1: 601, 2: 12_000, 3: 30_000}


def pair(s):
    return inputs.images(s, PAIR_SAMPLES[s.ndim], 2)


def registration(s):
    return _registration(_plain(s))


def atlas(s):
    return _atlas(_plain(s))


def _plain(s):
    return replace(s, interface="", feature="", variant="", dtype="float32")


@cache
def _registration(s):
    return diffeo.register(*pair(s), s.space)


@cache
def _atlas(s):
    return diffeo.build_atlas(inputs.study(s), s.space, iterations=15)
