"""Calls that between them reach every kernel, on buffers with no byte to spare.

Run as a program, it makes them all under AddressSanitizer and UBSan.
"""

import contextlib
import ctypes
import re
import sys
from functools import lru_cache, partial
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._cuda import kernels, launch

from . import reference
from .arrays import assert_same, noise
from .backends import call
from .cuda_on_host import SANITIZE, TUNING, Launch, as_cupy, as_numpy, cuda_on_host

VERBS = ("weave", "unweave")
SHARED = [({"order": (0, 1, 0, 2)}, "0103"), ({"block": (4, 1, 1)}, "000045")]
ALIGNED = {
    *(f"{verb}_{firsts}_aligned16_unit1" for verb in VERBS for _, firsts in SHARED),
    *(f"{verb}2_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4, 8)),
    *(f"{verb}4_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4)),
    *(f"{verb}3_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4, 8)),
}
# Squares whose loads and stores differ in width. Only one call reaches each.
UNEVEN = {"squares_load2_store4_shared", "squares_load4_store16", "squares_load16_store8_shared"}
LABELS = {
    *ALIGNED,
    *(f"{label}_inplace" for label in ALIGNED),
    *(
        f"{verb}2_aligned8_unit{n}{end}"
        for verb in VERBS
        for n in (1, 2, 4)
        for end in ("", "_inplace")
    ),
    *("tile2_word1", "tile4_word2", "tile4_word4"),
    *(f"tile8_word{word}" for word in (1, 2, 4)),
    *(f"{verb}_words{word}" for verb in VERBS for word in (1, 2, 4, 8, 16)),
    *(f"exchange{members}_words{word}" for members in (2, 4, 8) for word in (1, 2, 4, 8, 16)),
    *("exchange2to1_words1", "exchange2to1_words16"),
    *(f"squares_load{n}_store{n}{end}" for n in (1, 2, 4, 8, 16) for end in ("", "_shared")),
    *UNEVEN,
    "cycles",
    "fill",
}


def label(name):
    """A kernel's name without its steps or the size of its table."""
    return re.sub(r"_(steps|views|rank).*", "", name)


def paths_taken(kernel, job):
    """Those ways through a kernel that only some of its jobs take."""
    name, fields = label(kernel.label), kernel.job_struct.from_buffer_copy(job.packed)
    taken = {"a later block": job.blocks > 1}
    if name.startswith("tile"):
        taken["a later trip"] = fields.slice_count > int(name[4])
        taken["staggered tiles"] = fields.staggered_tiles.by > 1
        taken["an unaligned source"] = fields.source_unaligned
        taken["a gather over several axes"] = fields.gather_reciprocal[0]
    if name.startswith("squares"):
        taken["a ragged edge"] = fields.guards
        taken["pads"] = fields.fill
        taken["skewed blocks"] = fields.skew and fields.axis[1].tiles.by > 1
        for side in (fields.source, fields.target):
            taken["a second view"] = taken.get("a second view") or side.view_bit >= 0
    if name == "cycles":
        longest = max(segment.length for segment in fields.segment)
        taken["a later trip"] = longest > 1 + launch.tuning_of(0).cycle_items
        taken["a second view"] = job.views[0] != job.views[1]
    return {(name, path) for path in taken if taken[path]}


# A tile of 8 slices holds whole lines, so it has one trip and is never staggered.
_TILES = {name for name in LABELS if name.startswith("tile")}
_LOOPING_TILES = {name for name in _TILES if not name.startswith("tile8")}
PATHS = {
    *product(LABELS - UNEVEN, ["a later block"]),
    *product(_TILES, ["an unaligned source", "a gather over several axes"]),
    *product(_LOOPING_TILES, ["a later trip", "staggered tiles"]),
    *product([name for name in LABELS - UNEVEN if "squares" in name], ["a ragged edge"]),
    *product(["squares_load16_store16_shared"], ["skewed blocks", "a second view"]),
    *product([f"squares_load{n}_store{n}_shared" for n in (1, 2, 4, 8, 16)], ["pads"]),
    *product(["cycles"], ["a later trip", "a second view"]),
}


@contextlib.contextmanager
def recording_paths():
    """Yields a set, which gains the paths of each job that is launched: on a real GPU too."""
    taken, fill_table = set(), launch._fill_table

    def record(kernel, capacity, queued):
        taken.update(*[paths_taken(kernel, job) for _, job in queued])
        return fill_table(kernel, capacity, queued)

    cache.clear()
    with mock.patch.object(launch, "_fill_table", record):
        yield taken


def _cases(multiprocessors):
    """(name, inputs, options, shape, unit, offset of the inputs, of the outputs)

    For the last, "in place" is that, and "gaps" is outputs with a gap after each unit.
    """
    places = [(48, 0, 0), (52, 4, 4), (50, 2, 6), (45, 1, 0), (41, 0, 15), (9, 7, 3)]
    for ways, unit, (length, *offsets) in product((2, 3, 4, 9), (1, 2, 3, 4, 8), places):
        yield "weave", ways, {}, (1, length), unit, *offsets
        yield "unweave", 1, {"ways": ways}, (1, length * ways), unit, *offsets
    for name, (unit, length) in product(("interleave", "deinterleave"), _ROWS):
        yield name, 2, {}, (150, length), unit, 0, 0
        yield name, 2, {}, (450, length), unit, 0, "in place"
    for unit, offset, length in product((1, 2, 4, 8, 16, 19, 48), (0, 5), (1, 70)):
        yield "weave", 5, {}, (1, length), unit, offset, 0
        yield "unweave", 1, {"ways": 5}, (1, 5 * length), unit, 0, offset
    for name in ("to_interleaved", "to_planar"):
        for ways, unit in product((2, 3, 4), (1, 2, 4, 8)):
            for target in (0, "in place"):
                yield name, 1, {"ways": ways}, (400 // unit, 48 * ways), unit, 0, target
        for unit, offset in ((1, 1), (2, 2), (4, 4)):  # a line in several slices
            yield name, 1, {}, (2, 20_002 // unit // 2 * 2), unit, offset, "in place"
        for order in ((0, 1, 2), (2, 1, 0)):
            yield name, 1, {"axis": 0, "order": order}, (1032, 9), 16, 0, "in place"
        for (options, _), target in product(SHARED, (0, "in place")):
            yield name, 1, options, (90, 384), 1, 0, target
        # A thread has two items, which pass through shared memory in turn.
        yield name, 1, {"ways": 3}, (3, 3 * 16 * 400), 1, 0, "in place"
        yield name, 1, {"ways": 30}, (2, 2100), 2, 2, 0
    # A tile has more than a few slices only once there is work for every multiprocessor. Each of
    # these matrices is one slice, and is aligned unlike the next, so their tiles are staggered.
    for unit, sides in ((1, (31, 125)), (2, (13, 151)), (4, (31, 31))):
        shape = 40 * multiprocessors, *sides
        yield "rearrange", 1, {"pattern": "b m k -> b k m"}, shape, unit, 0, 0
    for width in (1, 2, 4, 8, 16):  # of both sides' accesses
        shape = 128 + width, 128 + width
        yield "rearrange", 1, {"pattern": "m k -> k m"}, shape, 1, 0, 0
        yield "repack", 1, {"pattern": "m k -> k m", "bits": 4}, (2 * shape[0], shape[1]), 1, 0, 0
        options = {"pattern": "k -> k", "bits": 4, "bitorder": ("big", "little")}
        yield "repack", 1, options, (34_000 + width,), 1, 0, "in place"
        options = {"pattern": "m (k c) -> k c m", "c": 32, "pad": True, "fill": 0x7F}
        yield "repack", 1, options, (112 + width * 3 % 16, 224 + width), 1, 0, 0
    # Both sides give the same index bits to the threads, which still overwrite each other's bytes.
    options = {"pattern": "g (a b c d) -> g (a c d b)", "bits": 4, "a": 4, "b": 4, "c": 3, "d": 8}
    yield "repack", 1, options, (64, 192), 1, 0, "in place"
    yield "rearrange", 1, {"pattern": "m k -> k m"}, (256, 512), 1, 0, 0
    yield "rearrange", 2, {"pattern": "n m k -> k (m n)", "listed": True}, (80, 80), 1, 0, 0
    for offset in (0, 2, 1):
        options = {"pattern": "g (d two) -> g (two d)", "bits": 4, "two": 2}
        yield "repack", 1, options, (1100, 16), 1, offset, "in place"
    # Exchanges between the arrays of a list, whose elements land in rows of their own.
    for members, word in product((2, 4, 8), (1, 2, 4, 8, 16)):
        options = {"pattern": "n r (c d) -> d r (c n)", "bits": 8 // members, "d": members}
        options |= {"listed": True, "bitorder": ("big", "little")}
        yield "repack", members, options, (3, 701), word, 0, 0
    # Elements that change their width: a thread stores more or less than it loads.
    for bits, unit in (((4, 8), 1), ((8, 4), 1), ((32, 4), 4)):
        yield "repack", 1, {"bits": bits}, (136, 144), unit, 0, 0
    for word in (1, 16):
        options = {"pattern": "n r c -> r (c n)", "bits": (8, 4), "listed": True}
        yield "repack", 2, options, (3, 701), word, 0, 0
    yield "repack", 1, {**_PADDED_ROWS, "bits": 8}, (90, 6), 1, 0, 3
    for unit in (1, 2, 4, 8):  # a single round, which has no runs for a tile
        yield "weave", 9, {}, (300, 1), unit, 0, "gaps"
        yield "unweave", 1, {"ways": 9}, (300, 9), unit, 0, "gaps"


_PADDED_ROWS = {"pattern": "r c -> r c", "c": 77, "pad": True, "fill": -1}
_ROWS = [(1, 66), (1, 200), (2, 20), (2, 22), (4, 6)]


def _plain_call(name, count, options, shape, unit, source, target, make, put, get):
    inputs = [make(shape, f"V{unit}", seed, source) for seed in range(count)]
    expected = getattr(reference, name)(*inputs, **options)
    placed = [*map(put, inputs)]
    if target == "in place":
        outs, out = inputs, placed
    elif target == "gaps":
        outs = [make((*x.shape, 2), x.dtype, 99, 0)[..., 0] for x in expected]
        out = [*map(put, outs)]
    else:
        outs = [make(x.shape, x.dtype, 99, target) for x in expected]
        out = [*map(put, outs)]
    for result, wanted in zip(call(name, placed, out=out, **options), expected):
        assert_same(get(result), wanted)
    return inputs, outs


def _masked_call(shape, valid, make, put, get):
    inputs = [make(shape, "u1", seed, 0) for seed in range(2)]
    outs = [*map(get, call("interleave", [*map(put, inputs)], valid=valid))]
    for out, wanted in zip(outs, reference.interleave(*inputs, valid=valid)):
        assert_same(out, wanted)
    return inputs, outs


def _batch_call(shape, unit, axis, entries, in_place, high_rank, make, put, get):
    outer = (3, 4, 3) if high_rank else ()
    wholes = [make((*outer, *shape), f"V{unit}", seed, 0) for seed in range(2 * entries)]
    views = [x[::2, :3, 1:] for x in wholes] if high_rank else wholes  # in which no axes merge
    expected = [reference.interleave(*views[k::entries], axis=axis) for k in range(entries)]
    sides = [[*map(put, views[:entries])], [*map(put, views[entries:])]]
    results = gi.interleave_batch(*sides, axis=axis, out=sides if in_place else None)
    for got, wanted in zip(zip(*results), expected):
        assert_same(np.array([*map(get, got)]), np.array(wanted))
    return wholes, views if in_place else [get(x) for side in results for x in side]


def _squares_call(entries, width, make, put, get):
    """At a high rank: with axes that do not merge, and that a tile does not hold."""
    wholes = [
        make((3, 3, 3, 288 + 2 * width, 128 + width), "u1", seed, 0) for seed in range(entries)
    ]
    views, options = (
        [x[::2, ::2, ::2] for x in wholes],
        {"pattern": "... m k -> ... k m", "bits": 4},
    )
    results = [*map(get, gi.batch(gi.repack, [*map(put, views)], **options))]
    for result, x in zip(results, views):
        assert_same(result, *reference.repack(x, **options))
    return wholes, results


def _checked_calls(multiprocessors):
    """Each takes (make, put, get), and returns what it may read and the arrays that it fills."""
    for case in _cases(multiprocessors):
        yield partial(_plain_call, *case)
    for shape, valid in (((3, 67), (2, 24)), ((3, 67), (3, 66)), ((50, 2, 3, 64), (2, 32))):
        yield partial(_masked_call, shape, valid)
    # Each family at a high rank, alone and in a batch.
    kinds = [((2, 32), 2, -1), ((2, 34), 1, -1), ((2, 2), 32, -1), ((514, 8), 16, -2)]
    for kind, entries, in_place in product(kinds, (1, 2), (False, True)):
        yield partial(_batch_call, *kind, entries, in_place, True)
    for entries, width in product((1, 2), (1, 16)):
        yield partial(_squares_call, entries, width)
    # At the usual rank a tile has the fewest registers, and in a batch it needs the most.
    for unit, length in ((1, 34), (2, 22), (4, 6)):
        yield partial(_batch_call, (40, length), unit, -1, 2, False, False)


class _DryRun(NamedTuple):
    call: partial
    launches: list[Launch]


def _dry_runs(tuning):
    """Make each call with no kernel run, and so with wrong results."""
    runs = []
    with cuda_on_host(dry=True, tuning=tuning) as launches:
        for checked_call in _checked_calls(tuning.multiprocessors):
            with contextlib.suppress(AssertionError):
                checked_call(noise, as_cupy, as_numpy)
            runs.append(_DryRun(checked_call, [*launches]))
            launches.clear()
    return runs


def list_launches(tuning=TUNING):
    return [made for run in _dry_runs(tuning) for made in run.launches]


class _Reach(NamedTuple):
    call: partial
    kernels: set[str]
    files: set[str]  # of kernels_cuda/, from which those are built


@lru_cache
def _reach_of_each_call(tuning):
    """It keeps names and no sources, so it holds for kernels with a planted fault too."""
    files = {path.name: path.read_text() for path in kernels.DIRECTORY.iterdir()}
    found = []
    for checked_call, launches in _dry_runs(tuning):
        used = {name for name in files if any(files[name] in x.source for x in launches)}
        found.append(_Reach(checked_call, {x.name for x in launches}, used))
    return found


def calls_for_family(family):
    """The calls that reach a family, on the device at hand."""
    reaches = _reach_of_each_call(launch.tuning_of(0))
    return [x.call for x in reaches if any(family in name for name in x.kernels)]


def calls_using(file):
    """The calls whose kernels are built from a file of kernels_cuda/."""
    return [x.call for x in _reach_of_each_call(launch.tuning_of(0)) if file in x.files]


def run_all(make=noise, file=None):
    """Make each call on the host, or each that uses a file, and yield what it returns."""
    every_call = _checked_calls(launch.tuning_of(0).multiprocessors)
    for checked_call in calls_using(file) if file else every_call:
        yield checked_call(make, as_cupy, as_numpy)


def _poisoned(shape, dtype, seed, offset):
    """`noise` with every other byte of its allocation poisoned, as finely as ASan can."""
    x = noise(shape, dtype, seed, offset)
    raw = x.base.base.obj
    start, end = raw.ctypes.data, x.ctypes.data + prod(shape) * x.itemsize
    poison = ctypes.CDLL(None)["__asan_poison_memory_region"]
    for low, high in ((start, x.ctypes.data), (end, start + raw.nbytes)):
        poison(ctypes.c_void_p(low), ctypes.c_size_t(high - low))
    _never_freed.append(x)  # NumPy would hand the poisoned memory out again
    return x


_never_freed = []

if __name__ == "__main__":
    changed = Path(sys.argv[1]) if sys.argv[1:] else None  # a file, in a copy of the kernels
    if changed:
        kernels.DIRECTORY = changed.parent
    with cuda_on_host(SANITIZE) as made:
        for _ in run_all(_poisoned, changed and changed.name):
            pass
    print(*{x.name for x in made})
