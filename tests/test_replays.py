"""A replay is never stale: repeat a call, change one thing that a check reads, and call again."""

import contextlib
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave import _replays
from gpu_interleave._common import cache
from gpu_interleave._run import by_address

from . import reference
from .arrays import assert_same, noise, several
from .backends import call, cpu_with
from .process import COMPILE_AT_ONCE, python

BY_ADDRESS = pytest.mark.backends(
    "numpy", "numpy_blocked", "compiled", "cuda_on_host", "cuda_staged", "gpu", "torch", "torch_gpu"
)
on_numpy = pytest.mark.backends("numpy")


def route_closed():
    return mock.patch.object(by_address, "run", side_effect=AssertionError("it took the route"))


def often(work):
    """Repeat a call until it is recorded, and return the result of one that must be a replay."""
    work(), work()
    with route_closed():
        return work()


CALLS = [
    ("interleave", 2, {}),
    ("interleave", 2, {"valid": (3, 4)}),
    ("deinterleave", 1, {}),
    ("weave", 3, {"block": 2}),
    ("unweave", 1, {"block": [1, 2, 1], "order": [0, 1, 2, 1]}),
    ("to_interleaved", 1, {"axis": 0}),
    ("to_planar", 1, {"ways": 3, "span": 6}),
    ("rearrange", 1, {"pattern": "a (b c) -> (c a) b", "c": 2}),
    ("repack", 1, {"pattern": "a (b c d) -> a (b d c)", "bits": 4, "c": 2, "d": 4}),
    ("repack", 1, {"pattern": "a (b c) -> b a c", "c": 5, "pad": True}),
]


@BY_ADDRESS
@pytest.mark.parametrize("into", [False, True], ids=["new", "out"])
@pytest.mark.parametrize(("name", "count", "options"), CALLS, ids=str)
def test_every_function_is_replayed_on_other_buffers(backend, name, count, options, into):
    for repeat in range(4):
        hosts = [noise((4, 12), "i2", seed=10 * repeat + k) for k in range(count)]
        wanted = getattr(reference, name)(*hosts, **options)
        blanks = [noise(x.shape, x.dtype) for x in wanted]
        for x in blanks:
            x[...] = 0
        out = [*map(backend.put, blanks)] if into else None
        with route_closed() if repeat > 1 else contextlib.nullcontext():
            results = call(name, [*map(backend.put, hosts)], out=out, **options)
        assert not into or all(x is y for x, y in zip(results, out))
        for result, right in zip(results, wanted, strict=True):
            assert_same(backend.get(result), right)


@BY_ADDRESS
@pytest.mark.parametrize("recorded", [0, 2, 256], ids=["in place", "overlapping", "apart"])
def test_overlap_and_alignment_are_tested_on_each_call(backend, recorded):
    def check(start, target):
        host = noise(1024, "i2")
        wanted = host.copy()
        wanted[target : target + 192] = reference.to_planar(host[start : start + 192])[0]
        whole = backend.put(host)
        gi.to_planar(whole[start : start + 192], out=whole[target : target + 192])
        assert_same(backend.get(whole), wanted)

    often(lambda: check(0, recorded))
    for _ in range(3):  # so that these are recorded too, each beside the others
        for start, target in (0, 0), (1, 1), (0, 191), (191, 0), (0, 192), (3, 256), (0, 257):
            check(start, target)


@BY_ADDRESS
def test_outputs_that_come_to_overlap_are_refused(backend):
    host = noise(256, "i2")
    whole = backend.put(host.copy())
    a, b, c, d = (whole[start : start + 64] for start in range(0, 256, 64))
    often(lambda: gi.interleave(a, b, out=(c, d)))
    often(lambda: gi.batch(gi.to_planar, [a, b], out=[c, d]))
    before = backend.get(whole).copy()
    for second in c, whole[160:224]:
        with pytest.raises(ValueError, match="shares memory"):
            gi.interleave(a, b, out=(c, second))
        with pytest.raises(ValueError, match="shares memory"):
            gi.batch(gi.to_planar, [a, b], out=[c, second])
    assert_same(backend.get(whole), before)


@BY_ADDRESS
def test_entries_of_a_batch_that_come_to_write_onto_each_other(backend):
    arrays = [*map(backend.put, several(6, 64, "i2"))]
    often(lambda: gi.batch(gi.to_planar, arrays[:3], out=arrays[3:]))
    for _ in range(3):
        wanted = [reference.to_planar(backend.get(x).copy())[0] for x in arrays[:3]]
        results = gi.batch(gi.to_planar, arrays[:3], out=[*arrays[1:3], arrays[0]])
        for result, right in zip(results, wanted):
            assert_same(backend.get(result), right)


