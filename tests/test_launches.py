"""What reaches CuPy: launches, devices, streams and arguments. Needs no GPU."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cuda import choose, device, kernels, launch, tables
from gpu_interleave._cuda.family import Tuning

from .arrays import noise, several
from .backends import CudaOnHost, call
from .cuda_on_host import as_cupy
from .every_kernel import label
from .test_results import CALLS


@pytest.mark.parametrize("offset", [0, 1])
def test_one_launch_for_each_call(launches, offset):
    for done, (name, count, options) in enumerate(CALLS, 1):
        call(name, [as_cupy(x) for x in several(count, (70, 48), "u2", offset)], **options)
        assert len(launches) == done


def test_empty_input_launches_nothing(launches):
    gi.interleave(*[as_cupy(noise((0, 4)))] * 2)
    assert not launches


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (noise((9, 16), "u2"), {}, "weave2_aligned16_unit2"),
        (noise((9, 200)), {}, "weave2_aligned8_unit1"),
        (noise((9, 66)), {}, "weave2_shifted1_unit1"),
        (noise(1100, "u2")[1:1025], {}, "weave2_shifted2_unit2"),
        (noise((9, 8), "c16"), {}, "weave_words16"),
        (noise((8, 64), "u2"), {"axis": 0}, "weave_words16"),
        (noise((8, 65)), {"axis": 0}, "weave_runs"),
        (noise((9, 64), "u4")[:, ::2], {}, "weave_words4"),
    ],
)
def test_only_strided_data_goes_element_by_element(launches, x, options, expected):
    gi.interleave(as_cupy(x), as_cupy(x), **options)
    assert [*map(label, launches)] == [expected]


def test_the_arrays_device_and_the_current_stream(launches, monkeypatch):
    streams = {3: SimpleNamespace(ptr=77, is_capturing=lambda: False)}
    monkeypatch.setattr(cupy.cuda, "get_current_stream", streams.get)
    x = as_cupy(noise((4, 8)), device=3)
    assert gi.to_planar(x).device.id == 3
    gi.to_planar(x, out=x)
    assert [(made.device, made.stream) for made in launches] == [(3, 77)] * 3


@pytest.mark.parametrize(
    ("where", "contexts", "expected"), [(0, {0}, []), (1, {0, 1}, [1, 0]), (1, {1}, [1])]
)
def test_no_device_is_made_current_without_need(launches, monkeypatch, where, contexts, expected):
    runtime, chosen = cupy.cuda.runtime, []
    set_device = runtime.setDevice
    monkeypatch.setattr(runtime, "setDevice", lambda d: (chosen.append(d), set_device(d)))
    monkeypatch.setattr(device, "has_context", contexts.__contains__)
    x = as_cupy(noise(64), where)
    with ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(gi.to_planar, x[:32], out=x[2:34]).result()
    assert chosen == expected
    assert {made.device for made in launches} == {where}


@pytest.mark.parametrize("capturing", [False, True])
def test_scratch_outlives_a_captured_call_and_no_other(launches, monkeypatch, capturing):
    stream = SimpleNamespace(ptr=5, is_capturing=lambda: capturing)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: stream)
    blocks = []

    def allocate(size):
        raw = np.empty(size, "u1")
        blocks.append(weakref.ref(raw))
        return as_cupy(raw).data

    x = as_cupy(noise(64))
    with cupy.cuda.using_allocator(allocate):
        gi.to_planar(x[:32], out=x[2:34])
    assert [block() is not None for block in blocks] == [capturing]


def test_a_failure_on_the_gpu_is_raised(launches, monkeypatch):
    def fail(*args, **options):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(cupy, "RawKernel", fail)
    with pytest.raises(RuntimeError, match="no compiler"):
        gi.to_planar(as_cupy(noise(8)))


def test_cupys_own_packer_takes_our_arguments(launches):
    x = as_cupy(noise(64))
    gi.interleave(x, x)
    gi.interleave_batch([x, x], [x, x])
    function = cupy.cuda.function.Function
    for made in launches:
        # With no module behind it, a launch fails only once the arguments are packed.
        with pytest.raises((cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)):
            function.__new__(function)((1,), (1,), made.args, stream=SimpleNamespace(ptr=0))
    with pytest.raises(TypeError):
        function.__new__(function)((1,), (1,), (np.zeros(2),), stream=SimpleNamespace(ptr=0))


def test_moves_past_the_counters_become_several_jobs(launches, monkeypatch):
    monkeypatch.setattr(choose, "COUNTER_LIMIT", 500)
    tables._plan_jobs.cache_clear()
    for shape, axis in [((9984,), 0), ((300, 66), 1), ((2, 4001), 0), ((6, 4096), 0)]:
        for name in ("interleave", "deinterleave"):
            CudaOnHost().check(name, several(2, shape), axis=axis)
            assert any(made.name.endswith("_batch") for made in launches)
            launches.clear()
    tables._plan_jobs.cache_clear()


@pytest.mark.parametrize("by", [1, 2, 3, 7, 641, 65537, 2**30 - 1, 2**30])
def test_division_by_multiplying(by):
    _, magic, shift = kernels.divisor(by)
    assert magic < 2**32
    last = (2**31 - 1) // by * by
    for n in (0, by - 1, by, last - 1, last, 2**31 - 1):
        assert (2 * n * magic >> 32) >> shift == n // by


@pytest.mark.parametrize(
    "tuning", [Tuning(128, 32, 16, 16, True), Tuning(512, 128, 16, 32, False)], ids=str
)
def test_other_tunings_give_the_same_results(launches, monkeypatch, tuning):
    monkeypatch.setattr(launch, "TUNING", tuning)
    for name in ("interleave", "deinterleave"):
        for width in (128, 66):
            CudaOnHost().check(name, several(2, (300, width)))
    assert {made.block for made in launches} == {(tuning.threads,)}
