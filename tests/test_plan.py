"""`plan`: a prepared call does what the ordinary one does, whatever it is then given."""

import contextlib
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._cpu.compiled import compiler
from gpu_interleave._run import by_address

from . import reference
from .arrays import assert_same, noise, several
from .backends import cpu_with
from .process import ROOT, python
from .test_results import CALLS

PLANAR = [0, 2, 4, 1, 3, 5]
EVERY_FUNCTION = [
    *CALLS,
    ("interleave", 2, {"valid": (2, 10)}),
    ("rearrange", 1, {"pattern": "a (b c) -> c a b", "c": 2}),
    ("rearrange", 3, {"pattern": "n a b -> a (b n)", "listed": True}),
    ("repack", 1, {"pattern": "a (b c) -> b (a c)", "bits": 4, "c": 20, "pad": True}),
]


def not_the_ordinary_call():
    return mock.patch.object(by_address, "run", side_effect=AssertionError("the ordinary call"))


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize(("name", "count", "options"), EVERY_FUNCTION, ids=str)
def test_every_function_on_every_library(backend, name, count, options):
    hosts = several(count, (3, 48), "i2")
    expected = getattr(reference, name)(*hosts, **options)
    bound = {key: value for key, value in options.items() if key != "listed"}

    def arguments(arrays):
        arrays = [*map(backend.put, arrays)]
        return [arrays] if name == "weave" or "listed" in options else arrays

    def check(results):
        for result, wanted in zip(as_list(results), expected, strict=True):
            assert_same(backend.get(result), wanted)

    example = arguments([np.zeros_like(x) for x in hosts])
    check(gi.plan(getattr(gi, name), *example, **bound)(*arguments(hosts)))
    if backend.mutable:
        junk, outs = ([backend.put(np.full_like(x, n)) for x in expected] for n in (7, 0))
        planned = gi.plan(getattr(gi, name), *example, out=junk if junk[1:] else junk[0], **bound)
        assert all((backend.get(x) == 7).all() for x in junk)
        results = planned(*arguments(hosts), out=outs if outs[1:] else outs[0])
        assert all(a is b for a, b in zip(as_list(results), outs, strict=True))
        check(results)
        check(planned(*arguments(hosts)))


@pytest.mark.backends(
    "numpy", "compiled", "cuda_on_host", "cuda_staged", "gpu", "torch", "torch_gpu"
)
@pytest.mark.parametrize("example", [0, 2, 256], ids=["in place", "overlapping", "apart"])
def test_one_plan_through_every_overlap_and_alignment(backend, example):
    def views(buffer, source, target):
        return [buffer[start : start + 96].reshape(2, 48) for start in (source, target)]

    x, out = map(backend.put, views(noise(512), 0, example))
    planned = gi.plan(gi.to_planar, x, 3, out=out)
    for source, target in [
        (0, example),
        *[(64, k) for k in range(0, 200, 4)],
        (65, 321),
        (0, example),
    ]:
        buffer = noise(512)
        expected = buffer.copy()
        views(expected, source, target)[1][...] = reference.to_planar(
            views(buffer, source, 0)[0], 3
        )[0]
        whole, (x, out) = backend.put(buffer), map(backend.put, views(buffer, source, target))
        cache.clear()
        with (
            not_the_ordinary_call()
            if (source, target) == (0, example)
            else contextlib.nullcontext()
        ):
            assert planned(x, out=out) is out
        assert_same(backend.get(whole), expected)


def test_other_layouts_types_and_counts_take_the_ordinary_call():
    order = [0, 1]
    planned = gi.plan(gi.to_planar, np.arange(6), order=order, out=np.zeros(6, int))
    order.reverse()
    for x in (np.arange(6), np.arange(6.0), np.arange(6)[::-1].copy()[::-1], range(6)):
        assert planned(x).tolist() == planned(x, out=np.zeros_like(x)).tolist() == PLANAR
    assert planned(np.arange(4)).tolist() == [0, 2, 1, 3]
    with pytest.raises(TypeError, match="MaskedArray"):
        planned(np.ma.arange(6), out=np.zeros(6, int))
    with pytest.raises(TypeError, match=r"given 2 positional.*only the arrays"):
        planned(np.arange(6), 3)
    a = np.arange(4)
    split = gi.plan(gi.deinterleave, a, a)
    assert [x.tolist() for x in split(a)] == [[0, 2], [1, 3]]
    assert gi.plan(gi.weave, [a, a])([a, a, a]).tolist()[:4] == [0, 0, 0, 1]


