"""`--check`: comparing a result, bit for bit, with the *dumps* that a device wrote.

The engine writes a result in the order that suits its moves, and may write the bytes of one cell at
different times. A report needs whole cells, so the result goes to a temporary file first.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._common.layouts import opaque_dtype
from .._common.types import DType, HostArray, Shape
from .._moves import boxes
from .._moves.ops import Op, filled_corner
from . import engine, streams
from .arrays import FileArray, Handles
from .formats import Raw, is_npy, read_npy, read_raw
from .items import ItemType, have_one_byte_order
from .reporting import Advance, unwatched
from .streams import Stream

# With more indices than the first limit, or more ranges than the second, the report names only the
# first and the last index.
_MOST_KEPT, _MOST_RANGES = 1 << 16, 4


class Spread:
    """The indices, along one axis, at which a dump has wrong cells. Its memory is bounded."""

    def __init__(self) -> None:
        self._indices: NDArray[Any] = np.empty(0, np.int64)  # They are kept in ascending order.
        self._is_complete = True

    def add(self, indices: NDArray[Any]) -> None:
        """Note more indices, which are ascending."""
        if len(indices) + len(self._indices) > _MOST_KEPT:
            indices, self._is_complete = indices[:: max(1, len(indices) - 1)], False
        self._indices = np.union1d(self._indices, indices)

    def describe(self, noun: str) -> str:
        """Say where they lie, as in "rows 0-3, 8"."""
        first, last = self._indices[[0, -1]]
        ranges = np.split(self._indices, np.flatnonzero(np.diff(self._indices) > 1) + 1)
        if len(ranges) > _MOST_RANGES or not self._is_complete:
            return f"{noun}s between {first} and {last}"
        listed = ", ".join([f"{x[0]}-{x[-1]}" if len(x) > 1 else f"{x[0]}" for x in ranges])
        return f"{noun}s {listed}" if last > first else f"{noun} {listed}"

    def tail(self, length: int) -> int:
        """The length of the axis's tail if all wrong cells lie in it, and otherwise 0.

        The very last cells may be right by chance, so the tail need not quite reach the end.
        """
        first, last = map(int, self._indices[[0, -1]])
        reaches_the_end = length - 1 - last <= (last - first) // 4
        return length - first if reaches_the_end and 2 * first >= length else 0


_CELLS_SHOWN = 5  # This many wrong cells are listed for each dump.


class WrongCell(NamedTuple):
    position: Shape
    expected: bytes
    found: bytes


@dataclass
class Tally:
    """What is wrong in one dump."""

    name: str
    shape: Shape  # The shape of the part that is compared.
    wrong: int = 0
    wrong_outside: int = 0  # How many of the wrong cells lie outside the valid region.
    first: list[WrongCell] = field(default_factory=list)
    rows: Spread = field(default_factory=Spread)
    columns: Spread = field(default_factory=Spread)

    @property
    def cells(self) -> int:
        return prod(self.shape)


class Findings(NamedTuple):
    tallies: list[Tally]
    mistake: str | None  # A common mistake that would give exactly these dumps, if there is one.


class _Difference(NamedTuple):
    """One window of a dump, compared with the same window of the result."""

    origin: Shape
    expected: HostArray
    found: HostArray
    inside: NDArray[np.bool_]  # Whether each cell of the valid region differs.
    everywhere: NDArray[np.bool_]


@dataclass
class Comparison:
    op: Op
    inputs: Sequence[FileArray]
    dumps: Sequence[FileArray]
    fill: bytes | None  # If this is None, cells outside the valid region are not compared.
    is_flat: bool  # Whether positions are shown as in one row, as with `--count`.

    @property
    def _corner(self) -> tuple[int, int] | None:
        return filled_corner(self.op, len(self.inputs))

    def run(self, advance: Advance) -> Findings:
        tallies = []
        with contextlib.ExitStack() as stack:
            results = engine.temporary_arrays(
                self.dumps[0].dtype, [x.shape for x in self.dumps], stack
            )
            engine.run(self.op, self.inputs, results, advance, self.fill)
            for result, dump in zip(results, self.dumps):
                tally = Tally(dump.name, (dump if self.fill else dump.corner(self._corner)).shape)
                for difference in self._differences(result, dump):
                    _count(tally, difference, also_outside=bool(self.fill))
                tallies.append(tally)
            is_result_wrong = any(x.wrong > x.wrong_outside for x in tallies)
            return Findings(tallies, self._find_mistake(results) if is_result_wrong else None)

    def _differences(self, result: FileArray, dump: FileArray) -> Iterator[_Difference]:
        """Compare a window at a time. Masked cells are read too, as skipping them is slower."""
        if not dump.shape:
            result, dump = result.as_one_row(), dump.as_one_row()
        shape, cell = tuple(map(min, result.shape, dump.shape)), opaque_dtype(dump.dtype.itemsize)
        if 0 in shape or not cell.itemsize:
            return
        limit = engine.BUFFER_BYTES // cell.itemsize
        for window in boxes.cover(
            shape, boxes.largest_box(shape, {dump.strides, result.strides}, limit)
        ):
            expected, found = (x.crop(window).read().view(cell) for x in (result, dump))
            origin, differs = tuple([cut.start for cut in window]), expected != found
            ends = [max(0, end - start) for end, start in zip(self._corner or (), origin[-2:])]
            yield _Difference(origin, expected, found, differs[(..., *map(slice, ends))], differs)

    def _find_mistake(self, results: Sequence[FileArray]) -> str | None:
        op, inputs, dumps = self.op, self.inputs, self.dumps
        is_pair = len(dumps) == 2 and len({x.corner(self._corner).shape for x in dumps}) == 1
        if is_pair and self._are_the_dumps(results[::-1]):
            return "the outputs swapped"
        if len(inputs) != 2 or inputs[0].shape != inputs[1].shape:
            return None
        if self._gives_the_dumps(op, inputs[::-1]):
            return "the sources swapped"
        if not (op.round_layout and op.round_layout.has_halves):
            return None
        # Weaving two sources and then taking even and odd positions only gives them back.
        if self._are_the_dumps(inputs):
            return "an even/odd split in place of halves"
        has_halves = op.valid and inputs[0].shape[-1] % 2 == 0
        if not (has_halves and self._gives_the_dumps(replace(op, valid=None), inputs)):
            return None
        if self.is_flat:
            return "the split at the whole length in place of the count"
        return "the split at the tile's width in place of the valid columns"

    def _gives_the_dumps(self, op: Op, inputs: Sequence[FileArray]) -> bool:
        with contextlib.ExitStack() as stack:
            results = engine.temporary_arrays(
                inputs[0].dtype, op.shapes([x.shape for x in inputs]), stack
            )
            engine.run(op, inputs, results, unwatched)
            return self._are_the_dumps(results)

    def _are_the_dumps(self, results: Sequence[FileArray]) -> bool:
        differences = map(self._differences, results, self.dumps)
        return not any(x.inside.any() for of_one_dump in differences for x in of_one_dump)


def _count(tally: Tally, difference: _Difference, also_outside: bool) -> None:
    origin, expected, found, inside, everywhere = difference
    differs = everywhere if also_outside else inside
    if not differs.any():
        return
    wrong = np.flatnonzero(differs)
    for flat_index in wrong[:_CELLS_SHOWN]:
        at = tuple([slice(k, k + 1) for k in np.unravel_index(flat_index, differs.shape)])
        position = tuple([int(cut.start) + start for cut, start in zip(at, origin)])
        tally.first.append(WrongCell(position, expected[at].tobytes(), found[at].tobytes()))
    tally.first = sorted(tally.first)[:_CELLS_SHOWN]
    tally.wrong += len(wrong)
    tally.wrong_outside += len(wrong) - int(np.count_nonzero(inside))
    for spread, axis in zip((tally.columns, tally.rows), reversed(range(differs.ndim))):
        others = tuple([k for k in range(differs.ndim) if k != axis])
        spread.add(np.flatnonzero(differs.any(others)) + origin[axis])


# --- Opening the dumps ----------------------------------------------------------------------------


class Expected(NamedTuple):
    """What the dumps are to hold."""

    dtype: DType
    shapes: Sequence[Shape]
    corner: tuple[int, int] | None  # The rows and columns of each tile that are filled.
    is_flat: bool  # Whether each dump is read as one row, as with `--count`.
    offset: int | None  # The size of the inputs' header, which a raw dump may have too.


def open_dumps(paths: Sequence[str], expected: Expected, handles: Handles) -> list[FileArray]:
    limits = {}
    for path, shape in zip(paths, expected.shapes):
        if streams.is_input_stream(path):
            limit = (expected.offset or 0) + prod(shape) * expected.dtype.itemsize
            limits[Stream(path, handles)] = inf if is_npy(path) else limit
    streams.spool(limits, handles)
    return [
        (_open_npy if is_npy(path) else _open_raw)(path, shape, expected, handles)
        for path, shape in zip(paths, expected.shapes)
    ]


def _open_npy(path: str, shape: Shape, expected: Expected, handles: Handles) -> FileArray:
    stored, dtype, corner = read_npy(path, handles), expected.dtype, expected.corner
    if stored.dtype.itemsize != dtype.itemsize or not have_one_byte_order(stored.dtype, dtype):
        raise TypeError(f"{path}: holds {stored.dtype}, but the result is {dtype}; convert it")
    x = engine.in_c_order(stored, handles).as_one_row() if expected.is_flat else stored
    # As with `out`, tiles may have any shape that holds the region.
    has_the_tiles = corner and x.shape[:-2] == shape[:-2] and len(x.shape) == len(shape)
    if x.shape != shape and not (has_the_tiles and x.corner(corner).shape[-2:] == corner):
        raise ValueError(f"{path}: has shape {stored.shape}, but the result has shape {shape}")
    return x


def _open_raw(path: str, shape: Shape, expected: Expected, handles: Handles) -> FileArray:
    """Open a raw dump. Its size shows whether it has a header, and if it stops at `--count`."""
    whole, dtype, offset = handles.read_bytes(path), expected.dtype, expected.offset
    size = whole.nbytes
    for form in [shape, expected.corner] if expected.is_flat and expected.corner else [shape]:
        wanted = prod(form) * dtype.itemsize
        if size in (wanted, wanted + (offset or 0)):
            skipped = None if offset and size == wanted else offset
            if not wanted:
                return whole.within(0, dtype, form)
            return read_raw(whole, Raw(dtype, form, skipped))[0]
    wanted = prod(shape) * dtype.itemsize
    has = "more" if size > wanted and streams.is_input_stream(path) else size
    raise ValueError(
        f"{path}: has {has} bytes, but the result has {wanted}, as {dtype} of shape {shape}; "
        "pass a dump of whole tiles, or a .npy file"
    )


# --- The report -----------------------------------------------------------------------------------

_DUMPS_PLACED = 2  # The first line locates the wrong cells of this many dumps.


class Report(NamedTuple):
    text: str
    matches: bool


def write_report(findings: Findings, item_type: ItemType, expected: Expected) -> Report:
    tallies, mistake = findings
    wrong, total = sum([x.wrong for x in tallies]), sum([x.cells for x in tallies])
    if not wrong:
        return Report(f"All {total} cells match.", matches=True)
    name, cell = next((x.name, x.first[0]) for x in tallies if x.wrong)
    lines = [
        f"{wrong} of {total} cells differ. The first is in {name} at {_place(cell, expected)}: "
        f"expected {item_type.bits(cell.expected)}, found {item_type.bits(cell.found)}."
    ]
    for tally in [x for x in tallies if x.wrong > 1][:_DUMPS_PLACED]:
        lines[0] += f" {_describe_spread(tally, expected)}"
    for tally in tallies:
        lines += _describe_dump(tally, item_type, expected)
    if mistake:
        lines.append(f"The dump is exactly the result with {mistake}.")
    return Report("\n".join(lines), matches=False)


def _describe_dump(tally: Tally, item_type: ItemType, expected: Expected) -> Iterator[str]:
    if not tally.wrong:
        yield f"{tally.name}: all {tally.cells} cells match."
        return
    where = "past --count" if expected.is_flat else "outside --valid"
    outside = f", {tally.wrong_outside} of them {where}" if tally.wrong_outside else ""
    yield f"{tally.name}: {tally.wrong} of {tally.cells} cells differ{outside}."
    for cell in tally.first:
        right, found = map(item_type.describe, (cell.expected, cell.found))
        yield f"  {_place(cell, expected)}: expected {right}, found {found}"


def _describe_spread(tally: Tally, expected: Expected) -> str:
    *_, rows, columns = 1, 1, *tally.shape
    if expected.corner and not tally.wrong_outside:
        rows, columns = expected.corner
    if expected.is_flat or len(tally.shape) < 2:
        axes = [("element" if expected.is_flat else "column", tally.columns, columns)]
    else:
        axes = [("row", tally.rows, rows), ("column", tally.columns, columns)]
    places = " and ".join([spread.describe(noun) for noun, spread, _ in axes])
    tails = [
        f"the last {n} of {end} {noun}s" for noun, spread, end in axes if (n := spread.tail(end))
    ]
    verdict = f"only the tail, {' and '.join(tails)}" if tails else "not the tail alone"
    return f"In {tally.name} they lie in {places}: {verdict}."


def _place(cell: WrongCell, expected: Expected) -> str:
    *tile, row, column = (0,) * (2 - len(cell.position)) + cell.position
    if expected.is_flat:
        return f"element {column}"
    place = f"row {row}, column {column}"
    return f"tile {','.join(map(str, tile))}, {place}" if tile else place
