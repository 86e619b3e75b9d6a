"""The warp that carries one signal, image or shape onto another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import device_namespace, namespace, to_host
from diffeo.kernels.threads import serial_blas
from diffeo.losses import Loss
from diffeo.progress import Listener
from diffeo.spaces.affine import MOTIONS, Affine, Pose
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp
from diffeo.tasks import choices
from diffeo.tasks.matching import matching
from diffeo.tasks.matching.coverage import overlap
from diffeo.tasks.matching.pairs import Pair, checked_pairs, items_of
from diffeo.tasks.matching.tones import differ_in_tone
from diffeo.tasks.poses.find import pose_of
from diffeo.tasks.poses.spans import are_stretched, known_span, matching_ends
from diffeo.tasks.registration.coarse_to_fine import CoarseToFine, Fit
from diffeo.tasks.registration.terms import loss_for


@dataclass(frozen=True, eq=False, repr=False)
class Registration(Storable, kind="registration"):
    """What `register` found.

    Attributes:
        warp: `pose @ space.exp(params)`, which carries points from moving to fixed.
        warped: The moving data under `warp`. An image lies on the fixed image's grid.
        pose: The rigid or affine part, a warp with a homogeneous `.matrix`.
        space: The finest space, in the moving frame, with its control points where they moved to.
        converged: False if more `iterations` would matter: the last three made a tenth of the whole gain.
        history: The objective after each evaluation. It jumps where a finer level begins.
        moving, fixed: The data. These and `warped` are tuples if the data had several parts.
        loss, align: What "auto" stood for.
        ignored: How many NaN samples or missing landmarks the loss left out.
    """

    warp: Warp
    warped: Any
    pose: Pose
    space: Space
    params: np.ndarray
    converged: bool
    history: np.ndarray
    moving: Any
    fixed: Any
    loss: Loss
    align: str
    ignored: int

    def __repr__(self) -> str:
        return (
            f"Registration({self.space!r}, align={self.align!r}, "
            f"converged={self.converged}, ignored={self.ignored})"
        )


@serial_blas()
def register(
    moving: Any,
    fixed: Any,
    space: Any = "auto",
    loss: Any = "auto",
    mask: Any = None,
    align: str = "auto",
    move_points: bool = False,
    scale: float | None = None,
    *,
    noise_variance: float | None = None,
    iterations: int | None = None,
    device: str = "cpu",
    progress: Listener | None = None,
) -> Registration:
    """Find a warp that carries `moving` onto `fixed`, and never folds.

    Args:
        moving, fixed: Two images, arrays, shapes or paths; or two lists, such as `[image, landmarks]`.
        space: "cpab", "lddmm", or "auto": CPAB for images and signals, LDDMM for shapes. "rigid",
            "similarity" or "affine" for that alone. A `Space` is used as it is.
        loss: A name from `diffeo.losses.NAMES`, a `Loss`, or a dict from those to their weights.
        mask: The part of the fixed image that counts.
        align: The pose: "none", "rigid", "similarity" or "affine". "auto" is affine for images, similarity
            for shapes, and none for a given `Space` and for signals, whose ends it matches
            if that fits better.
        move_points: Optimise the positions of the control points too.
        scale: The finest kernel width or cell side, in world units. Default: from the data.
        noise_variance: The data term is loss / (2 · noise_variance), so more gives a smoother warp.
        iterations: The most evaluations at each level. Default: fewer for larger data.
        device: "cpu" or "cuda".
        progress: Called with a `Progress` after each evaluation.
    """
    xp = device_namespace(device)
    given = checked_pairs(moving, fixed, mask)
    pairs = [pair.ready(xp) for pair in given]
    method = CoarseToFine(
        family=_family(space, move_points, scale, pairs),
        scale=None if scale is None else checks.positive(scale, "scale"),
        move_points=move_points,
        variance=None if noise_variance is None else checks.positive(noise_variance, "noise_variance"),
        iterations=None if iterations is None else checks.count(iterations, "iterations"),
        progress=progress,
        xp=xp,
    )
    chosen_loss, poses = _loss_and_poses(pairs, loss, space, align)
    tried = [(motion, pose, method.fit(pairs, pose, chosen_loss)) for motion, pose in poses]
    motion, pose, fit = tried[0]
    if len(tried) > 1:
        likelier, other = (_residual(pairs[0], start, found) for _, start, found in tried)
        motion, pose, fit = tried[other < likelier / 2]
    on_device = _whole_warp(pose, fit.space.exp(fit.params[0]), given)
    return Registration(
        warp=_whole_warp(pose, fit.space.exp(to_host(fit.params[0])), given),
        warped=_one_or_all([_warped(on_device, pair) for pair in given]),
        pose=Pose(pose, *_grids(given)),
        space=fit.space,
        params=to_host(fit.params[0]),
        converged=fit.converged,
        history=fit.history,
        moving=_one_or_all([pair.moving for pair in given]),
        fixed=_one_or_all([pair.fixed for pair in given]),
        loss=fit.loss,
        align=motion,
        ignored=sum(pair.missing for pair in pairs),
    )


def _family(space: Any, move_points: bool, scale: Any, pairs: list[Pair]) -> Space | type[Space]:
    """The one space to use, or the class from which to build one for each level."""
    data, names = [pair.moving for pair in pairs], (*choices.FAMILIES, *MOTIONS)
    if not isinstance(space, Space) and checks.one_of(space, names, "space") not in MOTIONS:
        return choices.choose_family("lddmm" if move_points and space == "auto" else space, data)
    if scale is not None:
        raise InputError(
            f"scale has no effect on the space {space!r}. Leave it out, or use 'cpab' or 'lddmm'."
        )
    if not isinstance(space, Space):
        return Affine(Affine.for_data(data, 0.0).bounds, space)
    if space.ndim != data[0].ndim:
        raise InputError(f"space is {space.ndim}-dimensional, but the data are {data[0].ndim}-dimensional.")
    return space


def _loss_and_poses(
    pairs: list[Pair], loss: Any, space: Any, align: Any
) -> tuple[Loss, list[tuple[str, np.ndarray]]]:
    """The default loss needs a pose to see how the images' values relate, and then perhaps a better pose."""
    chosen = choices.open_loss(loss, items_of(pairs))
    poses = _poses(pairs, chosen, space, align)
    images = [pair for pair in pairs if isinstance(pair.moving, Image) and pair.moving.ndim > 1]
    if loss != "auto" or not images or not differ_in_tone(images[0], poses[0][1]):
        return chosen, poses
    chosen = choices.open_loss(loss, items_of(pairs), tones_differ=True)
    return chosen, _poses(pairs, chosen, space, align)


