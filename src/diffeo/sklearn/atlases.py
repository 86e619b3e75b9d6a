"""A classifier and a transformer, for signals and images as the rows of an array."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.sklearn.errors import as_input_errors
from diffeo.tasks.atlas import build_atlas
from diffeo.tasks.classification import fit_classifier

_ARRAYS = {"allow_nd": True, "ensure_all_finite": "allow-nan", "dtype": (np.float64, np.float32)}


class _OnImages(BaseEstimator):
    image_shape: tuple[int, ...] | None
    channel_axis: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _new_images(self, X: Any) -> list[Image]:
        check_is_fitted(self)
        with as_input_errors():
            rows = validate_data(self, X, reset=False, **_ARRAYS)
        if rows.shape[1:] != self.input_shape_:
            raise InputError(
                f"The examples in X have shape {rows.shape[1:]}, but fit saw {self.input_shape_}."
            )
        return self._images(rows)

    def _images(self, rows: np.ndarray) -> list[Image]:
        if self.image_shape is not None:
            if math.prod(self.image_shape) != rows[0].size:
                raise InputError(
                    f"image_shape is {self.image_shape}, but each row of X has {rows[0].size} values."
                )
            rows = rows.reshape(len(rows), *self.image_shape)
        if (empty := np.isnan(rows).reshape(len(rows), -1).all(axis=1)).any():
            raise InputError(f"Row {empty.argmax()} of X holds only NaN. Leave it out.")
        return [_without_padding(Image(row, channel_axis=self.channel_axis)) for row in rows]


class NearestAtlas(ClassifierMixin, _OnImages):
    """Builds one atlas for each class, and gives an example the class whose atlas explains it best.

    X is `(n, length)` signals, `(n, rows, columns)` pictures, or volumes. NaN marks a gap, and a signal that
    ends in NaN is a shorter one.

    Args:
        space: "cpab", "lddmm", or a `Space`.
        scale: The cell side or kernel width, in samples. Default: from the size of the data.
        noise_variance: More gives stiffer warps. Default: chosen by cross-validation on the training data.
        image_shape: The shape of each example, if X has them flattened.
        channel_axis: The axis of each example that holds channels.

    Attributes:
        atlases_: One `Atlas` for each of `classes_`, or none if nothing can be warped in one of them.
    """

    def __init__(
        self,
        space: Any = "cpab",
        scale: float | None = None,
        noise_variance: float | None = None,
        image_shape: tuple[int, ...] | None = None,
        channel_axis: int | None = None,
    ) -> None:
        self.space, self.scale, self.noise_variance = space, scale, noise_variance
        self.image_shape, self.channel_axis = image_shape, channel_axis

    def fit(self, X: Any, y: Any) -> Self:
        with as_input_errors():
            rows, targets = validate_data(self, X, y, **_ARRAYS)
            check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        self.classifier_ = fit_classifier(
            self._images(rows), labels, self.space, self.scale, self.noise_variance
        )
        self.classes_, self.atlases_, self.input_shape_ = classes, self.classifier_.atlases, rows.shape[1:]
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        images = self._new_images(X)
        # Held above underflow, so that it stays the logarithm of `predict_proba`.
        return log_softmax(-self.classifier_.distances(images), axis=1).clip(min=-700)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]


class AtlasFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _OnImages):
    """Builds one atlas, and describes each example by the parameters of its warp from the template.

    Args:
        n_components: Give the scores on this many principal modes, in place of the parameters.
        space, scale, noise_variance, sparsity, max_points, align: As for `diffeo.build_atlas`.
        image_shape, channel_axis: As for `NearestAtlas`, which also describes X.

    Attributes:
        atlas_: The `Atlas`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        space: Any = "auto",
        scale: float | None = None,
        noise_variance: float | None = None,
        sparsity: str | float = "auto",
        max_points: int | None = None,
        align: str = "auto",
        image_shape: tuple[int, ...] | None = None,
        channel_axis: int | None = None,
    ) -> None:
        self.n_components, self.space, self.scale = n_components, space, scale
        self.noise_variance = noise_variance
        self.sparsity, self.max_points, self.align = sparsity, max_points, align
        self.image_shape, self.channel_axis = image_shape, channel_axis

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.n_components is not None:
            checks.count(self.n_components, "n_components")
        with as_input_errors():
            rows = validate_data(self, X, ensure_min_samples=2, ensure_min_features=2, **_ARRAYS)
        options = {
            key: getattr(self, key) for key in ("scale", "noise_variance", "sparsity", "max_points", "align")
        }
        self.atlas_ = build_atlas(self._images(rows), self.space, **options)
        self.input_shape_, self._n_features_out = rows.shape[1:], self.n_components or self.atlas_.space.dim
        return self

    def transform(self, X: Any) -> np.ndarray:
        """`(n, features)`. Modes beyond those that the training data span score 0."""
        images = self._new_images(X)
        params = self.atlas_.encode(images)
        if self.n_components is None:
            return params.reshape(len(params), -1).astype(np.float64)
        scores = self.atlas_.modes.transform(params)[:, : self.n_components]
        return np.pad(scores, [(0, 0), (0, self.n_components - scores.shape[1])])


def _without_padding(image: Image) -> Image:
    """A signal that ends in NaN, stretched to the full length."""
    values = image.channels()
    if image.ndim > 1 or not np.isnan(values[:, -1]).all():
        return image
    length = np.flatnonzero(~np.isnan(values).all(axis=0))[-1] + 1
    times = np.linspace(0, length - 1, values.shape[1])
    return image.with_channels(
        np.array([np.interp(times, np.arange(length), row[:length]) for row in values])
    )
