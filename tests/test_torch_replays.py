"""What can change about a tensor, or about torch's state, after a call has been recorded."""

import numpy as np
import pytest

import gpu_interleave as gi

from .backends import cpu_with
from .test_replays import often, route_closed

torch = pytest.importorskip("torch")

PLANAR = [0, 2, 4, 1, 3, 5]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    """A tensor whose calls have been recorded: into a new one, into another, and in place."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
        if not torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")
    x, spare = (torch.arange(6.0, device=request.param) for _ in range(2))
    with cpu_with("1"):
        often(lambda: gi.to_planar(x))
        often(lambda: gi.to_planar(x, out=spare))
        often(lambda: gi.to_planar(spare, out=spare))
        yield x


def test_requires_grad_and_grad_mode(x):
    x.requires_grad_()
    with torch.no_grad():
        assert not often(lambda: gi.to_planar(x)).requires_grad
        often(lambda: gi.to_planar(x, out=torch.empty_like(x)))
    for _ in range(3):
        (gradient,) = torch.autograd.grad(gi.to_planar(x), x, x.detach())
        assert gradient.tolist() == [0, 3, 1, 4, 2, 5]
        with pytest.raises(RuntimeError, match="no_grad"):
            gi.to_planar(x, out=torch.empty_like(x))


def test_a_replay_counts_as_a_write(x):
    loss = (torch.ones_like(x, requires_grad=True) * x).sum()
    with route_closed():
        gi.to_planar(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(x):
    with torch.inference_mode():
        made = often(lambda: gi.to_planar(x))
        often(lambda: gi.to_planar(x, out=made))
    assert made.is_inference() and not gi.to_planar(x).is_inference()
    for _ in range(3):
        with pytest.raises(RuntimeError, match="inference"):
            gi.to_planar(x, out=made)


def test_lazy_conjugates_and_negations(x):
    z = x * 1j
    often(lambda: gi.to_planar(z)), often(lambda: gi.to_planar(z.imag))
    for _ in range(3):
        assert gi.to_planar(z.conj()).tolist() == [-1j * k for k in PLANAR]
        assert gi.to_planar(z.conj().imag).tolist() == [-k for k in PLANAR]


@pytest.mark.parametrize("nbytes", [0, 20])
def test_a_storage_that_has_shrunk(x, nbytes):
    whole = x.clone()
    x.untyped_storage().resize_(nbytes)
    for source, out in (x, None), (x, whole), (whole, x), (x, x):
        with pytest.raises(ValueError, match="storage"):
            gi.to_planar(source, out=out)


def test_vmap_and_grad_transforms(x):
    for _ in range(3):
        rows = torch.vmap(gi.to_planar)(torch.stack([x, x + 10]))
        assert rows.tolist() == [PLANAR, [k + 10 for k in PLANAR]]
        assert torch.func.grad(lambda y: gi.to_planar(y)[1])(x).tolist() == [0, 0, 1, 0, 0, 0]


def test_forward_mode(x):
    from torch.autograd import forward_ad

    with forward_ad.dual_level():
        for _ in range(3):
            result = gi.to_planar(forward_ad.make_dual(x, -x))
            assert forward_ad.unpack_dual(result).tangent.tolist() == [-k for k in PLANAR]


@pytest.mark.parametrize("tracer", ["make_fx", "compile"])
def test_a_tracer_sees_the_work(x, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    def function(y):
        return gi.to_planar(y)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="eager", fullgraph=True)
    traced = compiled if tracer == "compile" else make_fx(function)(x)
    assert traced(x + 10).tolist() == [k + 10 for k in PLANAR]


def test_a_subclass_and_another_device(x):
    class Marked(torch.Tensor):
        pass

    assert type(gi.to_planar(x.as_subclass(Marked))) is Marked
    assert gi.to_planar(x.to("meta")).is_meta
    with pytest.raises(ValueError, match="device"):
        gi.to_planar(x, out=x.to("meta"))
    with pytest.raises(TypeError, match="one library"):
        gi.to_planar(x, out=np.zeros(6, "f4"))


def test_a_tensor_that_came_twice_and_then_does_not(x):
    often(lambda: gi.weave([x, x]))
    with pytest.raises(TypeError, match="nothing is promoted"):
        gi.weave([x, x.int()])
    assert gi.weave([x, x + 10])[:4].tolist() == [0, 10, 1, 11]


def test_torchs_profiler_sees_a_replay(x):
    with torch.profiler.profile(acc_events=True) as profile, route_closed():
        gi.to_planar(x)
    assert "gpu_interleave::to_planar" in [event.name for event in profile.events()]


@pytest.mark.gpu
@pytest.mark.parametrize("x", ["cuda"], indirect=True)
def test_torchs_graph_captures_a_replay_and_its_result(x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), route_closed():
        result = gi.to_planar(x)
    x += 10
    graph.replay()
    assert result.tolist() == [k + 10 for k in PLANAR]
