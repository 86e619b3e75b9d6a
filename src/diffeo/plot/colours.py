"""The palette, and colours for intensities and for ratios."""

import math

import numpy as np

from diffeo.data.image import Image
from diffeo.kernels.devices import Array, to_host
from diffeo.plot.scene import Key

BLUE, ORANGE, GREEN, MAGENTA, GREY, INK = "#2f7fd9", "#f28218", "#1fa971", "#d1449c", "#9aa3b0", "#273142"
SERIES = (BLUE, ORANGE, GREEN, MAGENTA, "#7a5fd3", "#b39500", "#12a5b8", GREY)
_OVERSHOOT = 20
_MOST_GAIN = 3
_SAMPLES = 50_000
_DIVERGING = ("#1b4f9c", "#6fa8dc", "#f7f7f5", "#f0956a", "#b02328")


def rgb(colour: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)


def ratio_colours(ratios: np.ndarray) -> tuple[np.ndarray, Key]:
    """Bytes of colour on a logarithmic scale: blue below 1, white at 1 and red above."""
    logarithms = np.log(np.maximum(ratios, 1e-6))
    reach = max(float(np.quantile(abs(logarithms), 0.998)), 0.05)
    stops, table = np.linspace(-reach, reach, len(_DIVERGING)), np.array([rgb(c) for c in _DIVERGING])
    colours = np.stack([np.interp(logarithms, stops, part) for part in table.T], axis=-1)
    labels = tuple(f"{math.exp(end):.3g}" for end in (-reach, 0, reach))
    return colours.round().astype(np.uint8), Key(_DIVERGING, labels)


def is_colour(image: Image) -> bool:
    return image.ndim == 2 and image.n_channels in (3, 4)


def shown_channels(image: Image, step: float) -> tuple[Array, int]:
    """A view of the colours, or of the first channel, at a stride of up to `step`; and that stride."""
    stride = max((int(step) - 1) | 1, 1)  # An even one would fall into step with fine stripes.
    channels = image.channels_first[: 3 if is_colour(image) else 1]
    return channels[(..., *[slice(None, None, stride)] * image.ndim)], stride


def window(image: Image) -> tuple[float, float]:
    """The values to show as black and as white. A few extreme values do not decide them."""
    values = to_host(shown_channels(image, (image.grid.size / _SAMPLES) ** (1 / image.ndim))[0])
    values = values[np.isfinite(values)].astype(float)
    if len(values) == 0:
        return 0.0, 1.0
    # By values and not by type, so that a picture's template and reconstructions look as it does.
    if image.ndim == 2 and values.min() > -_OVERSHOOT and 127 < values.max() < 255 + _OVERSHOOT:
        return 0.0, 255.0
    low, bright, high = np.quantile(values, [0.002, 0.98, 0.998])
    if low == high:
        low, high = values.min(), values.max()
    if -0.3 * high < low < 0:  # The overshoot of a fitted template, around black and white.
        low, high = 0.0, max(bright, 0.7 * high)
    return float(low), float(high if high > low else low + 1)


def intensity_colours(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """`(..., 3)` bytes from `(1 or 3, ...)` values. Missing values are black."""
    levels = np.nan_to_num((values - black) * (255 / (white - black))).clip(0, 255).round().astype(np.uint8)
    return np.stack(list(levels) * (3 // len(levels)), axis=-1)


def blend(magenta: np.ndarray, green: np.ndarray) -> np.ndarray:
    """Two pictures in one, which is grey where they agree but for their exposure."""
    first, second = magenta.mean(axis=-1), green.mean(axis=-1)
    brights = np.array([np.quantile(levels, 0.99) for levels in (first, second)])
    gains = brights.max() / brights if brights.min() > brights.max() / _MOST_GAIN else (1, 1)
    return (
        np.stack([gains[0] * first, gains[1] * second, gains[0] * first], axis=-1)
        .clip(0, 255)
        .astype(np.uint8)
    )
