"""First warps for photographs. They keep no pose, but may lie further apart than a descent can see."""

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.losses import SSD, Loss
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort
from diffeo.tasks.atlas.ladder import fitted_to
from diffeo.tasks.atlas.levels import Levels
from diffeo.tasks.atlas.tally import Tally
from diffeo.tasks.choices import SMALL_SIDE
from diffeo.tasks.poses.find import find_pose

_MOST_DISTORTION = 0.6  # Of a pose's linear part from the identity: a turn of 35°, say.
_NODES_A_SIDE = 12


def first_params(levels: Levels, reference: Data, space: Space) -> np.ndarray:
    """Warps that imitate the poses from `reference` to photographs. Zeros for other data."""
    if not isinstance(reference, Image) or not _is_photograph(reference, levels.loss):
        return np.zeros((len(levels.subjects), *space.shape), np.float32)
    changes = levels.sharp().subjects.tally(_poses, (), reference).rows[0] - np.eye(3)
    changes[np.linalg.norm(changes[:, :2, :2], 2, axis=(1, 2)) > _MOST_DISTORTION] = 0
    nodes = reference.grid.resized((_NODES_A_SIDE,) * 2).points()
    velocities = nodes @ changes[:, :2, :2].transpose(0, 2, 1) + changes[:, None, :2, 2]
    return fitted_to(space, nodes, velocities).astype(np.float32)


def _is_photograph(image: Image, loss: Loss) -> bool:
    is_large_picture = image.ndim == 2 and image.grid.frame != "lps" and max(image.grid.shape) > SMALL_SIDE
    return is_large_picture and not isinstance(loss, SSD)


def _poses(cohort: Cohort, span: range, rows: tuple[()], reference: Image) -> Tally:
    images = cohort.shelf.load(span, None, cohort.view.dtype)
    return Tally((np.stack([find_pose(reference, image, "similarity", xp=cohort.xp) for image in images]),))
