"""A regressor whose prediction only rises, or only falls."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from diffeo.sklearn.errors import as_input_errors
from diffeo.tasks.curves import fit_monotone


class MonotoneRegressor(RegressorMixin, BaseEstimator):
    """A smooth monotone function of one feature. With several, of the best linear combination of them.

    The arguments are those of `diffeo.fit_monotone`. With several features the combination is by least
    squares, so the curve rises along it, whatever `increasing` says.

    Attributes:
        coef_: The prediction is `curve_(X @ coef_)`.
        curve_: The `MonotoneCurve`, with its `inverse` and `derivative`.
    """

    def __init__(
        self,
        loss: str = "ssd",
        increasing: bool | str = "auto",
        smoothness: float | str = "auto",
        cells: int = 64,
    ) -> None:
        self.loss, self.increasing, self.smoothness, self.cells = loss, increasing, smoothness, cells

    def fit(self, X: Any, y: Any) -> Self:
        with as_input_errors():
            rows, targets = validate_data(self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2)
        options, coef = self.get_params(), np.ones(1)
        if rows.shape[1] > 1:
            coef = np.linalg.lstsq(rows - rows.mean(axis=0), targets - targets.mean())[0]
            coef, options["increasing"] = coef if coef.any() else rows.std(axis=0), True
        self.curve_, self.coef_ = fit_monotone(rows @ coef, targets, **options), coef
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with as_input_errors():
            rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self.curve_(rows @ self.coef_)
