import numpy as np
import pytest

import diffeo


def blobs(centres):
    rows, columns = np.indices((20, 20))
    return np.array([np.exp(-((rows - r) ** 2 + (columns - c) ** 2) / 12) for r, c in centres], np.float32)


def centroids(images):
    return np.einsum("nij,kij->nk", images, np.indices((20, 20))) / images.sum(axis=(1, 2))[:, None]


@pytest.fixture(scope="module")
def examples():
    shifts = np.linspace(8, 12, 6)
    images = blobs([(s, 10) for s in shifts] + [(10, s) for s in shifts] + [(10, 10)])
    labels = np.array(["down"] * 6 + ["across"] * 6 + ["alone"])
    return images, labels, diffeo.learn_augmentation(images, labels)


def test_each_class_varies_in_its_own_way(examples):
    images, labels, learned = examples
    new = learned.sample(images, labels, 390, rng=1)
    assert np.array_equal(new.labels, labels[new.sources])
    assert (np.bincount(new.sources) == 30).all()
    moves = centroids(new.images) - centroids(images)[new.sources]
    down, across, alone = (moves[new.labels == name].std(axis=0) for name in ("down", "across", "alone"))
    assert min(down[0], across[1]) > 1 > 0.2 > max(down[1], across[0])
    assert alone.min() > 0.6


def test_label_maps_follow_their_images(examples, tmp_path):
    images, labels, learned = examples
    diffeo.write(tmp_path / "learned.diffeo", learned)
    new = diffeo.read(tmp_path / "learned.diffeo").sample(
        images, labels, 8, label_maps=np.uint8(7) * (images > 0.5)
    )
    assert np.array_equal(new.images, learned.sample(images, labels, 8).images)
    assert new.label_maps.dtype == np.uint8
    assert set(np.unique(new.label_maps)) == {0, 7}
    assert np.mean((new.label_maps == 7) != (new.images > 0.5)) < 0.02


def test_bad_input_is_named(examples):
    images, labels, learned = examples
    with pytest.raises(diffeo.DiffeoError, match="13 images and 3 labels"):
        diffeo.learn_augmentation(images, labels[:3])
    with pytest.raises(diffeo.DiffeoError, match="No class has two images"):
        diffeo.learn_augmentation(images[:2], [0, 1])
    with pytest.raises(diffeo.DiffeoError, match="other"):
        learned.sample(images[:1], ["other"], 1)
