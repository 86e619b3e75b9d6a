"""Markov chain Monte Carlo over a space's parameters."""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.kernels.threads import serial_blas
from diffeo.losses import Landmarks, Loss
from diffeo.losses.landmarks import shared_landmarks
from diffeo.progress import Listener, Progress
from diffeo.solvers.hamiltonian import Hamiltonian, laplace_factor
from diffeo.solvers.lbfgs import minimize
from diffeo.solvers.metropolis import Metropolis
from diffeo.spaces.affine import MOTIONS
from diffeo.spaces.space import Space
from diffeo.tasks.choices import choose_loss
from diffeo.tasks.matching import matching
from diffeo.tasks.matching.coverage import sample_weights
from diffeo.tasks.matching.pairs import Pair, checked_pairs
from diffeo.tasks.posterior.density import Density
from diffeo.tasks.posterior.result import WORST_RHAT, Posterior
from diffeo.tasks.registration.register import register

_WARMUP = {"hmc": 300, "metropolis": 3000}
# Each stage of Metropolis' warm-up: its share of the steps, its temperature, and its share of the modes.
_ANNEALING = ((0.15, 64.0, 1 / 8), (0.15, 16.0, 1 / 4), (0.15, 4.0, 1 / 2), (0.15, 2.0, 1.0), (0.4, 1.0, 1.0))
_POINTS_PER_CALL = 2500  # Below this many, a call costs mostly overhead, and Metropolis looks ahead.
_MOST_LOOKAHEAD = 6
_NOISE_ROUNDS = 12
_MOST_HALVINGS = 8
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
        noise_variance: Of one intensity or coordinate. Default: estimated for landmarks, else the loss's.
        draws: For each chain.
        chains: They advance together, as the rows of one batch.
        sampler: "hmc", Hamiltonian Monte Carlo that tunes itself; or "metropolis", which needs no gradient.
        warmup: The iterations that tune the sampler and are not kept. Default: 300, or 3,000 for Metropolis.
        thin: Keep one iteration in this many.
        loss: As for `register`, but "auto" is the squared differences for images.
        scale: The cell side or kernel width, if `space` is a name. Default: coarse, so that chains mix.
        mask, align, progress: As for `register`.
    """
    statistics = require("arviz_stats.base", "mcmc").array_stats
    checks.one_of(sampler, _WARMUP, "sampler")
    draws, chains, thin = (
        checks.count(draws, "draws"),
        checks.count(chains, "chains"),
        checks.count(thin, "thin"),
    )
    warmup = _WARMUP[sampler] if warmup is None else checks.count(warmup, "warmup", least=0)
    pair = _single_pair(moving, fixed, mask)
    loss = choose_loss(loss, [pair.moving, pair.fixed], atlas=True)
    if isinstance(space, Space):
        _check_size(space, chains * draws)
    elif scale is None and space not in MOTIONS:
        scale = float(np.diff(pair.moving.bounds).max()) / _DETAILS[pair.moving.ndim - 1] or None
    # Metropolis finds the mode for itself, and takes only the pose and the space from here.
    options: dict[str, Any] = {
        "noise_variance": noise_variance,
        "iterations": None if sampler == "hmc" else 1,
    }
    found = register(pair.moving, pair.fixed, space, loss, pair.mask, align, scale=scale, **options)
    _check_size(found.space, chains * draws)

    posed, generator = pair.posed(found.pose.matrix).ready(np), checks.generator(rng)
    # Landmarks are compared in the moving frame, but their noise is stated in the fixed one.
    zoom = np.linalg.det(found.pose.matrix) ** (2 / found.space.ndim) if isinstance(loss, Landmarks) else 1.0
    density = _density(posed, loss, found.space, found.params, noise_variance and noise_variance / zoom)
    mode = density.coordinates(found.params)[0]
    if noise_variance is None and loss == Landmarks():
        mode = _estimate_noise(
            density, mode, shared_landmarks(posed.moving, posed.fixed).sum() * found.space.ndim
        )
    if sampler == "hmc":
        tick = _ticker(progress, warmup + draws)
        states, acceptance = _hamiltonian(density, mode, chains, warmup, generator, tick).sample(
            draws, thin, tick
        )
    else:
        points = posed.fixed.grid.size if isinstance(posed.fixed, Image) else len(posed.moving.points)
        lookahead = int(np.clip(_POINTS_PER_CALL // (points * chains), 1, _MOST_LOOKAHEAD))
        tick = _ticker(progress, len(_ANNEALING) + 1)
        walkers = _metropolis(density, chains, warmup, lookahead, generator, tick)
        states, acceptance = walkers.sample(density.misfit, draws, thin)
        tick()

    params = density.params(states)
    variance = float(noise_variance or zoom * density.noise_variance)
    rhat, ess = _diagnostics(statistics, params)
    posterior = Posterior(
        params, found.space, found.pose, pair.moving, rhat, ess, acceptance, variance, sampler
    )
    if not posterior.converged:
        warnings.warn(
            f"The chains disagree: R-hat reaches {rhat.max():.3f}, and should stay below {WORST_RHAT}. "
            "Raise draws, warmup or noise_variance, or use a smaller space.",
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


def _check_size(space: Space, draws: int) -> None:
    limits.SAMPLED_PARAMETERS.check(
        space.dim, f"Sampling in {space!r}", "Use a coarser space or a larger scale."
    )
    limits.DRAWN_VALUES.check(space.dim * draws, "The posterior", "Keep fewer draws, with thin.")


def _density(
    pair: Pair, loss: Loss, space: Space, start: np.ndarray, noise_variance: float | None
) -> Density:
    variance = float(noise_variance or loss.noise_variance([pair.moving, pair.fixed]))
    dtype, weights = start.dtype, None
    if isinstance(pair.moving, Image):
        weights = sample_weights(pair, space.exp(start), dtype)
    elif math.sqrt(variance) < 1e-4 * np.abs(pair.moving.bounds).max():
        dtype = np.dtype(np.float64)  # Rounding would be a noticeable part of the noise.
    return Density(space, matching(pair.moving, [pair.fixed], loss, weights, dtype), variance, dtype)


def _laplace(density: Density, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mode near `start`, and a factor of the covariance of the Gaussian that fits there."""
    density.freeze_steps(start[None])
    factor = laplace_factor(density.energy, start)
    covariance = factor.T @ factor
    minimum = minimize(density.energy, start[None], precondition=lambda g: g @ covariance, first_step=None)
    density.freeze_steps(minimum.x)
    return minimum.x[0], laplace_factor(density.energy, minimum.x[0], factor)