def test_a_call_is_refused_as_the_ordinary_one_is():
    a, b, c, d = (np.arange(4) for _ in range(4))
    planned = gi.plan(gi.interleave, a, b, out=(c, d))
    planned(a, b, out=(c, d))
    with pytest.raises(ValueError, match="shares memory"):
        planned(a, b, out=(c, c))
    d.flags.writeable = False
    with pytest.raises(ValueError, match=r"out\[1\].*read-only"):
        planned(a, b, out=(c, d))


def test_a_bad_example_is_refused(backend):
    x = backend.put(np.arange(6))
    with pytest.raises(ValueError, match="does not divide"):
        gi.plan(gi.to_planar, x, 4)
    with pytest.raises(
        ValueError if backend.mutable else TypeError, match=r"shares memory|in place"
    ):
        gi.plan(gi.interleave, x, x, out=(x, x))
    with pytest.raises(TypeError, match="cannot be planned; pass one of interleave"):
        gi.plan(gi.batch, gi.to_planar, [x])


def test_it_keeps_no_array():
    x, out = np.arange(6), np.zeros(6, int)
    planned, references = gi.plan(gi.to_planar, x, out=out), [weakref.ref(x), weakref.ref(out)]
    planned(x, out=out)
    del x, out
    gc.collect()
    assert [ref() for ref in references] == [None, None]


def test_a_pickled_plan_on_every_library(backend):
    host = noise((3, 48), "u1")
    options = {"pattern": "a (b c) -> b (a c)", "bits": 4, "c": 24}
    copy = pickle.loads(pickle.dumps(gi.plan(gi.repack, backend.put(host * 0), **options)))
    for x in (host[:2], host, host):
        assert_same(backend.get(copy(backend.put(x))), *reference.repack(x, **options))


def test_a_pickled_plan_prepares_itself_for_the_examples_layouts():
    x, short = np.arange(6), np.arange(4)
    copy = pickle.loads(pickle.dumps(gi.plan(gi.to_planar, x, out=x)))
    assert copy(short, out=short).tolist() == [0, 2, 1, 3]
    with pytest.raises(ValueError, match="shape"):
        copy(x, out=short)
    with not_the_ordinary_call():
        assert copy(x, out=x).tolist() == PLANAR


def test_plans_that_an_earlier_release_pickled_still_work():
    """Each was made by version 0.2.0, for an array like `x`, with the options that it shows."""
    plans = pickle.loads((ROOT / "tests" / "stored" / "plans-0.2.0.pickle").read_bytes())
    x = np.arange(8, dtype="u1")
    arguments = {"interleave": (x, x + 10), "weave": ([x, x + 10],)}
    results = {name: np.array(f(*arguments.get(name, (x,)))).tolist() for name, f in plans.items()}
    assert results == {
        "interleave": [[0, 10, 1, 11, 2, 12, 3, 13], [4, 14, 5, 15, 6, 16, 7, 17]],
        "deinterleave": [[0, 2, 4, 6], [1, 3, 5, 7]],
        "weave": [0, 1, 10, 11, 2, 3, 12, 13, 4, 5, 14, 15, 6, 7, 16, 17],
        "unweave": [[0, 4], [1, 5], [2, 6], [3, 7]],
        "to_interleaved": [0, 2, 1, 3, 4, 6, 5, 7],
        "to_planar": [0, 2, 4, 6, 1, 3, 5, 7],
        "rearrange": [0, 4, 1, 5, 2, 6, 3, 7],
        "repack": [0x10, 0x32, 0x54, 0x76],
    }


def test_a_plan_goes_to_another_process():
    pickled = pickle.dumps(gi.plan(gi.weave, [np.arange(2)] * 2))
    code = f"import pickle; print(*pickle.loads({pickled!r})([np.arange(2), -np.arange(2)]))"
    assert python(code) == "0 0 1 -1\n"


