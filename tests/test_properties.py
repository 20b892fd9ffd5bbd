"""Seeded random calls: shape, strides, offsets, dtype, ways, block, span and overlap."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from . import reference
from .arrays import noise
from .test_out import check_in_buffer, little_scratch  # noqa: F401

DTYPES = [np.dtype(name) for name in ("u1", "i2", "i4", "i8", "c16", "V3")]
EXAMPLES = {"Jax": 30, "Dask": 120}


def pick(draw, options):
    """Draw one of them. `st.sampled_from` would take longer to set up than a test to run."""
    return options[draw(st.integers(0, len(options) - 1))]


@st.composite
def calls(draw):
    """(name, the inputs' shapes, options)"""
    names = ["interleave", "deinterleave", "weave", "unweave", "to_interleaved", "to_planar"]
    name = pick(draw, names)
    outer = draw(st.lists(st.sampled_from([2, 3, 1, 5, 0]), max_size=2))
    axis = len(outer) - draw(st.integers(0, len(outer)))
    groups = pick(draw, [8, 3, 33, 16, 12, 1, 0])
    options = {"axis": axis - pick(draw, [0, len(outer) + 1])}
    if name in names[:2]:
        lengths = [2 * groups] * (2 if name == "interleave" else draw(st.integers(1, 2)))
        if outer and axis == len(outer) and draw(st.booleans()):
            options["valid"] = draw(st.integers(0, outer[-1])), 2 * groups
            lengths = [2 * groups + draw(st.integers(0, 5))] * len(lengths)
    else:
        ways = pick(draw, [2, 3, 4, 1, 6, 11])
        options["block"] = block = pick(draw, [1, 1, 2, 5, 8])
        longer = draw(st.integers(0, ways - 1)) if block == 1 else 0
        lengths = [groups * block + (way < longer) for way in range(ways)]
        pitch = ways * block
        if draw(st.booleans()):
            again = draw(st.lists(st.integers(0, ways - 1), max_size=2))
            options["order"] = order = draw(st.permutations([*range(ways), *again]))
            options["block"] = block = [pick(draw, [1, 1, 2, 4, 67]) for _ in range(ways)]
            shares = [size * order.count(way) for way, size in enumerate(block)]
            groups = min(groups, 1 + 300 // sum(shares))
            lengths, pitch = [groups * share for share in shares], sum(shares)
        if name != "weave":
            options["ways"], lengths = ways, [sum(lengths)]
        if name.startswith("to_"):
            lengths = [groups * pitch]
            if groups and draw(st.booleans()):
                options["span"] = lengths[0]
                lengths[0] *= draw(st.integers(1, 3))
    return name, [(*outer[:axis], n, *outer[axis:]) for n in lengths], options


@st.composite
def layouts(draw, shape, backwards, broadcast):
    """(offset, strides, size), in items."""
    plain = draw(st.booleans())
    order = range(len(shape)) if plain else draw(st.permutations(range(len(shape))))
    strides, offset, size = [0] * len(shape), pick(draw, [0, 0, 1, 2, 7]), 1
    for axis in reversed(order):
        step = 1 if plain else pick(draw, [1, 2] + [-1] * backwards + [0] * broadcast)
        strides[axis] = step * size
        offset += size * max(0, shape[axis] - 1) * (step < 0)
        size = size * (abs(step) * shape[axis] or 1) + pick(draw, [0, 0, 1, 4])
    return offset, strides, size + 8


def views(buffer, places):
    size = buffer.itemsize
    return [
        np.ndarray(shape, buffer.dtype, buffer, offset * size, [s * size for s in strides])
        for shape, offset, strides in places
    ]


def lay_out(draw, backend, shapes, start, broadcast):
    """Places one after another from `start`, and where they end."""
    places = []
    for shape in shapes:
        offset, strides, size = draw(layouts(shape, backend.negative_strides, broadcast))
        places.append((shape, start + offset, strides))
        start += -(-size // 16) * 16
    return places, start


def make_buffer(draw, backend, size):
    dtype = pick(draw, [dtype for dtype in DTYPES if backend.takes(dtype)])
    # torch's items are always aligned.
    offset = pick(draw, [0, 0, 0, 1]) if backend.negative_strides else 0
    return noise(size + 16, dtype, offset=offset)


def test_new_outputs(backend):
    @settings(max_examples=EXAMPLES.get(type(backend).__name__, 150))
    @given(calls(), st.data())
    def run(call, data):
        name, shapes, options = call
        places, end = lay_out(data.draw, backend, shapes, 0, broadcast=True)
        backend.check(name, views(make_buffer(data.draw, backend, end), places), **options)

    run()


@pytest.mark.writes
def test_out_with_guard_bytes_and_overlap(backend, little_scratch):  # noqa: F811
    overlaps = []

    @settings(max_examples=250)
    @given(calls(), st.sampled_from(["anyhow", "exact", "apart"]), st.data())
    def run(call, overlap, data):
        name, shapes, options = call
        results = getattr(reference, name)(*(np.zeros(s, "u1") for s in shapes), **options)
        wanted = [x.shape for x in results]
        inputs, end = lay_out(data.draw, backend, shapes, 16, broadcast=overlap != "exact")
        start = end if overlap == "apart" else data.draw(st.integers(8, 24))
        outs, last = lay_out(data.draw, backend, wanted, start, broadcast=False)
        if overlap == "exact" and wanted == shapes:
            outs = data.draw(st.permutations(inputs))
        buffer = make_buffer(data.draw, backend, max(end, last))
        check_in_buffer(
            backend, buffer, name, lambda b: views(b, inputs), lambda b: views(b, outs), **options
        )
        if prod(shapes[0]):
            overlaps.append(np.shares_memory(views(buffer, inputs)[0], views(buffer, outs)[0]))

    run()
    assert 20 < sum(overlaps) < len(overlaps) - 20


@pytest.mark.writes
def test_many_calls_on_one_warm_cache(backend):
    """All have the same layouts, so they differ only in what a cache's key might leave out."""
    random = np.random.default_rng(0)
    calls = [
        ("interleave", 2, {}),
        ("deinterleave", 2, {}),
        ("interleave", 2, {"axis": 0}),
        ("interleave", 2, {"valid": (5, 12)}),
        ("to_planar", 1, {}),
        ("to_planar", 1, {"order": (1, 0)}),
        ("to_interleaved", 1, {}),
        ("rearrange", 1, {"pattern": "(a b) c -> (b a) c", "a": 2}),
        ("rearrange", 1, {"pattern": "(a b) c -> (b a) c", "a": 3}),
    ]

    def tiles_at(starts):
        return lambda buffer: [buffer[start : start + 96].reshape(6, 16) for start in starts]

    for seed in range(300):
        name, count, options = calls[random.integers(len(calls))]
        inputs = random.choice([0, 128, 256], count, replace=False)
        # Exactly in place, swapped, elsewhere, or across an input; and aligned or not.
        outs = random.choice([0, 128, 256], count, replace=False) + random.choice([0, 0, 0, 1, 16])
        buffer = noise(384, "i2", seed)
        check_in_buffer(backend, buffer, name, tiles_at(inputs), tiles_at(outs), **options)