def _estimate_noise(density: Density, mode: np.ndarray, observations: int) -> np.ndarray:
    """Set the noise variance from the residuals and the freedom left in them. Returns the mode."""
    default = density.noise_variance
    for _ in range(_NOISE_ROUNDS):
        mode, factor = _laplace(density, mode)
        freedom = max(observations - (len(mode) - (factor**2).sum()), 0.0)
        # The default counts as one more residual, for when the warp can pass through every landmark.
        previous, density.noise_variance = (
            density.noise_variance,
            float(density.loss(mode[None])[0] + default) / (freedom + 1),
        )
        if abs(math.log(density.noise_variance / previous)) < 0.02:
            break
    return mode


def _hamiltonian(
    density: Density,
    start: np.ndarray,
    chains: int,
    warmup: int,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> Hamiltonian:
    mode, factor = _laplace(density, start)
    offsets = rng.standard_normal((max(chains, 16), len(mode))) @ factor
    # Where the posterior is a curved ridge, draws from the Gaussian miss it, and chains would start stuck.
    ceiling = density.energy(mode[None])[0] + len(mode) + 5
    for _ in range(_MOST_HALVINGS):
        offsets[~(density.energy(mode + offsets)[0] < ceiling)] /= 2
    density.freeze_steps(mode + offsets)
    sampler = Hamiltonian(density.energy, mode + offsets[:chains], factor, rng)
    sampler.warm_up(warmup // 2, tick)
    density.freeze_steps(np.concatenate([sampler.x, mode + offsets]))
    sampler.warm_up(warmup - warmup // 2, tick)
    return sampler


def _metropolis(
    density: Density,
    chains: int,
    warmup: int,
    lookahead: int,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> Metropolis:
    dim = density.space.dim
    sampler = Metropolis(np.zeros((chains, dim)), density.coordinates(np.eye(dim)), rng, lookahead)
    for share, temperature, modes in _ANNEALING:
        density.freeze_steps(sampler.x, temperature)
        sampler.anneal(density.misfit, round(share * warmup), temperature, math.ceil(modes * dim))
        tick()
    density.freeze_steps(sampler.x)
    return sampler


def _diagnostics(statistics: Any, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    params = _without_repeats(params)
    chains, draws = params.shape[:2]
    # R-hat needs two chains, so a single one is compared with its own second half.
    halves = params if chains > 1 else params[0, : draws // 2 * 2].reshape(2, -1, *params.shape[2:])
    if halves.shape[1] < 4:
        return np.full(params.shape[2:], np.inf), np.zeros(params.shape[2:])
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = statistics.rhat(halves, chain_axis=0, draw_axis=1)
        return np.where(np.isnan(rhat), np.inf, rhat), statistics.ess(params, chain_axis=0, draw_axis=1)


def _without_repeats(params: np.ndarray) -> np.ndarray:
    """Thinned while neighbours are still alike. The diagnostics barely change, and cost far less."""
    while params.shape[1] >= 200:
        half = params[:, ::2]
        if (np.mean(np.diff(half, axis=1) ** 2, axis=(0, 1)) > 0.5 * half.var(axis=(0, 1))).any():
            break
        params = half
    return params


def _ticker(progress: Listener | None, total: int) -> Callable[[], None]:
    done = itertools.count(1)
    return lambda: progress(Progress("Sampling", next(done), total)) if progress else None
