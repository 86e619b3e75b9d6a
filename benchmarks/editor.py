"""Frames a second while a handle is dragged over a 512² colour picture, with three other points pinned.

`browser` counts the pictures that headless Chromium has decoded and drawn. `python` leaves the browser out.
"""

import harness
import shutil
import time

import numpy as np
from playwright.sync_api import expect, sync_playwright
from skimage.data import astronaut

import diffeo
from diffeo.editor.server import serving

PINS = [(0.15, 0.2), (0.85, 0.2), (0.5, 0.85)]
SECONDS = 3
# The handles are drawn again with each picture.
COUNT_FRAMES = """window.shown = 0;
new MutationObserver(() => window.shown++).observe(document.querySelector(".handles"), { childList: true })"""


def on_circle(turns):
    """Starts at the centre, and reaches 30% of the side away from it."""
    return 0.35 + 0.15 * np.cos(2 * np.pi * turns), 0.5 + 0.15 * np.sin(2 * np.pi * turns)


def pinned_session(space):
    session = diffeo.editor.open_session(diffeo.Image.picture(astronaut()), space)
    for at in [on_circle(0), *PINS]:
        session.respond({"action": "add", "at": at})
    session.respond({"action": "drag", "index": 0, "at": on_circle(0.01)})
    return session


def python():
    for space in ("cpab", "lddmm"):
        session, seconds, misses = pinned_session(space), [], []
        for at in map(on_circle, np.linspace(0, 1, 60)):
            start = time.process_time()
            frame = session.respond({"action": "drag", "index": 0, "at": at})
            seconds.append(time.process_time() - start)
            misses.append(512 * np.linalg.norm(np.subtract(frame["handles"], [at, *PINS]), axis=1).max())
        harness.show(
            space, fps=1 / np.mean(seconds), slowest_ms=1e3 * max(seconds), worst_miss_px=max(misses)
        )


def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        for space in ("cpab", "lddmm"):
            with serving(pinned_session(space)) as address:
                page = chromium.new_page(viewport={"width": 900, "height": 570})
                page.goto(address)
                harness.show(f"{space} in Chromium", **drag_in_circles(page))
                page.close()


def drag_in_circles(page):
    editor = page.locator(".diffeo-editor")
    expect(editor).to_have_attribute("aria-busy", "false")
    box = page.locator(".stage").bounding_box()
    corner, size = np.array([box["x"], box["y"]]), box["width"]
    page.mouse.move(*(corner + size * np.array(on_circle(0.01))))
    page.mouse.down()
    page.evaluate(COUNT_FRAMES)
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        page.mouse.move(*(corner + size * np.array(on_circle(0.01 + elapsed / 1.5))))
    return {"fps": page.evaluate("window.shown") / elapsed}


if __name__ == "__main__":
    harness.main(python, browser)
