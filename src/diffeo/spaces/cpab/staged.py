"""Fields that are piecewise constant in time."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo import limits
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.batches import checked_params
from diffeo.spaces.cpab.space import CPAB
from diffeo.spaces.space import Flow, Gradients, Space


class StagedCPAB(Space, kind="staged_cpab"):
    """`stages` fields of one CPAB space, each of which acts for an equal share of the time from 0 to 1.

    The parameters are `(stages, space.dim)`. The first field also acts before time 0, and the last after 1.
    The energy is the mean of the stages' energies, so equal stages are the stationary field in every respect.
    """

    def __init__(self, space: CPAB, stages: int) -> None:
        if not isinstance(space, CPAB):
            raise InputError(f"space must be a CPAB space, but is {space!r}.")
        self.space, self.stages = space, checks.count(stages, "stages")
        limits.STEPS.check(self.stages, "stages")
        self.ndim, self.shape, self.tolerance = space.ndim, (self.stages, space.dim), space.tolerance
        self.bounds, self.scale, self.tessellation = space.bounds, space.scale, space.tessellation
        self.setup_points = space.setup_points

    @classmethod
    def for_data(cls, data: Sequence[Data], scale: float) -> Self:
        return cls(CPAB.for_data(data, scale), 2)

    def state(self) -> dict[str, Any]:
        return {"space": self.space, "stages": self.stages}

    def __repr__(self) -> str:
        return f"StagedCPAB({self.space!r}, stages={self.stages})"

    def _durations(self, time: float) -> list[tuple[int, float]]:
        """The stages that act between 0 and `time`, and for how long."""
        starts = [
            0.0,
            *(stage / self.stages for stage in range(1, self.stages) if stage / self.stages < time),
        ]
        return list(enumerate(np.diff([*starts, time]).tolist()))

    def steps(self, params: Array, time: float = 1.0) -> np.ndarray:
        return np.max(
            [self.space.steps(_stage(params, k), span) for k, span in self._durations(time)], axis=0
        )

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
        xp, shape, pullbacks = namespace(params), params.shape, []
        steps = self.steps(params, time) if steps is None else steps
        for k, span in self._durations(time)[:: -1 if inverse else 1]:
            points, back = self.space.flow(
                _stage(params, k), points, time=span, inverse=inverse, steps=steps, record=record
            )
            pullbacks.append((k, back))

        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            d_params = xp.zeros(shape, cotangent.dtype) if params else None
            for k, back in reversed(pullbacks):
                d_stage, cotangent, _ = back(cotangent, params=params, points=True)
                if d_params is not None:
                    d_params[:, k] = d_stage
            return Gradients(d_params, cotangent)

        return Flow(points, pullback)

    def field(self, params: Array, points: Array) -> Array:
        return self.space.field(_stage(params, 0), points)

    def field_adjoint(self, forces: Array, points: Array) -> Array:
        found = namespace(forces).zeros((len(forces), *self.shape), forces.dtype)
        found[:, 0] = self.space.field_adjoint(forces, points)
        return found

    def fit(self, points: np.ndarray, velocities: np.ndarray, noise_variance: float | None) -> np.ndarray:
        """The same field in every stage."""
        return np.repeat(self.space.fit(points, velocities, noise_variance)[:, None], self.stages, axis=1)

    def _each(self, function: Callable[[Array], Array], params: Array) -> Array:
        return function(params.reshape(-1, self.space.dim)).reshape(*params.shape[:-1], -1)

    def precision(self, params: Array) -> Array:
        return self._each(self.space.precision, params) / self.stages

    def metric(self, params: Array) -> Array:
        return self._each(self.space.metric, params) / self.stages

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.space.draw(n * self.stages, rng).reshape(n, *self.shape) * np.sqrt(self.stages)

    def preconditioner(self) -> Callable[[Array], Array]:
        smooth = self.space.preconditioner()
        return lambda gradient: self._each(smooth, gradient)

    def draft(self) -> Self:
        return self.replace(space=self.space.draft())

    def refine(self, params: ArrayLike) -> tuple[Self, Array]:
        given = checked_params(params, self.shape)
        finer, rows = self.space.refine(given.reshape(-1, self.space.dim))
        return self.replace(space=finer), rows.reshape(*given.shape[:-1], -1)


def _stage(params: Array, stage: int) -> Array:
    return namespace(params).ascontiguousarray(params[:, stage])
