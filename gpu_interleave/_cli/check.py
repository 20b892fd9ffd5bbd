"""`--check`: compare a result, bit for bit, with the files that a device wrote."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._addresses import opaque_dtype
from .._ops.pair import Deinterleave, Interleave
from .._ops.ways import Weave
from .._plan.masks import filled_corner
from .._types import HostArray, Shape
from . import pieces, results
from .cells import CellType
from .dumps import Region
from .file_array import Advance, FileArray
from .results import Operation
from .spread import Spread

_CELLS_SHOWN = 5  # of each file
_FILES_PLACED = 2  # in the first line

# Windows of the dumps, each with what should start at its first cell.
Expectations = Iterable[tuple[FileArray, HostArray]]


class _WrongCell(NamedTuple):
    position: Shape
    expected: bytes
    found: bytes


@dataclass
class _Tally:
    """Of one dump."""

    name: str
    shape: Shape  # of what is compared
    wrong: int = 0
    wrong_outside: int = 0  # of those, outside the valid region
    first: list[_WrongCell] = field(default_factory=list)
    rows: Spread = field(default_factory=Spread)
    columns: Spread = field(default_factory=Spread)

    @property
    def cells(self) -> int:
        return prod(self.shape)


class _Difference(NamedTuple):
    window: FileArray
    expected: HostArray
    found: HostArray
    differs: NDArray[np.bool_]


@dataclass
class Check:
    op: Operation
    inputs: Sequence[FileArray]
    dumps: Sequence[FileArray]
    cell_type: CellType
    fill: bytes | None
    is_flat: bool  # as with `--count`

    @property
    def region(self) -> Region:
        return filled_corner(self.op, len(self.inputs))

    def run(self, advance: Advance) -> tuple[str, int]:
        """Returns the report and the exit status."""
        tallies = {}
        for x in self.dumps:
            compared = x if self.fill else x.corner_of(self.region)
            tallies[x.opened] = _Tally(x.name, compared.shape)
        for difference in _differences(self._results(self.op, self.inputs), self.region):
            _count(tallies[difference.window.opened], difference)
            advance(difference.expected.nbytes)
        is_result_wrong = any(tally.wrong for tally in tallies.values())
        for difference in self._differences_from_fill():
            tally = tallies[difference.window.opened]
            tally.wrong_outside += _count(tally, difference)

        wrong, total = (sum(x) for x in zip(*[(x.wrong, x.cells) for x in tallies.values()]))
        if not wrong:
            return f"All {total} cells match.", 0
        name, cell = next((x.name, x.first[0]) for x in tallies.values() if x.wrong)
        expected, found = map(self.cell_type.bits, (cell.expected, cell.found))
        lines = [
            f"{wrong} of {total} cells differ. The first is in {name} at {self._place(cell)}: "
            f"expected {expected}, found {found}."
        ]
        for tally in [x for x in tallies.values() if x.wrong > 1][:_FILES_PLACED]:
            lines[0] += f" {self._describe_spread(tally)}"
        for tally in tallies.values():
            lines += self._describe(tally)
        if is_result_wrong and (mistake := self._find_mistake()):
            lines.append(f"The dump is exactly the result with {mistake}.")
        return "\n".join(lines), 1

    def _results(self, op: Operation, inputs: Sequence[FileArray]) -> Expectations:
        return results.expected(op, inputs, self.dumps)

    def _differences_from_fill(self) -> Iterator[_Difference]:
        if not (self.fill and self.region):
            return
        for x in self.dumps:
            for window in pieces.windows(x):
                found = window.read().view(opaque_dtype(len(self.fill)))
                expected = np.broadcast_to(np.frombuffer(self.fill, found.dtype)[0], found.shape)
                differs = expected != found
                differs[_inside(window, self.region)] = False
                yield _Difference(window, expected, found, differs)

    def _find_mistake(self) -> str | None:
        for mistake, expectations in self._usual_mistakes():
            if not any(x.differs.any() for x in _differences(expectations, self.region)):
                return mistake
        return None

    def _usual_mistakes(self) -> Iterator[tuple[str, Expectations]]:
        op, inputs, dumps = self.op, self.inputs, self.dumps
        if len(dumps) == 2 and len({x.corner_of(self.region).shape for x in dumps}) == 1:
            yield "the outputs swapped", results.expected(op, inputs, dumps[::-1])
        if len(inputs) != 2 or inputs[0].shape != inputs[1].shape:
            return
        yield "the sources swapped", self._results(op, inputs[::-1])
        if not isinstance(op, (Interleave, Deinterleave)):
            return
        # Weaving two sources and then taking even and odd positions only gives them back.
        copy = Weave(op.axis, ways=1)
        copies = (pieces.results(copy, [x.corner_of(op.valid)], [y]) for x, y in zip(inputs, dumps))
        yield "an even/odd split in place of halves", (x for each in copies for x in each)
        if op.valid and inputs[0].shape[-1] % 2 == 0:
            whole, valid = (
                ("whole length", "count") if self.is_flat else ("tile's width", "valid columns")
            )
            unmasked = self._results(replace(op, valid=None), inputs)
            yield f"the split at the {whole} in place of the {valid}", unmasked

    def _describe(self, tally: _Tally) -> Iterator[str]:
        if not tally.wrong:
            yield f"{tally.name}: all {tally.cells} cells match."
            return
        where = "past --count" if self.is_flat else "outside --valid"
        outside = f", {tally.wrong_outside} of them {where}" if tally.wrong_outside else ""
        yield f"{tally.name}: {tally.wrong} of {tally.cells} cells differ{outside}."
        for cell in tally.first:
            expected, found = map(self.cell_type.describe, (cell.expected, cell.found))
            yield f"  {self._place(cell)}: expected {expected}, found {found}"

    def _describe_spread(self, tally: _Tally) -> str:
        *_, rows, columns = 1, 1, *tally.shape
        if self.region and not tally.wrong_outside:
            rows, columns = self.region
        if self.is_flat or len(tally.shape) < 2:
            axes = [("element" if self.is_flat else "column", tally.columns, columns)]
        else:
            axes = [("row", tally.rows, rows), ("column", tally.columns, columns)]
        places = " and ".join([spread.describe(noun) for noun, spread, _ in axes])
        tails = [
            f"the last {n} of {end} {noun}s"
            for noun, spread, end in axes
            if (n := spread.tail(end))
        ]
        verdict = f"only the tail, {' and '.join(tails)}" if tails else "not the tail alone"
        return f"In {tally.name} they lie in {places}: {verdict}."

    def _place(self, cell: _WrongCell) -> str:
        *tile, row, column = (0,) * (2 - len(cell.position)) + cell.position
        if self.is_flat:
            return f"element {column}"
        place = f"row {row}, column {column}"
        return f"tile {','.join(map(str, tile))}, {place}" if tile else place


def _differences(expectations: Expectations, region: Region) -> Iterator[_Difference]:
    """Masked cells are read too, since going round them would take a system call for each row."""
    for window, result in expectations:
        kind, inside = opaque_dtype(result.itemsize), _inside(window, region)
        expected, found = result[inside].view(kind), window.read()[inside].view(kind)
        yield _Difference(window, expected, found, expected != found)


def _inside(window: FileArray, region: Region) -> tuple[slice, ...]:
    """The cells of a window that lie in the region."""
    lengths = [*window.shape]
    for axis, end in zip((-2, -1), region or ()):
        lengths[axis] = min(lengths[axis], max(0, end - window.origin[axis]))
    return tuple([slice(0, length) for length in lengths])


def _count(tally: _Tally, difference: _Difference) -> int:
    window, expected, found, differs = difference
    wrong = np.flatnonzero(differs)
    for flat_index in wrong[:_CELLS_SHOWN]:
        at = tuple([slice(k, k + 1) for k in np.unravel_index(flat_index, differs.shape)])
        position = tuple([int(cut.start) + start for cut, start in zip(at, window.origin)])
        tally.first.append(_WrongCell(position, expected[at].tobytes(), found[at].tobytes()))
    tally.first = sorted(tally.first)[:_CELLS_SHOWN]
    tally.wrong += len(wrong)
    for spread, axis in zip((tally.columns, tally.rows), reversed(range(differs.ndim))):
        others = tuple([k for k in range(differs.ndim) if k != axis])
        spread.add(np.flatnonzero(differs.any(others)) + window.origin[axis])
    return len(wrong)
