"""Single slices of a volume, each with a flat world of its own that a `plane` matrix puts in space."""

from typing import Any

import numpy as np

# The x and y of sagittal, coronal and axial slices, as a radiologist sees them.
_VIEWS = np.array([[[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]], [[1, 0, 0], [0, 1, 0]]], float)
_IN_PLANE = np.ix_([0, 1, 3], [0, 1, 3])


def nearest_view(affine: np.ndarray) -> int:
    """0, 1 or 2: the world's axis that is most nearly across the slice."""
    return int(np.abs(np.cross(affine[:3, 0], affine[:3, 1])).argmax())


def is_tilted(header: dict[str, Any]) -> bool:
    """Whether a grid's header is that of a slice that is not axial."""
    return "plane" in header and abs(np.linalg.det(header["plane"][:2, :2])) < 1 - 1e-4


def plane_of(affine: np.ndarray, shape: tuple[int, ...], view: int) -> np.ndarray:
    """The matrix from a slice's own (x, y) and its thickness to space, given that from its indices.

    The slice is turned about its centre, as little as can be, into `view`. Slices that nearly coincide in
    space so nearly coincide in their own worlds.
    """
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    normal *= np.copysign(1, normal[view]) / np.linalg.norm(normal)
    flat, halfway = _VIEWS[view], normal + np.eye(3)[view]
    along = flat.T - np.outer(halfway, flat @ normal) / halfway[view]
    centre = affine[:3] @ [(shape[0] - 1) / 2, (shape[1] - 1) / 2, 0, 1]
    across = affine[:3, 2] if affine[:3, 2] @ normal else normal
    return np.vstack([np.column_stack([along, across, centre - along @ flat @ centre]), [0, 0, 0, 1]])


def in_space(flat_affine: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """The 4 by 4 affine of a slice."""
    affine = np.eye(4)
    affine[_IN_PLANE] = flat_affine
    return plane @ affine


def flattened(affine: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """The inverse of `in_space`."""
    return np.linalg.solve(plane, affine)[_IN_PLANE]
