import base64
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import PIL.Image
import pytest
from scipy.spatial import ConvexHull

import diffeo
from diffeo import Grid, Image, Shape, plot
from diffeo.plot.choose import view_of, view_of_box
from diffeo.plot.markup import ticks
from diffeo.plot.reduce import reduced_shape

NAME = '<script>alert("x")</script> & {{ 7 * 7 }}'


class Report(HTMLParser):
    """The text and the elements of a report."""

    def __init__(self, folder, result, subjects=None):
        super().__init__()
        self.text, self.elements = "", []
        plot.write_report(folder / "report.html", result, subjects)
        self.source = (folder / "report.html").read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]

    def pictures(self):
        streams = (io.BytesIO(base64.b64decode(image["href"].split(",")[1])) for image in self.all("image"))
        return [np.asarray(PIL.Image.open(stream).convert("RGB"), float) for stream in streams]


def blob(shape, width):
    points = Grid.spanning([(-1, 1)] * len(shape), shape).points()
    points[:, 0] /= width
    return np.exp(-((4 * (points**2).sum(axis=1)) ** 2)).reshape(shape).astype(np.float32)


def sphere(count):
    heights, turns = np.linspace(-1, 1, count), 2.39996 * np.arange(count)
    points = np.column_stack([np.sqrt(1 - heights**2) * f(turns) for f in (np.cos, np.sin)] + [heights])
    return Shape(points, ConvexHull(points).simplices)


def ring(width):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    return np.column_stack([width * np.cos(angles), np.sin(angles)])


KINDS = {
    "picture": lambda width: Image.picture(blob((18, 20), width)),
    "colour": lambda width: Image.picture(blob((18, 20), width)[..., None] * np.float32([1, 0.5, 0.2])),
    "volume": lambda width: Image(blob((10, 9, 8), width), Grid((10, 9, 8), spacing=(1, 1, 2), frame="lps")),
    "signal": lambda width: Image(blob((40,), width)),
    "channels": lambda width: Image(blob((int(40 * width), 5), width)[:, 1:3], channel_axis=1),
    "landmarks": lambda width: Shape(ring(width)),
    "curve": lambda width: Shape(ring(width), np.column_stack([np.arange(12), (np.arange(12) + 1) % 12])),
    "surface": lambda width: sphere(30).transformed(np.diag([width, 1, 1, 1])),
}


@pytest.fixture(scope="module")
def pictures():
    return [KINDS["picture"](width).replace(name=f"{NAME} {width}") for width in (0.8, 1.0, 1.2)]


@pytest.fixture(scope="module")
def atlas(pictures):
    return diffeo.build_atlas(pictures, iterations=10)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_has_both_reports(kind, tmp_path):
    subjects = [KINDS[kind](width) for width in (0.8, 1.0, 1.2)]
    atlas = diffeo.build_atlas(subjects, sparsity=0, iterations=2, align="none")
    result = diffeo.register(subjects[0], subjects[2], "lddmm", align="none", iterations=2)
    reports = Report(tmp_path, atlas, subjects), Report(tmp_path, atlas), Report(tmp_path, result)
    for report, heading in zip(reports, ("Mode 1", "Mode 1", "Before and after"), strict=True):
        assert heading in report.text
        assert bool(report.all("image")) or kind in ("signal", "channels", "surface")
        assert bool(report.all("diffeo-solid")) == (kind == "surface")
        assert all(re.fullmatch(r"[-MHV\d ]*", path["d"]) for path in report.all("path"))


def test_names_stay_text_and_nothing_is_loaded(atlas, pictures, tmp_path):
    result = diffeo.register(*pictures[:2], "lddmm", align="none", iterations=2)
    for report in (Report(tmp_path, atlas, pictures), Report(tmp_path, result)):
        assert NAME in report.text
        assert len(report.all("script")) == 1
        links = [
            value for _, found in report.elements for key, value in found.items() if key in ("href", "src")
        ]
        assert all(link.startswith(("#", "data:")) for link in links)
        assert "url(" not in report.source


