"""What "auto" means for given data: the family of warps, the loss, the pose and the size of details."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from diffeo import losses
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.pyramid import foreground, index_box
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.losses import Loss
from diffeo.losses.images import typical_values
from diffeo.spaces.space import Space
from diffeo.tasks.procrustes import ALIGNMENTS, procrustes_matrix

SMALL_SIDE = 40  # Images with no more samples a side than this hold one simple figure, like a digit.
_FEWEST_IN_CLOUD = 100
_EXAMPLES = 8
# Windows of about 25 samples, in 2 and 3 dimensions. Faint texture in scans is noise, or personal.
_WINDOWS = {2: losses.LocalCorrelation(), 3: losses.LocalCorrelation(radius=1, floor=2e-2)}
# What float32 can hold: a shape's distance from the origin in its own lengths, the level of an image's values
# in their own range, and that range, whose squares must not overflow.
_FARTHEST_SHAPE, _HIGHEST_LEVEL, _CONTRASTS = 100, 1000, (1e-13, 1e13)


class Economy(NamedTuple):
    """How the finest level of a large volume saves time."""

    effort: float  # The share of the usual evaluations.
    trust: float  # The share of the image's usual weight. A gentler warp takes fewer steps.


class _Family(NamedTuple):
    module: str
    name: str
    samples: tuple[float, float, float]  # The least default scale in samples, in 1, 2 and 3 dimensions.
    details: tuple[int, int, int]  # The most details across an image by default.
    shape_details: tuple[int, int, int]
    economy: Economy


_FAMILIES = {
    "cpab": _Family("diffeo.spaces.cpab", "CPAB", (2, 2, 1.6), (32, 64, 60), (32, 24, 12), Economy(0.7, 1.0)),
    "lddmm": _Family("diffeo.spaces.lddmm", "LDDMM", (3, 3, 3), (16, 40, 32), (16, 12, 8), Economy(1.2, 0.5)),
}
FAMILIES = ("auto", *_FAMILIES)


def choose_family(space: Any, data: Sequence[Data], atlas: bool = False) -> type[Space]:
    """The class that a name stands for. "auto" is CPAB for signals and pairs of images, else LDDMM."""
    if checks.one_of(space, FAMILIES, "space") == "auto":
        images = any(isinstance(item, Image) for item in data)
        space = "cpab" if images and (data[0].ndim == 1 or not atlas) else "lddmm"
    return getattr(import_module(_FAMILIES[space].module), _FAMILIES[space].name)


def choose_align(align: Any, data: Sequence[Data], atlas: bool = False) -> str:
    """One of `ALIGNMENTS`: "auto" is similarity for shapes, and affine for all images but these.

    Signals get none, and so do atlases of pictures.
    """
    if checks.one_of(align, ("auto", *ALIGNMENTS), "align") != "auto":
        return align
    images = [item for item in data if isinstance(item, Image)]
    if not images:
        return "similarity"
    medical = images[0].ndim == 3 or any(image.grid.frame == "lps" for image in images)
    return "none" if images[0].ndim == 1 or (atlas and not medical) else "affine"


def choose_loss(loss: Any, data: Sequence[Data]) -> Loss:
    """The loss that `loss` stands for, with its open settings taken from `data`."""
    return open_loss(loss, data).scaled_to(data)


def open_loss(loss: Any, data: Sequence[Data], tones_differ: bool = False) -> Loss:
    """`choose_loss` with the settings left open, for data that are not yet in one frame.

    `tones_differ` is what `matching.tones.differ_in_tone` says of the images, once they are posed.
    """
    if isinstance(loss, str) and checks.one_of(loss, ("auto", *losses.NAMES), "loss") == "auto":
        images = [item for item in data if isinstance(item, Image)]
        shapes = [item for item in data if isinstance(item, Shape)]
        terms = (_image_terms(images, tones_differ) if images else {}) | (
            {_shape_loss(shapes): 1.0} if shapes else {}
        )
        loss = terms if len(terms) > 1 else next(iter(terms))
    chosen = losses.as_loss(loss, data)
    _check_kinds(chosen, data)
    return chosen


def choose_scale(scale: Any, family: type[Space], data: Sequence[Data]) -> float:
    """The finest kernel width or cell side: a few samples, but no less than a share of the object's size."""
    if scale is not None:
        return checks.positive(scale, "scale")
    defaults = _FAMILIES[family.__name__.lower()]
    examples = data[:: -(-len(data) // _EXAMPLES)]
    if images := [item for item in examples if isinstance(item, Image)]:
        samples, details = (values[data[0].ndim - 1] for values in (defaults.samples, defaults.details))
        scales = [max(samples * sample_spacing(i), _object_size(i) / details) for i in images]
    else:
        scales = [np.diff(shape.bounds).max() / defaults.shape_details[shape.ndim - 1] for shape in examples]
    return float(np.median(scales) or np.ptp([item.bounds for item in data], axis=(0, 2)).max() or 1.0)


def choose_precision(data: Sequence[Data]) -> np.dtype:
    """float32, unless positions or values lie too far from zero for it, as timestamps and pressures do."""
    return np.dtype(np.float32 if all(map(_fits_float32, data)) else np.float64)


def _fits_float32(item: Data) -> bool:
    if isinstance(item, Shape):
        return bool(np.abs(item.bounds).max() < _FARTHEST_SHAPE * np.diff(item.bounds).max())
    if item.grid.precision != np.float32:
        return False
    if item.array.dtype.itemsize < 4:
        return True
    least, most = _CONTRASTS
    spans = [(np.ptp(values), abs(values[0])) for values in typical_values(item)]
    return all(max(least, level / _HIGHEST_LEVEL) < span < most for span, level in spans if span)


def choose_economy(family: type[Space]) -> Economy:
    return _FAMILIES[family.__name__.lower()].economy


def sample_spacing(image: Image) -> float:
    """The side of a cube as large as one of the image's samples."""
    return float(np.exp(np.log(image.grid.spacing).mean()))


def _object_size(image: Image) -> float:
    """The side of a cube as large as the box around the image's foreground."""
    if image.ndim == 1:
        return float(np.ptp(image.bounds))
    samples = np.diff(index_box(foreground(image)))[:, 0] + 1
    return float(np.exp(np.log(samples).mean())) * sample_spacing(image)


def _image_terms(images: Sequence[Image], tones_differ: bool) -> dict[Loss, float]:
    if tones_differ:
        # Mutual information finds what belongs together. Within the smallest windows any curve is nearly a
        # line, so they place it finely, also where one image is faint.
        return {losses.MutualInformation(): 1.5, losses.LocalCorrelation(radius=1, floor=5e-4): 0.5}
    if images[0].ndim == 1 or (images[0].ndim == 2 and max(images[0].grid.shape) <= SMALL_SIDE):
        return {losses.Correlation(): 1.0}
    # Small windows see edges but not slow changes, which the whole image's correlation does.
    return {_WINDOWS[images[0].ndim]: 1.0, losses.Correlation(signed=False): 0.3}


def _shape_loss(shapes: Sequence[Shape]) -> Loss:
    first = shapes[0]
    if any(shape.cells is not None for shape in shapes):
        alike = all(
            len(shape.points) == len(first.points)
            and np.array_equal(np.asarray(shape.cells), np.asarray(first.cells))
            for shape in shapes
        )
    else:
        # Landmarks whose counts differ are refused later, rather than taken for clouds.
        few = min(len(shape.points) for shape in shapes) < _FEWEST_IN_CLOUD
        alike = few or all(_correspond(first, shape) for shape in shapes[1:_EXAMPLES])
    return losses.Landmarks() if alike else losses.Varifold()


def _correspond(first: Shape, second: Shape) -> bool:
    """Whether the order of many points means anything: shuffled ones leave a pose nothing to explain."""
    if first.labels is not None and second.labels is not None:
        return True
    if len(first.points) != len(second.points):
        return False
    errors = first.transformed(procrustes_matrix(first, second, "similarity")).points - second.points
    return bool(np.nanmean(errors**2) < 0.8 * np.nanvar(second.points, axis=0).mean())


def _check_kinds(loss: Loss, data: Sequence[Data]) -> None:
    terms = [term for term, _ in loss.terms] if isinstance(loss, losses.WeightedSum) else [loss]
    wanted, given = {term.compares for term in terms}, {type(item) for item in data}
    if not all(issubclass(kind, tuple(wanted)) for kind in given) or len(wanted) > len(given):
        kinds = [
            " and ".join(sorted(f"{kind.__name__.lower()}s" for kind in found)) for found in (wanted, given)
        ]
        names = " + ".join(type(term).__name__ for term in terms)
        raise InputError(
            f"The loss {names} compares {kinds[0]}, but the data are {kinds[1]}. Try loss='auto'."
        )
