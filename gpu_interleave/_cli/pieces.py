"""An operation on files, in pieces that fit in memory and have long runs in every file."""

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


def results(
    op: AxisOp, inputs: Sequence[FileArray], outputs: Sequence[FileArray], fill: bytes | None = None
) -> Iterator[tuple[FileArray, HostArray]]:
    """Pieces of the result, each with the window of an output that starts where it does.

    Masked cells hold `fill`. With none, they are zeros or are left out.
    """
    if not any(x.nbytes for x in inputs):
        return
    shapes, itemsize = [x.shape for x in inputs], inputs[0].dtype.itemsize
    strides = [x.strides[op.axis] for x in (*inputs, *outputs)]
    # A period is read whole, across enough of the other axes to make long runs.
    longest = PIECE_BYTES // max(itemsize, min(max(strides), RUN_BYTES))
    if op.valid and sum([shape[-1] for shape in shapes]) > longest:
        corner = filled_corner(op, len(inputs))
        filled = [x.corner_of(corner) for x in outputs]
        yield from results(replace(op, valid=None), [x.corner_of(op.valid) for x in inputs], filled)
        if fill and corner:
            for x in outputs:
                for masked in (
                    x.along(-2, corner[0], None),
                    x.along(-2, 0, corner[0]).along(-1, corner[1], None),
                ):
                    for window in windows(masked):
                        yield window, np.full(window.shape, _as_cell(fill))
        return
    for section in op.sections(shapes, longest, RUN_BYTES // max(itemsize, min(strides))):
        sources, targets = _ranges(inputs, section.inputs), _ranges(outputs, section.outputs)
        counts = pieces.count_periods(section.cuts, [x.shape for x in sources])
        for piece in pieces.pieces(section, counts, _box(section, counts, sources, targets)):
            arrays = [x.crop(window).read() for x, window in zip(sources, piece.inputs)]
            (new,) = adapter.run([Entry(piece.op, arrays)])
            del arrays
            for target, cut, result in zip(targets, piece.outputs, new):
                if fill and (corner := filled_corner(piece.op, len(inputs))):
                    cells = result.view(opaque_dtype(itemsize))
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
