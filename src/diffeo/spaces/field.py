"""Warps given as one displacement a sample, as other programs hand them over."""

from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import Sampler
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace
from diffeo.spaces.space import Flow, Gradients
from diffeo.spaces.warp import Warp

_NEWTON_STEPS = 60
# Errors of the inverse, in samples: where it stops, and where it gives up.
_CLOSE, _TOO_FAR = 1e-4, 0.1


class FieldWarp(Warp, kind="field"):
    """x ↦ x + u(x), with u read linearly between its samples and continued beyond them.

    Unlike a space's warps, a field may fold. Its inverse is found point by point, by Newton's method.

    Args:
        displacements: An image with one channel for each world axis.
        inverted: Whether the warp is the inverse of that map.
    """

    def __init__(
        self,
        displacements: Image,
        inverted: bool = False,
        source: Grid | None = None,
        destination: Grid | None = None,
    ) -> None:
        if not isinstance(displacements, Image) or displacements.n_channels != displacements.ndim:
            raise InputError(f"displacements must be an Image with a channel an axis, not {displacements!r}.")
        checks.finite_array(displacements.array, "The displacement field")
        self.displacements, self.inverted, self.ndim = displacements, inverted, displacements.ndim
        self.source, self.destination = source or displacements.grid, destination or displacements.grid
        self._sampler = Sampler(displacements.grid)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.displacements.array,)

    def carry(self, points: Array | Grid, dtype: np.dtype, xp: Any, record: bool = False) -> Flow:
        given = points.points(dtype, xp)[None] if isinstance(points, Grid) else points
        field = kernel_ready(self.displacements.channels(), dtype, xp)[None]
        flat = given.reshape(-1, self.ndim)
        moved = self._preimages(field, flat) if self.inverted else self._displaced(field, flat)

        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            if not points:
                return Gradients()
            jacobians = self._jacobians(field, moved if self.inverted else flat)
            if self.inverted:
                jacobians = _safe_inverses(jacobians)
            rows = jacobians.reshape(*given.shape, self.ndim)
            return Gradients(points=(cotangent[..., None] * rows).sum(axis=-2))

        return Flow(moved.reshape(given.shape), pullback)

    def _inverted(self) -> "FieldWarp":
        return self.replace(inverted=not self.inverted)

    def _displaced(self, field: Array, points: Array) -> Array:
        return kernel_ready(points + self._sampler.sample(field, points[None])[0].T, None, namespace(points))

    def _jacobians(self, field: Array, points: Array) -> Array:
        xp = namespace(points)
        ones = xp.ones((1, 1, len(points)), points.dtype)
        rows = [
            self._sampler.points_gradient(field[:, k : k + 1], points[None], ones)[0]
            for k in range(self.ndim)
        ]
        return xp.stack(rows, axis=1) + xp.eye(self.ndim, dtype=points.dtype)

    def _preimages(self, field: Array, targets: Array) -> Array:
        """Solve x + u(x) = target. Each point halves its own step when that does not bring it closer."""
        xp, grid = namespace(targets), self.displacements.grid
        close = max(_CLOSE * grid.spacing.min(), 4 * np.finfo(targets.dtype).eps * np.abs(grid.bounds).max())
        found = 2 * targets - self._displaced(field, targets)
        misses = self._displaced(field, found) - targets
        errors, steps = xp.linalg.norm(misses, axis=1), xp.ones((len(found), 1), targets.dtype)
        for _ in range(_NEWTON_STEPS):
            active = xp.flatnonzero(errors > close)
            if len(active) == 0:
                break
            inverses = _safe_inverses(self._jacobians(field, found[active]))
            trial = found[active] - steps[active] * (inverses * misses[active, None]).sum(axis=2)
            trial_misses = self._displaced(field, trial) - targets[active]
            trial_errors = xp.linalg.norm(trial_misses, axis=1)
            # A step that has shrunk to nothing is stuck on a crease between samples. Push it over.
            taken = (trial_errors < errors[active]) | (steps[active, 0] < 0.05)
            steps[active] = xp.where(taken[:, None], 1, steps[active] / 2)
            for array, new in ((found, trial), (misses, trial_misses), (errors, trial_errors)):
                array[active[taken]] = new[taken]
        if lost := int((errors > _TOO_FAR * grid.spacing.min() + close).sum()):
            raise InputError(
                f"The displacement field folds, so {lost} points have no inverse. "
                "Use the inverse field of the program that wrote it."
            )
        return found

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("displacements", "inverted", "source", "destination")}

    def __repr__(self) -> str:
        return f"FieldWarp({self.displacements.grid}, inverted={self.inverted})"


def displacements(warp: Warp, grid: Grid) -> Image:
    """How far a single warp moves each sample of `grid`, in float64, with the world axes as channels."""
    if warp.batch is not None:
        raise InputError(f"A field holds one warp, but this is a batch of {warp.batch}.")
    if grid.ndim != warp.ndim:
        raise InputError(f"The grid is {grid.ndim}-dimensional, but the warp is {warp.ndim}-dimensional.")
    xp, dtype = namespace(*warp.arrays), np.result_type(checks.float_type(*warp.arrays), grid.precision)
    offsets = warp.carry(grid, dtype, xp).moved[0] - grid.points(np.float64, xp)
    return Image(offsets.reshape(*grid.shape, -1), grid, channel_axis=-1)


def _safe_inverses(matrices: Array) -> Array:
    """Inverses, with the identity in place of those that do not exist."""
    xp = namespace(matrices)
    regular = xp.abs(xp.linalg.det(matrices)) > 1e-6
    identity = xp.eye(matrices.shape[1], dtype=matrices.dtype)
    return xp.linalg.inv(xp.where(regular[:, None, None], matrices, identity))
