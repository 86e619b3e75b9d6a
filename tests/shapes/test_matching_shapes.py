import numpy as np
import pytest

import diffeo

SQUARE = diffeo.Grid.spanning([(0, 1)] * 2, (30, 30)).points()


def least_determinant(moved):
    """Of the finite differences of `(rows, columns, 2)` positions."""
    return np.linalg.det(np.stack(np.gradient(moved, axis=(0, 1)), axis=-1)).min()


def test_more_landmarks_recover_a_known_warp_better(rng):
    space, errors = diffeo.CPAB(cells=(3, 3)), []
    truth = space.exp(space.sample(1, rng)[0])
    for count in (30, 100, 10_000):
        points = rng.random((count, 2))
        noisy = truth(points) + rng.normal(0, 0.002, points.shape)
        warp = diffeo.register(diffeo.Shape(points), diffeo.Shape(noisy), space).warp
        errors.append(np.linalg.norm(warp(SQUARE) - truth(SQUARE), axis=1).mean())
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 5e-4


@pytest.mark.parametrize("pair", [(0, 13), (10, 23)])
def test_hands_match_to_a_pixel_without_a_fold(data_folder, pair):
    moving, fixed = map(
        diffeo.Shape, np.load(data_folder / "imm_hands/hands.npz")["landmarks_px"][list(pair)]
    )
    result = diffeo.register(moving, fixed)
    assert np.linalg.norm(result.warped.points - fixed.points, axis=1).mean() < 1
    assert (
        least_determinant(result.warp(diffeo.Grid((200, 150), spacing=2).points()).reshape(200, 150, 2)) > 0
    )


def test_curves_without_correspondence_come_together():
    def loop(n, radius):
        angle = np.arange(n) * 2 * np.pi / n
        points = radius(angle)[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
        return diffeo.Shape(points, np.stack([np.arange(n), np.roll(np.arange(n), 1)], axis=1))

    def clover(angle):
        return 1 + 0.2 * np.cos(3 * angle)

    x, y = diffeo.register(loop(90, np.ones_like), loop(131, clover)).warped.points.T
    assert np.abs(np.hypot(x, y) - clover(np.arctan2(y, x))).mean() < 0.01


@pytest.mark.parametrize(
    ("space", "loss", "wrong"), [("cpab", "ssd", 0), ("lddmm", "ssd", 0), ("cpab", "robust", 200)]
)
def test_noisy_correspondences_give_the_warp_behind_them(space, loss, wrong, rng):
    truth = SQUARE + 0.1 * np.sin(np.pi * SQUARE[:, ::-1]) * [1, -1]
    noisy = truth + rng.normal(0, 0.02, truth.shape)
    noisy[rng.choice(900, wrong, replace=False)] += 0.4
    noisy[17] = np.nan
    fit = diffeo.fit_correspondences(SQUARE, noisy, space, loss, scale=0.25)
    assert np.linalg.norm(fit.warp(SQUARE) - truth, axis=1).mean() < 0.011
    assert fit.history[-1] == pytest.approx(
        np.sqrt(2 * np.nanmean((fit.warp(SQUARE) - noisy)[~np.isnan(noisy[:, 0])] ** 2))
    )
    assert (fit.converged, fit.ignored) == (True, 1)


def test_optical_flow_becomes_a_warp_without_folds(rng):
    registration = pytest.importorskip("skimage.registration")
    from scipy.ndimage import gaussian_filter

    moving = gaussian_filter(rng.normal(size=(48, 48)), 2)
    moving /= moving.std()
    space, points = diffeo.CPAB.covering(moving, 2), diffeo.Grid(moving.shape).points()
    truth = space.exp(0.3 * space.sample(1, rng)[0])
    fixed = truth.apply(moving) + rng.normal(0, 0.8, moving.shape)
    flowed = points + registration.optical_flow_ilk(moving, fixed, radius=2).reshape(2, -1).T
    moved = diffeo.fit_correspondences(points, flowed, loss="robust", scale=8).warp(points)
    assert least_determinant(flowed.reshape(48, 48, 2)) < 0 < least_determinant(moved.reshape(48, 48, 2))
    errors = [np.linalg.norm(found - truth(points), axis=1).mean() for found in (moved, flowed)]
    assert errors[0] < 0.9 * errors[1]
