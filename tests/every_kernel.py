"""Calls that between them reach every kernel, on buffers with no byte to spare.

Run as a program, it makes them all under AddressSanitizer and UBSan.
"""

import contextlib
import ctypes
import re
import sys
from functools import partial
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

import gpu_interleave as gi
from gpu_interleave._cuda import kernels

from . import reference
from .arrays import assert_same, noise
from .backends import call
from .cuda_on_host import SANITIZE, as_cupy, as_numpy, cuda_on_host

VERBS = ("weave", "unweave")
SHARED = [({"order": (0, 1, 0, 2)}, "0103"), ({"block": (4, 1, 1)}, "000045")]
ALIGNED = {
    *(f"{verb}_{firsts}_aligned16_unit1" for verb in VERBS for _, firsts in SHARED),
    *(f"{verb}2_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4, 8)),
    *(f"{verb}4_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4)),
    *(f"{verb}3_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4, 8)),
}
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
    "cycles",
    "zero_masked",
}


def label(name):
    """A kernel's name without the size of its table."""
    return re.sub(r"_(views|rank).*", "", name)


def _cases():
    """(name, inputs, options, shape, unit, offset of the inputs, of the outputs or "in place")"""
    places = [(48, 0, 0), (52, 4, 4), (50, 2, 6), (45, 1, 0), (41, 0, 15), (9, 7, 3)]
    for ways, unit, (length, *offsets) in product((2, 3, 4, 9), (1, 2, 3, 4, 8), places):
        yield "weave", ways, {}, (1, length), unit, *offsets
        yield "unweave", 1, {"ways": ways}, (1, length * ways), unit, *offsets
    for name, (unit, length) in product(("interleave", "deinterleave"), _ROWS):
        yield name, 2, {}, (150, length), unit, 0, 0
        yield name, 2, {}, (150, length), unit, 0, "in place"
    for unit, offset, length in product((1, 2, 4, 8, 16, 19, 48), (0, 5), (1, 70)):
        yield "weave", 5, {}, (1, length), unit, offset, 0
        yield "unweave", 1, {"ways": 5}, (1, 5 * length), unit, 0, offset
    for name in ("to_interleaved", "to_planar"):
        for ways, unit in product((2, 3, 4), (1, 2, 4, 8)):
            yield name, 1, {"ways": ways}, (37, 48 * ways), unit, 0, "in place"
        for unit, offset in ((1, 1), (2, 2), (4, 4)):  # a line in several slices
            yield name, 1, {}, (2, 20_002 // unit // 2 * 2), unit, offset, "in place"
        for order in ((0, 1, 2), (2, 1, 0)):
            yield name, 1, {"axis": 0, "order": order}, (1032, 9), 16, 0, "in place"
        for (options, _), target in product(SHARED, (0, "in place")):
            yield name, 1, options, (5, 384), 1, 0, target
        yield name, 1, {"ways": 30}, (2, 2100), 2, 2, 0


_ROWS = [(1, 66), (1, 200), (2, 20), (2, 22), (4, 6)]


def _plain_call(name, count, options, shape, unit, source, target, make, put, get):
    inputs = [make(shape, f"V{unit}", seed, source) for seed in range(count)]
    expected = getattr(reference, name)(*inputs, **options)
    placed = [*map(put, inputs)]
    if target == "in place":
        outs, out = inputs, placed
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


def _checked_calls():
    """Each takes (make, put, get), and returns what it may read and the arrays that it fills."""
    for case in _cases():
        yield partial(_plain_call, *case)
    for shape, valid in (((3, 67), (2, 24)), ((3, 67), (3, 66)), ((2, 2, 3, 64), (2, 32))):
        yield partial(_masked_call, shape, valid)
    # Each family at a high rank, alone and in a batch.
    kinds = [((2, 32), 2, -1), ((2, 34), 1, -1), ((2, 2), 32, -1), ((514, 8), 16, -2)]
    for kind, entries, in_place in product(kinds, (1, 2), (False, True)):
        yield partial(_batch_call, *kind, entries, in_place, True)
    # At the usual rank a tile has the fewest registers, and in a batch it needs the most.
    for unit, length in ((1, 34), (2, 22), (4, 6)):
        yield partial(_batch_call, (40, length), unit, -1, 2, False, False)


def list_launches(checked_calls=None):
    """Of these calls or of all, with no kernel run, and so with wrong results."""
    with cuda_on_host(dry=True) as launches:
        for checked_call in checked_calls or _checked_calls():
            with contextlib.suppress(AssertionError):
                checked_call(noise, as_cupy, as_numpy)
    return launches


def run_all(make=noise, put=as_cupy, get=as_numpy, family=None):
    """Make each call, or each that reaches a family, and yield what it returns."""
    for checked_call in _checked_calls():
        if family is None or any(family in x.name for x in list_launches([checked_call])):
            yield checked_call(make, put, get)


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
    if sys.argv[1:]:
        kernels.DIRECTORY = Path(sys.argv[1])
    with cuda_on_host(SANITIZE) as made:
        for _ in run_all(_poisoned):
            pass
    print(*{launch.name for launch in made})
