import subprocess
import sys

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy.linalg import expm

import diffeo
from diffeo import Grid, Image, Shape, plot

MATRIX = np.array([[0.2, -0.3], [0.1, 0.1]])


@pytest.fixture(scope="module")
def linear():
    """A warp whose field is x -> MATRIX @ x well inside its box."""
    space = diffeo.CPAB((2, 2), [(-4, 4), (-4, 4)], boundary="free")
    points = space.tessellation.vertices
    return space.exp(space.project(points, points @ MATRIX.T))


def screen(ax):
    """The pixels inside the axes, as they are seen."""
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    left, bottom, right, top = ax.get_window_extent().extents.round().astype(int)
    return np.asarray(canvas.buffer_rgba())[::-1][bottom + 1 : top - 1, left + 1 : right - 1, :3][::-1]


def bright_spot(pixels):
    """As shares of the height and the width, from the top left."""
    return np.argwhere(pixels.min(axis=-1) > 128).mean(axis=0) / pixels.shape[:2]


@pytest.mark.parametrize("make", [np.asarray, Image.picture])
def test_arrays_and_pictures_are_seen_with_rows_downwards(make):
    values = np.zeros((20, 40))
    values[4:6, 29:31] = 1
    np.testing.assert_allclose(bright_spot(screen(plot.data(make(values)))), [0.25, 0.75], atol=0.01)


def test_a_scan_looks_the_same_however_it_is_stored(rng):
    values, affine = rng.random((8, 9, 10)).astype(np.float32), np.diag([1.0, 2.0, 1.5, 1.0])
    values[5, 2, 7] = 1000
    turn = np.array([[0, -1, 0, 7], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    stored = Image(values[::-1].transpose(2, 0, 1), Grid((10, 8, 9), affine @ turn, frame="lps"))
    first, second = (
        plot.data(v).images for v in (Image(values, Grid(values.shape, affine, frame="lps")), stored)
    )
    assert len(first) == 3
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one.get_array().astype(int), other.get_array(), atol=1)


def test_paths_leave_out_a_pose_and_many_cells_are_all_drawn():
    space = diffeo.CPAB((30, 30))
    warp, affine = space.exp(space.sample(1, rng=0)[0]), diffeo.spaces.affine.Pose(np.diag([2.0, 2.0, 1.0]))
    ends = plot.trajectories(affine @ warp, [[0.4, 0.6]]).collections[-1].get_offsets()
    np.testing.assert_allclose(ends, warp([[0.4, 0.6]]), atol=1e-4)
    drawn = np.concatenate([path.vertices for path in plot.tessellation(space).collections[0].get_paths()])
    np.testing.assert_array_equal(drawn.reshape(-1, 3, 2)[:, :2], space.tessellation.edges())


def test_a_large_picture_is_averaged_and_not_aliased():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 1500))
    assert np.abs(plot.data(stripes).images[0].get_array()[:, 5:-5] - 127.5).max() < 10


