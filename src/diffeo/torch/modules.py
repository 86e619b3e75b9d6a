"""Modules that warp their input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.interpolation import INTERPOLATIONS
from diffeo.errors import InputError
from diffeo.spaces.space import Space
from diffeo.tasks.layers import check_space
from diffeo.torch.functions import flow, warp_images
from diffeo.torch.hooks import constant_in_graphs
from diffeo.torch.operators import define, handle, look_up


class SpatialTransformer(nn.Module):
    """Warps each image by the parameters that a network predicts from it.

    Args:
        space: The space of warps.
        network: Maps `(N, C, *spatial)` images to `space.dim` numbers each, or to `features` numbers.
            Without one, pass `params` to each call.
        features: If given, a linear layer that starts at zero follows the network, so training starts from
            the identity.
        grid, interpolation: As for `warp_images`.
    """

    def __init__(
        self,
        space: Space,
        network: nn.Module | None = None,
        features: int | None = None,
        *,
        grid: Grid | None = None,
        interpolation: str = "linear",
    ) -> None:
        super().__init__()
        self.space, self.network, self.grid = check_space(space), network, grid
        self.interpolation = checks.one_of(interpolation, INTERPOLATIONS, "interpolation")
        self.head = (
            nn.Identity() if features is None else nn.Linear(checks.count(features, "features"), space.dim)
        )
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def predict(self, images: Tensor) -> Tensor:
        """The `(N, *space.shape)` parameters of the images' warps."""
        if self.network is None:
            raise InputError("This SpatialTransformer has no network. Give it one, or pass params.")
        params = self.head(self.network(images).flatten(1))
        if params.shape[1] != self.space.dim:
            raise InputError(
                f"The network gives {params.shape[1]} numbers each, but the space takes {self.space.dim}. "
                f"Pass features={params.shape[1]} to add a linear layer."
            )
        return params.unflatten(1, self.space.shape)

    def forward(self, images: Tensor, params: Tensor | None = None) -> Tensor:
        params = self.predict(images) if params is None else params
        return warp_images(self.space, params, images, self.grid, interpolation=self.interpolation)

    def extra_repr(self) -> str:
        return repr(self.space)


@dataclass(eq=False)
class _Draws:
    """A `RandomWarp`'s source of parameters, apart from the module so that a compiled graph can name it."""

    space: Space
    strength: float
    p: float
    rng: np.random.Generator | None

    def draw(self, seed: int, n: int) -> np.ndarray:
        """`n` parameters. `seed` comes from PyTorch, and counts unless `rng` was given."""
        entropy = [seed]
        if self.rng is not None:
            worker = torch.utils.data.get_worker_info()
            entropy = [int(self.rng.integers(2**62)), worker.seed if worker else 0]
        rng = np.random.default_rng(entropy)
        factors = self.strength * (rng.random((n, *[1] * len(self.space.shape))) < self.p)
        return np.ascontiguousarray(factors * self.space.draw(n, rng), np.float64)


class RandomWarp(nn.Module):
    """Warps images by draws from the space's prior, and their labels and keypoints with them.

    Like dropout, it changes nothing after `.eval()`.

    Args:
        space: The space of warps.
        strength: The factor on each draw.
        p: The chance that an image is warped.
        grid, interpolation: As for `warp_images`.
        rng: A seed or a NumPy Generator. Default: PyTorch's own randomness, which `torch.manual_seed` sets.
            Either way, the workers of a `DataLoader` draw different warps in every epoch.
    """

    def __init__(
        self,
        space: Space,
        strength: float = 1.0,
        p: float = 1.0,
        *,
        grid: Grid | None = None,
        interpolation: str = "linear",
        rng: int | np.random.Generator | None = None,
    ) -> None:
        super().__init__()
        self.space, self.grid = check_space(space), grid
        self.interpolation = checks.one_of(interpolation, INTERPOLATIONS, "interpolation")
        if not 0 <= checks.number(p, "p") <= 1:
            raise InputError(f"p is a chance from 0 to 1, but is {p}.")
        generator = None if rng is None else checks.generator(rng)
        self._draws = _Draws(space, checks.number(strength, "strength"), p, generator)

    def forward(self, images: Tensor, labels: Tensor | None = None, keypoints: Tensor | None = None) -> Any:
        """The warped images, or a tuple of all that was given, in this order.

        Args:
            images: `(N, C, *spatial)`, with a warp for each, or one image `(C, *spatial)`.
            labels: Like the images, with or without the channel axis. No label is invented.
            keypoints: `(N, n, ndim)` or `(n, ndim)`: array indices, or world positions if there is a `grid`.
                Missing ones (NaN) stay missing.
        """
        given = [images, labels, keypoints]
        if self.training and images.ndim == self.space.ndim + 1:
            moved = self._warped(*[None if part is None else part[None] for part in given])
            given = [None if part is None else part[0] for part in moved]
        elif self.training:
            given = self._warped(*given)
        results = [part for part in given if part is not None]
        return tuple(results) if len(results) > 1 else results[0]

    def _warped(self, images: Tensor, labels: Tensor | None, keypoints: Tensor | None) -> list[Tensor | None]:
        space, seed = self.space, torch.randint(2**62, (), device="cpu")
        params = _draw(seed, handle(self._draws), images.shape[0]).to(images.device)
        warped = warp_images(space, params, images, self.grid, interpolation=self.interpolation)
        if labels is not None:
            if labels.shape[-space.ndim :] != images.shape[2:] or labels.shape[0] != images.shape[0]:
                raise InputError(
                    f"labels of shape {tuple(labels.shape)} do not fit images of {tuple(images.shape)}."
                )
            maps = labels.reshape(images.shape[0], -1, *images.shape[2:])
            labels = warp_images(space, params, maps, self.grid, interpolation="labels").reshape(labels.shape)
        if keypoints is not None:
            keypoints = self._moved(keypoints, params, images.shape[2:])
        return [warped, labels, keypoints]

    def _moved(self, keypoints: Tensor, params: Tensor, spatial: tuple[int, ...]) -> Tensor:
        points = torch.nan_to_num(keypoints.double())
        if self.grid is None:
            low, high = params.new_tensor(_bounds(self.space, id(self.space))).T
            spacing = (high - low) / params.new_tensor([max(n - 1, 1) for n in spatial])
            moved = (flow(self.space, params, low + points * spacing) - low) / spacing
        else:
            moved = flow(self.space, params, points)
        moved = moved.masked_fill(keypoints.isnan().any(-1, keepdim=True), torch.nan)
        return moved.to(torch.promote_types(keypoints.dtype, torch.float32))

    def extra_repr(self) -> str:
        return f"{self.space!r}, strength={self._draws.strength:g}, p={self._draws.p:g}"


@constant_in_graphs
def _bounds(space: Space, identity: int) -> list[list[float]]:
    return space.bounds.tolist()


_draw = define(
    "draw",
    "(Tensor seed, int draws, SymInt n) -> Tensor",
    lambda seed, draws, n: torch.from_numpy(look_up(draws).draw(int(seed), n)),
    lambda seed, draws, n: seed.new_empty((n, *look_up(draws).space.shape), dtype=torch.float64),
)
