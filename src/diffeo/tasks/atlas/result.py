"""A finished atlas, and what it can do."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import Data, grid_of
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.threads import serial_blas
from diffeo.losses.landmarks import Landmarks
from diffeo.losses.loss import Loss
from diffeo.spaces.affine import Pose
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp
from diffeo.tasks.atlas import frame
from diffeo.tasks.atlas.alignment import encode, encode_roughly
from diffeo.tasks.atlas.estimation import Estimate
from diffeo.tasks.atlas.intensity import common_range, median_range
from diffeo.tasks.atlas.levels import Levels
from diffeo.tasks.atlas.pixels import counts_samples, distinct_grids, has_colours
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.atlas.survey import check_landmark_counts, survey
from diffeo.tasks.pca import Modes, pca
from diffeo.tasks.typicality import typicality
from diffeo.tasks.workers import Workers, workers_for


@dataclass(frozen=True, eq=False, repr=False)
class Atlas(Storable, kind="atlas"):
    """A template, and the warps that carry it to n subjects.

    Attributes:
        space: The space of the warps. For LDDMM it holds the active control points, where they moved to.
        params: `(n, *space.shape)`.
        pose_matrices: `(n, ndim + 1, ndim + 1)`: from the template's frame to each subject's.
        grids: The distinct grids of the subjects, of which subject i has number `grid_numbers[i]`.
        intensities: The levels of dark and bright in the median subject.
        rescales: Whether subjects are scaled to those levels, because they came in several units.
        align: The kind of pose. "ends" stretches the template over each signal or picture, and "centres"
            shifts it to each picture's middle.
        residuals: `(n,)`: the loss between each subject and its warped template.
        ignored: `(n,)`: how many missing values or landmarks were left out.
        sparsity: The penalty's weight.
        sparsity_curve: A row of weight, number of control points and mean residual for each model tried.
        history: The objective after each iteration or round. Its weights change from stage to stage.
        converged: Whether the last few iterations gained less than 2%.
        rough_params: The subjects' parameters from the short fit that `typicality` gives a new subject.
            None if that compares `params` themselves.
    """

    template: Data
    space: Space
    params: np.ndarray
    names: tuple[str, ...]
    pose_matrices: np.ndarray
    grids: tuple[Grid | None, ...]
    grid_numbers: np.ndarray
    align: str
    loss: Loss
    noise_variance: float
    intensities: tuple[float, float]
    rescales: bool
    residuals: np.ndarray
    ignored: np.ndarray
    sparsity: float
    sparsity_curve: np.ndarray
    history: np.ndarray
    converged: bool
    rough_params: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        levels: Levels,
        align: str,
        poses: np.ndarray,
        rough_params: np.ndarray | None,
    ) -> "Atlas":
        model, subjects = estimate.model, levels.subjects
        grids, numbers = distinct_grids([subject.grid for subject in subjects])
        return cls(
            template=model.template,
            space=model.space,
            params=model.params,
            names=tuple(subject.name for subject in subjects),
            pose_matrices=poses,
            grids=grids,
            grid_numbers=numbers,
            align=align,
            loss=levels.loss,
            noise_variance=float(model.noise_variance),
            intensities=median_range([subject.intensities for subject in subjects]),
            rescales=subjects[0].common_intensities is not None,
            residuals=np.asarray(model.losses),
            ignored=np.array([subject.missing for subject in subjects]),
            sparsity=float(estimate.sparsity),
            sparsity_curve=estimate.curve,
            history=np.array(model.history),
            converged=model.converged,
            rough_params=rough_params,
        )

    @cached_property
    def poses(self) -> tuple[Pose, ...]:
        return tuple(Pose(matrix) for matrix in self.pose_matrices)

    @property
    def sizes(self) -> np.ndarray:
        """`(n,)`: how many times larger than the template each subject's pose makes it."""
        return np.linalg.det(self.pose_matrices) ** (1 / self.space.ndim)

    @cached_property
    def warps(self) -> tuple[Warp, ...]:
        """From the template to each subject: `pose @ space.exp(params)`, with no pose if none was fitted."""
        warps = [self.space.exp(params) for params in self.params]
        posed = (
            warps
            if self.align == "none"
            else [pose @ warp for pose, warp in zip(self.poses, warps, strict=True)]
        )
        source = grid_of(self.template)
        return tuple(
            warp.between(source, self.grids[k]) for warp, k in zip(posed, self.grid_numbers, strict=True)
        )

    @property
    def descriptors(self) -> np.ndarray:
        """`(n, space.dim)`: each subject's parameters as one row."""
        return self.params.reshape(len(self.params), -1)

    @cached_property
    def modes(self) -> Modes:
        return pca(self.space, self.params)

    def encode(self, subjects: Any, mask: Any = None, client: Any = None, device: str = "cpu") -> np.ndarray:
        """The parameters of new subjects, without their poses. A single subject gives a single set."""
        return self._fitted(encode, subjects, mask, client, device)

    @serial_blas()
    def _fitted(
        self, fit: Callable[..., np.ndarray], subjects: Any, mask: Any, client: Any, device: str
    ) -> np.ndarray:
        is_single, workers = self._is_one_subject(subjects), workers_for(client, device)
        group = survey(
            [subjects] if is_single else subjects, mask, workers, self._grid_of_bare_arrays, self.template
        )
        is_single |= (
            len(group) == 1 and isinstance(subjects, str | os.PathLike) and not Path(subjects).is_dir()
        )
        group = [self._like_the_template(subject) for subject in group]
        group = frame.posed(group, self._poses_of(group, workers, device))
        levels = Levels(group, self.template, self.loss, self.space.scale, workers, device)
        params = fit(levels, self.space, self.noise_variance)
        return params[0] if is_single else params

    def decode(self, params: ArrayLike) -> Any:
        """The template warped by `params`, in its own frame: one subject, or a list for a batch.

        Rows of `descriptors` are taken too.
        """
        given = checks.numeric_array(params, "params")
        if given.ndim in (1, 2) and given.shape[-1] == self.space.dim and given.shape != self.space.shape:
            given = given.reshape(*given.shape[:-1], *self.space.shape)
        return self.space.exp(given).apply(self.template, outside="edge")

    def sample(self, n: int, rng: int | np.random.Generator = 0) -> list[Data]:
        """New subjects, drawn from the Gaussian of `modes`."""
        return self.decode(self.modes.sample(n, rng))

    def typicality(
        self, subjects: Any, mask: Any = None, client: Any = None, device: str = "cpu"
    ) -> np.ndarray:
        """For each new subject, the share of subjects whose warps are at least as far from the mean."""
        fit = encode if self.rough_params is None else encode_roughly
        return typicality(self._modes_as_if_new, self._fitted(fit, subjects, mask, client, device))

    @cached_property
    def _modes_as_if_new(self) -> Modes:
        return self.modes if self.rough_params is None else pca(self.space, self.rough_params)

    @property
    def _grid_of_bare_arrays(self) -> Grid | None:
        """An atlas of bare arrays, or of pictures of several sizes, takes bare arrays of any size."""
        grid = self.grids[0]
        takes_any = grid is None or (counts_samples(grid) and (grid.frame == "plain" or len(self.grids) > 1))
        return None if takes_any else grid

    def _is_one_subject(self, given: Any) -> bool:
        if isinstance(given, np.ndarray):
            like = np.asarray(self.template)
            return given.ndim == self.template.ndim or (given.shape == like.shape and like.shape[-1] > 1)
        return isinstance(given, Image | Shape)

    def _poses_of(self, subjects: list[Subject], workers: Workers, device: str) -> np.ndarray:
        template = self.template
        if isinstance(self.loss, Landmarks):
            check_landmark_counts(subjects, template)
        is_plain = self.align == "none" and len(self.grids) == 1 and counts_samples(self.grids[0])
        if is_plain and isinstance(template, Image):
            return np.stack([frame.overlay_pose(template, subject) for subject in subjects])
        return frame.poses_from(template, subjects, self.align, self.loss, workers, device)

    def _like_the_template(self, subject: Subject) -> Subject:
        template = self.template
        kind = f"{template.ndim}D {type(template).__name__.lower()}"
        channels = getattr(template, "n_channels", 0)
        fits = subject.channels == channels or has_colours(subject.grid, max(channels, subject.channels))
        if subject.kind != kind or not fits:
            raise InputError(f"{subject.name} is a {subject.kind} unlike the atlas's template, {template!r}.")
        is_foreign = subject.grid is not None and common_range(
            [subject.intensities, self.intensities], subject.grid
        )
        return replace(
            subject,
            channels=channels,
            common_intensities=self.intensities if self.rescales or is_foreign else None,
        )

    def __repr__(self) -> str:
        return f"Atlas({len(self.params)} subjects, {self.template!r}, {self.space!r})"
