"""The layers give the same results when PyTorch's private names are missing or have changed."""

from types import ModuleType, SimpleNamespace

import pytest
import torch
from torch.autograd import forward_ad

import diffeo
from diffeo.torch import flow, hooks

CHECKS = "_are_functorch_transforms_active", "_len_torch_dispatch_stack", "_has_storage"


@pytest.fixture(scope="module")
def space():
    return diffeo.CPAB((2, 3))


@pytest.fixture
def own_torch(monkeypatch):
    """A copy of the module for diffeo alone, since PyTorch itself needs the names that tests take away."""
    copy = ModuleType("torch")
    vars(copy).update(vars(torch), _C=SimpleNamespace(**{name: getattr(torch._C, name) for name in CHECKS}))
    monkeypatch.setattr(hooks, "torch", copy)
    return copy


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", CHECKS)
def test_without_a_check_calls_go_through_the_operator(space, params, points, own_torch, name, changed):
    inputs = [torch.tensor(array, requires_grad=True) for array in (params, points)]

    def results():
        moved = flow(space, *inputs)
        return moved, *torch.autograd.grad(moved.square().sum(), inputs)

    assert hooks.are_plain(*inputs)
    expected = results()
    delattr(own_torch._C, name)
    if changed:
        setattr(own_torch._C, name, lambda takes, more: True)
    assert not hooks.are_plain(*inputs)
    assert all(map(torch.equal, results(), expected))


def test_forward_mode_is_refused_without_its_level(space, params, points, monkeypatch):
    monkeypatch.setattr(hooks, "forward_ad", SimpleNamespace(unpack_dual=forward_ad.unpack_dual))
    params, points = torch.tensor(params), torch.tensor(points)

    def moved(params):
        return flow(space, params, points)

    assert torch.equal(moved(params), torch.tensor(space.exp(params.numpy())(points.numpy())))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        moved(forward_ad.make_dual(params, params))
    with pytest.raises(RuntimeError, match="jvp"):
        torch.compile(lambda p: torch.func.jvp(moved, (p,), (p,)), backend="aot_eager")(params)


def test_constants_are_marked_by_the_compiler_if_its_mark_has_changed(monkeypatch):
    monkeypatch.setattr(hooks, "_CONSTANT_MARK", "_an_older_mark")
    monkeypatch.setattr(hooks, "_compiler_sets_the_mark", hooks._compiler_sets_the_mark.__wrapped__)
    untraceable = hooks.constant_in_graphs(lambda: len(torch.__config__.show()) * 0 + 3)
    compiled = torch.compile(lambda x: x * untraceable(), fullgraph=True, backend="eager")
    assert compiled(torch.ones(1)).item() == 3
