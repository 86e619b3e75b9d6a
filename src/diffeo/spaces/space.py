"""What every space of warps provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.spaces.batches import batch_size, checked_params, checked_points, common_rows

if TYPE_CHECKING:
    from diffeo.spaces.warp import Exponential

_LARGEST_KEPT_GRID = 2**20


class Gradients(NamedTuple):
    """One row for each member of the batch, even for shared points. What was not asked for may be None."""

    params: Array = None
    points: Array = None
    geometry: Array = None


class Pullback(Protocol):
    def __call__(
        self, cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
    ) -> Gradients: ...


class Flow(NamedTuple):
    """`(batch, n, ndim)` moved points, and their reverse-mode derivative, which may be called often."""

    moved: Array
    pullback: Pullback

    def jacobians(self) -> Array:
        """`(batch, n, ndim, ndim)`, a row for each reverse pass."""
        xp, ndim = namespace(self.moved), self.moved.shape[2]
        found = xp.empty((*self.moved.shape, ndim), self.moved.dtype)
        for axis in range(ndim):
            seed = xp.zeros(self.moved.shape, self.moved.dtype)
            seed[..., axis] = 1
            found[:, :, axis] = self.pullback(seed, params=False, points=True).points
        return found

    def volumes(self) -> tuple[Array, Array]:
        """The moved points, and the `(batch, n)` determinants of their Jacobians."""
        return self.moved, _determinants(self.jacobians(), tuple(range(self.moved.shape[2])))


def _determinants(matrices: Array, columns: tuple[int, ...]) -> Array:
    """Of the last rows and these columns. Up to 3 by 3, cofactors are many times quicker than LAPACK."""
    row = matrices[..., -len(columns), :]
    if len(columns) == 1:
        return row[..., columns[0]]
    minors = (_determinants(matrices, columns[:k] + columns[k + 1 :]) for k in range(len(columns)))
    return sum((-1) ** k * row[..., columns[k]] * minor for k, minor in enumerate(minors))


class Space(Storable, ABC):
    """A family of warps, each the exponential of a parameter array. Spaces are immutable.

    `exp`, `velocity`, `project`, `condition`, `energy` and `sample` check their input and take an optional
    batch axis. The other methods serve tasks and front ends, and trust theirs: contiguous, finite arrays of
    one float type on one device, parameters as `(batch, *shape)`, points as `(batch or 1, n, ndim)`.
    A row's result never depends on the rest of its batch.
    """

    ndim: int
    shape: tuple[int, ...]
    tolerance: float
    bounds: np.ndarray  # (ndim, 2): the box in which the warps do their work.
    scale: float  # The size of the smallest detail, in world units: a kernel's width or a cell's side.
    setup_points = math.inf  # How many points repay the work that a flow does once. Fewer suit the caches.

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    def exp(self, params: ArrayLike) -> "Exponential":
        """The warp that `params` generate."""
        return _exponential_class()(self, params)

    def velocity(self, params: ArrayLike, points: ArrayLike) -> Array:
        """The initial velocity field of `params` at `(n, ndim)` points."""
        params, points = checked_params(params, self.shape), checked_points(points, self.ndim)
        batch = batch_size((params, len(self.shape)), (points, 2))
        xp, dtype = namespace(params, points), checks.float_type(params, points)
        where = kernel_ready(points if points.ndim == 3 else points[None], dtype, xp)
        rows = kernel_ready(params, dtype, xp).reshape(-1, *self.shape)
        velocities = self.field(common_rows(rows, where), where)
        return velocities[0] if batch is None else velocities

    def energy(self, params: ArrayLike) -> Array:
        """The prior's quadratic form pᵀQp. The prior is proportional to exp(-energy)."""
        params = checked_params(params, self.shape)
        xp = namespace(params)
        rows = kernel_ready(params, checks.float_type(params), xp).reshape(-1, *self.shape)
        energies = (rows * self.precision(rows)).reshape(len(rows), -1).sum(axis=1, dtype=np.float64)
        return energies[0] if params.shape == self.shape else energies

    def sample(self, n: int, rng: int | np.random.Generator = 0) -> np.ndarray:
        """`(n, *shape)` draws from the prior."""
        return self.draw(checks.count(n, "n"), checks.generator(rng))

    def project(self, points: ArrayLike, velocities: ArrayLike) -> Array:
        """The parameters whose field is nearest to `velocities` at `points`, by least squares."""
        return self._fit_each(points, velocities, None)

    def condition(self, points: ArrayLike, velocities: ArrayLike, noise_variance: float = 0.0) -> Array:
        """The prior's mean, given that the field has `velocities` at `points`, up to Gaussian noise."""
        if checks.number(noise_variance, "noise_variance") < 0:
            raise InputError(f"noise_variance must not be negative, but is {noise_variance}.")
        return self._fit_each(points, velocities, noise_variance)

    def _fit_each(self, points: ArrayLike, velocities: ArrayLike, noise_variance: float | None) -> Array:
        where, wanted = checked_points(points, self.ndim), checked_points(velocities, self.ndim, "velocities")
        if where.shape[-2] != wanted.shape[-2]:
            raise InputError(f"There are {wanted.shape[-2]} velocities for {where.shape[-2]} points.")
        batch = batch_size((where, 2), (wanted, 2))
        xp, dtype = namespace(where, wanted), checks.float_type(where, wanted)
        where = kernel_ready(to_host(where), dtype)
        wanted = kernel_ready(np.broadcast_to(to_host(wanted), (batch or 1, *where.shape[-2:])), dtype)
        problems = [(where, wanted)] if where.ndim == 2 else zip(where, wanted[:, None], strict=True)
        params = np.concatenate([self.fit(*problem, noise_variance) for problem in problems])
        return kernel_ready(params[0] if batch is None else params, dtype, xp)

    @abstractmethod
    def fit(self, points: np.ndarray, velocities: np.ndarray, noise_variance: float | None) -> np.ndarray:
        """`condition` on the host, or `project` without a variance, for a batch that shares its points."""

    @classmethod
    @abstractmethod
    def for_data(cls, data: Sequence[Data], scale: float) -> Self:
        """The space, with details of size `scale`, that tasks use to warp `data` when given only a name."""

    @abstractmethod
    def steps(self, params: Array, time: float = 1.0) -> np.ndarray:
        """`(batch,)` step counts that hold the tolerance. Raises `LimitError` past `limits.STEPS`."""

    @abstractmethod
    def flow(
        self,
        params: Array,
        points: Array | Grid,
        *,
        time: float = 1.0,
        inverse: bool = False,
        steps: np.ndarray | None = None,
        record: bool = False,
    ) -> Flow:
        """Carry points from time 0 to `time`, or back if `inverse`.

        A `Grid` stands for its points, and lets the space exploit their regularity; it has no gradient.
        `steps` freezes the step counts. `record` says that the pullback will be called, so work may be kept.
        """

    def flow_volumes(self, params: Array, points: Array, time: float, inverse: bool) -> tuple[Array, Array]:
        """`Flow.volumes`, to which a space may know a shorter way."""
        return self.flow(params, points, time=time, inverse=inverse, record=True).volumes()

    @abstractmethod
    def field(self, params: Array, points: Array) -> Array:
        """`(batch, n, ndim)` initial velocities, which are linear in `params`."""

    @abstractmethod
    def field_adjoint(self, forces: Array, points: Array) -> Array:
        """The transpose of `field`: from `(batch, n, ndim)` to `(batch, *shape)`."""

    @abstractmethod
    def precision(self, params: Array) -> Array:
        """Qp, for the energy pᵀQp."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`sample`, after its checks."""

    @abstractmethod
    def preconditioner(self) -> Callable[[Array], Array]:
        """A cheap symmetric positive map that turns gradients of a data term into good search directions."""

    def metric(self, params: Array) -> Array:
        """Gp, for the inner product pᵀGq in which statistics measure warps."""
        return self.precision(params)

    def draft(self) -> Self:
        """The same parameters with the cheaper, looser integration that is enough while optimising."""
        return self

    def refine(self, params: ArrayLike) -> tuple[Self, Array]:
        """The space with details half the size, and the same field in it."""
        raise InputError(f"{type(self).__name__} has no finer space.")

    def refine_over(self, data: Sequence[Data], params: Array, error: float = 0.0) -> tuple[Self, Array]:
        """`refine`, but points that can move are laid afresh, so that they follow `data` closely.

        Their field may be off by `error` times the finer scale. An exact fit has large momenta that cancel
        at first, and then send the points astray.
        """
        if self.geometry is None:
            return self.refine(params)
        finer = self.for_data(data, self.scale / 2)
        nodes = kernel_ready(finer.geometry, params.dtype, namespace(params))
        velocities = self.velocity(params, nodes)
        if error:
            return finer, finer.condition(nodes, velocities, (error * finer.scale) ** 2)
        return finer, finer.project(nodes, velocities)

    @property
    def geometry(self) -> np.ndarray | None:
        """The part of the space that can be learned, in world units, if there is one."""
        return None

    def with_geometry(self, geometry: Array) -> Self:
        raise InputError(f"{type(self).__name__} has no points to move.")

    def energy_geometry_gradient(self, params: Array) -> Array:
        """`(batch, *geometry.shape)`: the derivative of each row's energy."""
        raise InputError(f"{type(self).__name__} has no points to move.")

    @property
    def groups(self) -> int | None:
        """How many groups of parameters can be dropped. Group k is `params[k]`."""
        return None

    def keep(self, mask: np.ndarray) -> Self:
        """The space of the groups that `mask` selects, whose parameters are `params[mask]`."""
        raise InputError(f"{type(self).__name__} has no groups of parameters to drop.")


@cache
def _exponential_class() -> "type[Exponential]":
    """Warps import this module, and an import statement in `exp` would slow every small call."""
    from diffeo.spaces.warp import Exponential

    return Exponential


def flow_points(points: Array | Grid, params: Array) -> Any:
    """`(batch or 1, n, ndim)` points, not to be changed, for a `flow` that gains nothing from a grid."""
    if not isinstance(points, Grid):
        return points
    samples = _kept_samples if points.size <= _LARGEST_KEPT_GRID else _samples
    return samples(points, params.dtype, namespace(params))


def _samples(grid: Grid, dtype: np.dtype, xp: Any) -> Array:
    return grid.points(dtype, xp)[None]


_kept_samples = lru_cache(maxsize=4)(_samples)  # Optimisers flow the same grid again and again.
