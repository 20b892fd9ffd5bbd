"""Test data, and comparison by bytes."""

from math import prod

import numpy as np

from .reference import opaque


def noise(shape, dtype="u1", seed=0, offset=0):
    """Random bytes that start `offset` past a 64-byte boundary, and are the whole of their base.

    A GPU gets a copy of the base, so there the first byte past the array is not allocated.
    """
    shape, dtype = np.atleast_1d(shape).tolist(), np.dtype(dtype)
    size = prod(shape) * dtype.itemsize
    raw = np.zeros(size + 64 + offset, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    exact = np.frombuffer(memoryview(raw)[start : start + size], np.uint8)
    exact[:] = np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 256, size, "u1")
    return np.ndarray(shape, dtype, exact)


def several(count, shape, dtype="u1", offset=0):
    return [noise(shape, dtype, seed, offset) for seed in range(1, count + 1)]


def assert_same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if opaque(got).tobytes() != opaque(expected).tobytes():
        wrong = np.argwhere(opaque(got) != opaque(expected))
        raise AssertionError(f"{len(wrong)} of {got.size} items differ, first at {wrong[0]}")
