"""An operation along one axis of files, in pieces that fit in memory and have long runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .._addresses import opaque_dtype
from .._libraries import numpy as adapter
from .._ops.axis import AxisOp
from .._plan import boxes, pieces
from .._plan.masks import filled_corner
from .._plan.ops import Entry, Range, Section
from .._types import HostArray, Shape
from .file_array import FileArray

# Of all inputs together. With Fortran order it is eight times this, to keep runs long.
PIECE_BYTES = 8 << 20
# A shorter run costs more in its system call than in its bytes.
RUN_BYTES = 4096
# A short run costs about so many times as much to write as to read.
_WRITING_COST = 4

# Pieces of a result, each with the window of an output that starts where it does.
Results = Iterator[tuple[FileArray, HostArray]]


def results(
    op: AxisOp, inputs: Sequence[FileArray], outputs: Sequence[FileArray], fill: bytes | None = None
) -> Results:
    """Masked cells hold `fill`. With none, they are zeros or are left out."""
    if not any(x.nbytes for x in inputs):
        return
    strides = [x.strides[op.axis] for x in (*inputs, *outputs)]
    itemsize = inputs[0].dtype.itemsize
    # A period is read whole, across enough of the other axes to make long runs.
    longest = PIECE_BYTES // max(itemsize, min(max(strides), RUN_BYTES))
    if op.valid and sum([x.shape[-1] for x in inputs]) > longest:
        yield from _by_valid_region(op, inputs, outputs, fill)
        return
    shortest = RUN_BYTES // max(itemsize, min(strides))
    for section in op.sections([x.shape for x in inputs], longest, shortest):
        yield from _by_pieces(
            section, _ranges(inputs, section.inputs), _ranges(outputs, section.outputs), fill
        )


def _by_valid_region(
    op: AxisOp, inputs: Sequence[FileArray], outputs: Sequence[FileArray], fill: bytes | None
) -> Results:
    """For rows too long to hold: the region as a call with no mask, then the cells outside it."""
    corner = filled_corner(op, len(inputs))
    sources, filled = (
        [x.corner_of(op.valid) for x in inputs],
        [x.corner_of(corner) for x in outputs],
    )
    yield from results(replace(op, valid=None), sources, filled)
    if not (fill and corner):
        return
    rows, columns = corner
    for x in outputs:
        below, beside = x.along(-2, rows, None), x.along(-2, 0, rows).along(-1, columns, None)
        for window in (*windows(below), *windows(beside)):
            yield window, np.full(window.shape, _as_cell(fill))


def _by_pieces(
    section: Section, sources: Sequence[FileArray], targets: Sequence[FileArray], fill: bytes | None
) -> Results:
    counts = pieces.count_periods(section.cuts, [x.shape for x in sources])
    for piece in pieces.pieces(section, counts, _box(section, counts, sources, targets)):
        arrays = [x.crop(window).read() for x, window in zip(sources, piece.inputs)]
        (new,) = adapter.run([Entry(piece.op, arrays)])
        del arrays  # each is freed before the next is made
        for target, cut, result in zip(targets, piece.outputs, new):
            if fill and (corner := filled_corner(piece.op, len(sources))):
                cells = result.view(opaque_dtype(result.itemsize))
                cells[..., corner[0] :, :] = cells[..., corner[1] :] = _as_cell(fill)
            yield target.crop(cut), result
        del new


def windows(x: FileArray) -> Iterator[FileArray]:
    """All of `x`, in windows that fit in memory."""
    if x.nbytes:
        box = boxes.largest_box(x.shape, [x.strides], PIECE_BYTES // x.dtype.itemsize)
        yield from map(x.crop, boxes.cover(x.shape, box))


def _as_cell(bits: bytes) -> HostArray:
    return np.frombuffer(bits, opaque_dtype(len(bits))).reshape(())


def _ranges(arrays: Sequence[FileArray], ranges: Sequence[Range]) -> list[FileArray]:
    return [arrays[x.array].along(x.axis, x.start, x.stop) for x in ranges]


def _box(
    section: Section, counts: Shape, inputs: Sequence[FileArray], outputs: Sequence[FileArray]
) -> Shape:
    """The periods in a piece, along each cut."""
    cuts, strides = section.cuts, set()
    for k, x in enumerate(inputs):  # which count as coarser, since their runs matter less
        steps = [x.strides[cut.input_axis] * cut.input_periods[k] for cut in cuts]
        strides.add(tuple([_WRITING_COST * step for step in steps]))
    for k, x in enumerate(outputs):
        strides.add(tuple([x.strides[cut.output_axis] * cut.output_periods[k] for cut in cuts]))
    limit = PIECE_BYTES * (8 if any(x.is_fortran for x in inputs) else 1)
    total = max(1, sum([x.nbytes for x in inputs]))
    return boxes.largest_box(counts, strides, limit * prod(counts) // total)
