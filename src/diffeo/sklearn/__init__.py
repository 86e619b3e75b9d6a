"""Estimators for scikit-learn's pipelines and searches."""

from diffeo.extras import require

require("sklearn", "sklearn")

from diffeo.sklearn.atlases import AtlasFeatures, NearestAtlas  # noqa: E402
from diffeo.sklearn.monotone import MonotoneRegressor  # noqa: E402

__all__ = ["AtlasFeatures", "MonotoneRegressor", "NearestAtlas"]
