"""Finding out whether outputs overlap inputs or each other.

This works on addresses alone and reads no memory, so it serves device memory too.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._common.layouts import ADDRESS_SPACE, FIRST_ADDRESS, Layout, byte_bounds, opaque_dtype
from .ops import Entry, Op, used_regions

# --- The exact test of whether strided views share a byte -----------------------------------------

# Exact overlap is NP-complete. Past this much work on one pair of views, assume that they overlap.
_MAX_WORK = 100_000
# With at most this many outputs, `suspect_pairs` does not try to split the operands into clusters.
_FEW = 8


class Operand(NamedTuple):
    """An array's place in memory, and its place in a batch."""

    low: int  # The address of its lowest byte.
    high: int  # The address just past its highest byte.
    address: int
    layout: Layout
    entry: int = 0
    position: int = 0  # Its index among the entry's inputs, or among its outputs.
    written: bool = False

    @classmethod
    def at(cls, address: int, layout: Layout) -> "Operand":
        low, high = byte_bounds(*layout)
        return cls(address + low, address + high, address, layout)


def share_a_byte(a: Operand, b: Operand) -> bool:
    """Whether two operands share a byte. `np.shares_memory` is exact, and reads no memory."""
    left, right = (
        np.ndarray(shape, opaque_dtype(itemsize), ADDRESS_SPACE, address - FIRST_ADDRESS, strides)
        for address, (shape, strides, itemsize) in ((a.address, a.layout), (b.address, b.layout))
    )
    try:
        return np.shares_memory(left, right, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(layout: Layout) -> bool:
    axes = sorted([(abs(stride), n) for stride, n in zip(layout.strides, layout.shape) if n > 1])
    covered = layout.itemsize
    for count, (stride, length) in enumerate(axes):
        # If two cells collide, take the outermost axis on which their indices differ. Both can be
        # shifted so that one has index 0 there. So compare index 0 of each axis with the rest.
        if stride < covered:
            strides, shape = zip(*axes[: count + 1])
            first = Layout((*shape[:-1], 1), strides, layout.itemsize)
            rest = first._replace(shape=(*shape[:-1], length - 1))
            start = FIRST_ADDRESS
            if share_a_byte(Operand.at(start, first), Operand.at(start + stride, rest)):
                return True
        covered += (length - 1) * stride
    return False


def suspect_pairs(group: list[Operand]) -> Iterator[tuple[Operand, Operand]]:
    """Yield pairs of an output and another operand. They include every pair that shares a byte.

    Sorting by address separates most operands. Column blocks of one matrix have bounds that
    overlap, but they are separated by their addresses modulo the row pitch. So a batch of n
    operands takes about n log n steps.
    """
    if len([x for x in group if x.written]) > _FEW:
        for interval_of in _interval_rules(group):
            clusters = _clusters(group, interval_of)
            if len(clusters) > 1:
                for cluster in clusters:
                    yield from suspect_pairs(cluster)
                return
    outputs: list[Operand] = []
    inputs: list[Operand] = []
    for x in sorted(group):
        outputs = [out for out in outputs if out.high > x.low]
        for out in outputs:
            yield out, x
        if x.written:
            inputs = [source for source in inputs if source.high > x.low]
            for source in inputs:
                yield x, source
        (outputs if x.written else inputs).append(x)


_IntervalRule = Callable[[Operand], tuple[int, int]]


def _interval_rules(group: list[Operand]) -> Iterator[_IntervalRule]:
    """Yield functions from an operand to an interval. Disjoint intervals imply disjoint bytes."""
    yield lambda x: (x.low, x.high)
    origin = min(x.low for x in group)
    pitches = Counter(
        abs(stride)
        for x in group
        for length, stride in zip(x.layout.shape, x.layout.strides)
        if length > 1 and stride
    )
    for pitch, _ in pitches.most_common(4):
        yield partial(_interval_within_pitch, origin, pitch)


def _interval_within_pitch(origin: int, pitch: int, x: Operand) -> tuple[int, int]:
    strides = tuple(stride if stride % pitch else 0 for stride in x.layout.strides)
    low, high = byte_bounds(x.layout.shape, strides, x.layout.itemsize)
    start = (x.address + low - origin) % pitch
    return (start, start + high - low) if start + high - low <= pitch else (0, pitch)


def _clusters(group: list[Operand], interval_of: _IntervalRule) -> list[list[Operand]]:
    clusters: list[list[Operand]] = []
    end = -1
    for (low, high), x in sorted(zip(map(interval_of, group), group)):
        if low >= end:
            clusters.append([])
        clusters[-1].append(x)
        end = max(end, high)
    return clusters


# --- The overlaps of a batch ----------------------------------------------------------------------


class SameCells(NamedTuple):
    """An output and an input that are exactly the same memory, as with `out=x`."""

    output: int
    input: int


class Overlap(NamedTuple):
    """How the inputs of one entry overlap the outputs of its batch."""

    read_first: bool = False  # Whether all of its inputs must be read before anything is written.
    in_place: tuple[SameCells, ...] = ()


APART, READ_FIRST = Overlap(), Overlap(read_first=True)


def wholly_in_place(count: int) -> Overlap:
    """The overlap of a call with `count` outputs, where output `k` is exactly input `k`."""
    return Overlap(in_place=tuple([SameCells(index, index) for index in range(count)]))


# (operand, low, high, is_written), where `low` and `high` are from `byte_bounds`. It is a plain
# tuple, because Python unpacks those several times faster than named ones.
Bounds = tuple[int, int, int, bool]


@dataclass(frozen=True, slots=True)
class Footprint:
    """The part of an entry's overlap test that depends only on layouts, and so can be cached."""

    layouts: Sequence[Layout]
    bounds: list[Bounds]  # Empty operands are left out.
    broadcast_output: int | None  # The number of an output that overlaps itself, if any.
    # The overlap if each output turns out to have its input's address. It is None if their layouts
    # differ.
    in_place: Overlap | None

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
        """Crop an operand to the part that is read or written, if the call has `valid`."""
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
