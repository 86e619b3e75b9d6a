"""Every kernel, gradient and task on a GPU, against the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import diffeo
from diffeo.kernels import cuda
from diffeo.kernels.devices import device_namespace, on_gpu, to_host
from diffeo.kernels.launch import SumKernel

from .workloads import STEPS, TASKS, lattice_space

pytestmark = pytest.mark.gpu

TOLERANCES = {np.float32: 5e-4, np.float64: 1e-9}
# Sums over many control points leave out far pairs, and each device decides that for groups of its own size.
CULLED_TOLERANCES = {np.float32: 2e-3, np.float64: 2e-3}
SPACES = {"cpab": lambda: diffeo.CPAB((3, 4)), "lddmm": lambda: lattice_space((4, 4))}


@pytest.fixture(scope="module")
def cupy():
    try:
        return device_namespace("cuda")
    except diffeo.DiffeoError as error:
        pytest.skip(f"needs a CUDA GPU: {error}")


def distance(found, expected, floor=0.0):
    """Relative, over the entries that differ at all: kernels leave parts of their arrays unwritten."""
    with np.errstate(all="ignore"):
        found, expected = (np.asarray(to_host(array), float) for array in (found, expected))
        differ = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
        size = max(np.linalg.norm(expected[np.abs(expected) < 1e12]), floor)
        return np.linalg.norm((found - expected)[differ]) / size if differ.any() else 0.0


@pytest.fixture
def kernel_distances(cupy, monkeypatch):
    """Repeats each launch on the CPU from the same arguments, and keeps each kernel's largest difference."""
    distances, launch, launch_sums = {}, cuda.launch, cuda.launch_sums

    def copies(args, made):
        """On the host. An array that is passed twice stays one array."""
        return tuple(
            copies(arg, made)
            if isinstance(arg, tuple)
            else made.setdefault(id(arg), arg.get())
            if on_gpu(arg)
            else arg
            for arg in args
        )

    def compare(kernel, found, expected):
        pairs = [pair for pair in zip(found, expected, strict=True) if on_gpu(pair[0])]
        if kernel.body.__name__ == "trace_boxes":
            del pairs[-2]  # Scratch space, of which the CPU uses less.
        key = kernel.body.__name__, np.float32 if any(a.dtype == np.float32 for _, a in pairs) else np.float64
        # Residuals of a projection cancel to rounding, so they are measured against what was projected.
        floor = np.linalg.norm(expected[0]) if kernel.body.__name__ == "sparse_product" else 0.0
        distances[key] = np.max([*(distance(*pair, floor) for pair in pairs), distances.get(key, 0.0)])

    def checked(kernel, rows, items, args):
        if isinstance(kernel, SumKernel):
            return launch(kernel, rows, items, args)
        expected = copies(args, {})
        launch(kernel, rows, items, args)
        kernel(rows, items, *expected)
        return compare(kernel, args, expected)

    def checked_sums(kernel, rows, items, size, dtype, args):
        expected = copies(args, {})
        sums = launch_sums(kernel, rows, items, size, dtype, args)
        compare(kernel, (sums, *args), (kernel.sum(rows, items, size, dtype, *expected), *expected))
        return sums

    monkeypatch.setattr(cuda, "launch", checked)
    monkeypatch.setattr(cuda, "launch_sums", checked_sums)
    return distances


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", STEPS)
def test_kernels_and_gradients_match_the_cpu(cupy, kernel_distances, name, dtype):
    found, expected = STEPS[name](cupy, dtype), STEPS[name](np, dtype)
    assert all(map(on_gpu, found))
    assert [array.dtype for array in found] == [array.dtype for array in expected]
    distances = kernel_distances | {(k, dtype): gap for k, gap in enumerate(map(distance, found, expected))}
    tolerances = CULLED_TOLERANCES if name.endswith("many") else TOLERANCES
    too_far = {key: gap for key, gap in distances.items() if not gap <= tolerances[key[1]]}
    if too_far and dtype is np.float32:
        # An ill-conditioned result may differ by as much as the CPU's own differs from double precision.
        rounding = dict(enumerate(map(distance, expected, STEPS[name](np, np.float64))))
        too_far = {key: gap for key, gap in too_far.items() if not gap <= 2 * rounding.get(key[0], 0)}
    assert too_far == {}


@pytest.mark.parametrize("name", TASKS)
def test_tasks_match_the_cpu(cupy, name):
    assert distance(TASKS[name]("cuda"), TASKS[name]("cpu")) < 0.05


def test_a_new_thread_can_launch(cupy):
    space = diffeo.CPAB(12)
    warp, points = space.exp(cupy.asarray(space.sample(1)[0])), cupy.linspace(0, 1, 50)[:, None]
    with ThreadPoolExecutor(1) as pool:
        assert distance(pool.submit(warp, points).result(), warp(points)) == 0


@pytest.mark.parametrize("family", SPACES)
def test_torch_stays_on_the_callers_stream(cupy, rng, family):
    import torch

    space = SPACES[family]()
    arrays = space.sample(3), rng.random((50, 2)), rng.random((3, 2, 9, 8))

    def gradients(device):
        params, points, images = leaves = [
            torch.tensor(a, device=device).float().requires_grad_() for a in arrays
        ]
        if device == "cuda":
            torch.cuda._sleep(50_000_000)  # Work on any other stream would run before its input is there.
        moved, warped = (
            diffeo.torch.flow(space, params / 2, points),
            diffeo.torch.warp_images(space, params, images.mT),
        )
        return moved, warped, *torch.autograd.grad(moved.square().sum() + warped.square().sum(), leaves)

    gradients("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        arrays = [0.9 * array for array in arrays]
        found = [tensor.detach().cpu() for tensor in gradients("cuda")]
    for tensor, expected in zip(found, gradients("cpu"), strict=True):
        assert distance(tensor, expected.detach()) < TOLERANCES[np.float32]


def test_torch_modules_compile_under_autocast(cupy):
    torch = pytest.importorskip("torch", "2.13")

    space = SPACES["cpab"]()
    transformer = diffeo.torch.SpatialTransformer(space, torch.nn.Flatten(), features=72)
    model = torch.nn.Sequential(diffeo.torch.RandomWarp(space), transformer).cuda()
    with torch.autocast("cuda"):
        warped = torch.compile(model, fullgraph=True)(torch.rand(3, 1, 9, 8, device="cuda"))
    warped.square().sum().backward()
    assert warped.is_cuda
    assert 0 < transformer.head.weight.grad.abs().max() < torch.inf


@pytest.mark.parametrize("family", SPACES)
def test_jax_matches_the_cpu(cupy, rng, monkeypatch, family):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA backend")
    space = SPACES[family]()
    arrays = space.sample(3).astype(np.float32), rng.random((3, 2, 9, 8), np.float32)
    gradient = jax.jit(jax.grad(lambda *arrays: (diffeo.jax.warp_images(space, *arrays) ** 2).sum(), (0, 1)))
    found, expected = (gradient(*jax.device_put(arrays, jax.devices(kind)[0])) for kind in ("gpu", "cpu"))
    assert max(map(distance, found, expected)) < TOLERANCES[np.float32]
