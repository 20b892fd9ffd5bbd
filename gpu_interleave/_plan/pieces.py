"""Cutting a call into pieces: for Dask's chunks, in-place slabs, shards and the command line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._types import Shape
from . import boxes
from .ops import Cut, Op, Section

# A slice for each of an array's leading axes.
Window = tuple[slice, ...]


class Piece(NamedTuple):
    op: Op
    inputs: list[Window]
    outputs: list[Window]


def whole_section(op: Op, shapes: Sequence[Shape]) -> Section:
    (section,) = op.sections(shapes)
    return section


def count_periods(cuts: Sequence[Cut], shapes: Sequence[Shape]) -> Shape:
    """The whole periods along each cut. What is left over goes with the last, so there is one."""
    counts = []
    for cut in cuts:
        whole = [shape[cut.input_axis] // n for shape, n in zip(shapes, cut.input_periods)]
        counts.append(max(1, min(whole)))
    return tuple(counts)


def piece(section: Section, periods: Sequence[slice]) -> Piece:
    """The piece with these periods along each cut. A slice with no stop runs to the very end."""
    inputs: list[dict[int, slice]] = [{} for _ in section.inputs]
    outputs: list[dict[int, slice]] = [{} for _ in section.outputs]
    for cut, taken in zip(section.cuts, periods):
        for slices, period in zip(inputs, cut.input_periods):
            slices[cut.input_axis] = _scale(taken, period)
        for slices, period in zip(outputs, cut.output_periods):
            slices[cut.output_axis] = _scale(taken, period)
    op = section.op
    if op.valid and section.cuts and (rows := inputs[0].get(section.cuts[-1].input_axis)):
        op = restrict_valid(op, rows.start, rows.stop)
    return Piece(op, [*map(_window, inputs)], [*map(_window, outputs)])


def pieces(section: Section, counts: Shape, box: Shape) -> Iterator[Piece]:
    """Cover a section that has `counts` periods, `box` of them at a time."""
    for window in boxes.cover(counts, box):
        open_ended = [slice(x.start, None) if x.stop == n else x for x, n in zip(window, counts)]
        yield piece(section, open_ended)


def restrict_valid(op: Op, first_row: int, end_row: int | None) -> Op:
    """The operation on only these rows of its tiles."""
    if op.valid is None:
        return op
    rows, columns = op.valid
    end = rows if end_row is None else min(rows, end_row)
    return replace(op, valid=(max(0, end - first_row), columns))


def _scale(periods: slice, period: int) -> slice:
    return slice(periods.start * period, None if periods.stop is None else periods.stop * period)


def _window(slices: dict[int, slice]) -> Window:
    return tuple([slices.get(axis, slice(None)) for axis in range(max(slices, default=-1) + 1)])
