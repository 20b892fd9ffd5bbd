"""Seeded random GPU calls of any size, on CuPy arrays that have addresses but no memory.

A seed fixes the function, its options and the layout, and `nbytes` stretches one or two axes. So
one seed gives the same kind of call on a few megabytes and on a hundred gigabytes.
"""

import contextlib
import itertools
import random
from math import prod
from typing import NamedTuple

import cupy
import numpy as np

import gpu_interleave as gi

from . import reference
from .backends import call as call_with_lists
from .cuda_on_host import TUNING, cuda_on_host

FUNCTIONS = *reference.NAMES, "rearrange", "repack"
_PAIR_FUNCTIONS = "interleave", "deinterleave"
# A stretched axis grows in steps of this many elements, so that it keeps its alignment.
_STEP = 2048
_BATCH_ENTRIES = 3


@contextlib.contextmanager
def without_memory(tuning=TUNING):
    """Make dry runs in which each CuPy allocation is only an address. Yields the launches."""
    starts = itertools.count(1 << 44, 1 << 42)

    def allocate(size):
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(next(starts), size, None, 0), 0)

    with cuda_on_host(dry=True, tuning=tuning) as launches, cupy.cuda.using_allocator(allocate):
        yield launches


class Storage(NamedTuple):
    """How an array lies in memory."""

    transposed: bool = False  # whether its last two axes are stored the other way round
    step: int = 1  # between the items of a stored row
    gap: int = 0  # items after each stored row
    start: int = 0  # items before the first

    def empty(self, shape, dtype):
        order = [*range(len(shape))]
        if self.transposed:
            order[-2:] = order[-2:][::-1]
        itemsize = np.dtype(dtype).itemsize
        strides, covered = [0] * len(shape), itemsize * self.step
        for axis in reversed(order):
            strides[axis] = covered
            covered = covered * shape[axis] + (self.gap * itemsize if axis == order[-1] else 0)
        memory = cupy.cuda.alloc(covered + self.start * itemsize) + self.start * itemsize
        return cupy.ndarray(shape, dtype, memory, strides)


class Call(NamedTuple):
    function: str
    shapes: list[tuple[int, ...]]  # of one entry's inputs
    dtype: str
    options: dict
    storage: Storage = Storage()
    out: str = "new"  # or "separate", or "in place"
    route: str = "direct"  # or "batch", or "plan"

    @property
    def nbytes(self):
        """The size of all inputs."""
        return self.entries * sum(map(prod, self.shapes)) * np.dtype(self.dtype).itemsize

    @property
    def entries(self):
        return _BATCH_ENTRIES if self.route == "batch" else 1

    def prepare(self):
        """Make the arrays, and return a function with no arguments that makes the call."""
        entries = [self._entry() for _ in range(self.entries)]
        function, options = getattr(gi, self.function), dict(self.options)
        if self.route == "direct":
            ((inputs, out),) = entries
            return lambda: call_with_lists(self.function, inputs, out=out, **options)
        is_list = options.pop("listed", self.function == "weave")
        has_one_result = self.function not in ("interleave", "deinterleave", "unweave")
        rows = [[inputs] if is_list else inputs for inputs, _ in entries]
        outs = [out[0] if out and has_one_result else out for _, out in entries]
        if self.route == "plan":
            return lambda: gi.plan(function, *rows[0], out=outs[0], **options)(
                *rows[0], out=outs[0]
            )
        if self.function in _PAIR_FUNCTIONS and len(self.shapes) == 2 and "valid" not in options:
            pairs = getattr(gi, f"{self.function}_batch")
            return lambda: pairs(*zip(*rows), out=outs[0] and [*zip(*outs)], **options)
        out = None if self.out == "new" else outs
        return lambda: gi.batch(function, *zip(*rows), out=out, **options)

    def _entry(self):
        inputs = [self.storage.empty(shape, self.dtype) for shape in self.shapes]
        if self.out == "new":
            return inputs, None
        results = self._results()
        if self.out == "separate":
            return inputs, [Storage(start=self.storage.start).empty(*x) for x in results]
        if [shape for shape, _ in results] == self.shapes:
            return inputs, inputs
        return inputs, [cupy.ndarray(shape, dtype, inputs[0].data) for shape, dtype in results]

    def _results(self):
        """The shape and dtype of each result, from the operation's own rule."""
        inputs = [Storage().empty(shape, self.dtype) for shape in self.shapes]
        options = dict(self.options)
        arguments = [inputs] if options.pop("listed", self.function == "weave") else inputs
        op = gi._dispatch.entry_of(getattr(gi, self.function), arguments, None, options).op
        return [(shape, "u1" if op.gives_bytes else self.dtype) for shape in op.shapes(self.shapes)]


def random_call(seed, nbytes, function=None):
    """A call whose inputs hold about `nbytes`, or more if its fixed lengths alone do.

    A few calls of `repack` are refused, because a factor would split a byte.
    """
    draw = random.Random(seed)
    function = function or draw.choice(FUNCTIONS)
    dtype = draw.choice(["u1", "u1", "u1", "u2", "u2", "u4", "u8", "V3"])
    build = _pattern if function in ("rearrange", "repack") else _weave
    route = draw.choice(["direct", "direct", "batch", "plan"])
    entry_bytes = nbytes // _BATCH_ENTRIES if route == "batch" else nbytes
    shapes, options = build(draw, function, entry_bytes, np.dtype(dtype).itemsize)
    storage = Storage(
        transposed=draw.random() < 0.3,
        step=draw.choice([1] * 9 + [2]),
        gap=draw.choice([0, 0, 0, 0, 1, 16]),
        start=draw.choice([0, 0, 0, 1]),
    )
    out = draw.choice(["new", "separate", "in place"])
    keeps_size = not ({"pad", "crop"} & {*options} or isinstance(options.get("bits"), tuple))
    if out == "in place" and (function in ("weave", "unweave") or not keeps_size):
        out = "separate"
    elif out == "in place" and function in ("rearrange", "repack"):  # into a reshaped view
        storage, out = Storage(start=storage.start), "separate" if shapes[1:] else out
    elif out == "in place" and function == "deinterleave" and len(shapes) == 1:
        out = "separate"
    return Call(function, shapes, dtype, options, storage, out, route)


