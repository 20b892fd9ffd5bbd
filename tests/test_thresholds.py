"""The CPU's real size thresholds, each from both sides. Other tests lower them."""

from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cpu import executor, in_place, threads
from gpu_interleave._cpu.compiled import compiler
from gpu_interleave._moves import schedules

from .arrays import assert_same, noise, several
from .backends import Compiled

ROW = 1024  # bytes of one plane, enough for stores that bypass the cache


def round_trip(size):
    """Weave `size` bytes and deal them out again, into new outputs and into `out`."""
    planes = several(2, (size // (2 * ROW), ROW // 2), "u2")
    woven = np.stack(planes, -1).reshape(-1, ROW)
    for out in (None, noise(woven.shape, "u2")):
        assert_same(gi.weave(planes, out=out), woven)
    for out in (None, [noise(x.shape, "u2") for x in planes]):
        for got, wanted in zip(gi.unweave(woven, out=out), planes):
            assert_same(got, wanted)


both_sides = pytest.mark.parametrize("past", [False, True])


@pytest.fixture
def forms():
    """Those that programs have asked for."""
    with (
        Compiled().active(),
        mock.patch.object(compiler, "loop_address", wraps=compiler.loop_address) as asked,
    ):
        yield lambda: [call.args[0] for call in asked.call_args_list]


@both_sides
@pytest.mark.backends("numpy", "compiled")
def test_threads(past, backend):
    with mock.patch.object(threads, "count", return_value=3) as count:
        round_trip(executor.THREADED_BYTES - 2 * ROW * (not past))
    assert count.called == past


@both_sides
def test_stores_that_bypass_the_cache(past, forms):
    round_trip(executor.STREAMING_BYTES - 2 * ROW * (not past))
    assert {form.streaming_alignment for form in forms()} == ({64} if past else {0})


@pytest.mark.parametrize("spare", [-2, 0, 2])
def test_a_pair_of_lines_that_just_fills_the_scratch(spare):
    a, b = several(2, schedules.SCRATCH_BYTES // 2 + spare)
    woven = np.stack([a, b], -1).ravel()
    with mock.patch.object(in_place, "takes", return_value=False):
        gi.interleave(a, b, out=(b, a))
    assert_same(np.concatenate([b, a]), woven)


@pytest.mark.backends("compiled")
@pytest.mark.parametrize("offset", [0, 16, 48])
@pytest.mark.parametrize("order", [(0, 1, 0, 2), (0, 0, 0, 1), (0, 1, 0, 0, 0)], ids=str)
def test_shared_planes_past_the_cache(backend, order, offset):
    x = noise((1 + executor.STREAMING_BYTES // 7680, 7680))
    wanted = [x[:, np.resize(order, 7680) == way] for way in range(max(order) + 1)]
    out = [noise(plane.shape, offset=offset) for plane in wanted]
    for got, plane in zip(gi.unweave(x, order=order, out=out), wanted):
        assert_same(got, plane)