def test_a_reconstruction_looks_like_its_subject(atlas, pictures, tmp_path):
    shown = Report(tmp_path, atlas, pictures).pictures()[3:9]
    differences = np.array(
        [[np.abs(subject - copy).mean() for copy in shown[1::2]] for subject in shown[::2]]
    )
    assert differences.argmin(axis=1).tolist() == [0, 1, 2]
    assert differences.diagonal().max() < 6


def test_a_pose_is_shown_and_the_jacobians_range_is_right(tmp_path):
    moving = Shape(ring(1.0))
    result = diffeo.register(moving, Shape(3 * ring(1.0) + 50), align="similarity", iterations=2)
    report = Report(tmp_path, result)
    assert "After the pose" in report.text
    assert "9 to 9" in report.text
    assert re.search(r"Mean distance70.7 → (0|\S+e-)", report.text)


def test_a_hard_squeeze_is_not_shown_as_a_fold():
    warp = diffeo.LDDMM([[500.0, 500.0]], kernel_width=20.0).exp([[400.0, 150.0]])
    view = view_of_box(np.array([[0.0, 1000.0]] * 2), 300)
    assert view.determinants(view.lattice(300), warp).min() > 0


def test_a_large_picture_is_shown_in_its_place_and_exposure_is_no_difference():
    ramp = np.broadcast_to(np.linspace(0, 250, 3000), (2000, 3000))
    picture, darker = (Image.picture((gain * ramp).astype(np.uint8)) for gain in (1, 0.6))
    view = view_of([picture], 100)
    expected = (np.arange(100) + 0.5) * 2.5
    assert np.abs(view.data(picture)[0].pixels[..., 0] - expected).max() < 2
    assert np.ptp(view.pair(picture, None, darker)[0].pixels, axis=-1).max() < 5


def test_of_many_subjects_only_those_shown_are_read(atlas, pictures, tmp_path, rng):
    count, residuals = 2000, rng.permutation(2000) / 7
    many = atlas.replace(
        params=rng.choice(atlas.params, count),
        names=tuple(f"scan-{k}" for k in range(count)),
        residuals=residuals,
        pose_matrices=np.tile(np.eye(3), (count, 1, 1)),
        grid_numbers=np.zeros(count, int),
    )
    paths = [tmp_path / f"{name}.png" for name in many.names]
    for rank in np.linspace(0, count - 1, 8).round().astype(int):
        diffeo.write(paths[residuals.argsort()[rank]], pictures[0])
    report = Report(tmp_path, many, paths)
    assert f"scan-{residuals.argmax()}" in report.text
    assert len(report.source) < 2e6


def test_modes_too_violent_to_integrate_do_not_cost_the_report(atlas, tmp_path):
    violent = atlas.replace(params=atlas.params)
    vars(violent)["modes"] = atlas.modes.replace(variances=1e12 * atlas.modes.variances)
    assert "+0.00 σ" in Report(tmp_path, violent).text


def test_other_subjects_are_refused_and_the_earlier_report_stays(atlas, pictures, tmp_path):
    before = Report(tmp_path, atlas).source
    for subjects, cause in [(pictures[:2], "holds 2"), ([Shape(ring(1))] * 3, "unlike the atlas's template")]:
        with pytest.raises(diffeo.DiffeoError, match=cause):
            plot.write_report(tmp_path / "report.html", atlas, subjects)
    assert (tmp_path / "report.html").read_text("utf-8") == before


def test_a_large_mesh_is_thinned_and_keeps_its_area():
    small = reduced_shape(sphere(20_000), 1000)
    first, second, third = small.points[np.unique(np.sort(small.cells), axis=0)].transpose(1, 0, 2)
    assert 300 < len(small.points) <= 1000
    area = np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 2
    assert area == pytest.approx(4 * np.pi, rel=0.15)


@pytest.mark.parametrize("low, high", [(0, 1), (-3.2, 7.9), (1e-9, 3e-9), (1.7e9, 1.7e9 + 60), (0, 123456)])
def test_ticks_are_few_distinct_and_say_their_values(low, high):
    values, labels = zip(*ticks(low, high), strict=True)
    assert 2 <= len(set(labels)) == len(values) <= 7
    np.testing.assert_allclose(
        [json.loads(label) for label in labels], values, rtol=0, atol=1e-6 * (high - low)
    )
