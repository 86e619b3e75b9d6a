"""The mismatch of curves, surfaces and point clouds whose points do not correspond."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from diffeo.data import checks
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace
from diffeo.kernels.losses import measures as kernels
from diffeo.kernels.threads import parallel_map, serial_map
from diffeo.losses.landmarks import typical_radius
from diffeo.losses.loss import Comparison, Loss
from diffeo.losses.measure_distance import Measure, MeasureDistance

_WIDTH_SHARE = 0.25  # Of the shapes' radius.
_PLACEMENT_ERROR, _SCATTER = 0.02, 0.2  # Of the width: for a patch, and for one point of a cloud.
_EXAMPLES = 8  # Defaults look at no more shapes than this.
_PROBES = 64  # Cells around which they look, but fewer if that would make more than so many pairs:
_PROBED_PAIRS = 2**20


@dataclass(frozen=True)
class _MeasureLoss(Loss):
    width: float | None = None
    compares = Shape
    oriented: ClassVar[bool]

    def __post_init__(self) -> None:
        if self.width is not None:
            checks.positive(self.width, "width")

    def scaled_to(self, data: Sequence[Any]) -> Self:
        return self.replace(width=self._width(data))

    def blurred(self, factor: float) -> Self:
        """The same loss with a kernel `factor` times as wide, which sees farther and less sharply."""
        return self if self.width is None else self.replace(width=factor * self.width)

    def noise_variance(self, data: Sequence[Shape]) -> float:
        """Counts each patch of the kernel's size as one landmark, placed to a fiftieth of the width."""
        width, corners = self._width(data), _common_corners(data)
        masses = [_mass_in_kernel(shape, corners, width) for shape in _examples(data)]
        mass = float(np.median(masses))
        # A cloud's patch of k points also lies where chance has put them.
        chance = _SCATTER**2 / (mass * min(len(shape.points) for shape in data)) if corners == 1 else 0.0
        return 2 * (_PLACEMENT_ERROR**2 + chance) * mass**2

    def bind(
        self, moving: Shape, fixed: Sequence[Shape], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        corners, width = _common_corners([moving, *fixed]), self._width([moving, *fixed])
        oriented = self.oriented or corners == 1
        channels = 1 if corners == 1 else 3 if oriented or (corners == 2 and moving.ndim < 3) else 6
        cells = xp.asarray(_ordered_cells(moving, corners))
        distances = [
            MeasureDistance(_measure(shape, corners, oriented, dtype, xp), width, channels) for shape in fixed
        ]

        def compare(predictions: Array) -> tuple[Array, Array]:
            rows, count, ndim = predictions.shape
            centres, features = _embedded(predictions, cells, oriented)
            values = xp.empty(rows)

            def replace_by_gradient(row: int) -> None:
                distance = distances[row % len(distances)]
                values[row], (centres[row], features[row]) = distance(Measure(centres[row], features[row]))

            (parallel_map if xp is np else serial_map)(replace_by_gradient, range(rows))
            arguments = centres, features, predictions, cells, oriented
            gradient = kernels.embed_adjoint.sum(rows, len(cells), count * ndim, dtype, *arguments, cost=20.0)
            return values, gradient.reshape(predictions.shape)

        return compare

    def _width(self, data: Sequence[Shape]) -> float:
        """Narrow enough to see detail, and wide enough not to see the single cells."""
        if self.width is not None:
            return float(self.width)
        corners = _common_corners(data)
        spacing = np.median([_cell_spacing(shape, corners) for shape in _examples(data)])
        radius = typical_radius(data)
        return float(np.clip(1.5 * spacing, _WIDTH_SHARE * radius, radius))


@dataclass(frozen=True)
class Varifold(_MeasureLoss, kind="varifold"):
    """The squared distance of shapes under the kernel exp(-r²/width²) · cos²(angle between two cells).

    Cells count by their length or area, so the sampling and the direction of the cells do not matter. If any
    shape has no cells, all are compared as point clouds of total weight 1. The cost is linear in the cells.

    Args:
        width: The size of the smallest detail that counts. Default: a quarter of the shapes' radius.
    """

    oriented: ClassVar[bool] = False


@dataclass(frozen=True)
class Current(_MeasureLoss, kind="current"):
    """Like `Varifold` with the plain cosine: opposite sides repel, so cells must be oriented alike."""

    oriented: ClassVar[bool] = True


def _examples(data: Sequence[Shape]) -> Sequence[Shape]:
    return data[:: -(-len(data) // _EXAMPLES)]


def _common_corners(shapes: Sequence[Shape]) -> int:
    """The corners of each cell: 1 for point clouds, 2 for curves, 3 for surfaces."""
    if len(dimensions := {shape.ndim for shape in shapes}) > 1:
        raise InputError(f"Shapes in {sorted(dimensions)} dimensions cannot be compared.")
    corners = {1 if shape.cells is None else shape.cells.shape[1] for shape in shapes}
    if corners == {2, 3}:
        raise InputError(
            "A curve cannot be compared with a surface. Pass Shape(points) to use the points alone."
        )
    return min(corners)


def _present_cells(shape: Shape, corners: int) -> np.ndarray:
    cells = np.arange(len(shape.points))[:, None] if corners == 1 or shape.cells is None else shape.cells
    cells = cells[shape.present[cells].all(axis=1)]
    if len(cells) == 0:
        raise InputError(f"Every cell of {shape.name or 'a shape'} has a missing point.")
    return cells


def _ordered_cells(shape: Shape, corners: int) -> np.ndarray:
    """The cells without missing points, in an order that keeps each bundle compact."""
    cells = _present_cells(shape, corners)

    def ordered(part: np.ndarray) -> list[np.ndarray]:
        if len(part) <= kernels.BUNDLE:
            return [part]
        columns = np.ascontiguousarray(shape.points[part[:, 0]].T)
        half = -(-len(part) // (2 * kernels.BUNDLE)) * kernels.BUNDLE
        part = part[np.argpartition(columns[np.ptp(columns, axis=1).argmax()], half)]
        return ordered(part[:half]) + ordered(part[half:])

    return np.concatenate(ordered(cells))


def _embedded(points: Array, cells: Array, oriented: bool) -> tuple[Array, Array]:
    xp, (rows, _, ndim) = namespace(points), points.shape
    centres, features = (
        xp.empty((rows, len(cells), ndim), points.dtype),
        xp.empty((rows, 6, len(cells)), points.dtype),
    )
    kernels.embed(rows, len(cells), centres, features, points, cells, oriented)
    return centres, features


def _measure(shape: Shape, corners: int, oriented: bool, dtype: Any, xp: Any) -> Measure:
    points, cells = kernel_ready(shape.points[None], dtype, xp), xp.asarray(_ordered_cells(shape, corners))
    centres, features = _embedded(points, cells, oriented)
    return Measure(centres[0], features[0])


def _probed(shape: Shape, corners: int) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances from some cells to all, and each cell's size."""
    from scipy.spatial.distance import cdist

    points = (shape.points[None] - shape.bounds[:, 0]).astype(np.float32, order="C")
    centres, vectors = _embedded(points, _present_cells(shape, corners), True)
    count = centres.shape[1]
    probes = centres[0, :: -(-count // min(_PROBES, 4 + _PROBED_PAIRS // count))]
    return cdist(probes, centres[0], "sqeuclidean"), np.linalg.norm(vectors[0].astype(float), axis=0)


def _cell_spacing(shape: Shape, corners: int) -> float:
    """The typical distance from a cell to its second nearest neighbour."""
    squares, sizes = _probed(shape, corners)
    rank = min(2, len(sizes) - 1)
    return float(np.sqrt(np.median(np.partition(squares, rank, axis=1)[:, rank])))


def _mass_in_kernel(shape: Shape, corners: int, width: float) -> float:
    """The length, area or weight that the kernel covers around a typical cell."""
    squares, sizes = _probed(shape, corners)
    if not sizes.any():
        raise InputError(f"The cells of {shape.name or 'a shape'} have no length or area.")
    return float((np.exp(-squares / width**2) * sizes).sum(axis=1).mean())