@BY_ADDRESS
def test_strides_and_dtypes_that_change(backend):
    host = noise((8, 8), "i4")
    often(lambda: gi.to_planar(backend.put(host)))
    for other in host.T, host.view("f4"), noise((8, 8), "i2"), noise((8, 16), "i4")[:, ::2]:
        for _ in range(3):
            backend.check("to_planar", [other])
    x = backend.put(host)
    often(lambda: gi.weave([x, x]))
    with pytest.raises(TypeError, match="nothing is promoted"):
        gi.weave([x, backend.put(host.view("f4"))])


@BY_ADDRESS
def test_how_a_batch_groups_its_arrays(backend):
    hosts = several(5, 4, "i2")
    x = [*map(backend.put, hosts)]
    often(lambda: gi.batch(gi.weave, [x[:2], x[2:]]))
    first, second = gi.batch(gi.weave, [x[:3], x[3:]])
    assert_same(backend.get(first), *reference.weave(*hosts[:3]))
    assert_same(backend.get(second), *reference.weave(*hosts[3:]))


@on_numpy
def test_a_list_of_one_array_is_not_that_array(backend):
    x = noise((2, 3))
    assert often(lambda: gi.rearrange(x, "... -> ...")).shape == (2, 3)
    assert gi.rearrange([x], "... -> ...").shape == (1, 2, 3)


@on_numpy
def test_an_out_that_becomes_read_only(backend):
    x, out = np.arange(6), np.zeros(6, int)
    often(lambda: gi.to_planar(x, out=out))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gi.to_planar(x[::-1].copy(), out=out)
    assert out.tolist() == [0, 2, 4, 1, 3, 5]


@on_numpy
def test_byte_order_and_a_dtypes_metadata(backend):
    little, big = np.arange(4, dtype="<u2"), np.arange(4, dtype=">u2")
    often(lambda: gi.to_planar(little))
    assert_same(gi.to_planar(big), np.array([0, 2, 1, 3], ">u2"))
    tagged = little.view(np.dtype("<u2", metadata={"unit": "m"}))
    assert gi.to_planar(tagged).dtype.metadata == {"unit": "m"}
    often(lambda: gi.repack(little, bits=(16, 8)))
    with pytest.raises(ValueError, match="little-endian"):
        gi.repack(big, bits=(16, 8))


@on_numpy
def test_a_subclass_in_any_place(backend):
    x = np.arange(4)
    often(lambda: gi.weave([x, x]))
    for pair in [np.ma.array(x), x], [x, np.ma.array(x)]:
        with pytest.raises(TypeError, match="mask"):
            gi.weave(pair)


@on_numpy
def test_a_list_of_options_that_is_changed_in_place(backend):
    a, b, order = np.array([1, 2]), np.array([3, 4]), [0, 1]
    assert often(lambda: gi.weave([a, b], order=order)).tolist() == [1, 3, 2, 4]
    order.reverse()
    assert gi.weave([a, b], order=order).tolist() == [3, 1, 4, 2]


@on_numpy
@pytest.mark.parametrize("one", [True, 1.0, np.True_, np.float64(1), "1"], ids=repr)
def test_what_only_equals_an_integer_is_refused(backend, one):
    x = noise((2, 4))
    for work in (
        lambda n: gi.to_planar(x, axis=n),
        lambda n: gi.unweave(x, block=[n, 1]),
        lambda n: gi.rearrange(x, "a (b c) -> c a b", c=n),
        lambda n: gi.batch(gi.to_planar, [x, x], block=n),
        lambda n: gi.interleave_batch([x], [x], axis=n),
    ):
        often(lambda work=work: work(1))
        with pytest.raises(TypeError):
            work(one)


@on_numpy
def test_options_with_the_same_bytes_and_other_values(backend):
    x = noise((2, 4))
    for _ in range(5):
        assert_same(gi.to_planar(x, axis=np.int8(-1)), *reference.to_planar(x))
    with pytest.raises(ValueError, match="axis"):
        gi.to_planar(x, axis=np.uint8(255))


@on_numpy
def test_the_vendors_checks(backend):
    a, b, c, d = arrays = [gi.ascend.aligned_empty(80, "i4") for _ in range(4)]
    a[:], b[:] = range(80), range(100, 180)
    a, b, c, d = (x[:64] for x in arrays)
    often(lambda: gi.ascend.Interleave(c, d, a, b, 4))
    assert (c[:4].tolist(), d[:4].tolist()) == ([0, 100, 1, 101], [2, 102, 3, 103])
    with pytest.raises(ValueError, match="boundary"):
        gi.ascend.Interleave(c, d, arrays[0][1:65], b, 4)
    with pytest.raises(ValueError, match="overlaps a source"):
        gi.ascend.Interleave(a, b, a, b, 4)
    gi.ascend.Interleave(c, d, a, b, 2)
    assert d[:2].tolist() == [1, 101]


