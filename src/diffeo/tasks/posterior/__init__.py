"""Draws from the posterior of a warp."""

from diffeo.tasks.posterior.result import Posterior
from diffeo.tasks.posterior.sample import ConvergenceWarning, sample_posterior

__all__ = ["ConvergenceWarning", "Posterior", "sample_posterior"]
