"""Smaller copies of data, so that the cost of a figure does not grow with the size of what it shows."""

import numpy as np

from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.data.shape import Shape
from diffeo.kernels.devices import to_host
from diffeo.plot.colours import shown_channels

_SAMPLES_A_PIXEL = 2.5


def reduced_image(image: Image, pixel: float) -> Image:
    """The channels that are shown, with samples not much closer than a figure's `pixel`."""
    grid = image.grid
    # Of a very large image, a few samples to a pixel are enough to average.
    shown, stride = shown_channels(image, 1 if grid.axes else pixel / grid.spacing.max() / _SAMPLES_A_PIXEL)
    if stride > 1:
        grid = grid.replace(shape=shown.shape[1:], affine=grid.affine * ([stride] * grid.ndim + [1]))
    image = Image(to_host(shown), grid, channel_axis=0)
    return shrink(image, pixel) if 2 * grid.spacing.min() <= pixel else image


def reduced_shape(shape: Shape, most: int) -> Shape:
    """At most `most` points: one from each cell of a lattice, joined as those they stand for were."""
    if len(shape.points) <= most:
        return shape
    points, bounds = np.nan_to_num(shape.points), shape.bounds
    cell = np.ptp(bounds, axis=1).max() / np.sqrt(most) or 1.0
    while True:
        codes = ((points - bounds[:, 0]) // cell).astype(np.int64) @ (1 << 20 * np.arange(shape.ndim))
        _, kept, cluster = np.unique(codes, return_index=True, return_inverse=True)
        if len(kept) <= most:
            break
        cell *= max(1.1, np.sqrt(len(kept) / most))
    cells = None
    if shape.cells is not None:
        cells = cluster[shape.cells]
        cells = np.unique(cells[(cells != np.roll(cells, 1, axis=1)).all(axis=1)], axis=0)
    return Shape(shape.points[kept], cells if cells is not None and len(cells) else None, frame=shape.frame)