def test_the_current_stream_and_device_are_read_on_each_call(launches, monkeypatch):
    import cupy

    from .cuda_on_host import as_cupy

    first, second = (as_cupy(noise(64, "i2"), device) for device in (0, 1))
    often(lambda: gi.to_planar(first)), often(lambda: gi.to_planar(second))
    launches.clear()
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda n: SimpleNamespace(ptr=70 + n))
    for current in 0, 1, 0:
        cupy.cuda.runtime.setDevice(current)
        with route_closed():
            assert [gi.to_planar(x).data.device_id for x in (first, second)] == [0, 1]
        assert cupy.cuda.runtime.getDevice() == current
    assert [(x.device, x.stream) for x in launches] == [(0, 70), (1, 71)] * 3
    often(lambda: gi.weave([first, first]))
    with pytest.raises(ValueError, match="device"):
        gi.weave([first, second])


@pytest.mark.backends("cuda_staged")
def test_scratch_that_a_graph_captures_is_kept(backend, monkeypatch):
    import cupy

    from gpu_interleave._libraries import cupy as adapter

    monkeypatch.setattr(adapter, "_captured", [])
    x = backend.put(noise(64, "i2"))
    often(lambda: gi.to_planar(x, out=x))
    assert not adapter._captured
    cupy.cuda.get_current_stream().is_capturing = lambda: True
    with route_closed():
        gi.to_planar(x, out=x)
    assert [scratch.nbytes >= 128 for scratch in adapter._captured] == [True]


@pytest.mark.gpu
def test_a_graph_captures_a_replay(cupy):
    x, out = cupy.zeros(6, "i4"), cupy.zeros(6, "i4")
    often(lambda: gi.to_planar(x, out=out))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with route_closed():
            gi.to_planar(x, out=out)
        graph = stream.end_capture()
        x[:] = cupy.arange(6)
        graph.launch(stream)
        stream.synchronize()
    assert out.tolist() == [0, 2, 4, 1, 3, 5]


@BY_ADDRESS
def test_a_recording_holds_no_array(backend):
    hosts = several(4, 64, "i2")
    arrays = [*map(backend.put, hosts)]
    often(lambda x=arrays: gi.interleave(*x[:2], out=x[2:]))
    often(lambda x=arrays: gi.batch(gi.to_planar, x[:2], out=x[2:]))
    arrays.append(often(lambda x=arrays: gi.weave(x)))
    references = [*map(weakref.ref, arrays)]
    arrays.clear(), hosts.clear(), gc.collect()
    assert _replays.RECORDINGS and [x() for x in references] == [None] * 5


@on_numpy
def test_threads_replay_while_the_cache_is_emptied(backend):
    done = threading.Event()

    def work(seed):
        x = noise((4, 64), "i2", seed)
        for _ in range(300):
            wanted, new = reference.to_planar(x)[0], gi.to_planar(x)
            gi.to_planar(x, out=x)
            assert_same(new, wanted), assert_same(x, wanted)

    def empty():
        while not done.wait(0.002):
            cache.clear()

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(5) as pool:
        pool.submit(empty)
        try:
            [*pool.map(work, range(4))]
        finally:
            done.set(), sys.setswitchinterval(before)


def test_a_forked_child_replays():
    code = """
    import os
    x = np.arange(1 << 22, dtype="i4")
    def is_right():
        return all(np.array_equal(plane, x[k::2]) for k, plane in enumerate(gi.deinterleave(x)))
    assert is_right() and is_right()
    gi._run.by_address.run = None
    if not os.fork():
        os._exit(0 if is_right() else 1)
    print(os.wait()[1])
    """
    assert python(COMPILE_AT_ONCE + code, GPU_INTERLEAVE_THREADS="2") == "0\n"


def test_a_small_call_is_replayed_with_no_llvm():
    code = """
    x = np.arange(256, dtype="f4")
    for k in range(20_000):
        if k == 1000:
            gi._run.by_address.run = None
        gi.weave([x, x]), gi.to_planar(x, out=x)
    print("llvmlite" in sys.modules)
    """
    assert python(code) == "False\n"


def test_a_call_that_comes_once_is_not_recorded():
    with cpu_with("1"):
        for length in range(2, 100, 2):
            gi.deinterleave(noise(length))
        assert not _replays.RECORDINGS


def python_calls(work):
    """The functions of this package that a call enters. Python 3.12 inlines comprehensions."""
    names = []

    def note(frame, event, _):
        module, name = frame.f_globals["__name__"], frame.f_code.co_name
        if event == "call" and module.startswith("gpu_interleave") and name != "<listcomp>":
            names.append(name)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.backends("numpy", "cuda_on_host", "torch")
def test_the_python_calls_in_a_replay_are_few(backend, request):
    most = {"numpy": (16, 16), "cuda_on_host": (14, 14), "torch": (17, 19)}
    a, b, c, d = map(backend.put, several(4, (16, 64), "f4"))
    works = lambda: gi.interleave(a, b), lambda: gi.interleave(a, b, out=(c, d))
    for work, limit in zip(works, most[request.node.callspec.params["backend"]]):
        often(work)
        names = python_calls(work)
        assert names[0] == "interleave" and len(names) <= limit, names
