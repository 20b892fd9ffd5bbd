"""`out=`: guard bytes, overlap and work in place."""

import tracemalloc
from dataclasses import replace
from itertools import cycle, product
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cpu import executor
from gpu_interleave._moves import schedules
from gpu_interleave._run import fallback

from . import reference
from .arrays import assert_same, noise, several
from .backends import call
from .test_results import CALLS

pytestmark = pytest.mark.writes


class CallInBuffer:
    """A call on views of one buffer; all of it must end as if the inputs had been read first."""

    def __init__(self, backend, buffer, name, inputs, outs, **options):
        self.expected = buffer.copy()
        results = getattr(reference, name)(*inputs(self.expected), **options)
        for target, result in zip(outs(self.expected), results, strict=True):
            if valid := options.get("valid"):
                corner = np.s_[..., : valid[0], : valid[1] * len(inputs(buffer)) // 2]
                target, result = target[corner], result[corner]
            reference.opaque(target)[...] = reference.opaque(result)
        self.backend, self.name, self.options = backend, name, options
        self.whole, self.out = backend.put(buffer), [backend.put(x) for x in outs(buffer)]
        self.inputs = [backend.put(x) for x in inputs(buffer)]

    def run(self):
        return call(self.name, self.inputs, out=self.out, **self.options)

    def check(self, returned):
        assert all(a is b for a, b in zip(returned, self.out, strict=True))
        assert_same(self.backend.get(self.whole), self.expected)


def check_in_buffer(*arguments, **options):
    in_buffer = CallInBuffer(*arguments, **options)
    in_buffer.check(in_buffer.run())


@pytest.fixture
def little_scratch(monkeypatch):
    monkeypatch.setattr(schedules, "SCRATCH_BYTES", 256)
    monkeypatch.setattr(fallback, "SLAB_ELEMENTS", 128)


@pytest.mark.parametrize("start", [0, 1, 8])
def test_no_byte_outside_out_changes(backend, start):
    for name, count, options in CALLS:
        shapes = [x.shape for x in getattr(reference, name)(*several(count, (3, 48)), **options)]
        check_in_buffer(
            backend,
            noise((8, 5, 160), "i2"),
            name,
            lambda b, count=count: list(b[:count, :3, :48]),
            lambda b, shapes=shapes: [x[1:4, start : start + s[1]] for x, s in zip(b[4:], shapes)],
            **options,
        )


def test_masked_cells_are_untouched_in_tiles_of_any_shape(backend):
    for name, count in [("interleave", 2), ("deinterleave", 2), ("deinterleave", 1)]:
        check_in_buffer(
            backend,
            noise((4, 2, 9, 80), "i1"),
            name,
            lambda b, count=count: list(b[:count, :, :6, :71]),
            lambda b, count=count: [b[2], b[3, :, :5, : 33 * count]],
            valid=(5, 66),
        )


OVERLAPS = {
    "in place": lambda b: [b[:, :24], b[:, 32:56]],
    "swapped": lambda b: [b[:, 32:56], b[:, :24]],
    "one in place": lambda b: [b[:, 64:88], b[:, :24]],
    "shifted on": lambda b: [b[:, 1:25], b[:, 33:57]],
    "across both": lambda b: [b[:, 10:34], b[:, 34:58]],
    "interlocked": lambda b: [b[:, :48:2], b[:, 1:48:2]],
    "transposed": lambda b: [b[:, :24].T, b[:, 32:56].T],
}


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("name", ["interleave", "deinterleave"])
def test_out_may_overlap_the_inputs(backend, little_scratch, name, overlap):
    for options in ({}, {"axis": 0}, {"valid": (23, 22)}):
        buffer = noise((24, 96), "i2")
        check_in_buffer(backend, buffer, name, OVERLAPS["in place"], OVERLAPS[overlap], **options)


@pytest.mark.parametrize("name", ["interleave", "deinterleave"])
@pytest.mark.parametrize("order", [1, -1])
def test_lines_longer_than_the_scratch_in_place(backend, little_scratch, name, order):
    check_in_buffer(backend, noise((2, 3, 402), "i2"), name, list, lambda b: list(b)[::order])


def test_the_same_input_twice_in_place(backend, little_scratch):
    check_in_buffer(backend, noise((2, 402), "i2"), "interleave", lambda b: [b[0], b[0]], list)


REORDERINGS = [
    {},
    {"axis": 0},
    {"axis": 0, "span": 12},
    {"axis": 1, "ways": 3, "block": 2},
    {"axis": 0, "order": (1, 0)},
    {"axis": 1, "block": (4, 1, 1)},
]


@pytest.mark.parametrize("name", ["to_interleaved", "to_planar"])
@pytest.mark.parametrize("options", REORDERINGS)
def test_reorder_in_place(backend, little_scratch, name, options):
    check_in_buffer(
        backend, noise((24, 18, 10), "i2"), name, lambda b: [b], lambda b: [b], **options
    )


def test_weave_over_its_own_inputs(backend):
    planes, whole = lambda b: [b[:21], b[21:41], b[41:]], lambda b: [b]
    check_in_buffer(backend, noise(61, "i4"), "weave", planes, whole)
    check_in_buffer(backend, noise(61, "i4"), "unweave", whole, planes, ways=3)


@pytest.mark.backends("torch", "torch_gpu")
def test_every_kind_of_overlap_under_inductor(backend):
    """In one program, since it is compiling that takes the time."""
    cases = []

    def add(shape, *arguments, **options):
        cases.append(CallInBuffer(backend, noise(shape, "i2", len(cases)), *arguments, **options))

    options = cycle([{}, {"axis": 0}, {"valid": (23, 22)}])
    for name, overlap in product(["interleave", "deinterleave"], OVERLAPS.values()):
        add((24, 96), name, OVERLAPS["in place"], overlap, **next(options))
    for name, options in zip(cycle(["to_interleaved", "to_planar"]), REORDERINGS):
        add((24, 18, 10), name, lambda b: [b], lambda b: [b], **options)
    add((2, 402), "interleave", lambda b: [b[0], b[0]], list)
    add(61, "weave", lambda b: [b[:21], b[21:41], b[41:]], lambda b: [b])
    add(61, "unweave", lambda b: [b], lambda b: [b[:21], b[21:41], b[41:]], ways=3)
    add(
        (3, 9, 80), "deinterleave", lambda b: [b[0]], lambda b: [b[1], b[2, :5, :33]], valid=(5, 66)
    )
    program = backend.torch.compile(lambda: [case.run() for case in cases], fullgraph=True)
    for case, returned in zip(cases, program(), strict=True):
        case.check(returned)


IN_PLACE = {
    "rows": (lambda x: gi.to_planar(x, out=x), (4096, 1 << 15)),
    "axis 0": (lambda x: gi.to_interleaved(x, axis=0, out=x), (4096, 1 << 15)),
    "unequal": (lambda x: gi.to_planar(x, block=(125, 2, 1), out=x), (4096, 1 << 15)),
    "spans of one axis": (lambda x: gi.to_planar(x, span=64, out=x), (1 << 27,)),
    "pattern": (
        lambda x: gi.rearrange(x, "(a b c) n -> (c b a) n", a=8, c=4, out=x),
        (4096, 1 << 15),
    ),
    "pair": (lambda x: gi.interleave(x[0], x[1], out=(x[0], x[1])), (2, 2048, 1 << 15)),
    "pair of long lines": (lambda x: gi.deinterleave(*x, out=tuple(x)), (2, 60 << 20)),
    "batch": (lambda x: gi.interleave_batch(*x, out=tuple(x)), (2, 16, 1 << 22)),
}


@pytest.mark.parametrize("case", IN_PLACE)
@pytest.mark.backends("numpy", "compiled", "array_api_strict")
def test_in_place_scratch_is_bounded(backend, case):
    work, shape = IN_PLACE[case]
    if hasattr(backend, "xp") and shape[0] == 2:
        pytest.skip("the standard has no iteration over an array")
    x = backend.put(np.ones(shape, "u1"))
    tracemalloc.start()
    work(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak <= 64 << 20


@pytest.mark.backends("numpy")
def test_running_out_of_memory_on_a_cpu_leaves_the_data_whole(backend, monkeypatch):
    buffer = noise((2, 5, 400))
    before, (a, b) = buffer.copy(), map(list, buffer)
    monkeypatch.setattr(executor.np, "empty", mock.Mock(side_effect=MemoryError))
    # The first pair needs no work area, yet is not written either.
    with pytest.raises(MemoryError):
        gi.interleave_batch(a[:4], b[:4], out=([a[4], *a[1:4]], [b[4], *b[1:4]]))
    monkeypatch.undo()
    assert_same(buffer, before)


@pytest.mark.backends("cuda_on_host")
def test_running_out_of_memory_leaves_the_data_whole(backend, little_scratch, monkeypatch):
    def fail(size, like):
        raise MemoryError

    from gpu_interleave._libraries import cupy as adapter

    monkeypatch.setattr(adapter, "MEMORY", replace(adapter.MEMORY, scratch=fail))
    buffer = noise((2, 5, 40_000))
    before = buffer.copy()
    a, b = ([backend.put(x) for x in side] for side in buffer)
    # The first pair needs no scratch, yet is not written either.
    with pytest.raises(MemoryError):
        gi.interleave_batch(a[:4], b[:4], out=([a[4], *a[1:4]], [b[4], *b[1:4]]))
    assert_same(buffer, before)
