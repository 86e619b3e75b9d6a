"""Warps: exponentials of parameters, and their compositions."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import as_data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import INTERPOLATIONS, resampler
from diffeo.data.labels import interpolation_for
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.spaces.batches import checked_params, checked_points, common_batch, common_rows
from diffeo.spaces.space import Flow, Gradients, Space

_POINTS_AT_ONCE = 2**18  # Large grids are taken in slabs, which bounds the memory besides the result.


class Warp(Storable, ABC):
    """An invertible map that carries points from moving (or template) to fixed (or subject).

    A warp found from data remembers the grids it runs between, as `source` and `destination`.
    """

    ndim: int
    batch: int | None = None
    source: Grid | None = None
    destination: Grid | None = None
    setup_points = 0.0  # As for a `Space`.

    @abstractmethod
    def carry(self, points: Array | Grid, dtype: np.dtype, xp: Any, record: bool = False) -> Flow:
        """`Space.flow` for this warp, on trusted `(batch or 1, n, ndim)` points of `dtype`, or a grid."""

    def carry_volumes(self, points: Array) -> tuple[Array, Array]:
        """`Space.flow_volumes` for this warp."""
        return self.carry(points, points.dtype, namespace(points), record=True).volumes()

    def carry_grid(self, grid: Grid) -> Grid | None:
        """Where `grid` goes, if its samples still form a grid there."""
        return None

    @property
    @abstractmethod
    def arrays(self) -> tuple[Array, ...]:
        """The arrays that define the warp. With the points, they decide the precision and the device."""

    @abstractmethod
    def _inversion(self) -> dict[str, Any]:
        """The attributes in which the inverse map differs."""

    def _changed(self, **attributes: Any) -> Self:
        """`replace` for trusted attributes, without the cost of checking the others again."""
        warp = object.__new__(type(self))
        warp.__dict__ = self.__dict__ | attributes
        return warp

    @property
    def inverse(self) -> Self:
        return self._changed(source=self.destination, destination=self.source, **self._inversion())

    def at(self, time: float) -> Warp:
        """The warp after `time`, which may be any real number. 0 is the identity and 1 is this warp."""
        raise InputError("Only a single exponential has a time. Use space.exp(params).at(time) for a part.")

    def between(self, source: Grid | None, destination: Grid | None) -> Self:
        """The same map, remembering the grids of the data it comes from and goes to."""
        return self._changed(source=source, destination=destination)

    def __matmul__(self, first: Warp) -> Composition:
        if not isinstance(first, Warp):
            return NotImplemented
        parts = [part for w in (self, first) for part in (w.parts if isinstance(w, Composition) else [w])]
        return Composition(tuple(parts), first.source or self.source, self.destination or first.destination)

    def __call__(self, points: ArrayLike) -> Array:
        """Where `(n, ndim)` points go."""
        flow, batched, _ = self._flow(points)
        return flow.moved if batched else flow.moved[0]

    def vjp(self, points: ArrayLike, geometry: bool = False) -> tuple[Array, Callable[..., tuple[Any, ...]]]:
        """The moved points, and `pullback(cotangent) -> (d_params, d_points)`.

        With `geometry`, the pullback also returns the gradient for the space's geometry. A composition
        gives a tuple for its parts, in the order in which they are written.
        """
        flow, batched, shared = self._flow(points, record=True)
        moved = flow.moved if batched else flow.moved[0]

        def pullback(cotangent: ArrayLike) -> tuple[Any, ...]:
            seed = checks.finite_array(cotangent, "cotangent")
            if seed.shape != moved.shape:
                raise InputError(f"cotangent has shape {seed.shape}, but the moved points {moved.shape}.")
            seed = kernel_ready(seed, moved.dtype, namespace(moved)).reshape(flow.moved.shape)
            found = flow.pullback(seed, points=True, geometry=geometry)
            d_params, d_geometry = self._summed_over_batch(found)
            d_points = _total(found.points) if shared else found.points
            return (d_params, d_points, d_geometry) if geometry else (d_params, d_points)

        return moved, pullback

    def jacobian(self, points: ArrayLike) -> Array:
        """`(n, ndim, ndim)`: entry `[k, i, j]` is the derivative of output i by input j at point k."""
        flow, batched, _ = self._flow(points, record=True)
        return flow.jacobians() if batched else flow.jacobians()[0]

    def jacobian_map(self, grid: Grid | None = None) -> Image:
        """The Jacobian determinant on `grid` (default: the source's): above 1 where the warp expands."""
        grid = grid or self.source
        if grid is None or self.batch is not None:
            raise InputError("A Jacobian map needs a single warp and a grid. Pass grid=.")
        if not isinstance(grid, Grid) or grid.ndim != self.ndim:
            raise InputError(f"grid must be a {self.ndim}-dimensional Grid, but is {grid!r}.")
        xp = namespace(*self.arrays)
        dtype = np.result_type(checks.float_type(*self.arrays), grid.precision)
        volumes = xp.empty(grid.shape, dtype)
        for own, slab in grid.slabs(2 * _POINTS_AT_ONCE):
            volumes[own] = self.carry_volumes(slab.points(dtype, xp)[None])[1].reshape(slab.shape)
        return Image(volumes, grid)

    def apply(
        self,
        data: Any,
        onto: Grid | None = None,
        interpolation: str | None = None,
        outside: str | float = "auto",
    ) -> Any:
        """Move data the way points move. For an image, that is image ∘ warp⁻¹.

        Args:
            data: An `Image`, a `Shape` or a bare array. A batch of warps gives a list, or stacks arrays.
            onto: The grid of the result. Default: the warp's destination, or else the image's own.
            interpolation: "linear", "cubic", "nearest", or "labels", which never invents a value.
                Default: a label map keeps its labels and its type, and any other image is read linearly.
            outside: The value beyond the image, or "edge" to repeat its border. "auto" is the image's
                background, or "edge" if it shows none.
        """
        checks.one_of("linear" if interpolation is None else interpolation, INTERPOLATIONS, "interpolation")
        thing = as_data(data, "data", self.source)
        if thing.ndim != self.ndim:
            raise InputError(f"data is {thing.ndim}-dimensional, but the warp is {self.ndim}-dimensional.")
        if isinstance(thing, Shape):
            shapes = self._moved_shapes(thing)
            return shapes[0] if self.batch is None else shapes
        grid = onto or self.destination or thing.grid
        if not isinstance(grid, Grid) or grid.ndim != self.ndim:
            raise InputError(f"onto must be a {self.ndim}-dimensional Grid, but is {onto!r}.")
        values = self._moved_values(thing, grid, interpolation or interpolation_for(thing), outside)
        moved = values[:, 0] if thing is not data else [thing.with_moved(row, grid) for row in values]
        return moved[0] if self.batch is None else moved

    def _moved_values(self, image: Image, grid: Grid, interpolation: str, outside: str | float) -> Array:
        """`(batch or 1, channels, *grid.shape)`, laid out in memory as they are read."""
        xp, inverse, values = namespace(image.array, *self.arrays), self.inverse, None
        exact = image.array.dtype == np.float64 and checks.float_type(*self.arrays) == np.float64
        given, grid = image.grid.seen_from(self.source), grid.seen_from(self.destination)
        dtype = np.result_type(np.float64 if exact else np.float32, grid.precision, given.precision)
        read = resampler(xp.asarray(image.channels_first)[None], given, dtype, interpolation, outside)
        size = max(_POINTS_AT_ONCE, self.setup_points) if xp is np else grid.size
        for own, slab in grid.slabs(size):
            found = read(inverse.carry(slab, dtype, xp).moved)
            found = found.reshape(*found.shape[:2], *slab.shape)
            if slab is grid:
                return found
            if values is None:
                values = np.empty_like(found, shape=(*found.shape[:2], *grid.shape))
            values[:, :, own] = found
        return values

    def _moved_shapes(self, shape: Shape) -> list[Shape]:
        present = shape.present
        points = np.full((self.batch or 1, *shape.points.shape), np.nan, shape.points.dtype)
        points[:, present] = to_host(self(shape.points[present]))
        if not shape.has_normals:
            return [shape.moved(row) for row in points]
        jacobians = np.tile(np.eye(self.ndim), (*points.shape[:2], 1, 1))
        jacobians[:, present] = to_host(self.jacobian(shape.points[present]))
        return [shape.moved(*row) for row in zip(points, jacobians, strict=True)]

    def _flow(self, points: ArrayLike, record: bool = False) -> tuple[Flow, bool, bool]:
        """The flow of users' points; whether the result has a batch axis; whether the points lack one."""
        array = checked_points(points, self.ndim)
        shared, arrays = array.ndim == 2, (array, *self.arrays)
        batch = self.batch if shared else common_batch(self.batch, len(array))
        xp, dtype = namespace(*arrays), checks.float_type(*arrays)
        rows = kernel_ready(array[None] if shared else array, dtype, xp)
        return self.carry(rows, dtype, xp, record), batch is not None, shared

    def _summed_over_batch(self, gradients: Gradients) -> tuple[Any, Any]:
        """The gradients for parameters and geometry, in the shapes of those."""
        d_params, _, d_geometry = gradients
        if d_params is not None and self.batch is None:
            d_params = _total(d_params)
        return d_params, None if d_geometry is None else _total(d_geometry)


def _total(rows: Array) -> Array:
    return rows[0] if len(rows) == 1 else rows.sum(axis=0)


class Exponential(Warp, kind="exponential"):
    """The flow of a space's parameters up to `time`, or its inverse."""

    def __init__(
        self,
        space: Space,
        params: ArrayLike,
        time: float = 1.0,
        inverted: bool = False,
        source: Grid | None = None,
        destination: Grid | None = None,
    ) -> None:
        given = checked_params(params, space.shape)
        self.space, self.ndim, self.setup_points = space, space.ndim, space.setup_points
        self.params = given.astype(checks.float_type(given), order="C")
        self.batch = None if given.shape == space.shape else len(given)
        self.time, self.inverted = checks.number(time, "time"), inverted
        self.source, self.destination = source, destination

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.params,)

    def carry(self, points: Array | Grid, dtype: np.dtype, xp: Any, record: bool = False) -> Flow:
        rows = self._rows(points, dtype, xp)
        return self.space.flow(rows, points, time=self.time, inverse=self.inverted, record=record)

    def carry_volumes(self, points: Array) -> tuple[Array, Array]:
        rows = self._rows(points, points.dtype, namespace(points))
        return self.space.flow_volumes(rows, points, self.time, self.inverted)

    def _rows(self, points: Array | Grid, dtype: np.dtype, xp: Any) -> Array:
        rows = kernel_ready(self.params[None] if self.batch is None else self.params, dtype, xp)
        return rows if isinstance(points, Grid) else common_rows(rows, points)

    def _inversion(self) -> dict[str, Any]:
        return {"inverted": not self.inverted}

    def at(self, time: float) -> Self:
        return self._changed(time=self.time * checks.number(time, "time"))

    def state(self) -> dict[str, Any]:
        keys = ("space", "params", "time", "inverted", "source", "destination")
        return {key: getattr(self, key) for key in keys}

    def __repr__(self) -> str:
        return (
            f"Exponential({self.space!r}, time={self.time:g}, inverted={self.inverted}, batch={self.batch})"
        )


