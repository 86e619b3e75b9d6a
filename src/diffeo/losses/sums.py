"""Several losses at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.errors import InputError
from diffeo.kernels.devices import Array
from diffeo.losses.loss import Comparison, Loss


@dataclass(frozen=True)
class WeightedSum(Loss, kind="weighted_sum"):
    """Σ weight · loss / (that loss's noise variance), so that the weights have no units.

    Args:
        terms: Pairs of a loss and its weight. Given both an image and a shape, each takes its own losses.
        variances: Each term's noise variance. Default: from the data.
    """

    terms: tuple[tuple[Loss, float], ...]
    variances: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not self.terms or not all(isinstance(loss, Loss) for loss, _ in self.terms):
            raise InputError("A weighted sum takes one or more pairs of a Loss and its weight.")
        terms = tuple((loss, checks.positive(weight, "A loss's weight")) for loss, weight in self.terms)
        object.__setattr__(self, "terms", terms)

    @property
    def compares(self) -> Any:  # type: ignore[override]
        return tuple(loss.compares for loss, _ in self.terms)

    def part_for(self, item: Data) -> "WeightedSum":
        """The terms that compare data like `item`."""
        kept = [k for k, (loss, _) in enumerate(self.terms) if isinstance(item, loss.compares)]
        variances = self.variances and tuple(self.variances[k] for k in kept)
        return WeightedSum(tuple(self.terms[k] for k in kept), variances)

    def bind(
        self, moving: Any, fixed: Sequence[Any], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        variances = self.variances or [loss.noise_variance([moving]) for loss, _ in self.terms]
        terms = [
            (loss.bind(moving, fixed, weights, dtype, xp), weight / variance)
            for (loss, weight), variance in zip(self.terms, variances, strict=True)
        ]

        def compare(predicted: Array) -> tuple[Array, Array]:
            total = total_gradient = None
            for term, factor in terms:
                values, gradient = term(predicted)
                gradient *= factor
                if total is None:
                    total, total_gradient = factor * values, gradient
                else:
                    total += factor * values
                    total_gradient += gradient
            return total, total_gradient

        return compare

    def noise_variance(self, data: Sequence[Any]) -> float:
        return 1.0

    def scaled_to(self, data: Sequence[Data]) -> "WeightedSum":
        terms, variances = [], []
        for loss, weight in self.terms:
            own = [item for item in data if isinstance(item, loss.compares)]
            terms.append((loss.scaled_to(own), weight))
            variances.append(terms[-1][0].noise_variance(own))
        return WeightedSum(tuple(terms), self.variances or tuple(variances))

    def blurred(self, factor: float) -> "WeightedSum":
        return WeightedSum(
            tuple((loss.blurred(factor), weight) for loss, weight in self.terms), self.variances
        )
