"""Small jobs that between them launch every kernel.

A job of `STEPS` takes an array library and a precision. A job of `TASKS` takes a device.
"""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

import diffeo
from diffeo import losses
from diffeo.spaces.affine import Pose
from diffeo.tasks.layers import ImageWarp
from diffeo.tasks.matching import matching
from diffeo.tasks.registration.folds import unfolded


def blob(shape, seed):
    """A textured ellipsoid on a plain background, a little different for each seed."""
    rng = np.random.default_rng(seed)
    points = diffeo.Grid.spanning([(-1, 1)] * len(shape), shape).points()
    points += 0.08 * np.sin(3 * points[:, ::-1] + rng.normal(size=len(shape)))
    texture = 1.5 + np.cos(7 * points).prod(axis=1)
    inside = ((points / (0.75, 0.6, 0.7)[: len(shape)]) ** 2).sum(axis=1) < 1
    return gaussian_filter((inside * texture).reshape(shape), 0.7).astype(np.float32)


def ring(seed, n=40):
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False)
    radii = 10 + np.cos(3 * angles + 0.3 * seed)
    cells = np.stack([np.arange(n), np.roll(np.arange(n), 1)], axis=1)
    return diffeo.Shape(np.stack([radii * np.cos(angles), 0.7 * radii * np.sin(angles)], axis=1), cells)


def lattice_space(shape):
    return diffeo.LDDMM(diffeo.Grid.spanning([(0, 1)] * len(shape), shape).points(), 1 / (shape[0] - 1))


def flows(make_space, count, xp, dtype):
    """Every map of a space, with its gradients, at `count` scattered points."""
    space, rng = make_space(), np.random.default_rng(0)
    params, points = xp.asarray(space.sample(2), dtype), xp.asarray(rng.random((count, space.ndim)), dtype)
    cotangent = xp.asarray(rng.normal(size=(2, count, space.ndim)), dtype)
    found = [space.velocity(params, points), space.energy(params), space.preconditioner()(params)]
    found.append(space.field_adjoint(cotangent, points[None]))
    for warp in (space.exp(params), space.exp(params).inverse, space.draft().exp(params)):
        moved, pullback = warp.vjp(points, geometry=space.geometry is not None)
        found += [moved, *pullback(cotangent)]
    return [*found, space.exp(params[0]).jacobian(points)]


def crowded_shooting(xp, dtype):
    """So many control points within reach of each other that their sums go through a lattice."""
    rng = np.random.default_rng(0)
    points, momenta = rng.random((16_000, 2)), xp.asarray(rng.normal(0, 5e-4, (16_000, 2)), dtype)
    moved, pullback = diffeo.LDDMM(points, 0.2).exp(momenta).vjp(xp.asarray(points, dtype))
    return [moved, *pullback(moved)]


def resampling(xp, dtype):
    values = (5 * blob((20, 24), 0)).astype(dtype)
    image, space = diffeo.Image(xp.asarray(values)), diffeo.CPAB.covering(values, 3, boundary="free")
    warp = space.exp(xp.asarray(space.sample(1)[0], dtype))
    found = [warp.apply(image, interpolation=way, outside=0.0).array for way in ("linear", "cubic")]
    labels = diffeo.Image(xp.asarray(values.astype(np.uint8)))
    found += [warp.apply(labels, interpolation=way).array for way in ("nearest", "labels")]
    found.append(
        warp.apply(diffeo.Image(xp.stack([labels.array] * 3, axis=2), channel_axis=2), None, "linear").array
    )
    uneven = diffeo.Grid.from_axes(np.arange(20), np.arange(24) ** 1.1)
    found.append(warp.apply(diffeo.Image(image.array, uneven)).array)
    layer = ImageWarp(space, image.grid, 1.0, False, "cubic", 0.0)
    warped, backward = layer(warp.params[None], image.array[None, None], record=True)
    return [*found, *backward(warped, True, True)]


