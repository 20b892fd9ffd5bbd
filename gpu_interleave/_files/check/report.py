"""The findings of a comparison, in words."""

from collections.abc import Iterator
from typing import NamedTuple

from ..items import ItemType
from .compare import Findings, Tally, WrongCell
from .dumps import Expected

_DUMPS_PLACED = 2  # in the first line


class Report(NamedTuple):
    text: str
    matches: bool


def describe(findings: Findings, item_type: ItemType, expected: Expected) -> Report:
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
