"""Whether chains agree, and how many independent draws they are worth."""

from typing import Any

import numpy as np

from diffeo.extras import require


def arviz_statistics() -> Any:
    return require("arviz_stats.base", "mcmc").array_stats


def diagnose(params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each parameter's R-hat and bulk effective sample size, from `(chains, draws, ...)`."""
    statistics = arviz_statistics()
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
