"""The warp that carries one signal, image or shape onto another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import device_namespace, to_host
from diffeo.kernels.threads import serial_blas
from diffeo.losses import Loss
from diffeo.progress import Listener, Progress
from diffeo.spaces.affine import MOTIONS, Affine, Pose
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp
from diffeo.tasks import choices
from diffeo.tasks.levels import TUNE, descend, level_term, loss_for
from diffeo.tasks.pairs import Pair, checked_pairs
from diffeo.tasks.pose import pose_of
from diffeo.tasks.region import overlap, trimmed
from diffeo.tasks.schedule import Ladder
from diffeo.tasks.spans import are_stretched, known_span, matching_ends

_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Registration(Storable, kind="registration"):
    """What `register` found.

    Attributes:
        warp: `pose @ space.exp(params)`, which carries points from moving to fixed.
        warped: The moving data under `warp`. An image lies on the fixed image's grid.
        pose: The rigid or affine part, a warp with a homogeneous `.matrix`.
        space: The finest space, in the moving frame, with its control points where they moved to.
        converged: Whether the last level stopped gaining before it ran out of iterations.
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
            for shapes, and none for a given `Space` and for signals, whose ends it matches.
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
    chosen_loss = choices.choose_loss(loss, [item for pair in pairs for item in (pair.moving, pair.fixed)])
    variance = None if noise_variance is None else checks.positive(noise_variance, "noise_variance")
    most = None if iterations is None else checks.count(iterations, "iterations")
    family = _family(space, scale, move_points, pairs)

    motion, pose = _pose(pairs, chosen_loss, space, align)
    posed = [trimmed(pair.posed(pose)) for pair in pairs]
    ladder = Ladder(posed, family, scale)
    current = ladder.first_space
    if TUNE["prior"]:
        current = current.replace(**TUNE["prior"])
    _check_space(current, posed, move_points)
    params = xp.zeros((1, *current.shape), np.result_type(*(_precision(pair) for pair in posed)))
    history, balance = [], ladder.is_chosen and variance is None
    for number, level in enumerate(ladder.levels, start=1):
        if level.refine:
            current, params = ladder.refined(current, params)
        budget = most or (TUNE["its"][number - 1] if TUNE["its"] else level.iterations)
        current, params, minimum = descend(
            current,
            params,
            [level_term(pair, chosen_loss, level, current, params, variance, balance) for pair in posed],
            iterations=budget,
            tolerance=_TOLERANCE,
            first_step=TUNE["first"] * min(current.scale, level.spacing * 2 or current.scale),
            move_points=move_points and not any(later.refine for later in ladder.levels[number:]),
            callback=progress and _reporter(progress, f"Level {number} of {len(ladder.levels)}", budget),
        )
        history.append(minimum.history[:, 0])

    return Registration(
        warp=_whole_warp(pose, current.exp(to_host(params[0])), given),
        warped=_one_or_all(
            [_warped(_whole_warp(pose, current.exp(params[0]), given), pair) for pair in given]
        ),
        pose=Pose(pose, *_grids(given)),
        space=current,
        params=to_host(params[0]),
        converged=bool(minimum.converged[0]),
        history=np.concatenate(history),
        moving=_one_or_all([pair.moving for pair in given]),
        fixed=_one_or_all([pair.fixed for pair in given]),
        loss=chosen_loss,
        align=motion,
        ignored=sum(pair.missing for pair in pairs),
    )


def _family(space: Any, scale: Any, move_points: bool, pairs: list[Pair]) -> Space | type[Space]:
    """The one space to use, or the class from which to build one for each level."""
    data = [pair.moving for pair in pairs]
    if (
        not isinstance(space, Space)
        and checks.one_of(space, (*choices.FAMILIES, *MOTIONS), "space") not in MOTIONS
    ):
        if scale is not None:
            checks.positive(scale, "scale")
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


def _pose(pairs: list[Pair], loss: Loss, space: Any, align: Any) -> tuple[str, np.ndarray]:
    """The kind of pose and its matrix. Landmarks decide it where there are enough of them."""
    first = next((pair for pair in pairs if isinstance(pair.moving, Image)), pairs[0])
    motion = choices.choose_align(align, [pair.moving for pair in pairs])
    if align == "auto" and (isinstance(space, Space) or space in MOTIONS):
        motion = "none" if isinstance(space, Space) else space
    elif align == "auto" and motion == "none" and are_stretched([first.moving, first.fixed]):
        return "ends", matching_ends(known_span(first.moving), known_span(first.fixed))
    guides = [p for p in pairs if isinstance(p.moving, Shape) and p.moving.present.sum() > p.moving.ndim]
    guide = guides[0] if guides else first
    return motion, pose_of(guide, motion, loss_for(loss, guide))


def _check_space(space: Space, pairs: list[Pair], move_points: bool) -> None:
    if move_points and space.geometry is None:
        raise InputError(f"move_points needs control points, and {type(space).__name__} has none. Use LDDMM.")
    for pair in pairs:
        image = isinstance(pair.fixed, Image)
        if not overlap(space, pair.moving) or (
            image
            and np.diff(space.bounds).max() <= pair.fixed.grid.spacing.min()
            and pair.fixed.grid.size > 8
        ):
            raise InputError(
                f"space works within {space.bounds.round(3).tolist()}, but moving spans "
                f"{pair.moving.bounds.round(3).tolist()}. Build it with .covering(moving, ...)."
            )


def _precision(pair: Pair) -> np.dtype:
    """float32, unless the data lie too far from the origin for it."""
    if isinstance(pair.moving, Image):
        return np.result_type(pair.moving.grid.precision, pair.fixed.grid.precision)
    bounds = pair.moving.bounds
    return np.dtype(np.float32 if np.abs(bounds).max() < 100 * np.diff(bounds).max() else np.float64)


def _reporter(progress: Listener, stage: str, total: int) -> Callable[..., None]:
    return lambda done, state: progress(Progress(stage, done, total, float(state.values[0])))


def _warped(warp: Warp, pair: Pair) -> Any:
    if isinstance(pair.moving, Shape):
        return warp.apply(pair.moving)
    image = warp.apply(pair.moving, onto=pair.fixed.grid)
    return image.replace(array=to_host(image.array))


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _grids(pairs: list[Pair]) -> tuple[Grid | None, Grid | None]:
    images = [pair for pair in pairs if isinstance(pair.moving, Image)]
    return (images[0].moving.grid, images[0].fixed.grid) if images else (None, None)


def _whole_warp(pose: np.ndarray, deformation: Warp, pairs: list[Pair]) -> Warp:
    """Without a pose it stays a single exponential, which has `at`."""
    whole = deformation if np.array_equal(pose, np.eye(len(pose))) else Pose(pose) @ deformation
    return whole.between(*_grids(pairs))