class Composition(Warp, kind="composition"):
    """`parts[0] @ parts[1] @ ...`: the last part acts first."""

    def __init__(
        self, parts: tuple[Warp, ...], source: Grid | None = None, destination: Grid | None = None
    ) -> None:
        if len({part.ndim for part in parts}) != 1:
            raise InputError(f"Warps in {[part.ndim for part in parts]} dimensions cannot be composed.")
        self.parts, self.ndim = parts, parts[0].ndim
        self.setup_points = max(part.setup_points for part in parts)
        self.batch = common_batch(*(part.batch for part in parts))
        self.source, self.destination = source, destination

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple([array for part in self.parts for array in part.arrays])

    def carry(self, points: Array | Grid, dtype: np.dtype, xp: Any, record: bool = False) -> Flow:
        pullbacks = []
        for position, part in enumerate(reversed(self.parts), start=1):
            may_stay_regular = isinstance(points, Grid) and not record and position < len(self.parts)
            if may_stay_regular and (grid := part.carry_grid(points)):
                points = grid
                continue
            points, part_pullback = part.carry(points, dtype, xp, record)
            pullbacks.append(part_pullback)

        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            found = []
            for part_pullback in reversed(pullbacks):
                found.append(part_pullback(cotangent, params=params, points=True, geometry=geometry))
                cotangent = found[-1].points
            return Gradients(tuple(g.params for g in found), cotangent, tuple(g.geometry for g in found))

        return Flow(points, pullback)

    def carry_volumes(self, points: Array) -> tuple[Array, Array]:
        product: Any = 1
        for part in reversed(self.parts):
            points, volumes = part.carry_volumes(points)
            product = product * volumes
        return points, product

    def _inversion(self) -> dict[str, Any]:
        return {"parts": tuple([part.inverse for part in reversed(self.parts)])}

    def _summed_over_batch(self, gradients: Gradients) -> tuple[Any, Any]:
        each = zip(self.parts, gradients.params, gradients.geometry, strict=True)
        d_params, d_geometry = zip(
            *(w._summed_over_batch(Gradients(p, None, g)) for w, p, g in each), strict=True
        )
        return d_params, d_geometry

    def state(self) -> dict[str, Any]:
        return {"parts": self.parts, "source": self.source, "destination": self.destination}

    def __repr__(self) -> str:
        return " @ ".join(repr(part) for part in self.parts)
