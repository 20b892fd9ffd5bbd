"""An operation on stored arrays, in pieces that fit in memory and have long runs in every file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from .._arrays import numpy as adapter
from .._plan import boxes
from .._plan.moves import resized
from .._plan.ops import Entry, Op
from .._types import HostArray
from .stored import Stored

# Of all inputs together. With Fortran order it is eight times this, to keep runs long.
PIECE_BYTES = 8 << 20
# A shorter run costs more in its system call than in its bytes.
RUN_BYTES = 4096


def results(
    op: Op, inputs: Sequence[Stored], outputs: Sequence[Stored]
) -> Iterator[tuple[Stored, HostArray]]:
    """Pieces of the result, each with the window of an output that starts where it does.

    Masked cells may be left out.
    """
    if not any(x.nbytes for x in inputs):
        return
    shapes, axis = [x.shape for x in inputs], op.axis % len(inputs[0].shape)
    lengths = [shape[axis] for shape in shapes]
    periods = lengths if op.valid else op.periods(lengths)
    strides = [x.strides[axis] for x in (*inputs, *outputs)]
    # A period is read whole, across enough of the other axes to make long runs.
    size = inputs[0].dtype.itemsize
    too_long = sum(periods) * max(size, min(max(strides), RUN_BYTES)) > PIECE_BYTES
    if too_long and op.valid:
        filled = [x.region(op.filled(len(inputs))) for x in outputs]
        yield from results(replace(op, valid=None), [x.region(op.valid) for x in inputs], filled)
    elif too_long and (parts := op.parts(lengths, RUN_BYTES // max(size, min(strides)))):
        for own, planes, woven in parts:
            sources, targets = (planes, [woven]) if op.weaving else ([woven], planes)
            yield from results(
                own,
                [inputs[k].along(axis, start, stop) for k, start, stop in sources],
                [outputs[k].along(axis, start, stop) for k, start, stop in targets],
            )
    else:
        yield from _by_periods(op, inputs, outputs, periods)


def _by_periods(
    op: Op, inputs: Sequence[Stored], outputs: Sequence[Stored], periods: Sequence[int]
) -> Iterator[tuple[Stored, HostArray]]:
    first = inputs[0]
    axis = op.axis % len(first.shape)
    yielded = [x[axis] for x in op.result_shapes([resized(first.shape, axis, n) for n in periods])]
    count = max(1, min([x.shape[axis] // n for x, n in zip(inputs, periods)]))
    shape = resized(first.shape, axis, count)
    # A short run costs several times as much to write as to read, so inputs count as coarser.
    weights = [4] * len(inputs) + [1] * len(outputs)
    strides = {
        tuple([weight * s for s in resized(x.strides, axis, x.strides[axis] * max(1, n))])
        for x, n, weight in zip((*inputs, *outputs), (*periods, *yielded), weights)
    }
    limit = PIECE_BYTES * (8 if any(x.fortran for x in inputs) else 1)
    box = boxes.largest(shape, strides, limit // (sum(periods) * first.dtype.itemsize))
    for corner in product(*(range(0, length, size) for length, size in zip(shape, box))):
        window = [slice(at, at + size) for at, size in zip(corner, box)]
        if window[axis].stop >= count:  # the last piece also has what is left of a round
            window[axis] = slice(corner[axis], None)
        arrays, own = [_cut(x, window, axis, n).read() for x, n in zip(inputs, periods)], op
        if op.valid:
            rows = min(max(0, op.valid[0] - corner[-2]), arrays[0].shape[-2])
            own = replace(op, valid=(rows, op.valid[1]))
        targets = [_cut(x, window, axis, n) for x, n in zip(outputs, yielded)]
        yield from zip(targets, adapter.run([Entry(own, arrays)])[0])
        del arrays


def _cut(x: Stored, window: Sequence[slice], axis: int, period: int) -> Stored:
    """On the axis, the window counts periods."""
    own = slice(window[axis].start * period, window[axis].stop and window[axis].stop * period)
    return x.cut([*window[:axis], own, *window[axis + 1 :]])
