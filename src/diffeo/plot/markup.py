"""Scenes, as HTML: SVG for flat ones, and an element that solid.js draws for those with depth.

Pages do without Matplotlib, whose import alone takes longer than a whole report.
"""

import base64
import io
import json
import math

import numpy as np
import PIL.Image
from markupsafe import Markup, escape

from diffeo.plot.scene import Dots, Lines, Mark, Raster, Scene, Surface

_UNITS = 2000  # Along a picture's longer side. Whole numbers of these are short, and finer than pixels.
_CHART = np.array([[250, 1970], [1030, 30]])  # Where a chart's box lies, in 2000 by 1250 units.


def markup(scene: Scene) -> Markup:
    """Only the labels are text, and they are escaped."""
    if len(scene.box) == 3:
        return _solid(scene)
    sides = np.ptp(scene.box, axis=1)
    if scene.labels:
        target, size = _CHART, (_UNITS, 1250)
    else:
        width, height = sides * _UNITS / sides.max()
        target, size = np.array([[0, width], [0, height] if scene.y_down else [height, 0]]), (width, height)
    gain = np.diff(target)[:, 0] / sides
    offset = target[:, 0] - gain * scene.box[:, 0]
    body = "".join(_element(mark, gain, offset) for mark in scene.marks)
    if scene.labels:
        (left, right), (bottom, top) = _CHART
        window = f"{left} {top} {right - left} {bottom - top}"
        place = f'x="{left}" y="{top}" width="{right - left}" height="{bottom - top}"'
        body = f'{_axes(scene.box, scene.labels, gain, offset)}<svg {place} viewBox="{window}">{body}</svg>'
    kind = "chart" if scene.labels else "picture"
    return Markup(f'<svg class="{kind}" role="img" viewBox="0 0 {size[0]:.0f} {size[1]:.0f}">{body}</svg>')


def _element(mark: Mark, gain: np.ndarray, offset: np.ndarray) -> str:
    match mark:
        case Raster(pixels, box):
            (left, right), (top, bottom) = np.sort(box * gain[:, None] + offset[:, None])
            place = f'x="{left:.0f}" y="{top:.0f}" width="{right - left:.0f}" height="{bottom - top:.0f}"'
            source = _data_url(pixels if gain[1] > 0 else pixels[::-1])
            return f'<image {place} preserveAspectRatio="none" href="{source}"/>'
        case Lines(points, colour, width, opacity):
            style = f'stroke="{colour}" style="--width:{width:.2g}pt" opacity="{opacity:.2g}"'
            return f'<path {style} d="{path_data(points * gain + offset)}"/>'
        case Dots(points, colour, width):
            twice = np.repeat(points[:, None] * gain + offset, 2, axis=1)
            return f'<path stroke="{colour}" style="--width:{width:.2g}pt" d="{path_data(twice)}"/>'
    return ""


def path_data(lines: np.ndarray) -> str:
    """An SVG path through `(lines, points, 2)` positions, rounded to whole numbers and broken at NaN."""
    present = np.isfinite(lines).all(axis=-1)
    continues = np.pad(present[:, :-1], ((0, 0), (1, 0)))
    template = "".join(np.where(continues[present], " %d %d", "M%d %d").tolist())
    return template % tuple(np.rint(lines[present]).ravel().tolist())


def _data_url(pixels: np.ndarray) -> str:
    stream = io.BytesIO()
    grey = (pixels[..., 1:] == pixels[..., :1]).all()
    kind = "jpeg" if not grey and pixels.size > 10**5 else "png"
    picture = PIL.Image.fromarray(pixels[..., 0] if grey else pixels)
    picture.save(stream, kind, compress_level=1, quality=90, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def _axes(box: np.ndarray, labels: tuple[str, str], gain: np.ndarray, offset: np.ndarray) -> str:
    (left, right), (bottom, top) = _CHART
    parts = [
        f'<text x="{(left + right) // 2}" y="1220">{escape(labels[0])}</text>',
        f'<text transform="translate(55 {(top + bottom) // 2}) rotate(-90)">{escape(labels[1])}</text>',
    ]
    for value, text in ticks(*box[0]):
        x = f"{value * gain[0] + offset[0]:.0f}"
        parts.append(f'<path class="rule" d="M{x} {top}V{bottom}"/><text x="{x}" y="1115">{text}</text>')
    for value, text in ticks(*box[1]):
        y = f"{value * gain[1] + offset[1]:.0f}"
        label = f'<text class="end" x="{left - 18}" y="{y}" dy="20">{text}</text>'
        parts.append(f'<path class="rule" d="M{left} {y}H{right}"/>{label}')
    return "".join(parts)


def ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Up to six round values, each with enough digits to tell it from the next."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) < 6)
    values = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
    digits = max(4, math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 1)
    return [(value, f"{value:.{digits}g}".replace("e+0", "e").replace("e-0", "e-")) for value in values]


def _solid(scene: Scene) -> Markup:
    """Coordinates go as 16-bit multiples of a 4096th of the box's longest side, from its centre."""
    sides = np.ptp(scene.box, axis=1)
    marks = []
    for mark in scene.marks:
        if isinstance(mark, Raster):
            continue
        units = ((mark.points - scene.box.mean(axis=1)) * 4096 / sides.max()).round().clip(-32767, 32767)
        entry = mark._asdict() | {"points": _packed(np.nan_to_num(units, nan=-32768), "<i2")}
        if isinstance(mark, Surface):
            plain = (mark.colours == mark.colours[0]).all()
            entry["triangles"] = _packed(mark.triangles, "<u2")
            entry["colours"] = _packed(mark.colours[:1] if plain else mark.colours, "u1")
        marks.append(entry | {"length": mark.points.shape[1] if isinstance(mark, Lines) else 1})
    content = json.dumps({"size": (4096 * sides[:2] / sides.max()).tolist(), "marks": marks})
    return Markup('<diffeo-solid role="img" data-scene="{}"></diffeo-solid>').format(content)


def _packed(array: np.ndarray, dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()