def test_an_overlay_is_grey_only_where_images_agree():
    first, second = np.zeros((2, 12, 12))
    first[:, :8], second[:, 4:] = 1, 700
    row = plot.overlay(first, second).images[0].get_array()[0]
    assert row[[0, len(row) // 2, -1]].tolist() == [[255, 0, 255], [255, 255, 255], [0, 255, 0]]


def test_trajectories_follow_the_matrix_exponential(linear):
    path = plot.trajectories(linear, [[1.0, 0.5]]).collections[0].get_segments()[0]
    np.testing.assert_allclose(path, [expm(t * MATRIX) @ [1, 0.5] for t in np.linspace(0, 1, 25)], atol=1e-3)


def test_a_deformed_grid_is_a_regular_one_moved(linear):
    lines = np.array(plot.deformed_grid(linear, lines=4).collections[0].get_segments())
    np.testing.assert_allclose(linear.inverse(lines[:5, 24]), [[x, 0] for x in range(-4, 5, 2)], atol=2e-3)


def test_arrows_are_the_velocities(linear):
    arrows = np.array(plot.velocity(linear.space, linear.params, arrows=4).collections[0].get_segments())
    np.testing.assert_allclose(arrows[:, 1] - arrows[:, 0], arrows[:, 0] @ MATRIX.T, atol=1e-4)


def test_a_jacobian_map_is_red_where_the_warp_expands_and_its_key_tells_how_much(linear):
    region = Image(np.eye(8), Grid.spanning([(-1, 1), (-1, 1)], (8, 8)))
    ax = plot.jacobian(linear, over=region)
    red, _, blue = np.asarray(ax.images[-1].get_array(), int).T
    assert (red > blue + 100).all()
    assert ax.child_axes[0].get_xticklabels()[-1].get_text() == f"{np.exp(np.trace(MATRIX)):.3g}"


def test_a_tessellation_shows_each_edge_once():
    assert len(plot.tessellation(diffeo.CPAB((3, 2))).collections[0].get_segments()) == 17 + 4 * 6


def test_in_one_dimension_a_warp_is_its_graph():
    space = diffeo.CPAB((6,))
    warp = space.exp(space.sample(1)[0])
    x, y = plot.deformed_grid(warp).collections[1].get_segments()[0].T
    np.testing.assert_allclose(y, warp(x[:, None])[:, 0], atol=1e-5)
    x, slope = plot.jacobian(warp).collections[1].get_segments()[0].T
    np.testing.assert_allclose(np.trapezoid(slope, x), 1, atol=1e-3)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_every_figure_of_a_space_shows_something(ndim):
    space = diffeo.LDDMM(Grid.spanning([(0, 1)] * ndim, [2] * ndim).points(), 0.6)
    params = space.sample(1)[0]
    axes = [plot.tessellation(diffeo.CPAB((2,) * ndim)), plot.control_points(space, params)]
    axes += [plot.velocity(space, params), plot.trajectories(space.exp(params))]
    axes += [plot.deformed_grid(space.exp(params)), plot.jacobian(space.exp(params))]
    assert all(screen(ax).min() < 200 for ax in axes)


def test_the_nearer_surface_hides_the_farther():
    square, cells = np.array([[0.0, 0, 0], [9, 0, 0], [9, 9, 0], [0, 9, 0]]), [[0, 1, 2], [0, 2, 3]]
    pixels = screen(plot.overlay(Shape(square, cells), Shape(square + np.array([0, 0, 0.5]), cells)))
    red, green, _ = pixels[int(0.3 * len(pixels)), int(0.35 * pixels.shape[1])]
    assert green > red


def test_a_gif_goes_forth_and_back_beyond_the_warp(tmp_path, linear):
    grid = Grid.spanning([(-3, 3), (-3, 3)], (48, 48))
    hole = Image(np.linalg.norm(grid.points() - [0, 1.5], axis=1).reshape(48, 48) > 0.3, grid)
    plot.animate_warp(tmp_path / "warp.gif", linear, hole, times=[-1, 0, 2], grid=False)
    with PIL.Image.open(tmp_path / "warp.gif") as film:
        frames = [np.asarray(frame.convert("L"))[60:] for frame in PIL.ImageSequence.Iterator(film)]
    centres = np.array([np.argwhere(frame < 100).mean(axis=0) for frame in frames])
    expected = np.array([expm(t * MATRIX) @ [0, 1.5] for t in (-1, 0, 2, 0)]) - [0, 1.5]
    moves = centres - centres[1]
    np.testing.assert_allclose(moves / np.abs(moves).max(), expected / np.abs(expected).max(), atol=0.03)


def test_a_mode_of_a_shape_is_animated(tmp_path, linear):
    modes = diffeo.pca(linear.space, [linear.params, -linear.params])
    plot.animate_mode(tmp_path / "mode.gif", modes, 0, Shape(np.eye(2)), deviations=[-1, 0, 1])
    with PIL.Image.open(tmp_path / "mode.gif") as film:
        assert film.n_frames == 4


def test_what_cannot_be_drawn_is_explained(linear, tmp_path):
    space, dots = linear.space, Shape(np.eye(2))
    for cause, call in {
        "batch": lambda: plot.jacobian(space.exp(space.sample(2))),
        "one set": lambda: plot.velocity(space, space.sample(2)),
        "no tessellation": lambda: plot.tessellation(diffeo.LDDMM([[0.0, 0]], 1)),
        "no control points": lambda: plot.control_points(space),
        "3-dimensional": lambda: plot.deformed_grid(linear, over=np.ones((5, 5, 5))),
        "colour": lambda: plot.data(dots, colour="bleu"),
        "NAME.gif": lambda: plot.animate_warp(tmp_path / "warp.mp4", linear, dots),
        "times": lambda: plot.animate_warp(tmp_path / "warp.gif", linear, dots, times=[0, np.nan]),
        "Atlas or a Registration": lambda: plot.write_report(tmp_path / "report.html", linear),
    }.items():
        with pytest.raises(diffeo.DiffeoError, match=cause):
            call()
    assert not list(tmp_path.iterdir())


def test_figures_leave_pyplot_alone():
    script = (
        "import sys, diffeo; diffeo.plot.data([1, 2, 3, 4, 5]); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
