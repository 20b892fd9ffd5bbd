"""Which operands share bytes. Works on addresses alone, so it serves device memory too."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._types import Layout, Shape
from .._views import EVERYTHING, opaque
from .lowering import regions
from .moves import extent
from .ops import Entry, name_output
from .plans import CACHED_PLANS, Overlap

# Exact overlap is NP-complete. Past this much work on one pair of views, assume that they overlap.
_MAX_WORK = 100_000
# Groups up to this size are compared pair by pair without first being sorted apart.
_FEW = 8
_APART = Overlap()


class _Operand(NamedTuple):
    low: int
    high: int
    address: int
    shape: Shape
    strides: Shape
    itemsize: int
    entry: int
    position: int  # among the entry's inputs, or among its outputs
    written: bool


class Reach(NamedTuple):
    extents: list[tuple[int, int, int, bool]]  # (index, low, high, written) of each operand
    in_place: Overlap | None  # if the layouts allow it


class Pair(NamedTuple):
    """An output, and an operand before it. Distances are between their addresses."""

    later: int
    earlier: int
    low: int  # their spans cross at distances strictly between these two
    high: int
    safe: int  # one at which they are known to share no byte


def find_overlaps(
    entries: Sequence[Entry], layouts: Sequence[Sequence[Layout]], addresses: Sequence[list[int]]
) -> list[Overlap]:
    """The overlap of each entry in a batch. Refuses outputs that overlap each other."""
    counts = [len(entry.inputs) for entry in entries]
    if usual := plain([reach(count, *own) for count, own in zip(counts, layouts)], addresses):
        return usual
    found = [_APART] * len(layouts)

    def name(out: _Operand) -> str:
        return name_output(entries, out.entry, out.position)

    operands = [
        _operand(address, layout, entry, index, counts[entry])
        for entry, (own, places) in enumerate(zip(layouts, addresses))
        for index, (layout, address) in enumerate(zip(own, places))
        if _filled(layout)
    ]
    for out in operands:
        if out.written and reach(0, (out.shape, out.strides, out.itemsize)) is None:
            raise ValueError(
                f"{name(out)} is broadcast or overlaps itself (shape {out.shape}, byte strides "
                f"{out.strides}); pass an array whose elements each have their own memory"
            )

    def used(x: _Operand) -> _Operand:
        """With `valid`, only the region is read or written."""
        op, inputs = entries[x.entry].op, counts[x.entry]
        if op.valid is None:
            return x
        index = x.position + inputs * x.written
        region = regions(op, layouts[x.entry], inputs)[index]
        return _operand(x.address, region, x.entry, index, inputs)

    for out, other in _neighbours(operands):
        if other.written:
            if _share(out, other):
                raise ValueError(
                    f"{name(other)} shares memory with {name(out)} (addresses {other.address:#x} "
                    f"and {out.address:#x}); give each output memory of its own"
                )
        elif not (known := found[other.entry]).tangled:
            out, other = used(out), used(other)
            if out.entry == other.entry and _same(out, other):
                found[out.entry] = Overlap(under=(*known.under, (out.position, other.position)))
            elif _share(out, other):
                found[other.entry] = Overlap(tangled=True)
    return found


def plain(reaches: Sequence[Reach | None], addresses: Sequence[list[int]]) -> list[Overlap] | None:
    """The usual cases, found quickly: an entry is wholly in place, or its outputs meet nothing."""
    ranges, found = [], []
    for known, places in zip(reaches, addresses):
        if known is None:
            return None
        extents, in_place = known
        inputs = len(places) // 2
        if in_place and places[:inputs] == places[inputs:]:
            extents = extents[inputs:]
            found.append(in_place)
        else:
            found.append(_APART)
        for index, low, high, written in extents:
            ranges.append((places[index] + low, places[index] + high, written))
    ranges.sort()
    end = written_end = 0
    for low, high, written in ranges:
        if low < (end if written else written_end):
            return None
        if high > end:
            end = high
        if written:
            written_end = high
    return found


@functools.lru_cache(CACHED_PLANS)
def reach(inputs: int, *layouts: Layout) -> Reach | None:
    """None if an operand is empty, or an output overlaps itself."""
    if not all(map(_filled, layouts)):
        return None
    if any(_overlaps_itself(_operand(1, x, 0, 0, 0)) for x in layouts[inputs:]):
        return None
    extents = [(index, *extent(*x), index >= inputs) for index, x in enumerate(layouts)]
    alike = layouts[:inputs] == layouts[inputs:]
    return Reach(extents, Overlap(under=tuple(enumerate(range(inputs)))) if alike else None)


def pairs(inputs: int, layouts: Sequence[Layout], addresses: Sequence[int]) -> list[Pair] | None:
    """For a few filled operands; or None, if an output shares a byte with another operand."""
    found = []
    for k, j, low, high, _ in _spans(inputs, *layouts):
        distance = addresses[k] - addresses[j]
        if not low < distance < high:
            distance = low
        elif _share_at(layouts[k], layouts[j], distance):
            return None
        found.append(Pair(k, j, low, high, distance))
    return found


@functools.lru_cache(CACHED_PLANS)
def _spans(inputs: int, *layouts: Layout) -> list[Pair]:
    ends = [extent(*layout) for layout in layouts]
    return [
        Pair(k, j, ends[j][0] - ends[k][1], ends[j][1] - ends[k][0], 0)
        for k in range(inputs, len(layouts))
        for j in range(k)
    ]


@functools.lru_cache(CACHED_PLANS)
def _share_at(a: Layout, b: Layout, distance: int) -> bool:
    middle = len(EVERYTHING) // 2
    return _share(_operand(middle + distance, a, 0, 0, 0), _operand(middle, b, 0, 0, 0))


def _filled(layout: Layout) -> bool:
    return layout[2] > 0 and 0 not in layout[0]


def _operand(address: int, layout: Layout, entry: int, index: int, inputs: int) -> _Operand:
    low, high = extent(*layout)
    written = index >= inputs
    position = index - inputs * written
    return _Operand(address + low, address + high, address, *layout, entry, position, written)


def _same(a: _Operand, b: _Operand) -> bool:
    return (a.address, a.shape) == (b.address, b.shape) and all(
        n == 1 or left == right for n, left, right in zip(a.shape, a.strides, b.strides)
    )


def _share(a: _Operand, b: _Operand) -> bool:
    left, right = (
        np.ndarray(x.shape, opaque(x.itemsize), EVERYTHING, x.address - 1, x.strides)
        for x in (a, b)
    )
    try:
        return np.shares_memory(left, right, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(x: _Operand) -> bool:
    axes = sorted([(abs(stride), n) for stride, n in zip(x.strides, x.shape) if n > 1])
    covered = x.itemsize
    for count, (stride, length) in enumerate(axes):
        # Two cells that collide differ last on some axis: shift them so that one is at 0 there.
        if stride < covered:
            strides, shape = zip(*axes[: count + 1])
            first = x._replace(shape=(*shape[:-1], 1), strides=strides)
            rest = first._replace(address=x.address + stride, shape=(*shape[:-1], length - 1))
            if _share(first, rest):
                return True
        covered += (length - 1) * stride
    return False


def _neighbours(group: list[_Operand]) -> Iterator[tuple[_Operand, _Operand]]:
    """Yield (an output, another operand) for at least every such pair that shares a byte.

    Sorting by address separates most operands. Windows into one buffer lie across each other's
    ranges, but come apart by their addresses modulo its pitch. So a batch costs about n log n.
    """
    if len(group) > _FEW:
        if not any(x.written for x in group):
            return
        for measure in _measures(group):
            clusters = _clusters(group, measure)
            if len(clusters) > 1:
                for cluster in clusters:
                    yield from _neighbours(cluster)
                return
    outputs: list[_Operand] = []
    inputs: list[_Operand] = []
    for x in sorted(group):
        outputs = [out for out in outputs if out.high > x.low]
        yield from ((out, x) for out in outputs)
        if x.written:
            inputs = [source for source in inputs if source.high > x.low]
            yield from ((x, source) for source in inputs)
        (outputs if x.written else inputs).append(x)


_Measure = Callable[[_Operand], tuple[int, int]]


def _measures(group: list[_Operand]) -> Iterator[_Measure]:
    """Ways to give each operand an interval, such that disjoint intervals mean disjoint bytes."""
    yield lambda x: (x.low, x.high)
    origin = min(x.low for x in group)
    pitches = Counter(abs(s) for x in group for s, n in zip(x.strides, x.shape) if n > 1 and s)
    for pitch, _ in pitches.most_common(4):

        def within_pitch(x: _Operand, pitch: int = pitch) -> tuple[int, int]:
            strides = tuple(stride if stride % pitch else 0 for stride in x.strides)
            low, high = extent(x.shape, strides, x.itemsize)
            start = (x.address + low - origin) % pitch
            return (start, start + high - low) if start + high - low <= pitch else (0, pitch)

        yield within_pitch


def _clusters(group: list[_Operand], measure: _Measure) -> list[list[_Operand]]:
    clusters: list[list[_Operand]] = []
    end = -1
    for (low, high), x in sorted(zip(map(measure, group), group)):
        if low >= end:
            clusters.append([])
        clusters[-1].append(x)
        end = max(end, high)
    return clusters
