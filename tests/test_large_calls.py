"""GPU calls on up to 128 GiB are planned quickly, in few launches, with the usual kernels.

The arrays have addresses but no memory. Planning is measured in Python calls, not by a clock.
"""

import contextlib
import re
import sys
from collections import Counter

import cupy
import pytest

import gpu_interleave as gi
from gpu_interleave import ascend
from gpu_interleave._common import cache

from .cuda_on_host import TUNING
from .random_calls import FUNCTIONS, Call, Storage, random_call, without_memory

GIB = 1 << 30
# About 50 ms. A small call takes a few thousand.
MOST_PYTHON_CALLS = 150_000
MOST_LAUNCHES = 64
# A call with more separate arrays than this may need more launches, whatever its size.
FEW_ARRAYS = 16


@pytest.fixture
def launches():
    with without_memory(TUNING._replace(multiprocessors=132)) as made:
        yield made


@contextlib.contextmanager
def planning_limit(launches, most=MOST_PYTHON_CALLS):
    """Fail as soon as the block makes over `most` Python calls before its first launch."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"
        if launches:
            sys.setprofile(None)
        assert calls <= most, "planning takes too long"

    launches.clear()
    cache.clear()
    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)


def families(launches, call):
    """Plan a call, and return its kernels' families. Words under 16 bytes are "element-wise"."""
    work = call.prepare()
    with planning_limit(launches):
        work()
    assert all(made.grid[0] < 2**31 for made in launches)
    names = [re.search(r"aligned|squares|tile|cycles|fill|words\d+", x.name)[0] for x in launches]
    return {re.sub(r"words[1248]$", "element-wise", name) for name in names}


def test_slow_planning_would_be_noticed(launches):
    with pytest.raises(AssertionError, match="too long"), planning_limit(launches, 100):
        gi.to_planar(cupy.empty(64))


CHW = {"pattern": "c h w -> h w c"}
IN_PLACE = {"out": "in place"}


@pytest.mark.parametrize(
    ("call", "family"),
    [
        (Call("rearrange", [(32, 8192, 8192)], "u1", CHW), "squares"),
        (Call("rearrange", [(32, 65536, 65536)], "u1", CHW), "squares"),
        (Call("to_interleaved", [(4 * GIB,)], "u1", {"ways": 16}), "squares"),
        (Call("interleave", [(27523000, 64)] * 2, "u1", {"axis": 0}, Storage(True)), "squares"),
        (
            Call("repack", [(3 * GIB,)], "u1", {"pattern": "(n c) -> c n", "bits": 2, "c": 4}),
            "squares",
        ),
        (Call("interleave", [(64 * GIB,)] * 2, "u1", {}), "aligned"),
        (Call("to_planar", [(GIB // 4, 256)], "u2", {}, **IN_PLACE), "aligned"),
        (Call("to_planar", [(2 * GIB, 44)], "u1", {}, **IN_PLACE), "tile"),
        (Call("to_planar", [(4000, 5760, 2880)], "u2", {"axis": 1}, **IN_PLACE), "cycles"),
    ],
    ids=lambda value: getattr(value, "function", value),
)
def test_a_large_call_is_one_launch_of_its_usual_family(launches, call, family):
    assert families(launches, call) == {family}
    assert len(launches) == 1


def test_a_large_transposition_in_place_moves_whole_items(launches):
    call = Call("rearrange", [(60_000, 70_000)], "u4", {"pattern": "m k -> k m"}, **IN_PLACE)
    assert "element-wise" not in families(launches, call)
    assert len(launches) == 2


@pytest.mark.parametrize("function", FUNCTIONS)
def test_random_calls(launches, function):
    tried = Counter()
    for seed in range(80):
        small = random_call(seed, GIB // 4, function)
        large = random_call(seed, (2, 8, 32, 127)[seed % 4] * GIB, function)
        if large.nbytes > 128 * GIB:
            continue
        try:
            usual = families(launches, small)
        except ValueError as error:
            assert "splits a byte" in str(error), small
            continue
        found = families(launches, large)
        tried.update([large.out, large.route, large.storage.transposed, *large.options])
        # In place, a longer line may rightly need scratch, and so other kernels and many launches.
        if large.out != "in place":
            assert found >= usual - {"element-wise"}, large
            assert "element-wise" in usual or "element-wise" not in found, large
            arrays = large.options.get("ways", 1) if function == "unweave" else len(large.shapes)
            assert len(launches) <= MOST_LAUNCHES or arrays > FEW_ARRAYS, large
    wanted = {"new", "separate", "direct", "batch", "plan", True}
    wanted |= {"in place"} if "weave" not in function else set()
    wanted |= {"bits", "pad", "crop"} if function == "repack" else set()
    assert not wanted - {*tried}


def test_the_atlas_stand_in(launches):
    arrays = [ascend.aligned_empty(2 * GIB, "float32", like=cupy.empty(1)) for _ in range(4)]
    for function in (ascend.Interleave, ascend.DeInterleave):
        with planning_limit(launches):
            function(*arrays, 2 * GIB - 2)
        assert len(launches) == 1
