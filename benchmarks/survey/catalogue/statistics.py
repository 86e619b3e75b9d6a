"""Modes, tests, posteriors, curves and augmentation, and their scikit-learn estimators."""

from dataclasses import replace

import numpy as np

import diffeo
from survey import inputs, results
from survey.cases import case
from survey.references import FIT_PASSES, floor, passes, rival

_CURVE = {"space": "cpab", "ndim": 1}
_PERMUTATIONS = 999


def _methods(owner, *names):
    return tuple(f"{owner}.{name}" for name in names)


def _population(s):
    space = inputs.space(s)
    return space, inputs.params(s, space, batch=s.count(4, 401))()


@case("pca")
def pca(s):
    from sklearn.decomposition import PCA

    space, params = _population(s)
    against = rival("sklearn's PCA", lambda: PCA().fit_transform(params.reshape(len(params), -1)))
    return lambda: diffeo.pca(space, params), against


@case(("Modes.sample", "Modes.transform"), ndim=2, dtype="float64")
def modes(s):
    space, params = _population(s)
    found, rows = diffeo.pca(space, params), params.reshape(len(params), -1)
    directions = np.reshape(found.directions, (-1, space.dim))
    against = floor("one matrix product", lambda: rows @ directions.T)
    if s.feature == "Modes.sample":
        return lambda: found.sample(len(rows)), against
    return lambda: found.transform(params), against


@case("compare_groups", ndim=(1, 2), dtype="float32")
def compare_groups(s):
    atlas = results.atlas(s)
    labels = np.arange(len(atlas.params)) % 2
    signs, fields = np.ones((_PERMUTATIONS, len(labels))), np.ones((len(labels), atlas.template.array.size))
    against = floor("a matrix product for all permutations", lambda: signs @ fields)
    return lambda: diffeo.compare_groups(atlas, labels, permutations=_PERMUTATIONS), against


def _posterior(s, draws):
    """Of landmarks or a short signal. It grows by its draws."""
    small = replace(s, size="tiny")
    pair = results.pair(small) if s.ndim == 1 else [inputs.landmarks(s, 31, k) for k in range(2)]
    space = diffeo.CPAB.covering(pair, cells=2 + 4 * (s.ndim == 1))
    if s.space == "lddmm":
        space = diffeo.LDDMM.covering(pair, kernel_width=np.ptp(pair[0].bounds) / 2)
    sampler = s.variant or "hmc"
    return lambda: diffeo.sample_posterior(*pair, space, draws=draws, warmup=draws, chains=2, sampler=sampler)


@case("sample_posterior", "hmc", "metropolis", ndim=2, dtype="float64")
@case("sample_posterior", "hmc", ndim=(1, 3), dtype="float64", size="usual")
def sample_posterior(s):
    draws = s.count(10, 30)
    flows = 4 * draws * (20 if s.variant == "hmc" else 1)  # Two chains with warm-up; ten gradients a draw.
    return _posterior(s, draws), passes(flows, 31, s.ndim)


@case("Posterior.uncertainty", ndim=2, dtype="float64")
def uncertainty(s):
    posterior, points = _posterior(s, 25)(), inputs.points(s, s.count(5, 1001))
    return lambda: posterior.uncertainty(points, n=50), passes(50, len(points), s.ndim)


@case("fit_monotone", "ssd", "robust", **_CURVE)
def fit_monotone(s):
    from sklearn.isotonic import IsotonicRegression

    x, y = inputs.rising(s)
    against = floor("isotonic regression, which does not smooth", lambda: IsotonicRegression().fit(x, y))
    return lambda: diffeo.fit_monotone(x, y, loss=s.variant), against


@case(_methods("MonotoneCurve", "__call__", "inverse", "derivative"), **_CURVE, dtype="float64")
def monotone_curve(s):
    from scipy.interpolate import PchipInterpolator

    x, y = inputs.rising(s)
    use, knots = getattr(diffeo.fit_monotone(x, y), s.feature.split(".")[1]), np.linspace(0, 4, 65)
    spline = PchipInterpolator(knots, knots**2)
    return lambda: use(x), floor("evaluating SciPy's monotone spline", lambda: spline(x))


@case("fit_distribution", **_CURVE)
def fit_distribution(s):
    """With the density on a grid, because a kernel estimate does all its work there."""
    from scipy.stats import gaussian_kde

    samples, grid = inputs.skewed(s), np.linspace(0, 20, 1001)
    against = rival("gaussian_kde", lambda: gaussian_kde(samples)(grid))
    return lambda: diffeo.fit_distribution(samples).pdf(grid), against


@case(_methods("Distribution", "pdf", "cdf", "ppf", "rvs"), **_CURVE, dtype="float64")
def distribution(s):
    from scipy import stats

    samples, method = inputs.skewed(s), s.feature.split(".")[1]
    argument = {"ppf": inputs.noise(len(samples), s.dtype), "rvs": len(samples)}.get(method, samples)
    ours, normal = (getattr(law, method) for law in (diffeo.fit_distribution(samples), stats.norm()))
    return lambda: ours(argument), floor("SciPy's normal distribution", lambda: normal(argument))


def _examples(s, usual):
    arrays = np.stack([image.array for image in inputs.study(s, usual)])
    return arrays, np.arange(len(arrays)) % 2


@case("learn_augmentation", ndim=2, dtype="float32")
@case("learn_augmentation", ndim=(1, 3), dtype="float32", size="usual")
def learn_augmentation(s):
    arrays, labels = _examples(s, 6)
    against = passes(2 * FIT_PASSES, arrays.size, s.ndim)
    return lambda: diffeo.learn_augmentation(arrays, labels, s.space, neighbours=2), against


@case("Augmentation.sample", ndim=2, dtype="float32")
def augment(s):
    arrays, labels = _examples(replace(s, size="usual"), 4)
    model, count = diffeo.learn_augmentation(arrays, labels, s.space), s.count(1, 53)
    return lambda: model.sample(arrays, labels, count), passes(1, count * arrays[0].size, s.ndim)


@case("sklearn.MonotoneRegressor", interface="sklearn", **_CURVE)
def regressor(s):
    x, y = inputs.rising(s)
    model = diffeo.sklearn.MonotoneRegressor()
    against = floor("the same through NumPy", lambda: diffeo.fit_monotone(x, y)(x))
    return lambda: model.fit(x[:, None], y).predict(x[:, None]), against


_ESTIMATORS = ("sklearn.NearestAtlas", "sklearn.AtlasFeatures")


@case(_ESTIMATORS, interface="sklearn", ndim=1, dtype="float64")
@case(_ESTIMATORS, interface="sklearn", ndim=(2, 3), dtype="float32", size="tiny")
@case(_ESTIMATORS, interface="sklearn", ndim=2, dtype="float32", size="usual")
def estimator(s):
    (arrays, labels), model = _examples(s, 6), getattr(diffeo.sklearn, s.feature.split(".")[1])(space=s.space)
    use = model.predict if hasattr(model, "predict") else model.transform
    return lambda: (model.fit(arrays, labels), use(arrays)), passes(3 * FIT_PASSES, arrays.size, s.ndim)
