"""The warp that carries one signal, image or shape onto another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.data.pyramid import cropped, foreground, index_box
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
from diffeo.tasks.image_pose import overlap
from diffeo.tasks.levels import descend, level_term, loss_for
from diffeo.tasks.pairs import Pair, checked_pairs
from diffeo.tasks.pose import pose_of
from diffeo.tasks.schedule import Level, schedule

_TOLERANCE = 1e-3
_LEAST_TO_CROP = 20_000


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
    data = [item for pair in pairs for item in (pair.moving, pair.fixed)]
    chosen_loss = choices.choose_loss(loss, data)
    variance = None if noise_variance is None else checks.positive(noise_variance, "noise_variance")
    most = None if iterations is None else checks.count(iterations, "iterations")
    make_space = _space_maker(space, scale, move_points, data)

    motion, pose = _pose(pairs, chosen_loss, space, align)
    posed = [_cropped(pair.posed(pose)) for pair in pairs]
    current, levels = make_space(posed)
    _check_space(current, posed, move_points)
    params = xp.zeros((1, *current.shape), np.result_type(*(_precision(pair) for pair in posed)))
    history: list[np.ndarray] = []
    for number, level in enumerate(levels, start=1):
        if level.refine:
            current, refined = current.refine(params[0])
            params = xp.ascontiguousarray(xp.asarray(refined, params.dtype)[None])
        terms = [level_term(pair, chosen_loss, level, current, params, variance) for pair in posed]
        budget = most or level.iterations
        current, params, minimum = descend(
            current,
            params,
            terms,
            iterations=budget,
            tolerance=_TOLERANCE,
            first_step=0.2 * current.scale,
            move_points=move_points and (not isinstance(space, str) or number == len(levels)),
            callback=progress and _reporter(progress, f"Level {number} of {len(levels)}", budget),
        )
        history.append(minimum.history[:, 0])

    grids = next(((p.moving.grid, p.fixed.grid) for p in given if isinstance(p.moving, Image)), (None, None))

    def warp_of(found: Any) -> Warp:
        deformation = current.exp(found)
        return (deformation if np.array_equal(pose, np.eye(len(pose))) else Pose(pose) @ deformation).between(
            *grids
        )

    return Registration(
        warp=warp_of(to_host(params[0])),
        warped=_one_or_all([_warped(warp_of(params[0]), pair) for pair in given]),
        pose=Pose(pose, *grids),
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


def _space_maker(
    space: Any, scale: Any, move_points: bool, data: Sequence[Any]
) -> Callable[[list[Pair]], tuple[Space, list[Level]]]:
    """Checks the arguments at once. The first space and the levels follow when the pose is known."""
    if isinstance(space, Space) or checks.one_of(space, (*choices.FAMILIES, *MOTIONS), "space") in MOTIONS:
        if scale is not None:
            raise InputError(f"scale has no effect on the space {space!r}. Leave it out, or name a family.")
        whole = space if isinstance(space, Space) else Affine.covering(data[0], space)
        if whole.ndim != data[0].ndim:
            raise InputError(
                f"space is {whole.ndim}-dimensional, but the data are {data[0].ndim}-dimensional."
            )
        return lambda posed: (whole, schedule(posed, whole.scale, refinable=False))
    family = choices.choose_family("lddmm" if move_points and space == "auto" else space, data)
    asked = None if scale is None else checks.positive(scale, "scale")

    def make(posed: list[Pair]) -> tuple[Space, list[Level]]:
        finest = choices.choose_scale(
            asked, family, [p.fixed if isinstance(p.fixed, Image) else p.moving for p in posed]
        )
        levels = schedule(posed, finest, refinable=True)
        items = [item for pair in posed for item in (pair.moving, pair.fixed)]
        return family.for_data(items, finest * 2 ** sum(level.refine for level in levels)), levels

    return make


def _pose(pairs: list[Pair], loss: Loss, space: Any, align: Any) -> tuple[str, np.ndarray]:
    """The kind of pose and its matrix. Landmarks decide it where there are enough of them."""
    first = pairs[0]
    motion = choices.choose_align(align, [pair.moving for pair in pairs])
    if align == "auto" and (isinstance(space, Space) or space in MOTIONS):
        motion = "none" if isinstance(space, Space) else space
    elif align == "auto" and motion == "none" and not np.array_equal(first.moving.bounds, first.fixed.bounds):
        return "ends", choices.matching_ends(first.moving, first.fixed)
    guides = [p for p in pairs if isinstance(p.moving, Shape) and p.moving.present.sum() > p.moving.ndim]
    guide = guides[0] if guides else first
    return motion, pose_of(guide, motion, loss_for(loss, guide))


def _cropped(pair: Pair) -> Pair:
    """Without the wide margins in which both images show only their background."""
    if isinstance(pair.fixed, Shape):
        return pair
    if not overlap(pair.moving, pair.fixed):
        raise InputError(
            f"The images do not overlap: moving spans {pair.moving.bounds.round(3).tolist()}, and fixed "
            f"{pair.fixed.bounds.round(3).tolist()}. Pass align='rigid' or 'affine' to bring them together."
        )
    if pair.fixed.grid.size < _LEAST_TO_CROP:
        return pair
    moving, fixed, ink = pair.moving, pair.fixed, foreground(pair.moving)
    box = index_box(foreground(fixed))
    sparse_ink = 3 * np.argwhere(to_host(ink[(slice(None, None, 3),) * moving.ndim]))
    reached = np.vstack([fixed.grid.to_index(moving.grid.to_world(sparse_ink)), box.T])
    box = _with_margin(np.stack([reached.min(axis=0), reached.max(axis=0)], axis=1).round().astype(int))
    return Pair(
        cropped(moving, _with_margin(index_box(ink))),
        cropped(fixed, box),
        pair.mask and cropped(pair.mask, box),
    )


def _with_margin(box: np.ndarray) -> np.ndarray:
    return box + (2 + 0.02 * np.diff(box)).astype(int) * [-1, 1]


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
