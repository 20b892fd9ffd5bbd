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
    exact[:] = np.random.PCG64(seed).random_raw(-(-size // 8)).view(np.uint8)[:size]
    if dtype.kind == "b":
        exact &= 1
    return np.ndarray(shape, dtype, exact)


def several(count, shape, dtype="u1", offset=0):
    return [noise(shape, dtype, seed, offset) for seed in range(1, count + 1)]


def assert_same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    differing = _bits(got) != _bits(expected)
    if differing.any():
        first = np.array(np.unravel_index(differing.argmax(), got.shape))
        count = np.count_nonzero(differing)
        raise AssertionError(f"{count} of {got.size} items differ, first at {first}")


def _bits(x):
    """NumPy compares integers far faster than raw bytes."""
    return x.view(f"u{x.itemsize}") if x.itemsize in (1, 2, 4, 8) else opaque(x)
