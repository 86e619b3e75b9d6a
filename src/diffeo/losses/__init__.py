"""The mismatch of two data objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.losses.correlation import Correlation, LocalCorrelation
from diffeo.losses.differences import SSD, Robust
from diffeo.losses.information import MutualInformation
from diffeo.losses.landmarks import Landmarks
from diffeo.losses.loss import Loss
from diffeo.losses.sums import WeightedSum
from diffeo.losses.varifold import Current, Varifold

__all__ = [
    "NAMES",
    "SSD",
    "Correlation",
    "Current",
    "Landmarks",
    "LocalCorrelation",
    "Loss",
    "MutualInformation",
    "Robust",
    "Varifold",
    "WeightedSum",
    "as_loss",
]

_NAMED: dict[str, Loss] = {
    "ssd": SSD(),
    "robust": Robust(),
    "correlation": Correlation(),
    "ncc": LocalCorrelation(),
    "lncc": LocalCorrelation(),
    "mi": MutualInformation(),
    "landmarks": Landmarks(),
    "varifold": Varifold(),
    "current": Current(),
}
_FOR_SHAPES: dict[str, Loss] = {"ssd": Landmarks(), "robust": Landmarks(robust=True)}
NAMES = tuple(_NAMED)


def as_loss(loss: Any, data: Sequence[Data] = ()) -> Loss:
    """A `Loss`, from itself, its name, a list of those to add up, or a dict from those to their weights.

    If all of `data` are shapes, "ssd" and "robust" compare landmarks.
    """
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, Mapping):
        return WeightedSum(tuple((as_loss(term, data), weight) for term, weight in loss.items()))
    if isinstance(loss, list | tuple):
        return WeightedSum(tuple((as_loss(term, data), 1.0) for term in loss))
    name = checks.one_of(loss, NAMES, "loss")
    only_shapes = len(data) > 0 and all(isinstance(item, Shape) for item in data)
    return (_NAMED | _FOR_SHAPES if only_shapes else _NAMED)[name]
