"""Samplers, monotone regression and distributions, against libcpab, scikit-learn and SciPy."""

import warnings
from harness import best_time, data_path, main, run_peer, show, timed

import numpy as np
from scipy.special import expit
from scipy.stats import gaussian_kde
from sklearn.isotonic import IsotonicRegression

import diffeo

warnings.simplefilter("ignore", diffeo.ConvergenceWarning)
STEPS, PEER_STEPS = 10_000, 1_000
PIXEL_VARIANCE, LANDMARK_NOISE = 0.01, 0.01
CURVES = {"sigmoid": lambda x: expit(12 * (x - 0.5)), "x²": np.square, "log(1+9x)": lambda x: np.log1p(9 * x)}


def mnist_pair(digit=3):
    data = np.load(data_path("mnist/mnist5k.npz"))
    moving, fixed = (data["x"][data["y"] == digit][:2] / 255).astype(np.float32)
    return moving, fixed, diffeo.CPAB.covering(moving, cells=4)


def simulated_landmarks(space, rng, count=30):
    truth, points = space.sample(1, rng)[0], rng.random((count, 2))
    noisy = space.exp(truth)(points) + rng.normal(0, LANDMARK_NOISE, points.shape)
    return diffeo.Shape(points), diffeo.Shape(noisy), truth


def metropolis():
    """One chain, with its set-up, warm-up and diagnostics. The peer's time is scaled from fewer steps."""
    moving, fixed, space = mnist_pair()
    options = {"sampler": "metropolis", "chains": 1, "warmup": STEPS // 2, "draws": STEPS // 2}
    seconds, posterior = best_time(
        lambda: diffeo.sample_posterior(moving, fixed, space, PIXEL_VARIANCE, **options), 3
    )
    pair = {"moving": moving, "fixed": fixed, "cells": space.cells, "noise_variance": PIXEL_VARIANCE}
    peer = run_peer("metropolis_peer.mnist_steps", **pair, steps=PEER_STEPS)["seconds"] * STEPS / PEER_STEPS
    left = float(((posterior.warp.apply(moving) - fixed) ** 2).sum() / ((moving - fixed) ** 2).sum())
    show("10,000 Metropolis steps", seconds=seconds, libcpab=peer, speedup=peer / seconds, error_left=left)


def effective_samples():
    """Metropolis gets 40,000 steps a chain, since a short run's effective sample size is only its floor."""
    space = diffeo.CPAB(cells=(3, 3))
    landmarks = *simulated_landmarks(space, np.random.default_rng(0))[:2], space, LANDMARK_NOISE**2
    for case, problem in {"landmarks": landmarks, "MNIST": (*mnist_pair(), PIXEL_VARIANCE)}.items():
        diffeo.sample_posterior(*problem, draws=10, warmup=0)
        rates = {}
        for name, options in {"default": {}, "metropolis": {"sampler": "metropolis", "thin": 40}}.items():
            seconds, found = timed(lambda p=problem, options=options: diffeo.sample_posterior(*p, **options))
            rates[name] = np.array([found.ess.min(), np.median(found.ess)]) / seconds
            figures = {"least_a_second": rates[name][0], "median_a_second": rates[name][1]}
            show(f"effective samples, {case}, {name}", seconds=seconds, rhat=found.rhat.max(), **figures)
        least, median = rates["default"] / rates["metropolis"]
        show(f"effective samples, {case}, ratio", least=least, median=median)


def coverage():
    """How often a parameter's central 90% interval holds the value that made the data."""
    rng = np.random.default_rng(0)
    lattice = diffeo.Grid.spanning([(0, 1)] * 2, (4, 4)).points()
    for space in (diffeo.CPAB(cells=(3, 3)), diffeo.LDDMM(lattice, 1 / 3)):
        covered = {"given": [], "estimated": []}
        for _ in range(15):
            moving, fixed, truth = simulated_landmarks(space, rng)
            for noise, variance in {"given": LANDMARK_NOISE**2, "estimated": None}.items():
                draws = diffeo.sample_posterior(
                    moving, fixed, space, variance, 200, rng=rng, warmup=150
                ).params
                low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
                covered[noise].append((low < truth) & (truth < high))
        show(f"coverage, {type(space).__name__}", **{f"noise_{k}": np.mean(v) for k, v in covered.items()})


def monotone():
    """Outliers lie anywhere from 1 below the curve's lowest value to 1 above its highest."""
    rng = np.random.default_rng(0)
    for name, truth in CURVES.items():
        for loss, outliers in (("ssd", 0), ("robust", 50)):
            errors = []
            for _ in range(10):
                x = rng.random(500)
                y = truth(x) + rng.normal(0, 0.1, 500)
                y[:outliers] = rng.uniform(truth(0) - 1, truth(1) + 1, outliers)
                fits = diffeo.fit_monotone(x, y, loss)(x), IsotonicRegression().fit_transform(x, y)
                errors.append([np.mean((fit - truth(x)) ** 2) for fit in fits])
            ours, isotonic = np.mean(errors, axis=0)
            show(
                f"monotone, {name}, {outliers} outliers", error=ours, isotonic=isotonic, ratio=ours / isotonic
            )


def distribution():
    rng, scores = np.random.default_rng(0), []
    for _ in range(10):
        component = rng.choice(3, 7000, p=[0.3, 0.5, 0.2])
        values = rng.normal(np.array([-3, 0, 4])[component], np.array([0.5, 1, 0.7])[component])
        laws = diffeo.fit_distribution(values[:2000]), gaussian_kde(values[:2000])
        scores.append([np.log(law.pdf(values[2000:])).mean() for law in laws])
    ours, kde = np.transpose(scores)
    show("held-out log-likelihood", diffeo=ours.mean(), kde=kde.mean(), least_lead=(ours - kde).min())


if __name__ == "__main__":
    main(metropolis, effective_samples, coverage, monotone, distribution)
