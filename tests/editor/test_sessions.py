import base64

import numpy as np
import pytest

import diffeo
from diffeo.tasks.handles import Handles

SETTINGS = [
    {"space": "cpab", "boundary": "sliding", "volume": False},
    {"space": "cpab", "boundary": "fixed", "volume": False},
    {"space": "cpab", "boundary": "free", "volume": False},
    {"space": "cpab", "boundary": "sliding", "volume": True},
    {"space": "lddmm", "boundary": "sliding", "volume": False},
]


def drag(session, index, start, end, gesture=1):
    for share in np.linspace(0, 1, 5)[1:]:
        at = np.add(start, share * np.subtract(end, start)).tolist()
        frame = session.respond({"action": "drag", "index": index, "at": at, "gesture": gesture})
    return frame


def dragged_session(picture, settings=SETTINGS[0]):
    session = diffeo.editor.open_session(picture)
    session.respond({"action": "settings"} | settings)
    session.respond({"action": "add", "at": [0.8, 0.3]})
    session.respond({"action": "add", "at": [0.25, 0.3], "gesture": 1})
    return session, drag(session, 1, [0.25, 0.3], [0.45, 0.6])


def saved(session, what, folder):
    download = session.respond({"action": "save", "what": what})["download"]
    path = folder / download["name"].rsplit("-", 1)[1]
    path.write_bytes(base64.b64decode(download["content"]))
    return diffeo.read(path)


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda s: "-".join(map(str, s.values())))
def test_a_dragged_point_lands_a_pin_holds_and_nothing_folds(picture, settings):
    session, frame = dragged_session(picture, settings)
    assert frame["short"] == [False, False]
    np.testing.assert_allclose(
        session.warp([[29.5, 23.5], [95.5, 23.5]]), [[53.5, 47.5], [95.5, 23.5]], atol=0.1
    )
    determinants = np.asarray(session.warp.jacobian_map())
    assert determinants.min() > 0
    if settings["volume"]:
        np.testing.assert_allclose(determinants, 1, atol=0.02)
    if settings["boundary"] == "fixed":
        np.testing.assert_allclose(session.warp([[40.0, -0.5]]), [[40, -0.5]], atol=1e-4)


def test_a_small_move_gives_the_priors_conditional_mean():
    space, sources = diffeo.CPAB((4, 4)), np.array([[0.3, 0.4], [0.7, 0.55]])
    moves = np.array([[1e-4, 2e-4], [0, 0]])
    landing = Handles(space, 1e-9).solve(sources, sources + moves)
    np.testing.assert_allclose(landing.params, space.condition(sources, moves), atol=5e-7)


def test_a_handle_on_a_fixed_boundary_stays_short_without_a_fold(picture):
    session, _ = dragged_session(picture, SETTINGS[1])
    session.respond({"action": "add", "at": [0.0, 0.5]})
    frame = drag(session, 2, [0.0, 0.5], [0.6, 0.9])
    assert "error" not in frame
    assert frame["short"] == [False, False, True]
    assert np.asarray(session.warp.jacobian_map()).min() > 0


def test_a_new_pin_changes_nothing_and_removing_all_restores_the_picture(picture):
    session, frame = dragged_session(picture)
    pinned = session.respond({"action": "add", "at": [0.5, 0.4]})
    assert pinned["picture"] == frame["picture"]
    np.testing.assert_allclose(pinned["handles"][2], [0.5, 0.4], atol=1e-3)
    for _ in range(3):
        session.respond({"action": "remove", "index": 0})
    np.testing.assert_array_equal(session.warped, picture)


def test_a_whole_drag_is_undone_and_redone(picture):
    session, frame = dragged_session(picture)
    undone = session.respond({"action": "undo"})
    assert len(undone["handles"]) == 1
    assert undone["canRedo"]
    np.testing.assert_array_equal(session.warped, picture)
    assert session.respond({"action": "redo"}) == frame


def test_time_scales_the_warp(picture):
    session, _ = dragged_session(picture)
    whole = session.warp
    session.respond({"action": "time", "value": -0.5})
    np.testing.assert_array_equal(session.warp([[30.0, 24.0]]), whole.at(-0.5)([[30.0, 24.0]]))


def test_the_saved_picture_has_every_pixel_and_the_saved_warp_gives_it(tmp_path, rng):
    large = diffeo.Image.picture(rng.integers(0, 256, (500, 900, 3), dtype=np.uint8))
    session, _ = dragged_session(large)
    edited, warp = saved(session, "picture", tmp_path), saved(session, "warp", tmp_path)
    assert edited.array.dtype == np.uint8
    np.testing.assert_array_equal(edited, np.rint(warp.apply(large)))
    assert np.abs(np.asarray(edited, float) - large.array).mean() > 30


@pytest.mark.parametrize(
    "bad",
    [
        None,
        {"action": "format"},
        {"action": "add", "at": [0.5]},
        {"action": "add", "at": [float("nan"), 0]},
        {"action": "drag", "index": 7, "at": [0.5, 0.5]},
        {"action": "remove", "index": -1},
        {"action": "settings", "space": "spline", "boundary": "free"},
        {"action": "time", "value": "soon"},
        {"action": "save", "what": "../notes.txt"},
    ],
    ids=str,
)
def test_a_bad_request_is_explained_and_changes_nothing(picture, bad):
    session = diffeo.editor.open_session(picture)
    before = session.respond({"action": "add", "at": [0.5, 0.5]})
    reply = session.respond(bad)
    assert reply.pop("error")
    assert reply == before


@pytest.mark.parametrize("thing", [np.zeros((6, 6, 6)), np.zeros(9), diffeo.Shape(np.eye(2))], ids=repr)
def test_only_pictures_and_atlases_can_be_edited(thing):
    with pytest.raises(diffeo.DiffeoError, match="2D picture or an atlas"):
        diffeo.editor.open_session(thing)


def test_sliders_move_an_atlas_along_its_modes(atlas, tmp_path):
    diffeo.write(tmp_path / "atlas.diffeo", atlas)
    session = diffeo.editor.open_session(tmp_path / "atlas.diffeo")
    session.respond({"action": "modes", "values": [2] + [0] * (len(atlas.modes.variances) - 1)})
    expected = atlas.decode(atlas.modes.along(0, 2))
    np.testing.assert_allclose(saved(session, "picture", tmp_path), expected, atol=1e-5)
