"""The template's values, and the smooth changes that they may make."""

from collections.abc import Callable

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.elements import summed
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.pyramid import filled
from diffeo.data.shape import Shape
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.spaces.lddmm import LDDMM


def template_values(template: Data, dtype: np.dtype) -> np.ndarray:
    """The array that is optimised: an image's channels, or a shape's points."""
    return template.channels(dtype) if isinstance(template, Image) else kernel_ready(template.points, dtype)


def with_values(template: Data, values: Array) -> Data:
    if isinstance(template, Image):
        return template.with_channels(to_host(values))
    return template.moved(to_host(values))


def with_holes_closed(shape: Shape) -> Shape:
    """A mesh with each missing vertex at the mean of its neighbours. One that has none goes to the centre.

    The vertices keep their numbers, so that they still correspond to those of the subjects.
    """
    present = shape.present
    if present.all() or not present.any():
        return shape
    points = shape.points.copy()
    if shape.cells is not None:
        edges = np.stack([shape.cells.ravel(), np.roll(shape.cells, 1, axis=1).ravel()])
        starts, ends = np.hstack([edges, edges[::-1]])
        while (inwards := present[starts] & ~present[ends]).any():
            counts = np.bincount(ends[inwards], minlength=len(points))
            totals, reached = summed(points[starts[inwards]], ends[inwards], len(points)), counts > 0
            points[reached] = totals[reached] / counts[reached, None]
            present |= reached
    points[~present] = points[present].mean(axis=0)
    return shape.moved(points)


def resampled(image: Image, grid: Grid) -> Image:
    if image.grid == grid:
        return image
    values = resample(
        image.channels()[None],
        image.grid,
        grid.points(np.result_type(grid.precision, image.array.dtype))[None],
    )
    return image.with_channels(values.reshape(-1, *grid.shape), grid)


def smoother(template: Data, width: float | None, dtype: np.dtype) -> Callable[[Array], Array]:
    """A symmetric map onto changes without details finer than `width`. Without a width, the identity."""
    if width is None:
        return lambda change: change
    if isinstance(template, Image):
        return _photometric_projection(template.grid, width, dtype)
    kernel, points = LDDMM(template.points, width), template_values(template, dtype)[None]
    return lambda change: kernel.field(change[None], namespace(change).asarray(points))[0]


def in_basis(image: Image, width: float | None, dtype: np.dtype) -> Image:
    """`image` without gaps, as a constant plus a sum of Gaussians of that width if there is one."""
    values = filled(image).channels(dtype)
    if width is not None:
        mean = values.mean(axis=tuple(range(1, values.ndim)), keepdims=True)
        values = mean + _photometric_projection(image.grid, width, dtype)(values - mean)
    return image.with_channels(values)


def _photometric_projection(grid: Grid, width: float, dtype: np.dtype) -> Callable[[Array], Array]:
    """Projects onto sums of exp(-r²/width²), centred on a lattice of that spacing. Both are separable."""
    bases = []
    for axis, length in enumerate(grid.shape):
        along = (grid.coordinates(axis) - grid.coordinates(axis)[0]) * np.linalg.norm(grid.affine[:, axis])
        count = min(length, int(along[-1] / width) + 1)
        centres = along[-1] / 2 + width * (np.arange(count) - (count - 1) / 2)
        basis = np.linalg.qr(np.exp(-((np.subtract.outer(along, centres) / width) ** 2)))[0]
        bases.append(basis.astype(dtype))

    def project(channels: Array) -> Array:
        xp = namespace(channels)
        for basis in (*bases, *(basis.T for basis in bases)):
            channels = xp.tensordot(channels, xp.asarray(basis), axes=(1, 0))
        return channels

    return project
