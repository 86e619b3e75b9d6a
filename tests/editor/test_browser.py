"""The editor, the widget and the report in headless Chromium."""

import io
import json
import shutil
import threading

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

import diffeo
from diffeo.editor.server import serving

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that must raise no error, and ask for nothing beyond this machine."""
    page, faults = browser.new_page(viewport={"width": 1000, "height": 600}, reduced_motion="reduce"), []
    local = ("http://127.0.0.1:", "data:", "blob:", "file:")
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def settle(page):
    expect(page.locator(".diffeo-editor")).to_have_attribute("aria-busy", "false")


def point_at(page, x, y, **options):
    """Move the mouse to a pixel of the 120 by 80 picture."""
    box = page.locator(".stage").bounding_box()
    page.mouse.move(
        box["x"] + box["width"] * (x + 0.5) / 120, box["y"] + box["height"] * (y + 0.5) / 80, **options
    )


def drag(page, start, end, steps=6):
    point_at(page, *start)
    page.mouse.down()
    point_at(page, *end, steps=steps)
    page.mouse.up()


def spot_on_screen(page):
    """Where the white spot is seen, in the picture's pixels."""
    shot = page.locator(".stage").screenshot(style=".handles { visibility: hidden }")
    blue = np.asarray(PIL.Image.open(io.BytesIO(shot)))[2:-2, 2:-2, 2]
    return (np.argwhere(blue > 200).mean(axis=0)[::-1] + 2.5) * 120 / (blue.shape[1] + 4) - 0.5


def test_the_picture_follows_a_drag_through_undo_time_and_saving(page, picture, tmp_path):
    with serving(diffeo.editor.open_session(picture)) as address:
        page.goto(address)
        settle(page)
        expect(page.locator(".name")).to_have_text("<b>ramp</b>")
        drag(page, (30, 24), (60, 50))
        settle(page)
        np.testing.assert_allclose(spot_on_screen(page), (60, 50), atol=1)
        page.keyboard.press("Control+z")
        settle(page)
        np.testing.assert_allclose(spot_on_screen(page), (30, 24), atol=1)
        page.get_by_role("button", name="Redo").click()
        page.get_by_label("Space").select_option("lddmm")
        settle(page)
        expect(page.get_by_label("Boundary")).to_be_disabled()
        np.testing.assert_allclose(spot_on_screen(page), (60, 50), atol=1)
        with page.expect_download() as download:
            page.get_by_role("button", name="Save picture").click()
        download.value.save_as(tmp_path / "edited.png")
        assert diffeo.read(tmp_path / "edited.png").array[50, 60].tolist() == [255, 255, 255]
        page.get_by_label("Time").fill("0")
        settle(page)
        np.testing.assert_allclose(spot_on_screen(page), (30, 24), atol=1)
        page.get_by_label("Show grid").check()
        expect(page.locator(".overlay path")).to_have_count(1)
        point_at(page, 30, 24)
        page.mouse.down()
        page.mouse.up()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        expect(page.locator(".handles circle")).to_have_count(0)


def test_positions_that_went_stale_are_dropped(page, picture):
    session, gate, drags = diffeo.editor.open_session(picture), threading.Event(), []
    follow = session.actions["drag"]
    session.actions["drag"] = lambda request: (drags.append(request), gate.wait(), follow(request))[-1]
    with serving(session) as address:
        page.goto(address)
        settle(page)
        drag(page, (30, 24), (60, 50), steps=20)
        gate.set()
        settle(page)
    assert len(drags) <= 2
    np.testing.assert_allclose(session.warp([[30.0, 24.0]]), [[60, 50]], atol=0.5)


def test_an_atlas_has_a_slider_for_each_mode(page, atlas):
    session = diffeo.editor.open_session(atlas)
    with serving(session) as address:
        page.goto(address)
        sliders = page.locator(".for-modes input")
        expect(sliders).to_have_count(len(atlas.modes.variances))
        before = page.locator(".stage").screenshot()
        sliders.first.fill("2")
        settle(page)
        assert page.locator(".stage").screenshot() != before
    np.testing.assert_allclose(session.warp.params, atlas.modes.along(0, 2), atol=1e-6)


def test_the_widget_runs_the_same_front_end(page, picture):
    """The page stands in for a notebook, which loads the module and relays custom messages."""
    widget, replies = diffeo.editor.widget(picture), []
    widget.send = replies.append

    def relay(request):
        widget._handle_custom_msg(request, [])
        return json.dumps(replies.pop())

    page.expose_function("relay", relay)
    page.add_style_tag(content=str(widget._css))
    host = """async (source) => {
        const widget = await import("data:text/javascript," + encodeURIComponent(source));
        let listener;
        const send = async (request) => listener(JSON.parse(await relay(request)));
        const on = (name, given) => (listener = given);
        widget.default.render({ model: { send, on }, el: document.body });
    }"""
    page.evaluate(host, str(widget._esm))
    settle(page)
    drag(page, (30, 24), (50, 40))
    settle(page)
    np.testing.assert_allclose(widget.warp([[30.0, 24.0]]), [[50, 40]], atol=0.5)
    assert widget.warped.array[40, 50].tolist() == [255, 255, 255]


def test_a_reports_film_follows_its_slider_and_its_surfaces_turn(page, tmp_path):
    corners = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    moving = diffeo.Shape(corners, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
    fixed = moving.replace(points=corners * [1.4, 1, 0.8])
    result = diffeo.register(moving, fixed, loss="landmarks", align="none", iterations=5)
    diffeo.plot.write_report(tmp_path / "report.html", result)
    page.goto((tmp_path / "report.html").as_uri())
    solid = page.locator("diffeo-solid").first
    before = solid.screenshot()
    assert np.asarray(PIL.Image.open(io.BytesIO(before))).min() < 150
    solid.drag_to(solid, target_position={"x": 30, "y": 30})
    assert solid.screenshot() != before
    page.locator(".film input").fill("0")
    expect(page.locator(".film output")).to_have_text("t = -0.5")
    expect(page.locator(".film .frame").first).to_be_visible()
