import pickle

import numpy as np
import pytest

import diffeo

pytest.importorskip("sklearn")
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from diffeo.sklearn import AtlasFeatures, MonotoneRegressor, NearestAtlas


def bumps(count, rng, length=60):
    """One bump or two, at a random time."""
    labels = np.arange(count) % 2
    time = np.linspace(0, 1, length) ** np.exp(rng.uniform(-0.5, 0.5, (count, 1)))
    first, second = (np.exp(-(((time - centre) / 0.06) ** 2)) for centre in (0.4, 0.6))
    signals = first + 0.4 * labels[:, None] * second + rng.normal(0, 0.02, time.shape)
    return signals, np.array(["one", "two"])[labels]


@pytest.mark.parametrize("estimator", [NearestAtlas, AtlasFeatures, MonotoneRegressor])
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator(), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_warps_tell_apart_what_means_cannot(rng):
    train, test = bumps(20, rng), bumps(60, rng)
    model = pickle.loads(pickle.dumps(NearestAtlas().fit(*train)))
    assert model.score(*test) >= 0.95 > 0.8 > NearestCentroid().fit(*train).score(*test)
    assert [atlas.template.grid.shape for atlas in model.atlases_] == [(60,), (60,)]


def test_a_large_offset_changes_nothing(rng):
    signals, labels = bumps(40, rng)
    assert NearestAtlas().fit(1e9 + signals[:20], labels[:20]).score(1e9 + signals[20:], labels[20:]) >= 0.95


def test_gaps_channels_short_series_and_a_class_of_one(rng):
    signals, labels = bumps(13, rng)
    signals[12], labels[12] = 0.5, "nil"
    signals = np.stack([signals, -signals], axis=1)
    model = NearestAtlas(channel_axis=0).fit(signals, labels)
    halved = np.concatenate([signals[..., ::2], np.full_like(signals[..., ::2], np.nan)], axis=2)
    signals[..., 50] = np.nan
    assert list(model.predict(signals)) == list(model.predict(halved)) == list(labels)


@pytest.mark.parametrize("blanks", [1, 4])
def test_blank_pictures_are_classified(rng, blanks):
    rows, columns = np.indices((16, 16)) - 7.5
    widths = np.repeat([2.0, 5.0], 4) + rng.uniform(0, 0.5, 8)
    pictures, labels = np.exp(-(rows**2 + columns**2) / widths[:, None, None] ** 2), np.repeat([0, 1], 4)
    pictures[:blanks] = 0
    model = NearestAtlas().fit(pictures, labels)
    assert list(model.predict(pictures)) == list(labels)
    assert [len(atlas.params) for atlas in model.atlases_] == ([3, 4] if blanks == 1 else [])


def test_classes_ruled_out_without_warps_get_next_to_no_probability(rng):
    signals, labels = bumps(40, rng)
    signals[::4], labels[::4] = signals[::4] + 5, "far"
    model = NearestAtlas().fit(signals[:24], labels[:24])
    shares = model.predict_proba(signals[24:])
    assert list(model.predict(signals[24:])) == list(labels[24:])
    np.testing.assert_allclose(shares[:, 0], labels[24:] == "far", atol=1e-3)
    np.testing.assert_allclose(model.predict_proba(signals[25:26])[0], shares[1], atol=1e-9)


def test_bad_input_is_named(rng):
    signals, labels = bumps(6, rng)
    with pytest.raises(diffeo.DiffeoError, match="image_shape"):
        NearestAtlas(image_shape=(7, 7)).fit(signals, labels)
    with pytest.raises(diffeo.DiffeoError, match="0 sample"):
        NearestAtlas().fit(signals[:0], labels[:0])
    signals[3] = np.nan
    with pytest.raises(diffeo.DiffeoError, match="Row 3 of X holds only NaN"):
        AtlasFeatures().fit(signals)


def test_features_carry_the_timing(rng):
    centres = rng.uniform(0.35, 0.65, 40)
    signals, late = np.exp(-(((np.linspace(0, 1, 50) - centres[:, None]) / 0.1) ** 2)), centres > 0.5
    model = make_pipeline(AtlasFeatures(n_components=1), StandardScaler(), LogisticRegression())
    assert model.fit(signals[:25], late[:25]).score(signals[25:], late[25:]) > 0.85
    assert abs(np.corrcoef(model[0].transform(signals)[:, 0], centres)[0, 1]) > 0.98


def test_the_regressor_bends_a_linear_combination(rng):
    rows = rng.normal(size=(400, 3))
    truth = np.tanh(rows @ [1.0, -2.0, 0.5])
    assert MonotoneRegressor().fit(rows, truth + rng.normal(0, 0.05, 400)).score(rows, truth) > 0.98
