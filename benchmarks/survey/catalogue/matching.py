"""Registration and atlases."""

from functools import cache

import numpy as np

import diffeo
from survey import inputs, results
from survey.cases import case
from survey.references import FIT_PASSES, HAS_PEERS, passes, peer, rival

_IMAGE_LOSSES = tuple(
    f"losses.{name}" for name in ("SSD", "Robust", "Correlation", "LocalCorrelation", "MutualInformation")
)
_SHAPE_PASSES = 10 * FIT_PASSES  # Each vertex meets about ten others.
_UP_TO_USUAL = ("tiny", "usual")


@case("register", dtype="float32")
@case("register", dtype="float64", size="usual")
def register(s):
    moving, fixed = results.pair(s)
    against = passes(FIT_PASSES, fixed.grid.size, s.ndim)
    if HAS_PEERS and s.ndim > 1 and s.size == "usual":
        against = _greedy(fixed.grid.shape)
    return lambda: diffeo.register(moving, fixed, s.space), against


@cache
def _greedy(shape):
    return peer("greedy", "greedy", moving=inputs.scene(shape, 0), fixed=inputs.scene(shape, 1))


@case("register", "many channels", ndim=2, dtype="float32")
def register_channels(s):
    powers = np.linspace(1, 2, 7, dtype=s.dtype)
    pair = [diffeo.Image(image.array[..., None] ** powers, channel_axis=-1) for image in results.pair(s)]
    return lambda: diffeo.register(*pair, s.space), passes(FIT_PASSES, pair[0].array.size, s.ndim)


@case("register", "masked", space="cpab", ndim=2, dtype="float32")
@case("register", "moving points", space="lddmm", ndim=2, dtype="float32")
def register_with_options(s):
    moving, fixed = results.pair(s)
    options = {"mask": fixed.array > 0.05} if s.variant == "masked" else {"move_points": True}
    against = passes(FIT_PASSES, fixed.grid.size, s.ndim)
    return lambda: diffeo.register(moving, fixed, s.space, **options), against


@case((*_IMAGE_LOSSES, "losses.WeightedSum"), space="cpab", ndim=2, dtype="float32")
@case(_IMAGE_LOSSES, space="cpab", ndim=(1, 3), dtype="float32", size="usual")
def image_loss(s):
    (moving, fixed), losses = results.pair(s), diffeo.losses
    terms = [((losses.SSD(), 1.0), (losses.LocalCorrelation(), 0.5))] if s.feature.endswith("Sum") else []
    loss = getattr(losses, s.feature.removeprefix("losses."))(*terms)
    against = passes(FIT_PASSES, fixed.grid.size, s.ndim)
    return lambda: diffeo.register(moving, fixed, s.space, loss=loss), against


@case("losses.Landmarks", ndim=(2, 3), dtype="float64")
def register_landmarks(s):
    moving, fixed = (inputs.landmarks(s, s.count(9, 301), k) for k in range(2))
    return lambda: diffeo.register(moving, fixed, s.space), passes(_SHAPE_PASSES, len(fixed.points), s.ndim)


@case("losses.Varifold", ndim=(2, 3), dtype="float32")
@case("losses.Current", space="lddmm", ndim=(2, 3), dtype="float32", size="usual")
def register_outlines(s):
    moving, fixed = (inputs.outline(s, s.count(30, 50 * s.ndim**2) + k, k) for k in range(2))
    loss = getattr(diffeo.losses, s.feature.removeprefix("losses."))()
    against = passes(_SHAPE_PASSES, len(fixed.cells), s.ndim)
    return lambda: diffeo.register(moving, fixed, s.space, loss=loss), against


@case("fit_correspondences", dtype="float64", size=_UP_TO_USUAL)
@case("fit_correspondences", ndim=(1, 2), dtype="float64", size="large")
def correspondences(s):
    moving, fixed = (inputs.landmarks(s, s.count(9, 301), k).points for k in range(2))
    return lambda: diffeo.fit_correspondences(moving, fixed, s.space), passes(FIT_PASSES, len(fixed), s.ndim)


@case("register_many", space="cpab", ndim=2, dtype="float32")
def register_many(s):
    first, *others = inputs.study(s, usual=3)
    against = passes(FIT_PASSES, len(others) * first.grid.size, s.ndim)
    return lambda: diffeo.register_many([(first, other) for other in others], space=s.space), against


@case("procrustes_matrix", space=None, ndim=(2, 3), dtype="float64")
def procrustes(s):
    from scipy import spatial

    moving, fixed = (inputs.landmarks(s, s.count(9, 10_007), k).points for k in range(2))
    against = rival("scipy.spatial.procrustes", lambda: spatial.procrustes(fixed, moving))
    return lambda: diffeo.procrustes_matrix(moving, fixed), against


@case("generalized_procrustes", space=None, ndim=(2, 3), dtype="float64")
def generalized_procrustes(s):
    shapes = [inputs.landmarks(s, 41, k) for k in range(s.count(3, 53))]
    return lambda: diffeo.generalized_procrustes(shapes), passes(10, 41 * len(shapes), s.ndim)


@case("build_atlas", dtype="float32", size=_UP_TO_USUAL)
@case("build_atlas", ndim=(1, 2), dtype="float32", size="large")
@case("build_atlas", space="lddmm", ndim=2, dtype="float64", size="usual")
def build_atlas(s):
    subjects = inputs.study(s)
    against = passes(FIT_PASSES, len(subjects) * subjects[0].grid.size, s.ndim)
    return lambda: diffeo.build_atlas(subjects, s.space), against


@case("build_atlas", "landmarks", ndim=2, dtype="float64")
@case("build_atlas", "landmarks", "outlines", space="lddmm", ndim=(2, 3), dtype="float64", size="usual")
def atlas_of_shapes(s):
    make, vertices = (inputs.landmarks, 41) if s.variant == "landmarks" else (inputs.outline, 120)
    subjects = [make(s, vertices, k) for k in range(s.count(3, 7))]
    return lambda: diffeo.build_atlas(subjects, s.space), passes(
        _SHAPE_PASSES, vertices * len(subjects), s.ndim
    )


@case(("Atlas.encode", "Atlas.decode", "Atlas.sample"), ndim=(1, 2), dtype="float32")
@case(("Atlas.encode", "Atlas.decode", "Atlas.sample"), ndim=3, dtype="float32", size="usual")
@case("Atlas.typicality", space="lddmm", ndim=2, dtype="float32", size=_UP_TO_USUAL)
def use_atlas(s):
    atlas, subjects, rng = results.atlas(s), inputs.study(s, usual=5), np.random.default_rng(0)
    use, number = {
        "Atlas.encode": (lambda: atlas.encode(subjects), FIT_PASSES),
        "Atlas.typicality": (lambda: atlas.typicality(subjects), FIT_PASSES),
        "Atlas.decode": (lambda: atlas.decode(atlas.params[: len(subjects)] * rng.uniform(0.9, 1)), 1),
        "Atlas.sample": (lambda: atlas.sample(len(subjects), rng=rng), 1),
    }[s.feature]
    return use, passes(number, len(subjects) * subjects[0].grid.size, s.ndim)
