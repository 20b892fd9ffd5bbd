"""Cutting a call into independent chunks: for Dask, sharded tensors, streams and work in place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._common.types import Shape
from . import boxes
from .ops import Chunking, Cut, Op

# A slice for each of an array's leading axes.
Window = tuple[slice, ...]


class Chunk(NamedTuple):
    """One of the smaller calls: its operation, and its window into each input and output."""

    op: Op
    inputs: list[Window]
    outputs: list[Window]


def count_periods(cuts: Sequence[Cut], shapes: Sequence[Shape]) -> Shape:
    """Count the whole periods along each cut, but at least 1. A remainder joins the last period."""
    counts = []
    for cut in cuts:
        whole = [shape[cut.input_axis] // n for shape, n in zip(shapes, cut.input_periods)]
        counts.append(max(1, min(whole)))
    return tuple(counts)


def chunk_at(chunking: Chunking, periods: Sequence[slice]) -> Chunk:
    """The chunk that holds a slice of the periods along each cut. With no stop, it has the rest."""
    op, input_count, cuts = chunking
    inputs: list[dict[int, slice]] = [{} for _ in range(input_count)]
    outputs: list[dict[int, slice]] = [{} for _ in range(op.tuple_length or 1)]
    for cut, taken in zip(cuts, periods):
        for slices, period in zip(inputs, cut.input_periods):
            slices[cut.input_axis] = _scale(taken, period)
        for slices, period in zip(outputs, cut.output_periods):
            slices[cut.output_axis] = _scale(taken, period)
    if op.valid and cuts and (rows := inputs[0].get(cuts[-1].input_axis)):
        op = restrict_valid(op, rows.start, rows.stop)
    return Chunk(op, [*map(_window, inputs)], [*map(_window, outputs)])


def all_chunks(chunking: Chunking, counts: Shape, box: Shape) -> Iterator[Chunk]:
    """Yield chunks of `box` periods each, for a call that has `counts` periods along its cuts."""
    for window in boxes.cover(counts, box):
        open_ended = [slice(x.start, None) if x.stop == n else x for x, n in zip(window, counts)]
        yield chunk_at(chunking, open_ended)


def restrict_valid(op: Op, first_row: int, end_row: int | None) -> Op:
    """Adjust `op.valid` for a chunk that has only rows `first_row` to `end_row` of each tile."""
    if op.valid is None:
        return op
    rows, columns = op.valid
    end = rows if end_row is None else min(rows, end_row)
    return replace(op, valid=(max(0, end - first_row), columns))


def _scale(periods: slice, period: int) -> slice:
    return slice(periods.start * period, None if periods.stop is None else periods.stop * period)


def _window(slices: dict[int, slice]) -> Window:
    return tuple([slices.get(axis, slice(None)) for axis in range(max(slices, default=-1) + 1)])
