"""What every loss provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from diffeo.data.coerce import Data
from diffeo.data.storable import Storable
from diffeo.kernels.devices import Array

# From a batch of predictions to their `(batch,)` float64 mismatches, and the gradient for the predictions.
Comparison: TypeAlias = Callable[[Array], tuple[Array, Array]]


class Loss(Storable, ABC):
    """A mismatch that is a sum over the data, like SSD. The data term is loss / (2 · noise variance)."""

    compares: ClassVar[type]  # Image or Shape.

    @abstractmethod
    def bind(
        self, moving: Any, fixed: Sequence[Any], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        """Prepare to compare warped copies of `moving` with each of `fixed`, on the device of `xp`.

        For images, `fixed` share a grid, predictions are `(batch, channels, *grid.shape)`, and `weights`
        is `(batch or 1, *grid.shape)`. For shapes, predictions are `(batch, n, ndim)` positions of the
        points of `moving`, and `weights` is None. Missing (NaN) values of `fixed` are left out.
        A single `fixed` is shared by every prediction. A row's result never depends on the rest of its batch.
        """

    @abstractmethod
    def noise_variance(self, data: Sequence[Any]) -> float:
        """A default that scales with the units of `data`, so that changing them changes nothing."""

    def scaled_to(self, data: Sequence[Data]) -> "Loss":
        """The same loss, with any setting that was left open (a width, say) chosen from `data`."""
        return self

    def blurred(self, factor: float) -> "Loss":
        """The same loss for a coarse level, seeing only details `factor` times larger."""
        return self
