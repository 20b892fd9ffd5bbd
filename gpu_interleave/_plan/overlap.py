"""How the inputs of a batch lie against its outputs; and the refusal of outputs that overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._layouts import Layout, byte_bounds
from .masks import used_regions
from .ops import Entry, Op
from .shared_bytes import Operand, overlaps_itself, share_a_byte, suspect_pairs


class SameCells(NamedTuple):
    output: int
    input: int


class Overlap(NamedTuple):
    """How the inputs of one entry lie under the outputs of its batch."""

    read_first: bool = False  # in some way that needs them all read before anything is written
    in_place: tuple[SameCells, ...] = ()


APART, READ_FIRST = Overlap(), Overlap(read_first=True)


def wholly_in_place(count: int) -> Overlap:
    """The overlap in which each of so many outputs lies on the input of the same number."""
    return Overlap(in_place=tuple([SameCells(index, index) for index in range(count)]))


# An operand's number, the first and the end of the bytes that it spans from its address, and
# whether it is written. It is a plain tuple, since Python unpacks those several times faster.
Bounds = tuple[int, int, int, bool]


@dataclass(frozen=True, slots=True)
class Footprint:
    """What the layouts of an entry's inputs and outputs tell, whatever their addresses."""

    layouts: Sequence[Layout]
    bounds: list[Bounds]  # of those that are not empty
    broadcast_output: int | None  # one that overlaps itself
    in_place: Overlap | None  # if each output has the same cells as its input, at equal addresses

    @classmethod
    def of(cls, op: Op, layouts: Sequence[Layout], input_count: int) -> "Footprint":
        bounds, broadcast = [], None
        for operand, layout in enumerate(layouts):
            if layout.nbytes:
                written = operand >= input_count
                bounds.append((operand, *byte_bounds(*layout), written))
                if written and broadcast is None and overlaps_itself(layout):
                    broadcast = operand - input_count
        alike = len(bounds) == len(layouts) == 2 * input_count
        if alike:
            cells = used_regions(op, layouts, input_count)
            if cells[:input_count] != cells[input_count:]:
                cells = [region.merge_axes() for region in cells]
                alike = cells[:input_count] == cells[input_count:]
        return cls(layouts, bounds, broadcast, wholly_in_place(input_count) if alike else None)


# An entry, its footprint, and the addresses of its inputs and then of its outputs. It is a plain
# tuple, since every call with `out` makes one.
PlacedEntry = tuple[Entry, Footprint, list[int]]


def find_overlaps(placed: Sequence[PlacedEntry]) -> list[Overlap]:
    """The overlap of each entry in a batch. Refuses outputs that overlap each other."""
    overlaps, spans = [], []
    for entry, footprint, places in placed:
        count, bounds, in_place = len(entry.inputs), footprint.bounds, footprint.in_place
        if (broadcast := footprint.broadcast_output) is not None:
            shape, strides, _ = footprint.layouts[count + broadcast]
            raise ValueError(
                f"{entry.name_output(broadcast)} is broadcast or overlaps itself (shape {shape}, "
                f"byte strides {strides}); pass an array whose elements each have their own memory"
            )
        if in_place and places[:count] == places[count:]:
            overlaps.append(in_place)
            bounds = bounds[count:]
        else:
            overlaps.append(APART)
        for operand, low, high, written in bounds:
            spans.append((places[operand] + low, places[operand] + high, written))
    # Usually no output's bounds meet another operand's, and that settles it.
    spans.sort()
    end = written_end = 0
    for low, high, written in spans:
        if low < (end if written else written_end):
            return _exact_overlaps(placed)
        if high > end:
            end = high
        if written:
            written_end = high
    return overlaps


def _exact_overlaps(placed: Sequence[PlacedEntry]) -> list[Overlap]:
    operands = []
    for number, (entry, footprint, places) in enumerate(placed):
        for index, low, high, written in footprint.bounds:
            position = index - len(entry.inputs) if written else index
            at, layout = places[index], footprint.layouts[index]
            operands.append(Operand(at + low, at + high, at, layout, number, position, written))

    def used_region(x: Operand) -> Operand:
        """The part of an operand that is read or written, which is less than all with `valid`."""
        entry, footprint, _ = placed[x.entry]
        op, count = entry.op, len(entry.inputs)
        if op.valid is None:
            return x
        regions = used_regions(op, footprint.layouts, count)
        return x._replace(layout=regions[count + x.position if x.written else x.position])

    def name(out: Operand) -> str:
        entry, _, _ = placed[out.entry]
        return entry.name_output(out.position)

    overlaps = [APART] * len(placed)
    for out, other in suspect_pairs(operands):
        if other.written:
            if share_a_byte(out, other):
                raise ValueError(
                    f"{name(other)} shares memory with {name(out)} (addresses {other.address:#x} "
                    f"and {out.address:#x}); give each output memory of its own"
                )
        elif not (known := overlaps[other.entry]).read_first:
            out, source = used_region(out), used_region(other)
            if out.entry == source.entry and _are_same_cells(out, source):
                pair = SameCells(out.position, source.position)
                overlaps[out.entry] = Overlap(in_place=(*known.in_place, pair))
            elif share_a_byte(out, source):
                overlaps[source.entry] = READ_FIRST
    return overlaps


def _are_same_cells(a: Operand, b: Operand) -> bool:
    return a.address == b.address and a.layout.merge_axes() == b.layout.merge_axes()
