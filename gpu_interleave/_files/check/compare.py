"""Finding the cells of the dumps that differ from a result.

The engine gives a result in the order that suits its moves, and may give one cell's bytes at
different times. A report needs whole cells. So the result is first written to a holder.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._addresses import opaque_dtype
from ..._plan import boxes
from ..._plan.masks import filled_corner
from ..._plan.ops import Op
from ..._types import HostArray, Shape
from .. import engine
from ..arrays import FileArray
from ..holders import held_zeros
from ..progress import Advance, unwatched
from .spread import Spread

_CELLS_SHOWN = 5  # of each dump


class WrongCell(NamedTuple):
    position: Shape
    expected: bytes
    found: bytes


@dataclass
class Tally:
    """What is wrong in one dump."""

    name: str
    shape: Shape  # of what is compared
    wrong: int = 0
    wrong_outside: int = 0  # of those, outside the valid region
    first: list[WrongCell] = field(default_factory=list)
    rows: Spread = field(default_factory=Spread)
    columns: Spread = field(default_factory=Spread)

    @property
    def cells(self) -> int:
        return prod(self.shape)


class Findings(NamedTuple):
    tallies: list[Tally]
    mistake: str | None  # the usual one that gives exactly these dumps


class _Difference(NamedTuple):
    """One window of a dump, beside the result."""

    origin: Shape
    expected: HostArray
    found: HostArray
    inside: NDArray[np.bool_]  # whether each cell differs, in the valid region alone
    everywhere: NDArray[np.bool_]


@dataclass
class Comparison:
    op: Op
    inputs: Sequence[FileArray]
    dumps: Sequence[FileArray]
    fill: bytes | None  # with none, cells outside the valid region are not compared
    is_flat: bool  # as with `--count`

    @property
    def _corner(self) -> tuple[int, int] | None:
        return filled_corner(self.op, len(self.inputs))

    def run(self, advance: Advance) -> Findings:
        tallies = []
        with contextlib.ExitStack() as stack:
            results = held_zeros(self.dumps[0].dtype, [x.shape for x in self.dumps], stack)
            engine.run(self.op, self.inputs, results, advance, self.fill)
            for result, dump in zip(results, self.dumps):
                tally = Tally(dump.name, (dump if self.fill else dump.corner(self._corner)).shape)
                for difference in self._differences(result, dump):
                    _count(tally, difference, also_outside=bool(self.fill))
                tallies.append(tally)
            is_result_wrong = any(x.wrong > x.wrong_outside for x in tallies)
            return Findings(tallies, self._find_mistake(results) if is_result_wrong else None)

    def _differences(self, result: FileArray, dump: FileArray) -> Iterator[_Difference]:
        """Compare a window at a time. Masked cells are read too: to skip each row costs more."""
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
            results = held_zeros(inputs[0].dtype, op.shapes([x.shape for x in inputs]), stack)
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
