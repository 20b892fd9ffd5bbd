"""Many arrays and long orders: right results, from work that does not grow with each one."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._common.layouts import Layout
from gpu_interleave._cpu import numpy_loops
from gpu_interleave._moves.schedules import schedule_new
from gpu_interleave._ops.patterns.operation import Rearrange
from gpu_interleave._run import checks

from . import reference
from .arrays import assert_same, noise
from .backends import cpu_with
from .test_out import check_in_buffer

LISTS = ["b h c -> b c h", "b h c -> h c b", "(a b) h c -> b h (c a)", "b h c -> c (b h)"]


@pytest.mark.writes
@pytest.mark.parametrize("pattern", LISTS)
def test_a_long_list_into_the_array_that_it_is_made_of(backend, pattern):
    options = {"pattern": pattern, "listed": True} | ({"a": 75} if "(a" in pattern else {})
    x = noise((150, 6, 3), "i2")
    (final,) = (y.shape for y in reference.rearrange(*x, **options))
    backend.check("rearrange", list(x), **options)
    check_in_buffer(backend, x, "rearrange", list, lambda b: [b.reshape(final)], **options)


@pytest.mark.parametrize("pattern", LISTS[:2])
def test_a_plan_does_not_grow_with_its_list(pattern):
    def views(count):
        plan = schedule_new(
            Rearrange(pattern, (), takes_list=True), [Layout.dense((32, 3), 1)] * count
        )
        return sum(len(move.views) for move in plan.moves)

    assert views(64 * 6) == views(64 * 600) < 100


@pytest.mark.parametrize("pattern", LISTS[:2])
@pytest.mark.parametrize("bits", [None, 4])
def test_a_list_with_a_few_arrays_of_other_strides(backend, pattern, bits):
    arrays = list(noise((200, 6, 4), "u1"))
    for k in (0, 77, 78, 199):
        arrays[k] = np.asfortranarray(arrays[k])
    options = {"bits": bits} if bits else {}
    backend.check(
        "repack" if bits else "rearrange", arrays, pattern=pattern, listed=True, **options
    )


@pytest.mark.parametrize("pattern", LISTS[:2])
def test_one_array_with_other_strides_does_not_make_a_plan_grow(pattern):
    def moves(count):
        layouts = [Layout.dense((32, 3), 1)] * count
        layouts[200] = Layout((32, 3), (1, 32), 1)
        return len(schedule_new(Rearrange(pattern, (), takes_list=True), layouts).moves)

    assert moves(64 * 6) == moves(64 * 600) == 3


def test_a_very_long_list_is_prepared_once():
    """If it passed the cache's bound, each call would empty the cache and start again."""
    arrays = [np.ones((2, 2, 2), "u1")] * 40_000
    cache.clear()
    with mock.patch.object(checks, "check_operands", wraps=checks.check_operands) as check:
        for _ in range(3):
            gi.rearrange(arrays, "b h w c -> b c h w")
            gi.to_planar(arrays[0])
    assert check.call_count == 2


def mixed_list(put, count):
    arrays = [put(np.ones((4, 4), "u1", order="CF"[k % 2])) for k in range(count)]
    return lambda: gi.rearrange(arrays, "b h w -> b w h")


def unequal_turns(put, count):
    arrays = [put(np.ones(2 * (1 + k % 7), "u1")) for k in range(count)]
    return lambda: gi.weave(arrays, block=[len(x) // 2 for x in arrays])


@pytest.mark.backends("numpy", "compiled", "cuda_on_host")
@pytest.mark.parametrize("work", [mixed_list, unequal_turns])
def test_memory_grows_no_faster_than_the_count_of_arrays(backend, work):
    def peak(count):
        call = work(backend.put, count)
        tracemalloc.start()
        call()
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(50)
    assert peak(400) < 6 * peak(100)


RANDOM = np.random.default_rng(0)
LONG_ORDERS = {
    "a permutation": (100, {"order": RANDOM.permutation(100).tolist()}),
    "rounds and spans": (840, {"order": RANDOM.permutation(70).tolist(), "block": 2, "span": 420}),
    "unequal turns": (198, {"order": RANDOM.permutation(99).tolist(), "block": [1, 2, 3] * 33}),
    "arrays named again": (320, {"order": [0, 1, 0, 2] * 20, "block": (2, 1, 3)}),
    "no order": (300, {"block": [1, 2] * 50}),
}
SIDES = {
    "apart": (lambda b: [b[0]], lambda b: [b[1]]),
    "in place": (lambda b: [b[0]], lambda b: [b[0]]),
    "with gaps": (lambda b: [b[0, :, :, 1:]], lambda b: [b[1, :, :, :-1]]),
    "overlapping": (lambda b: [b[0, 1:]], lambda b: [b[0, :-1]]),
}


@pytest.mark.backends("numpy", "numpy_fallback", "numpy_blocked", "cuda_on_host", "torch")
@pytest.mark.parametrize("name", ["to_interleaved", "to_planar"])
@pytest.mark.parametrize("order", LONG_ORDERS)
def test_long_orders(backend, monkeypatch, name, order):
    monkeypatch.setattr(numpy_loops, "GATHER_BLOCK_BYTES", 2000)
    length, options = LONG_ORDERS[order]
    backend.check(name, [noise((3, length))], **options)
    for inner in (2, 7):
        for sides in SIDES.values():
            check_in_buffer(
                backend, noise((2, 3, length, inner), "i2"), name, *sides, axis=1, **options
            )


def test_a_long_order_is_one_table_and_needs_little_memory_in_place():
    x, order = np.tile(np.arange(4096, dtype="f4")[:, None], 8192), RANDOM.permutation(4096)
    with (
        cpu_with("1", pays_off=None),
        mock.patch.object(gi._ops.regroup.ToInterleaved, "lower", None),
    ):
        tracemalloc.start()
        gi.to_interleaved(x, axis=0, order=order, out=x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 32 << 20
    assert_same(x[:, ::1000], np.tile(order.astype("f4")[:, None], 9))