def _stretch(draw, lengths, elements):
    """Lengthen one or two of `lengths`, so that their product is about `elements`."""
    lengths = [*lengths]
    chosen = draw.sample(range(len(lengths)), min(len(lengths), draw.choice([1, 1, 2])))
    share = draw.choice([0.5, 0.5, 0.25])
    room = elements / prod(n for k, n in enumerate(lengths) if k not in chosen)
    for k in chosen:
        wanted = room if k == chosen[-1] else room**share
        lengths[k] += max(1, int(wanted) // _STEP) * _STEP
        room /= lengths[k]
    return lengths


def _weave(draw, function, nbytes, itemsize):
    """The inputs' shapes and the options, for one of the functions that work along an axis."""
    is_pair = function in _PAIR_FUNCTIONS
    ways = 2 if is_pair else draw.choice([2, 2, 3, 4, 6, 16, 64])
    options, shares = {}, [1] * ways
    if not is_pair and draw.random() < 0.4:
        options["block"] = draw.choice([2, 8, 32])
        shares = [options["block"]] * ways
    elif not is_pair and ways <= 4 and draw.random() < 0.4:
        options["order"] = order = [*draw.sample(range(ways), ways), *[0] * draw.randrange(2)]
        shares = [order.count(way) for way in range(ways)]
    lengths = [draw.choice([1, 2, 3, 8, 32, 33, 64]) for _ in range(draw.choice([1, 2, 2, 3]))]
    axis = options["axis"] = draw.randrange(len(lengths))
    lengths = _stretch(draw, lengths, nbytes // itemsize // sum(shares) // (1 + is_pair))

    def shape(share):
        return *lengths[:axis], lengths[axis] * share, *lengths[axis + 1 :]

    if is_pair:
        if 0 < axis == len(lengths) - 1 and draw.random() < 0.4:
            options["valid"] = max(1, lengths[-2] - 1), max(2, 2 * lengths[-1] - 16)
        count = 2 if function == "interleave" else draw.choice([1, 2])
        return [shape(4 // count if "valid" not in options else 2)] * count, options
    if function == "weave":
        return [shape(share) for share in shares], options
    rounds_in_span = draw.choice([None, 4, 32, 33, 4096, 40000])
    whole = shape(sum(shares))
    if function != "unweave" and rounds_in_span and lengths[axis] > _STEP:
        options["span"] = span = rounds_in_span * sum(shares)
        whole = *whole[:axis], max(2, whole[axis] // span // 16 * 16) * span, *whole[axis + 1 :]
    return [whole], options | {"ways": ways}


def _pattern(draw, function, nbytes, itemsize):
    """The inputs' shapes and the options, for `rearrange` or `repack`."""
    options, in_item, bits = {}, 1, None
    kind = draw.choice(["bits", "bits", "widths", "pad", "crop"]) if function == "repack" else ""
    if kind in ("bits", "widths"):
        bits = draw.choice([4, 4, 2, 1]) if kind == "bits" else draw.choice([(4, 8), (8, 4)])
        options["bits"] = bits
        in_item = 8 * itemsize // (bits if kind == "bits" else bits[0])
    sizes = [2, 4, 8, 32] if bits else [2, 3, 4, 8, 14, 32, 33]
    names = "abcde"[: draw.choice([2, 2, 3, 4, 5])]
    lengths = {name: draw.choice(sizes) for name in names}

    def grouped(order):
        cuts = [0, *[k for k in range(1, len(order)) if draw.random() < 0.6], len(order)]
        return [order[start:stop] for start, stop in itertools.pairwise(cuts)]

    sources, targets = grouped(names), grouped(draw.sample(names, len(names)))
    if bits:  # so that both sides' rows are whole items
        for side in (sources, targets):
            lengths[side[-1][0]] *= max(2, in_item)
    lengths = dict(zip(names, _stretch(draw, lengths.values(), nbytes // itemsize * in_item)))
    if bits and itemsize == 3:
        for side in (sources, targets):
            lengths[side[-1][0]] -= lengths[side[-1][0]] % (8 * in_item) - 8 * in_item
    shape, final = ([prod(lengths[x] for x in g) for g in side] for side in (sources, targets))
    if kind == "pad":
        options["pad"] = tuple(shape)
        shape = [n - draw.randrange(2) for n in shape]
    if kind == "crop":
        options["crop"] = tuple(n - draw.randrange(2) for n in final)
    options["pattern"] = " -> ".join(
        " ".join(f"({' '.join(group)})" for group in side) for side in (sources, targets)
    )
    shape[-1] //= in_item
    if kind != "pad" and len(shape) > 1 and shape[0] <= 8 and draw.random() < 0.5:
        return [tuple(shape[1:])] * shape[0], options | lengths | {"listed": True}
    return [tuple(shape)], options | lengths
