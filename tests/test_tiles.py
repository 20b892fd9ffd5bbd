"""Seeded random layouts that are large enough for many tiles, slices and cycles."""

from itertools import product

import numpy as np
import pytest

from . import reference
from .arrays import noise
from .test_out import check_in_buffer

pytestmark = pytest.mark.backends("cuda_on_host", "gpu")

NAMES = ["interleave", "deinterleave", "weave", "unweave", "to_interleaved", "to_planar"]


def window(random, shape):
    """Where an array of this shape lies in a buffer: padded, shifted, transposed or reversed."""
    order = random.permutation(len(shape)) if random.random() < 0.3 else range(len(shape))
    strides, size, start = [0] * len(shape), 1, int(random.choice([0, 0, 1, 3, 16]))
    for axis in reversed(order):
        backwards = size > 1 and random.random() < 0.1
        strides[axis], start = (
            size * (1 - 2 * backwards),
            start + backwards * size * (shape[axis] - 1),
        )
        size = size * shape[axis] + int(random.choice([0, 0, 0, 1, 8]))
    return shape, start, strides, -(-(size + 16) // 32) * 32


def views(buffer, windows, skip=0):
    found, size = [], buffer.itemsize
    for shape, start, strides, length in windows:
        steps = [stride * size for stride in strides]
        found.append(np.ndarray(shape, buffer.dtype, buffer, (skip + start) * size, steps))
        skip += length
    return found


@pytest.mark.parametrize("seed", range(6))
def test_large_random_layouts(backend, seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        name = str(random.choice(NAMES))
        ways = 2 if name.endswith("leave") else int(random.choice([2, 3, 5, 8, 17]))
        rounds = int(random.choice([1, 7, 33, 64, 150, 1000, 5001]))
        other = int(random.integers(1, 2 + 100_000 // (ways * rounds)))
        options = {"axis": int(random.integers(1, 3))}
        if name not in ("interleave", "deinterleave", "weave"):
            options["order"] = [*range(ways)][:: random.choice([1, -1])]
        shape = [int(random.integers(1, 4)), -(-other // 8) * 8 if seed % 2 else other]
        shape.insert(options["axis"], rounds * (1 if name == "weave" else ways))
        count = {"weave": ways, "interleave": 2, "deinterleave": 2}.get(name, 1)
        results = getattr(reference, name)(*[np.zeros(shape, "u1")] * count, **options)
        sources = [window(random, shape) for _ in range(count)]
        in_place = "weave" not in name and random.random() < 0.5
        targets = sources if in_place else [window(random, x.shape) for x in results]
        skip = 0 if in_place else sum(x[-1] for x in sources)
        buffer = noise(skip + sum(x[-1] for x in targets), f"V{random.choice([1, 2, 3, 4, 16])}")
        check_in_buffer(
            backend,
            buffer,
            name,
            lambda b, windows=sources: views(b, windows),
            lambda b, windows=targets, skip=skip: views(b, windows, skip),
            **options,
        )


@pytest.mark.parametrize("name", ["to_interleaved", "to_planar"])
@pytest.mark.parametrize("ways", [3, 40, 100])
def test_any_order_in_place(backend, name, ways):
    """With rows backwards, the chunks that reach past the array are in other slices."""
    order = np.random.default_rng(ways).permutation(ways).tolist()
    for rows, step in product((16, 48, 64), (1, -1)):
        cut = lambda b, step=step: [b[::step]]  # noqa: E731
        buffer = noise((ways * rows, 101), offset=3)
        check_in_buffer(backend, buffer, name, cut, cut, axis=0, order=order)