def test_from_several_threads():
    x = noise((64, 96))
    planned = gi.plan(gi.to_planar, x, out=x)

    def work(seed):
        own = noise((64, 96), seed=seed)
        for call in range(100):
            (wanted,) = reference.to_planar(own)
            assert_same(planned(own, out=own if call % 2 else np.empty_like(own)), wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_cpu_loops_are_compiled_when_it_is_made(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(compiler, "_loops", {})
    with cpu_with("0", pays_off=None):
        planned = gi.plan(gi.to_planar, np.arange(6))
        assert len(compiler._loops) == 1
        cache.clear()
        with mock.patch.object(compiler, "loop_address", None), not_the_ordinary_call():
            assert planned(np.arange(6)).tolist() == PLANAR


@pytest.mark.parametrize("shape", [(4, 66), (1, 100_002)], ids=["one pass", "through scratch"])
def test_kernels_are_built_when_it_is_made_and_run_on_the_current_stream(launches, shape):
    import cupy

    from .cuda_on_host import as_cupy, as_numpy

    x = as_cupy(noise(shape), device=1)
    planned = gi.plan(gi.to_planar, x, out=x)
    assert not launches
    stream = SimpleNamespace(ptr=5, is_capturing=lambda: False)
    with (
        mock.patch.object(cupy, "RawKernel", None),
        mock.patch.object(cupy.cuda, "get_current_stream", lambda device: stream),
        not_the_ordinary_call(),
    ):
        planned(x, out=x)
    assert {(made.device, made.stream) for made in launches} == {(1, 5)}
    assert_same(as_numpy(x), *reference.to_planar(noise(shape)))
    elsewhere = as_cupy(noise(shape), device=2)
    planned(elsewhere, out=elsewhere)
    assert launches[-1].device == 2


@pytest.mark.gpu
def test_its_first_call_can_be_captured(cupy):
    x, out = cupy.zeros((7, 90), "u2"), cupy.zeros((7, 90), "u2")
    planned = gi.plan(gi.to_planar, x, 5, out=out)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        planned(x, out=out)
        graph = stream.end_capture()
        x.set(noise((7, 90), "u2"))
        graph.launch(stream)
        stream.synchronize()
    assert_same(out.get(), *reference.to_planar(noise((7, 90), "u2"), 5))


def test_what_a_tensors_layout_does_not_show():
    torch = pytest.importorskip("torch")
    x, out = torch.arange(6) * (1 + 1j), torch.zeros(6, dtype=torch.complex64)
    into, new = gi.plan(gi.to_planar, x, out=out), gi.plan(gi.to_planar, x)
    with not_the_ordinary_call():
        assert into(x, out=out).imag.tolist() == new(x).imag.tolist() == PLANAR
    assert out._version == 1
    assert (-into(x.conj(), out=out).imag).tolist() == (-new(x.conj()).imag).tolist() == PLANAR

    learning = x.clone().requires_grad_()
    new(learning).backward(x)
    assert learning.grad.real.tolist() == [0, 3, 1, 4, 2, 5]
    with pytest.raises(RuntimeError, match="autograd"):
        into(learning, out=out)
    with torch.inference_mode():
        frozen = out.clone()
    with pytest.raises(RuntimeError, match="inference"):
        into(x, out=frozen)
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed"):
        new(freed)
    assert torch.func.jvp(new, (x,), (2 * x,))[1].real.tolist() == [2 * n for n in PLANAR]
    assert torch.vmap(new)(x[None]).real.tolist() == [PLANAR]


@pytest.mark.parametrize("tracer", ["compile", "make_fx"])
def test_under_a_tracer(tracer):
    torch = pytest.importorskip("torch")
    example = torch.zeros(6)
    planned = gi.plan(gi.to_planar, example, out=example)

    def program(x):
        return planned(x, out=x) + 0

    if tracer == "compile":
        traced = torch.compile(program, fullgraph=True, backend="aot_eager")
    else:
        traced = torch.fx.experimental.proxy_tensor.make_fx(program)(example)
    x = torch.arange(6.0)
    assert traced(x).tolist() == x.tolist() == PLANAR


def test_a_tiny_call_never_loads_llvm():
    pytest.importorskip("llvmlite")
    code = """
    a, out = np.ones(256, "f4"), np.ones(512, "f4")
    for _ in range(50_000):
        gi.weave([a, a], out=out)
    print("llvmlite" in sys.modules)
    """
    assert python(code) == "False\n"
