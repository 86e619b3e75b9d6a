import copy
import gc
import pickle
import weakref
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.autograd import forward_ad, gradcheck
from torch.utils._python_dispatch import TorchDispatchMode

import diffeo
from diffeo.torch import RandomWarp, SpatialTransformer, energy, flow, warp_images


class Recorder(TorchDispatchMode):
    """Makes every call go through its operator, and lists those in `calls`."""

    def __init__(self, calls=None):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "diffeo" and self.calls is not None:
            self.calls.append((operator, args))
        return operator(*args, **kwargs or {})


def leaves(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_flow_and_its_gradients_are_those_of_the_warp(space, params, points, rng, dtype):
    params, points = params.astype(dtype), points.astype(dtype)
    moved, pullback = space.exp(params).at(0.7).inverse.vjp(points)
    cotangent = rng.normal(size=moved.shape).astype(dtype)
    inputs = leaves(params, points, dtype=getattr(torch, dtype.__name__))
    found = flow(space, *inputs, time=0.7, inverse=True)
    assert_array_equal(found.detach().numpy(), moved, strict=True)
    found.backward(torch.tensor(cotangent))
    for tensor, expected in zip(inputs, pullback(cotangent), strict=True):
        assert_array_equal(tensor.grad.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "options", [{}, {"interpolation": "cubic", "outside": 0.5}, {"interpolation": "labels"}]
)
def test_images_move_as_under_apply(space, params, images, applied, options):
    assert_allclose(
        warp_images(space, params, images, **options), applied(params, images, **options), atol=1e-12
    )
    grid = diffeo.Grid((6, 7), [[0, 0.15, 0], [0.2, 0, 0], [0, 0, 1]])
    found = warp_images(space, params, images, grid, **options)
    assert_allclose(found, applied(params, images, grid, **options), atol=1e-12)


@pytest.mark.parametrize("rows", [(3, 3), (None, 3), (3, 1)])
def test_gradcheck(space, params, points, images, rows):
    params = params[0] if rows[0] is None else params
    points = np.stack([points, points**2, points**3])[: rows[1]]
    assert gradcheck(lambda *a: flow(space, *a), leaves(params, points), fast_mode=True)
    assert gradcheck(lambda p: energy(space, p), leaves(params), fast_mode=True)
    for options in ({}, {"interpolation": "cubic", "outside": 0.0}):
        inputs = leaves(params, images[: rows[1]])
        assert gradcheck(lambda *a, o=options: warp_images(space, *a, **o), inputs, fast_mode=True)


def test_energy_is_the_spaces(space, params):
    assert_allclose(energy(space, params), space.energy(params), rtol=1e-12)
    assert energy(space, params[0]).shape == ()


def test_opcheck(space, params, points, images):
    calls = []
    params, points, images = leaves(params, points, images)
    with Recorder(calls):
        (flow(space, params, points).sum() + warp_images(space, params, images).sum()).backward()
    assert len({operator for operator, _ in calls}) == 4
    for operator, args in calls:
        is_forward = "backward" not in operator.name()
        args = [a.detach().requires_grad_(is_forward) if isinstance(a, torch.Tensor) else a for a in args]
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


def test_views_half_precision_and_empty_batches(space, params, points, images):
    params, points, images = (torch.tensor(array).float() for array in (params, points, images))
    strided = images.mT.contiguous().mT
    assert torch.equal(warp_images(space, params, strided), warp_images(space, params, images))
    assert torch.equal(flow(space, params[:1].expand_as(params), points)[2], flow(space, params[0], points))
    assert warp_images(space, params.double(), images).dtype == torch.float32
    assert warp_images(space, params[:0], images[:0]).shape == (0, 2, 6, 7)
    assert flow(space, params, points[:0]).shape == (3, 0, 2)
    model = SpatialTransformer(space, torch.nn.Flatten(), features=84)
    with torch.autocast("cpu", torch.bfloat16):
        warped = model(images)
    assert warped.dtype == torch.float32
    assert_allclose(warped.detach(), images, atol=1e-5)
    warped.square().sum().backward()
    assert model.head.weight.grad.isfinite().all()
    assert model.head.weight.grad.abs().max() > 0


def test_function_transforms(space, params, points, images):
    params, points, images = map(torch.tensor, (params, points, images))
    jacobian = torch.func.jacrev(lambda x: flow(space, params[0], x))(points)
    assert_allclose(
        jacobian[range(5), :, range(5)], space.exp(params[0].numpy()).jacobian(points), atol=1e-12
    )
    vectorised = torch.autograd.functional.jacobian(
        lambda x: flow(space, params[0], x), points, vectorize=True
    )
    assert_allclose(vectorised, jacobian, atol=1e-12)
    each = torch.vmap(torch.func.grad(lambda p, i: warp_images(space, p, i[None]).square().sum()))
    (together,) = leaves(params.numpy())
    warp_images(space, together, images).square().sum().backward()
    assert_allclose(each(params, images), together.grad, atol=1e-12)


def test_other_derivatives_raise(space, params, points, images):
    params, points, images = leaves(params, points, images)

    def total(params):
        return flow(space, params, points).sum()

    with pytest.raises(RuntimeError, match="jvp"):
        torch.func.jvp(total, (params,), (torch.ones_like(params),))
    with pytest.raises(RuntimeError, match="jvp"):
        torch.compile(lambda p: torch.func.jvp(total, (p,), (p,)), backend="aot_eager")(params.detach())
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        total(forward_ad.make_dual(params.detach(), torch.ones_like(params)))
    with pytest.raises(diffeo.DiffeoError, match="second derivative"):
        torch.autograd.functional.hessian(total, params)
    with pytest.raises(diffeo.DiffeoError, match="second derivative"):
        torch.func.jacrev(torch.func.grad(total))(params)
    with pytest.raises(diffeo.DiffeoError, match="no derivative"):
        warp_images(space, params, images, interpolation="nearest").sum().backward()


@pytest.mark.parametrize("mode", [nullcontext, Recorder])
def test_recorded_work_is_used_once_then_freed(space, params, points, monkeypatch, mode):
    flows, original = [], type(space).flow

    def watched(*args, **options):
        moved, pullback = original(*args, **options)
        pullback = partial(pullback)
        flows.append(weakref.ref(pullback))
        return moved, pullback

    monkeypatch.setattr(type(space), "flow", watched)
    params, points = leaves(params, points)
    with mode():
        moved = flow(space, params, points)
    assert flows[0]() is not None
    moved.mul_(2).sum().backward()
    gc.collect()
    assert [pullback() for pullback in flows] == [None]
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        (again,) = torch.autograd.grad(2 * flow(space, params, points).sum(), params)
    assert torch.equal(again, params.grad)


def test_compiled_graphs_follow_the_space(space, params, points, images):
    def loss(space, params, points, images):
        return (
            flow(space, params, points).sum()
            + (warp_images(space, params, images).sum() * energy(space, params)).sum()
        )

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for each, rows in ((space, 3), (space.replace(tolerance=0.05, amplitude=0.01), 2)):
        inputs = leaves(params[:rows], points, images[:rows])
        found, expected = (torch.autograd.grad(f(each, *inputs), inputs) for f in (compiled, loss))
        torch.testing.assert_close(found, expected)


def test_modules_compile_and_pickle(space, images):
    images = torch.tensor(images).float()
    transformer = SpatialTransformer(space, torch.nn.Flatten(), features=84)
    torch.nn.init.normal_(transformer.head.bias, std=0.01)
    model = torch.nn.Sequential(RandomWarp(space, rng=0), transformer)
    clones = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    expected = model(images)
    assert torch.equal(clones[0](images), expected)
    assert torch.equal(torch.compile(clones[1], fullgraph=True, backend="aot_eager")(images), expected)


def test_augmentation_keeps_labels_and_keypoints_with_their_image(space):
    rows, columns = torch.meshgrid(torch.arange(60.0), torch.arange(80.0), indexing="ij")
    keypoints = torch.tensor([[20.0, 50.0], [torch.nan, torch.nan]])
    image = torch.exp(-((rows - 20) ** 2 + (columns - 50) ** 2) / 8)[None]
    augment = RandomWarp(space, rng=3)
    warped, labels, moved = augment(image, 7 * (image[0] > 0.5), keypoints)
    assert (moved[0] - keypoints[0]).norm() > 1
    assert moved[1].isnan().all()
    assert labels.unique().tolist() == [0, 7]
    assert (labels.nonzero().float().mean(0) - moved[0]).norm() < 0.7
    assert (torch.tensor(divmod(int(warped.argmax()), 80)) - moved[0]).abs().max() < 1
    assert augment.eval()(image) is image
    assert_allclose(RandomWarp(space, p=0)(image), image, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("start", "seed"), [("fork", 0), ("fork", None), ("spawn", 0)])
def test_loader_workers_draw_different_warps(images, start, seed):
    augment = RandomWarp(diffeo.CPAB((2, 3)), rng=seed)
    data = torch.tensor(images[[0] * 4]).float()
    augment(data)
    workers = 2 if start == "fork" else 1
    loader = torch.utils.data.DataLoader(
        data, None, num_workers=workers, collate_fn=augment, multiprocessing_context=start, timeout=120
    )
    drawn = [image for _ in range(workers) for image in loader]
    assert len(torch.stack(drawn).unique(dim=0)) == 4 * workers


def test_bad_input_is_named(space, params, points, images):
    for message, call in {
        "params has shape": lambda: flow(space, params[:, 1:], points),
        "points has shape": lambda: flow(space, params, points[:, :1]),
        "batch sizes": lambda: warp_images(space, params[:2], images),
        r"\(N, C, \*spatial\)": lambda: warp_images(space, params, images[0]),
        "grid is": lambda: warp_images(space, params, images, diffeo.Grid((7, 6))),
        "outside is a list": lambda: warp_images(space, params, images, outside=[0, 1]),
        "time must be a finite": lambda: flow(space, params, points, time=np.inf),
        "params holds": lambda: flow(space, params * np.nan, points),
        "points holds": lambda: flow(space, params, points * np.inf),
        "space is a str": lambda: flow("cpab", params, points),
        "features=84": lambda: SpatialTransformer(space, torch.nn.Flatten())(torch.tensor(images)),
    }.items():
        with pytest.raises(diffeo.DiffeoError, match=message):
            call()
