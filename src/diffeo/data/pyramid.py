"""Images made ready for matching: turned to face the world's axes, filled, cropped and shrunk."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.separable import AxisMap
from diffeo.kernels.devices import Array, namespace, to_host

_FEWEST_SAMPLES = 16  # Along an axis. Past this, `shrink` only blurs.
_BACKGROUND_SHARE = 0.7  # Of the border, which must hold one value for that to count as a background.


def shrink(image: Image, spacing: float) -> Image:
    """`image` without details finer than `spacing`, on an even grid over the same box.

    Missing values are left out of the means, and stay missing where they have most of the weight.
    """
    factors = spacing / image.grid.spacing
    if factors.max() < 1.2:
        return image
    values = image.channels(np.float64 if image.array.dtype == np.float64 else np.float32)
    xp = namespace(values)
    if image.grid.axes is not None:
        points = image.grid.resized(image.grid.shape).points(xp=xp)
        values = resample(values[None], image.grid, points[None]).reshape(values.shape)
    present = xp.isfinite(values)
    if present.all():
        means = _gaussian_means(values, factors)
    else:
        sums = _gaussian_means(xp.where(present, values, 0), factors)
        shares = _gaussian_means(present.astype(values.dtype), factors)
        means = xp.where(shares > 0.3, sums / xp.maximum(shares, 0.3), np.nan)
    return image.with_channels(means, image.grid.resized(means.shape[1:]))


def _gaussian_means(channels: Array, factors: np.ndarray) -> Array:
    for axis, factor in enumerate(factors, start=1):
        length = channels.shape[axis]
        if factor >= 1.2 and length > 1:
            size = max(round((length - 1) / factor + 1e-3) + 1, min(length, _FEWEST_SAMPLES))
            channels = AxisMap.gaussian(length, size, 0.5 * np.sqrt(factor**2 - 1))(channels, axis)
    return channels


def filled(image: Image) -> Image:
    """`image` with each missing value replaced: by a straight line in a signal, else by its nearest."""
    if image.array.dtype.kind != "f" or np.isfinite(image.array).all():
        return image
    from scipy.ndimage import distance_transform_edt

    channels = to_host(image.channels()).copy()
    for channel in channels:
        missing = ~np.isfinite(channel)
        if missing.all():
            channel[...] = 0
        elif image.ndim == 1:
            times = image.grid.coordinates(0)
            channel[missing] = np.interp(times[missing], times[~missing], channel[~missing])
        elif missing.any():
            nearest = distance_transform_edt(missing, image.grid.spacing, False, return_indices=True)
            channel[...] = channel[tuple(nearest)]
    return image.with_channels(namespace(image.array).asarray(channels))


def upright(image: Image) -> Image:
    """The same samples, stored so that array axis k runs as nearly as it can along world axis k."""
    grid, axes = image.grid, range(image.ndim)
    if grid.axes is not None:
        return image
    directions = grid.affine[:-1, :-1] / grid.spacing
    order = max(permutations(axes), key=lambda order: np.abs(directions[axes, order]).sum())
    affine = grid.affine[:, [*order, -1]]
    channels = image.channels().transpose(0, *(axis + 1 for axis in order))
    for axis in axes:
        if affine[axis, axis] < 0:
            affine[:, -1] += (channels.shape[axis + 1] - 1) * affine[:, axis]
            affine[:, axis] *= -1
            channels = namespace(channels).flip(channels, axis + 1)
    turned = Grid(channels.shape[1:], affine, frame=grid.frame)
    return Image(namespace(channels).ascontiguousarray(channels), turned, 0, image.name)


def border_values(image: Image) -> np.ndarray:
    """`(channels, n)`: the outermost samples."""
    channels = image.channels()
    sides = [channels[(slice(None),) * axis + (end,)] for axis in range(1, channels.ndim) for end in (0, -1)]
    return np.concatenate([to_host(side).reshape(len(channels), -1) for side in sides], axis=1)


def background(image: Image) -> np.ndarray | None:
    """Each channel's value around the object, if most of the border holds exactly that."""
    border = border_values(image)
    middle = np.partition(border, border.shape[1] // 2, axis=1)[:, border.shape[1] // 2]
    return middle if (border == middle[:, None]).all(axis=0).mean() >= _BACKGROUND_SHARE else None


def foreground(image: Image) -> Array:
    """`grid.shape`: true where `image` differs from its background, or everywhere if it has none."""
    channels, around = image.channels(), background(image)
    xp = namespace(channels)
    if around is None:
        return xp.ones(image.grid.shape, bool)
    return (channels != xp.asarray(around).reshape(-1, *[1] * image.ndim)).any(axis=0)


def index_box(selected: Array) -> np.ndarray:
    """`(ndim, 2)`: the first and last index along each axis at which anything is selected."""
    axes = range(selected.ndim)
    along = [to_host(selected.any(axis=tuple(k for k in axes if k != axis))) for axis in axes]
    return np.array([(line.argmax(), len(line) - 1 - line[::-1].argmax()) for line in along])


def cropped(image: Image, box: Sequence[Sequence[int]] | np.ndarray) -> Image:
    """The samples from the first to the last index that `box` gives for each axis."""
    parts = [slice(max(first, 0), last + 1) for first, last in box]
    channels = image.channels_first[(slice(None), *parts)]
    return image.with_channels(namespace(channels).ascontiguousarray(channels), image.grid.part(parts))
