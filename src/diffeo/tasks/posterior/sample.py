"""Markov chain Monte Carlo over a space's parameters."""

import warnings
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.threads import serial_blas
from diffeo.progress import Listener
from diffeo.spaces.affine import MOTIONS
from diffeo.spaces.space import Space
from diffeo.tasks.choices import choose_loss
from diffeo.tasks.matching.pairs import Pair, checked_pairs
from diffeo.tasks.posterior.chains import Chains
from diffeo.tasks.posterior.diagnostics import arviz_statistics, diagnose
from diffeo.tasks.posterior.model import model_of
from diffeo.tasks.posterior.result import WORST_RHAT, Posterior
from diffeo.tasks.registration.register import register

_DETAILS = (12, 4, 3)  # Across the data, for a space given by name, in 1, 2 and 3 dimensions.


class ConvergenceWarning(UserWarning):
    """The chains disagree, so their draws do not yet describe the posterior."""


@serial_blas()
def sample_posterior(
    moving: Any,
    fixed: Any,
    space: Any = "auto",
    noise_variance: float | None = None,
    draws: int = 1000,
    chains: int = 4,
    rng: int | np.random.Generator = 0,
    *,
    sampler: str = "hmc",
    warmup: int | None = None,
    thin: int = 1,
    loss: Any = "auto",
    mask: Any = None,
    align: str = "auto",
    scale: float | None = None,
    progress: Listener | None = None,
) -> Posterior:
    """Draw warps from moving to fixed, in proportion to exp(-loss / (2 · noise_variance) - energy).

    Args:
        moving, fixed: Two images, arrays, shapes or paths.
        space: A `Space`, or a name as for `register`. The pose is fitted once, and not sampled.
        noise_variance: Of one intensity or coordinate. Default: estimated from the residuals of
            landmarks and squared differences, and else the loss's.
        draws: For each chain.
        chains: They advance together, as the rows of one batch.
        sampler: "hmc", Hamiltonian Monte Carlo that tunes itself; or "metropolis", which needs no gradient.
        warmup: The iterations that tune the sampler and are not kept. Default: 3,000 for Metropolis.
            For "hmc" 300, and a run whose chains disagree is dropped for one three times as long.
        thin: Keep one iteration in this many.
        loss: As for `register`, but "auto" is the squared differences for images.
        scale: The cell side or kernel width, if `space` is a name. Default: coarse, so that chains mix.
        mask, align, progress: As for `register`.
    """
    arviz_statistics()  # A missing extra is named before the long work.
    checks.one_of(sampler, ("hmc", "metropolis"), "sampler")
    plan = Chains(
        checks.count(chains, "chains"),
        checks.count(draws, "draws"),
        checks.count(thin, "thin"),
        None if warmup is None else checks.count(warmup, "warmup", least=0),
        checks.generator(rng),
        progress,
    )
    pair = _single_pair(moving, fixed, mask)
    loss = choose_loss(
        "ssd" if loss == "auto" and isinstance(pair.fixed, Image) else loss, [pair.moving, pair.fixed]
    )
    if isinstance(space, Space):
        _check_size(space, plan)
    elif scale is None and space not in MOTIONS:
        scale = float(np.diff(pair.moving.bounds).max()) / _DETAILS[pair.moving.ndim - 1] or None
    # Metropolis finds the mode for itself, and takes only the pose and the space from here.
    iterations = 1 if sampler == "metropolis" and noise_variance else None
    options: dict[str, Any] = {"scale": scale, "noise_variance": noise_variance, "iterations": iterations}
    found = register(pair.moving, pair.fixed, space, loss, pair.mask, align, **options)
    _check_size(found.space, plan)

    density, mode, variance = model_of(pair.posed(found.pose.matrix).ready(np), loss, found, noise_variance)
    points = pair.fixed.grid.size if isinstance(pair.fixed, Image) else len(pair.moving.points)
    runs = plan.hamiltonian(density, mode) if sampler == "hmc" else plan.metropolis(density, points)
    kept = pair.moving if isinstance(pair.moving, Image) else pair.moving.bare()
    for states, acceptance in runs:
        params = density.params(states)
        rhat, ess = diagnose(params)
        posterior = Posterior(params, found.space, found.pose, kept, rhat, ess, acceptance, variance, sampler)
        if posterior.converged:
            return posterior
    warnings.warn(
        f"The chains disagree: R-hat reaches {rhat.max():.3f}, and should stay below {WORST_RHAT}. "
        "Raise thin, warmup or noise_variance, or use a smaller space.",
        ConvergenceWarning,
        stacklevel=3,
    )
    return posterior


def _single_pair(moving: Any, fixed: Any, mask: Any) -> Pair:
    pair, *others = checked_pairs(moving, fixed, mask)
    if others:
        raise InputError(
            "One noise variance cannot describe several kinds of data. Pass one image or shape each."
        )
    return pair


def _check_size(space: Space, plan: Chains) -> None:
    limits.SAMPLED_PARAMETERS.check(
        space.dim, f"Sampling in {space!r}", "Use a coarser space or a larger scale."
    )
    limits.DRAWN_VALUES.check(
        space.dim * plan.count * plan.draws, "The posterior", "Keep fewer draws, with thin."
    )
