"""The spaces on the way from coarse to fine, and how warps pass from one to the next."""

from typing import Any, NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.levels import Levels
from diffeo.tasks.matching.stiffness import stiffness

_HANDING_ERROR = 0.15  # As a share of the scale. An exact fit has large momenta that cancel.


def handed_to(sparse: Space, space: Space, params: np.ndarray, nodes: Any) -> np.ndarray:
    """Parameters in `sparse` whose fields are near to those of `params` at `nodes`."""
    nodes = np.asarray(nodes, params.dtype)
    return fitted_to(sparse, nodes, space.velocity(params, nodes))


def fitted_to(space: Space, nodes: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    return space.condition(nodes, velocities, (_HANDING_ERROR * space.scale) ** 2)


class Ladder(NamedTuple):
    """Ever finer spaces, down to `last`. That is `dense`, or a part of it.

    Without `dense`, `last` serves all levels.
    """

    levels: Levels
    last: Space
    dense: Space | None

    def first(self) -> Space:
        levels = self.levels
        if self.dense is None or levels.coarsenings[0] == 1:
            return self.last
        return self.dense.for_data([levels.template], levels.scale * levels.coarsenings[0])

    def down_to(self, coarsening: int, space: Space, params: np.ndarray, template: Data) -> tuple[Space, Any]:
        """The space for that level, and in it the warps of the level before. Points follow a shape."""
        if self.dense is None or coarsening == self.levels.coarsenings[0]:
            return space, params
        if coarsening == 1 and self.last is not self.dense:
            return self.last, handed_to(self.last, space, params, self.dense.geometry)
        return space.refine_over([self.levels.template if isinstance(template, Image) else template], params)

    def slack(self, coarsening: int, space: Space) -> float:
        """How much less an image must weigh for a warp of that level to be held as firmly as the finest."""
        template = self.levels.template
        if self.dense is None or coarsening == 1 or not isinstance(template, Image) or template.ndim == 1:
            return 1.0
        return stiffness(self.dense, template.grid.precision) / stiffness(space, template.grid.precision)
