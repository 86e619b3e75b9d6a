"""Scenes, drawn by Matplotlib."""

from typing import TYPE_CHECKING

import numpy as np

from diffeo.plot.scene import Dots, Key, Lines, Raster, Scene, Surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 1000
_LIGHT = np.array([-0.35, 0.45, 0.82])


def new_axes(scene: Scene) -> "Axes":
    """Axes in a figure that pyplot does not know of."""
    from matplotlib.figure import Figure

    width, height = np.ptp(scene.box[:2], axis=1)
    aspect = 1.6 if scene.labels else float(np.clip(width / height, 0.4, 3))
    return Figure((4.5 * aspect**0.6, 4.5 * aspect**-0.4), layout="constrained").add_subplot()


def draw(scene: Scene, ax: "Axes | None" = None) -> "Axes":
    """Add a scene to `ax`, whose limits grow to hold it."""
    from matplotlib.collections import LineCollection

    ax = ax or new_axes(scene)
    box, y_down = scene.box[:2], scene.y_down
    if ax.has_data():
        box, y_down = np.sort(np.column_stack([box, [ax.get_xlim(), ax.get_ylim()]])), ax.yaxis_inverted()
    for mark in scene.marks:
        match mark:
            case Raster(pixels, extent):
                ax.imshow(pixels, extent=tuple(extent.flat), origin="lower", interpolation="bilinear")
            case Lines(points, colour, width, opacity):
                lines = _bundled(points[..., :2])
                ax.add_collection(
                    LineCollection(lines, colors=colour, lw=width, alpha=opacity, capstyle="round")
                )
            case Dots(points, colour, width):
                ax.scatter(points[:, 0], points[:, 1], width**2, colour, linewidths=0, zorder=3)
    _surfaces([mark for mark in scene.marks if isinstance(mark, Surface)], ax)
    ax.set(xlim=box[0, [0, -1]], ylim=box[1, [-1, 0] if y_down else [0, -1]])
    if scene.labels:
        ax.set(xlabel=scene.labels[0], ylabel=scene.labels[1])
        ax.spines[["top", "right"]].set_visible(False)
    else:
        ax.set_aspect("equal")
        ax.set_axis_off()
    if scene.key:
        _colour_bar(scene.key, ax)
    return ax


def _bundled(lines: np.ndarray) -> list[np.ndarray]:
    """Matplotlib makes an object of each line, so very many are joined, with NaN between them."""
    if len(lines) <= _MOST_LINES:
        return list(lines)
    parted = np.pad(lines.astype(float), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    return [bundle.reshape(-1, 2) for bundle in np.array_split(parted, _MOST_LINES)]


def _surfaces(surfaces: list[Surface], ax: "Axes") -> None:
    """Shade all triangles, and paint them from the farthest to the nearest."""
    from matplotlib.collections import PolyCollection

    if not surfaces:
        return
    corners = np.concatenate([s.points[s.triangles] for s in surfaces])
    colours = np.concatenate([s.colours[s.triangles].mean(axis=1) for s in surfaces]) / 255
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).astype(float)
    facing = np.nan_to_num(abs(normals @ _LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300))
    order = np.argsort(corners[..., 2].sum(axis=1))
    shaded = (colours * (0.45 + 0.55 * facing[:, None]))[order]
    ax.add_collection(
        PolyCollection(list(corners[order, :, :2]), facecolors=shaded, edgecolors=shaded, lw=0.3)
    )


def _colour_bar(key: Key, ax: "Axes") -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap

    colours = ScalarMappable(cmap=LinearSegmentedColormap.from_list("key", key.colours))
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((0.2, -0.06, 0.6, 0.03)), orientation="horizontal")
    bar.set_ticks(np.linspace(0, 1, len(key.labels)).tolist(), labels=key.labels)
    bar.outline.set_visible(False)
