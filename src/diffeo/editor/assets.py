"""The front end's files, joined. The browser and the notebook get the same ones."""

from importlib import resources


def text(*names: str) -> str:
    return "\n".join((resources.files("diffeo") / name).read_text("utf-8") for name in names)


def script() -> str:
    return text("plot/solid.js", "editor/editor.js")


def style() -> str:
    return text("plot/scene.css", "editor/editor.css")
