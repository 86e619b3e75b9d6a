import numpy as np
import pytest

import diffeo


def blob(bumps, size=24, radius=0.26):
    """A soft disc, pushed out by each `(angle, height)`."""
    y, x = (np.indices((size, size)) + 0.5) / size - 0.5
    angle = np.arctan2(y, x)
    edge = radius + sum(height * np.exp(6 * (np.cos(angle - where) - 1)) for where, height in bumps)
    return (0.5 + 0.5 * np.tanh((edge - np.hypot(x, y)) / 0.035)).astype(np.float32)


def two_bump_blobs(count, seed=0, size=24):
    heights = np.random.default_rng(seed).uniform(-0.08, 0.1, (count, 2))
    return np.stack([blob([(0, right), (np.pi / 2, down)], size) for right, down in heights]), heights


@pytest.fixture(name="blob", scope="session")
def blob_fixture():
    return blob


@pytest.fixture(scope="session")
def population():
    """`population(count, seed, size)`: blobs that differ in two ways, and how much."""
    return two_bump_blobs


@pytest.fixture(scope="session")
def blobs():
    return two_bump_blobs(12)[0]


@pytest.fixture(scope="session")
def atlas(blobs):
    return diffeo.build_atlas(blobs)


@pytest.fixture(scope="session")
def blob_files(blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blobs")
    for number, image in enumerate(blobs[:7]):
        np.save(folder / f"blob{number}.npy", image)
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def assert_same_atlas():
    def check(first, second):
        np.testing.assert_array_equal(first.params, second.params)
        np.testing.assert_array_equal(first.template, second.template)
        np.testing.assert_array_equal(first.space.geometry, second.space.geometry)
        np.testing.assert_array_equal(first.history, second.history)

    return check