def given_warps(xp, dtype):
    """A field and its inverse after a pose, and the determinants of a flow."""
    space, grid = diffeo.CPAB((3, 4)), diffeo.Grid.spanning([(0, 1)] * 2, (12, 9))
    params, points = xp.asarray(space.sample(1)[0], dtype), grid.points(dtype, xp)
    moves = 0.5 * space.velocity(params, points).reshape(*grid.shape, 2)
    warp = diffeo.FieldWarp(diffeo.Image(moves, grid, -1)) @ Pose([[0.9, 0, 0.03], [0, 0.8, 0.07], [0, 0, 1]])
    volumes = (warp @ space.exp(params)).jacobian_map(grid).array
    return [warp(points), warp.inverse(points), volumes]


def mismatch(name, make_data, xp, dtype, **options):
    """A loss, and its gradients for parameters, control points and the template."""
    moving, fixed = make_data(0), make_data(1)
    loss = losses.as_loss(name, [moving, fixed])
    space = diffeo.LDDMM.covering(moving, 6.0)
    if isinstance(moving, diffeo.Image):
        moving, fixed = (image.replace(array=xp.asarray(image.array)) for image in (moving, fixed))
    match = matching(moving, [fixed], loss, None, dtype, xp, **options)
    return match(space, xp.asarray(space.sample(1), dtype), geometry=True, template_gradient=True)


def unfolding(xp, dtype):
    grid = diffeo.Grid((9, 10, 8))
    space = diffeo.CPAB.covering(grid, cells=6)
    return [unfolded(space, xp.asarray(3 * space.sample(1), dtype), grid, grid)]


def picture(seed):
    return diffeo.Image(blob((20, 24), seed))


STEPS = {
    "cpab-1d": partial(flows, lambda: diffeo.CPAB(12), 300),
    "cpab-2d": partial(flows, lambda: diffeo.CPAB((3, 4)), 300),
    "cpab-2d-doubled": partial(flows, lambda: diffeo.CPAB((3, 4), tolerance=1e-7), 20),
    "cpab-2d-volume": partial(flows, lambda: diffeo.CPAB((3, 3), volume_preserving=True), 50),
    "cpab-3d": partial(flows, lambda: diffeo.CPAB((3, 2, 3), boundary="free"), 300),
    "cpab-boxes": partial(flows, lambda: diffeo.CPAB((3, 2), tessellation="boxes"), 50),
    "lddmm-2d": partial(flows, lambda: lattice_space((4, 4)), 70),
    "lddmm-2d-many": partial(flows, lambda: lattice_space((50, 50)), 20_000),
    "lddmm-3d-many": partial(flows, lambda: lattice_space((7, 7, 7)), 300),
    "lddmm-crowded-many": crowded_shooting,
    "affine": partial(flows, lambda: diffeo.Affine(3), 50),
    "given-warps": given_warps,
    "resampling": resampling,
    **{name: partial(mismatch, name, picture) for name in ("ssd", "robust", "correlation", "ncc", "mi")},
    "varifold-lattice": partial(mismatch, "varifold", partial(ring, n=6000)),
    "folds": unfolding,
    "strain": partial(mismatch, "ssd", picture, stride=2, rigidity=1.0),
    **{name: partial(mismatch, name, ring) for name in ("landmarks", "varifold", "current")},
}


def registration(make_data, device, **options):
    return np.asarray(diffeo.register(make_data(0), make_data(1), device=device, **options).warped)


def atlas(make_data, device, **options):
    found = diffeo.build_atlas(
        [make_data(seed) for seed in range(3)], device=device, iterations=12, **options
    )
    return np.asarray(found.template)


TASKS = {
    "register-signals": partial(registration, partial(blob, (100,))),
    "register-pictures": partial(registration, picture),
    "register-pictures-lddmm": partial(registration, picture, space="lddmm", move_points=True),
    "register-volumes": partial(registration, partial(blob, (52, 48, 50)), iterations=5),
    "register-curves": partial(registration, ring),
    "atlas-signals": partial(atlas, partial(blob, (100,))),
    "atlas-pictures": partial(atlas, picture),
    "atlas-volumes": partial(atlas, partial(blob, (24, 20, 22))),
    "atlas-scans": partial(atlas, partial(blob, (24, 20, 22)), loss="lncc", max_points=20),
    "atlas-photographs": partial(atlas, partial(blob, (50, 44)), loss="lncc", sparsity=0),
    "atlas-curves": partial(atlas, ring),
}
