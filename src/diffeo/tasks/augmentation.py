"""New training examples from the deformations within each class, after Hauberg et al. (2016)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import as_data, grid_of
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.threads import parallel_map, serial_blas
from diffeo.losses import SSD
from diffeo.spaces.space import Space
from diffeo.tasks.choices import choose_family, choose_precision, sample_spacing
from diffeo.tasks.pca import Modes, pca
from diffeo.tasks.sketches import Sketches

_DETAILS = 4  # Across an image, in the default space.
_TELLING_SAMPLES = 8  # Along a detail. More say nothing new about a warp.
_DRAWS_AT_ONCE = 2**18  # In samples of images.


class Augmented(NamedTuple):
    """New examples, each drawn from the original at its index in `sources`."""

    images: Any
    labels: np.ndarray
    label_maps: Any
    sources: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Augmentation(Storable, kind="augmentation"):
    """For each of `classes`, a Gaussian of mean zero over the parameters of `space`, in `modes`."""

    space: Space
    classes: np.ndarray
    modes: tuple[Modes, ...]

    def warps(self, labels: ArrayLike, rng: int | np.random.Generator = 0) -> Any:
        """A batch of warps: one draw for each of `labels`."""
        return self.space.exp(self._drawn(_checked_labels(labels), checks.generator(rng)))

    def sample(
        self,
        images: Any,
        labels: ArrayLike,
        n: int,
        rng: int | np.random.Generator = 0,
        label_maps: Any = None,
    ) -> Augmented:
        """`n` warped copies of `images`, which take turns, each under a draw for its class.

        `label_maps`, one for each image, move with them and gain no new label. Arrays give stacked arrays,
        and `Image`s a list.
        """
        originals, classes = _checked_examples(images, labels)
        if label_maps is not None and len(label_maps) != len(originals):
            raise InputError(f"There are {len(label_maps)} label maps for {len(originals)} images.")
        maps = None if label_maps is None else _on_one_grid(label_maps, "label_maps", originals[0].grid)
        generator = checks.generator(rng)
        sources = np.resize(generator.permutation(len(originals)), checks.count(n, "n"))
        params, grid = self._drawn(classes[sources], generator), originals[0].grid

        def warped(given: Any, things: list[Image], interpolation: str) -> Any:
            values, size = np.array([thing.channels() for thing in things]), 1 + _DRAWS_AT_ONCE // grid.size
            parts = []
            for rows in (slice(first, first + size) for first in range(0, n, size)):
                origins = self.space.exp(params[rows]).inverse.carry(grid, grid.precision, np).moved
                parts.append(resample(values[sources[rows]], things[0].grid, origins, interpolation, "auto"))
            moved = np.concatenate(parts).reshape(n, -1, *grid.shape)
            if not isinstance(given[0], Image):
                return moved[:, 0]
            return [things[source].with_moved(row, grid) for source, row in zip(sources, moved, strict=True)]

        moved_maps = maps and warped(label_maps, maps, "labels")
        return Augmented(warped(images, originals, "linear"), classes[sources], moved_maps, sources)

    def _drawn(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if unknown := set(labels.tolist()) - set(self.classes.tolist()):
            raise InputError(f"labels holds {sorted(unknown)}, but the classes are {self.classes.tolist()}.")
        params = np.empty((len(labels), *self.space.shape), np.float32)
        for label, modes in zip(self.classes, self.modes, strict=True):
            if (chosen := labels == label).any():
                params[chosen] = modes.sample(int(chosen.sum()), rng)
        return params

    def __repr__(self) -> str:
        return f"Augmentation({len(self.classes)} classes in {self.space!r})"


@serial_blas()
def learn_augmentation(
    images: Any,
    labels: ArrayLike,
    space: str | Space = "cpab",
    *,
    scale: float | None = None,
    neighbours: int = 5,
    per_class: int = 50,
    noise_variance: float | None = None,
) -> Augmentation:
    """Register pairs of images within each class, and fit a Gaussian to their parameters.

    A class with a single image borrows the deformations of all the others.

    Args:
        images: Signals, pictures or volumes on one grid, as arrays or `Image`s.
        labels: The class of each.
        space: "cpab", "lddmm", or a `Space`.
        scale: The cell side or kernel width, if `space` is a name. Default: a quarter of the images' side.
        neighbours: How many of the most similar images in its class each is registered to.
        per_class: The most images of one class to learn from.
        noise_variance: As for `register`.
    """
    originals, classes = _checked_examples(images, labels)
    neighbours = checks.count(neighbours, "neighbours")
    per_class = checks.count(per_class, "per_class", least=2)
    if not isinstance(space, Space):
        side = (
            np.diff(originals[0].bounds).max() / _DETAILS
            if scale is None
            else checks.positive(scale, "scale")
        )
        space = choose_family(space, originals).for_data(originals[:1], side)
    elif scale is not None or space.ndim != originals[0].ndim:
        raise InputError(
            f"A given space must be {originals[0].ndim}-dimensional like the images, and takes no scale."
        )
    names = np.unique(classes)
    members = (np.flatnonzero(classes == name) for name in names)
    groups = [[originals[k] for k in own[:: -(-len(own) // per_class)]] for own in members]
    if noise_variance is None:
        # The images weigh as much against the prior whatever their resolution.
        samples_a_detail = space.scale / sample_spacing(originals[0])
        surplus = max(1.0, samples_a_detail / _TELLING_SAMPLES) ** space.ndim
        noise_variance = surplus * SSD().noise_variance([image for group in groups for image in group])
    variance = checks.positive(noise_variance, "noise_variance")
    found = parallel_map(lambda group: _within_class(group, space, neighbours, variance), groups)
    pooled = np.concatenate(found)
    if len(pooled) == 0:
        raise InputError("No class has two images, so there is no deformation to learn from.")
    # Either image of a pair could be the moving one, so the warps come with their opposites.
    modes = [
        pca(space, np.concatenate([rows, -rows])) for rows in (own if len(own) else pooled for own in found)
    ]
    return Augmentation(space, names, tuple(modes))


def _checked_labels(labels: ArrayLike) -> np.ndarray:
    classes = np.asarray(labels)
    classes = classes.astype(str) if classes.dtype == object else classes
    if classes.ndim != 1 or classes.size == 0 or (classes != classes).any():
        raise InputError(f"labels must be a list of classes without NaN, but has shape {classes.shape}.")
    return classes


def _checked_examples(images: Any, labels: ArrayLike) -> tuple[list[Any], np.ndarray]:
    classes = _checked_labels(labels)
    if len(images) != len(classes):
        raise InputError(f"There are {len(images)} images and {len(classes)} labels.")
    return _on_one_grid(images, "images", grid_of(images[0])), classes


def _on_one_grid(given: Any, name: str, grid: Grid | None) -> list[Image]:
    """Bare arrays take `grid`, or else that of the first."""
    first: Any = as_data(given[0], f"{name}[0]", grid)
    images: list[Any] = [
        as_data(image, f"{name}[{k}]", grid or grid_of(first)) for k, image in enumerate(given)
    ]
    for k, image in enumerate(images):
        if not isinstance(image, Image) or (image.grid, image.n_channels) != (first.grid, first.n_channels):
            raise InputError(
                f"{name} must share a grid and channels, but [0] is {first!r} and [{k}] is {image!r}."
            )
    return images


def _within_class(images: Sequence[Image], space: Space, neighbours: int, variance: float) -> np.ndarray:
    """The parameters that carry each image onto its nearest neighbours."""
    from scipy.spatial.distance import pdist, squareform

    if len(images) < 2:
        return np.empty((0, *space.shape), np.float32)
    sketches = Sketches(images, space.scale, choose_precision(images))
    distances = squareform(pdist(sketches.finest.reshape(len(images), -1)))
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argsort(axis=1, kind="stable")[:, : min(neighbours, len(images) - 1)]
    rows = np.arange(len(images)).repeat(nearest.shape[1])
    return sketches.register(rows, sketches, nearest.ravel(), space, variance)
