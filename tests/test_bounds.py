"""The route does not show, and what is kept between calls is bounded."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._common.layouts import address_of
from gpu_interleave._cpu.compiled import compiler
from gpu_interleave._moves import schedules

from . import reference
from .arrays import assert_same, noise, several
from .backends import call, cpu_with
from .cuda_on_host import as_cupy, cuda_on_host
from .process import COMPILE_AT_ONCE, LARGE, python
from .test_results import CALLS


def new_lengths(put):
    pool = np.zeros(1 << 23, "u1")

    def in_place(k):
        x = put(pool[: (4 << 20) + 64 * k])
        gi.to_planar(x, 64, out=x)

    return {
        "small": (6000, lambda k: gi.deinterleave(put(pool[: 2 * k]))),
        "in place": (12, in_place),
        "many ways": (60, lambda k: gi.unweave(put(pool[: 300 * k]), 300)),
        "odd rows": (600, lambda k: gi.to_planar(put(pool[: 66 * k].reshape(k, 66)))),
        "batches": (300, lambda k: gi.batch(gi.to_planar, [put(pool[:8])] * k)),
        "patterns": (1000, lambda k: gi.rearrange(put(pool[:8]), f"(a{k} b) -> b a{k}", b=2)),
    }


@pytest.mark.parametrize("repeats", [1, 2], ids=["once", "recorded"])
@pytest.mark.parametrize("work", new_lengths(None))
@pytest.mark.parametrize("where", ["NumPy's loops", "compiled loops", "GPU"])
def test_what_is_kept_stays_within_the_limit(monkeypatch, where, work, repeats):
    limit = 1 << 20
    monkeypatch.setattr(cache, "LIMIT_BYTES", limit)
    count, make_call = new_lengths(as_cupy if where == "GPU" else np.asarray)[work]
    settings = cuda_on_host(dry=True) if where == "GPU" else cpu_with(str(int("NumPy" in where)))
    with settings as launches, mock.patch.object(cache, "clear", wraps=cache.clear) as clear:
        make_call(count)  # for what is imported and compiled once
        cache.clear()
        clear.reset_mock()
        tracemalloc.start()
        kept = []
        for k in range(count // 3, count):
            for _ in range(repeats):
                make_call(k)
            if launches:
                launches.clear()
            kept.append(tracemalloc.get_traced_memory()[0])
            if clear.call_count >= 2:
                break
        tracemalloc.stop()
    assert 0 < max(kept) < 2 * limit  # the promised 64 MiB is twice the real limit


def test_past_the_limit_on_loops_numpy_does_the_work(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(compiler, "_loops", {})
    monkeypatch.setattr(compiler, "MOST_LOOPS", 2)
    with cpu_with("0"):
        for ways in range(2, 8):
            planes = several(ways, 500)
            assert_same(gi.weave(planes), *reference.weave(*planes))
    assert len(compiler._loops) == 2


def test_an_order_needs_no_loop_of_its_own(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(compiler, "_loops", {})
    x, random = noise(12 * 500, "i2"), np.random.default_rng(0)
    with cpu_with("0"):
        for _ in range(10):
            order = random.permutation(12).tolist()
            assert_same(gi.to_planar(x, order=order), *reference.to_planar(x, order=order))
    assert len(compiler._loops) == 1


def test_a_plan_and_then_llvm_are_earned_by_repeating_a_call():
    pytest.importorskip("llvmlite")
    code = """
    from gpu_interleave._moves import schedules
    schedule_new, planned, x = schedules.schedule_new, [], np.zeros(1 << 16, "u1")
    schedules.schedule_new = lambda *given: planned.append(1) or schedule_new(*given)
    for calls in (1, 100, 10_000):
        for _ in range(calls):
            gi.deinterleave(x)
        print(bool(planned), "llvmlite" in sys.modules)
    """
    assert python(code) == "False False\nTrue False\nTrue True\n"


def test_lengths_that_never_repeat_are_never_planned():
    x = noise(4000)
    with cpu_with("0", mock.patch.object(schedules, "schedule_new", None), pays_off=None):
        for length in range(2, 4000, 2):
            assert gi.deinterleave(x[:length])[1][-1] == x[length - 1]


def flags_of(x):
    if isinstance(x, np.ndarray):
        return type(x), x.flags.num, x.base, x.strides, x.dtype
    return type(x), x._base, x.stride(), x.untyped_storage().nbytes(), x.storage_offset()


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("name", "count", "options"),
    [*CALLS, ("rearrange", 1, {"pattern": "a (b c) -> (c a) b", "c": 2})],
    ids=str,
)
def test_a_results_flags_are_the_same_on_every_route(library, name, count, options):
    put = pytest.importorskip(library).asarray
    for arrays in (several(count, (3, 48), "i2"), [x.T for x in several(count, (48, 3), "i2")]):
        found = []
        for no_jit, pays_off in (("1", False), ("1", True), ("0", True)):
            with cpu_with(no_jit, pays_off=pays_off):
                found.append([*map(flags_of, call(name, [*map(put, arrays)], **options))])
        assert found[0] == found[1] == found[2]


def test_a_result_can_be_resized_on_the_thousandth_call():
    with cpu_with("1", pays_off=None):
        for _ in range(1000):
            result = gi.to_planar(np.arange(6))
            result.resize(7)
            assert result.tolist() == [0, 2, 4, 1, 3, 5, 0]


def test_a_range_too_long_for_len_is_refused():
    for options in ({"order": range(2**70)}, {"block": range(1, 2**70)}):
        with pytest.raises(ValueError, match="from 1 to 4096"):
            gi.to_planar([1, 2], **options)


def test_llvm_runs_however_small_the_programs_stacks_are():
    pytest.importorskip("llvmlite")
    code = """
    import threading
    threading.stack_size(32 << 10)
    large(), gi.unweave(np.zeros(16 * 999, "u1"), 16)
    print("llvmlite" in sys.modules, threading.stack_size())
    """
    assert python(LARGE + code) == "True 32768\n"


def test_a_32_bit_python_is_refused():
    code = """
    import importlib
    sys.maxsize = 2**31 - 1
    try:
        importlib.reload(gi._common.layouts)
    except ImportError as error:
        print(error)
    """
    assert "needs a 64-bit CPython" in python(COMPILE_AT_ONCE + code)


def test_addresses_are_numpys_own():
    x = noise((4, 6), "i2")
    for view in (x, x[1:, ::-1], x.T, x[2, 3, ...], x.view(np.recarray), np.empty(0)):
        assert address_of(view) == view.ctypes.data