def _poses(pairs: list[Pair], loss: Loss, space: Any, align: Any) -> list[tuple[str, np.ndarray]]:
    """The kind of pose and its matrix. Signals of unequal spans have two to try, the likelier first."""
    first = next((pair for pair in pairs if isinstance(pair.moving, Image)), pairs[0])
    motion = choices.choose_align(align, [pair.moving for pair in pairs])
    if align == "auto" and (isinstance(space, Space) or space in MOTIONS):
        motion = "none" if isinstance(space, Space) else space
    elif align == "auto" and motion == "none":
        own, onto = known_span(first.moving), known_span(first.fixed)
        clock, ends = ("none", np.eye(2)), ("ends", matching_ends(own, onto))
        if np.array_equal(own, onto):
            return [clock]
        if not overlap(first.moving, first.fixed):
            return [ends]
        return [ends, clock] if are_stretched([first.moving, first.fixed]) else [clock, ends]
    # Landmarks decide the pose where there are enough of them.
    guides = (p for p in pairs if isinstance(p.moving, Shape) and p.moving.present.sum() > p.moving.ndim)
    guide = next(guides, first)
    return [(motion, pose_of(guide, motion, loss_for(loss, guide).scaled_to(items_of([guide]))))]


def _residual(pair: Pair, pose: np.ndarray, fit: Fit) -> float:
    posed, weights = pair.posed(pose), pair.mask and pair.mask.channels()
    match = matching(
        posed.moving,
        [posed.fixed],
        loss_for(fit.loss, pair),
        weights,
        fit.params.dtype,
        namespace(fit.params),
    )
    return float(match(fit.space, fit.params, gradient=False).values[0])


def _warped(warp: Warp, pair: Pair) -> Any:
    if isinstance(pair.moving, Shape):
        return warp.apply(pair.moving)
    image = warp.apply(pair.moving, onto=pair.fixed.grid)
    # A label map keeps its labels, but as floats, so that subtracting the fixed image cannot wrap around.
    return image.replace(
        array=to_host(image.array).astype(np.result_type(image.array.dtype, np.float32), copy=False)
    )


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _grids(pairs: list[Pair]) -> tuple[Grid | None, Grid | None]:
    images = [pair for pair in pairs if isinstance(pair.moving, Image)]
    return (images[0].moving.grid, images[0].fixed.grid) if images else (None, None)


def _whole_warp(pose: np.ndarray, deformation: Warp, pairs: list[Pair]) -> Warp:
    """Without a pose it stays a single exponential, which has `at`."""
    whole = deformation if np.array_equal(pose, np.eye(len(pose))) else Pose(pose) @ deformation
    return whole.between(*_grids(pairs))
