"""Test data, and comparison by bytes."""

from math import prod

import numpy as np

from .reference import opaque


def noise(shape, dtype="u1", seed=0, offset=0):
    """Random bytes that start `offset` past a 64-byte boundary."""
    shape, dtype = np.atleast_1d(shape).tolist(), np.dtype(dtype)
    size = prod(shape) * dtype.itemsize
    top = 2 if dtype.kind == "b" else 256
    raw = np.zeros(size + 64 + offset, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    raw[start : start + size] = np.random.default_rng(seed).integers(0, top, size, np.uint8)
    return np.ndarray(shape, dtype, raw, start)


def several(count, shape, dtype="u1", offset=0):
    return [noise(shape, dtype, seed, offset) for seed in range(1, count + 1)]


def assert_same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if opaque(got).tobytes() != opaque(expected).tobytes():
        wrong = np.argwhere(opaque(got) != opaque(expected))
        raise AssertionError(f"{len(wrong)} of {got.size} items differ, first at {wrong[0]}")
