"""Warps given as one displacement a sample, as other programs hand them over."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import Sampler
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace
from diffeo.kernels.sampling.displacements import displace, pull_back, undisplace
from diffeo.spaces.space import Flow, Gradients
from diffeo.spaces.warp import Warp

# Errors of the inverse, in samples: where it stops, and where it gives up.
_CLOSE, _TOO_FAR = 1e-4, 0.1
_ROUNDINGS = 4  # Of the largest coordinate: no inverse can be closer.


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
        grid = displacements.grid
        self._sampler, self._spacing = Sampler(grid), float(grid.spacing.min())
        self._reach = float(np.abs(grid.bounds).max())
        self._fields: dict[Any, Array] = {}  # As kernels read them, for each precision and device.

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.displacements.array,)

    def carry(self, points: Array | Grid, dtype: np.dtype, xp: Any, record: bool = False) -> Flow:
        given = points.points(dtype, xp)[None] if isinstance(points, Grid) else points
        if (field := self._fields.get((dtype, xp is np))) is None:
            channels = self._sampler.widened(kernel_ready(self.displacements.channels_first, dtype, xp))
            field = self._fields[dtype, xp is np] = channels.reshape(self.ndim, -1)
        placement, moved = self._sampler.placement(given), xp.empty(given.shape, dtype)
        if self.inverted:
            self._solve(moved, (field, given, *placement))
        else:
            displace(*given.shape[:2], moved, field, given, *placement)

        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            if not points:
                return Gradients()
            found, where = xp.empty(cotangent.shape, dtype), moved if self.inverted else given
            pull_back(*found.shape[:2], found, cotangent, self.inverted, field, where, *placement)
            return Gradients(points=found)

        return Flow(moved, pullback)

    def _inversion(self) -> dict[str, Any]:
        return {"inverted": not self.inverted}

    def _solve(self, found: Array, problem: tuple[Any, ...]) -> None:
        xp, dtype = namespace(found), found.dtype
        close = max(_CLOSE * self._spacing, _ROUNDINGS * float(np.finfo(dtype).eps) * self._reach)
        squares = xp.empty(found.shape[:2], dtype)
        undisplace(*squares.shape, found, squares, dtype.type(close**2), *problem, cost=40)
        if lost := int(xp.count_nonzero(squares > (_TOO_FAR * self._spacing + close) ** 2)):
            raise InputError(
                f"The displacement field folds, so {lost} points have no inverse. "
                "Use the inverse field of the program that wrote it."
            )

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
