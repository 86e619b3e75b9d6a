"""FreeSurfer's surfaces, such as lh.white. They are read into the LPS world of the subject's volume."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel.freesurfer import read_geometry

from diffeo.data.coerce import Data
from diffeo.data.elements import TRIANGLE
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import Options, check_stored
from diffeo.io.shapes import conversion

_TRIANGLES = b"\xff\xff\xfe"
_QUAD_VERTEX_BYTES = {b"\xff\xff\xff": 6, b"\xff\xff\xfd": 12}
# The two forms of the tag that says that the vertices are in the scanner's RAS already.
_IN_SCANNER = (struct.pack(">ii", 2, 1), struct.pack(">iqi", 4, 4, 1))
CONFORMED_AXES = np.array([[-1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # Left, inferior and anterior.
_PLAIN_FOOTER = struct.pack(">iii", 2, 0, 20) + (
    b"valid = 1  # volume info valid\nfilename = none\nvolume = 256 256 256\nvoxelsize = 1 1 1\n"
    b"xras   = -1 0 0\nyras   = 0 0 -1\nzras   = 0 1 0\ncras   = 0 0 0\n"
)


def read(path: Path, options: Options) -> list[Data]:
    stamp, footer = _around_the_mesh(path.read_bytes())
    points, triangles = read_geometry(path)
    header = {"format": "freesurfer", "stamp": stamp.decode("latin-1"), "footer": footer.decode("latin-1")}
    shape = Shape(points, triangles, frame="lps", header=header)
    return [shape.transformed(RAS_TO_LPS @ _to_scanner(footer))]


def write(path: Path, items: Sequence[Shape]) -> None:
    header = conversion.header_for(items[0], "freesurfer")
    footer = header.get("footer", _PLAIN_FOOTER.decode()).encode("latin-1")
    shape = conversion.in_three_dimensions(items[0]).transformed(
        np.linalg.inv(_to_scanner(footer)) @ RAS_TO_LPS
    )
    if shape.cells is None or shape.cells.shape[1] != 3:
        raise InputError(conversion.NO_TRIANGLES)
    conversion.report_values(path, conversion.with_cell_types(path, shape, [TRIANGLE]))
    # nibabel's writer would drop most of the footer, and may lose bytes silently on a full disk.
    stamp = header.get("stamp", "created by diffeo").encode("latin-1")
    mesh = [shape.points.astype(">f4").tobytes(), shape.cells.astype(">i4").tobytes()]
    counts = struct.pack(">ii", len(shape.points), len(shape.cells))
    path.write_bytes(b"".join([_TRIANGLES, stamp, b"\n\n", counts, *mesh, footer]))


def surface_to_scanner(axes: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """From surface RAS to the scanner's, given the directions of a volume's axes, as rows, and its centre.

    Surface RAS is the world that the volume would have with conformed axes, and its centre at the origin.
    """
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = axes.T @ CONFORMED_AXES, centre
    if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-3:
        raise InputError(f"Its volume has the axes {axes.tolist()} and the centre {centre.tolist()}.")
    return matrix


def _around_the_mesh(content: bytes) -> tuple[bytes, bytes]:
    """The line that says who made the file, and all that follows the faces."""
    if content.startswith(_TRIANGLES):
        stamp, _, rest = content[3:].split(b"\n", 2)
        end = len(content) - len(rest) + 8 + 12 * sum(struct.unpack(">II", rest[:8]))
    elif content[:3] in _QUAD_VERTEX_BYTES:
        n_points, n_quads = (int.from_bytes(content[k : k + 3], "big") for k in (3, 6))
        stamp, end = b"created by diffeo", 9 + _QUAD_VERTEX_BYTES[content[:3]] * n_points + 12 * n_quads
    else:
        raise InputError("It does not start as a FreeSurfer surface does.")
    check_stored(end, len(content))
    return stamp, content[end:]


def _to_scanner(footer: bytes) -> np.ndarray:
    """nibabel reads no footer in files of quads, nor after any but the commonest tags."""
    volume = re.search(rb"valid = 1", footer)
    if footer.startswith(_IN_SCANNER) or not volume:
        return np.eye(4)
    rows = re.findall(rb"\n[xyzc]ras *= *(\S+) +(\S+) +(\S+)\s*?(?=\n)", footer[volume.end() :])[:4]
    if len(rows) < 4:
        raise InputError("The file is truncated: the geometry of its volume is incomplete.")
    geometry = np.array(rows, float)
    return surface_to_scanner(geometry[:3], geometry[3])
