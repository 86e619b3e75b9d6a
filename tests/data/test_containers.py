import json

import numpy as np
import pytest

from diffeo import CPAB, DiffeoError, Grid, Image, Shape
from diffeo.data.coerce import as_data
from diffeo.data.storable import flatten, unflatten


def test_a_picture_has_x_along_its_columns():
    picture = Image.picture(np.zeros((3, 5, 3)))
    assert picture.n_channels == 3
    np.testing.assert_array_equal(picture.grid.points()[1], [1, 0])
    np.testing.assert_array_equal(picture.bounds, [[0, 4], [0, 2]])


def test_uneven_axes_map_both_ways_and_extend_beyond_their_ends():
    grid = Grid.from_axes([0, 1, 4], [10, 20])
    indices = np.array([[1.5, 0.5], [-1, 2], [3, 0]])
    np.testing.assert_allclose(grid.to_world(indices), [[2.5, 15], [-1, 30], [7, 10]])
    np.testing.assert_allclose(grid.to_index(grid.to_world(indices)), indices)
    np.testing.assert_array_equal(grid.points()[:, 0], [0, 0, 1, 1, 4, 4])


def test_even_axes_give_an_even_grid():
    assert Grid.from_axes([2, 4, 6]) == Grid((3,), spacing=2, origin=2)


def test_timestamps_need_double_precision():
    assert Grid((100,), origin=1.7e9).precision == np.float64
    assert Grid((100,)).precision == np.float32


def test_data_survives_flattening(rng):
    image = Image(rng.random((2, 3)), Grid.from_axes([0, 1, 5]), channel_axis=0, name="a")
    shape = Shape(rng.random((3, 2)), [[0, 1]], labels=["a", "b", "c"])
    arrays = {}
    text = json.dumps(flatten({"both": [image, shape], "gap": np.nan}, arrays), allow_nan=False)
    back = unflatten(json.loads(text), arrays)
    assert back["both"][0].grid == image.grid
    np.testing.assert_array_equal(back["both"][0], image)
    np.testing.assert_array_equal(back["both"][1].cells, shape.cells)
    assert back["both"][1].labels == shape.labels
    assert np.isnan(back["gap"])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: as_data(np.zeros((30, 2)), "moving"), "Shape.*channel_axis"),
        (lambda: as_data(np.zeros((8, 8)), "mask", Grid((9, 9))), r"mask.*\(9, 9\)"),
        (lambda: Image(np.zeros((5, 5)), Grid((5, 6))), "needs a Grid"),
        (lambda: CPAB(4).sample(1, rng="seven"), "rng must be"),
        (lambda: Image([["a"]]), "real numbers"),
        (lambda: Grid.from_axes([0, 1, 1]), "strictly increasing"),
        (lambda: Grid((10**5, 10**5)), "limit"),
        (lambda: Grid((3, 3), spacing=0), "invertible"),
        (lambda: Shape(np.zeros((3, 2)), [[0, 3]]), "refers to points"),
    ],
)
def test_bad_data_is_refused_with_the_cause(attempt, message):
    with pytest.raises(DiffeoError, match=message):
        attempt()
