"""Calls that between them reach every kernel, on buffers with no byte to spare.

Run as a program, it makes them all under AddressSanitizer and UBSan.
"""

import ctypes
import sys
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from gpu_interleave._cuda import kernels

from . import reference
from .arrays import assert_same, noise
from .backends import call
from .cuda_on_host import SANITIZE, as_cupy, as_numpy, cuda_on_host

VERBS = ("weave", "unweave")
FAST = {
    *(f"{verb}2_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4, 8)),
    *(f"{verb}4_aligned16_unit{unit}" for verb in VERBS for unit in (1, 2, 4)),
    *(f"unweave3_aligned16_unit{unit}" for unit in (1, 2, 4, 8)),
    *(f"{verb}_words16" for verb in VERBS),
}
SHIFTED = {
    *(
        f"{verb}{ways}_shifted{grain}_unit{unit}"
        for verb, ways in product(VERBS, (2, 3, 4))
        for grain, unit in ((1, 1), (4, 1), (1, 2), (2, 2), (4, 2), (1, 3), (1, 4), (4, 4), (1, 8))
    ),
    *(f"{verb}_runs" for verb in VERBS),
}
LABELS = {
    *FAST,
    *SHIFTED,
    *(f"{verb}2_aligned8_unit{unit}" for verb in VERBS for unit in (1, 2, 4)),
    *(f"{verb}_words{word}" for verb in VERBS for word in (1, 2, 4, 8)),
    "zero_masked",
}


def label(launch):
    return launch.name.partition("_rank")[0]


def cases():
    """(name, inputs, options, rows, columns, unit, offset of the inputs, offset of the outputs)"""
    places = [(48, 0, 0), (52, 4, 4), (52, 8, 8), (50, 2, 6), (45, 1, 0), (41, 0, 15), (9, 7, 3)]
    for ways, unit, (length, *offsets) in product((2, 3, 4), (1, 2, 3, 4, 8), places):
        yield "weave", ways, {}, 1, length, unit, *offsets
        yield "unweave", 1, {"ways": ways}, 1, length * ways, unit, *offsets
    for unit, length in product((1, 2, 4), (8, 24, 66, 200)):
        yield "interleave", 2, {}, 37, length, unit, 0, 0
        yield "deinterleave", 2, {}, 37, length, unit, 0, 0
    for unit, offset in product((1, 2, 4, 8, 16, 19, 48), (0, 5)):
        yield "weave", 5, {}, 3, 70, unit, offset, 0
        yield "unweave", 1, {"ways": 5}, 3, 350, unit, 0, offset


def run_all(make=noise, put=as_cupy, get=as_numpy):
    """Make each call and check it. Yields (inputs, outputs) as NumPy arrays after each."""
    for name, count, options, rows, columns, unit, source, target in cases():
        inputs = [make((rows, columns), f"V{unit}", seed, source) for seed in range(count)]
        expected = getattr(reference, name)(*inputs, **options)
        outs = [make(x.shape, x.dtype, 99, target) for x in expected]
        results = call(name, [*map(put, inputs)], out=[*map(put, outs)], **options)
        for result, wanted in zip(results, expected):
            assert_same(get(result), wanted)
        yield inputs, outs
    for width, valid in ((67, (2, 24)), (67, (3, 66)), (64, (3, 32))):
        inputs = [make((3, width), "u1", seed, 0) for seed in range(2)]
        outs = [*map(get, call("interleave", [*map(put, inputs)], valid=valid))]
        for out, wanted in zip(outs, reference.interleave(*inputs, valid=valid)):
            assert_same(out, wanted)
        yield inputs, outs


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
    print(*np.unique([*map(label, made)]))
