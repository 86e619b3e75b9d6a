"""What the stages of an atlas pass between them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.storable import Storable
from diffeo.progress import Listener
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort
from diffeo.tasks.atlas.levels import Level
from diffeo.tasks.journal import Journal

SETTLED = 0.02  # A fit has converged when a round, or five iterations, gain less than this share.


@dataclass(frozen=True)
class Model(Storable, kind="atlas-model"):
    """An atlas in the making, with each subject's loss and the objective's values so far."""

    template: Data
    space: Space
    params: np.ndarray
    noise_variance: float
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    history: tuple[float, ...] = ()
    converged: bool = False


class Free(NamedTuple):
    """Which blocks may change."""

    params: bool = True
    geometry: bool = False
    template: bool = False


@dataclass(frozen=True)
class Study:
    """What stays the same while a model is fitted at one level of detail."""

    level: Level
    free: Free
    template_width: float | None
    value_range: tuple[float, float] | None  # Within which an image template is held.
    journal: Journal
    progress: Listener
    slack: float = 1.0  # How many times less than usual the loss weighs.

    @property
    def cohort(self) -> Cohort:
        return self.level.subjects.cohort

    def weight(self, model: Model) -> float:
        return self.level.weight(self.slack * model.noise_variance)
