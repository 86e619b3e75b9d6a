"""Monotone functions and distributions, as warps of the unit interval."""

from diffeo.tasks.curves.distribution import Distribution, fit_distribution
from diffeo.tasks.curves.monotone import MonotoneCurve, fit_monotone

__all__ = ["Distribution", "MonotoneCurve", "fit_distribution", "fit_monotone"]
