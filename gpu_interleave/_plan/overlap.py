"""Which operands share bytes. Works on addresses alone, so it serves device memory too."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .lowering import Layout, regions
from .memory import opaque, view
from .moves import extent
from .ops import Op, Shape
from .plans import CACHED_PLANS, Homes, PlainLayout

# Exact overlap is NP-complete. Past this much work on one pair of views, assume that they overlap.
_MAX_WORK = 100_000
# Groups up to this size are compared pair by pair without first being sorted apart.
_FEW = 8


class _Operand(NamedTuple):
    low: int
    high: int
    address: int
    shape: Shape
    strides: Shape
    itemsize: int
    call: int
    position: int  # among the call's inputs, or among its outputs
    written: bool


def find_homes(
    op: Op, inputs: int, layouts: Sequence[Sequence[PlainLayout]], addresses: Sequence[list[int]]
) -> list[Homes]:
    """Say for each call of a batch how outputs overlap its inputs; refuse overlapping outputs."""
    if plain := _plain(inputs, layouts, addresses):
        return plain
    homes: list[Homes] = [None] * len(layouts)

    def name(out: _Operand) -> str:
        return op.output_name(out.position) + (f" of pair {out.call}" if len(layouts) > 1 else "")

    operands = [
        _operand(address, layout, call, index, inputs)
        for call, (own, places) in enumerate(zip(layouts, addresses))
        for index, (layout, address) in enumerate(zip(own, places))
        if _filled(layout)
    ]
    outputs = [operand for operand in operands if operand.written]
    for out in outputs:
        if _extents(0, (out.shape, out.strides, out.itemsize)) is None:
            raise ValueError(
                f"{name(out)} is broadcast or overlaps itself (shape {out.shape}, byte strides "
                f"{out.strides}); pass an array whose elements each have their own memory"
            )

    def used(operand: _Operand) -> _Operand:
        """With `valid`, only the region is read or written."""
        if op.valid is None:
            return operand
        index = operand.position + inputs * operand.written
        region = regions(op, [Layout(*layout) for layout in layouts[operand.call]], inputs)[index]
        return _operand(operand.address, region, operand.call, index, inputs)

    for out, other in _neighbours(operands):
        if other.written:
            if _share(out, other):
                raise ValueError(
                    f"{name(other)} shares memory with {name(out)} (addresses {other.address:#x} "
                    f"and {out.address:#x}); give each output memory of its own"
                )
            continue
        known = homes[other.call]
        if known == ():
            continue
        out, other = used(out), used(other)
        if out.call == other.call and _same(out, other):
            lying = list(known or [-1] * (len(layouts[out.call]) - inputs))
            lying[out.position] = other.position
            homes[out.call] = tuple(lying)
        elif _share(out, other):
            homes[other.call] = ()
    return homes


def _plain(
    inputs: int, layouts: Sequence[Sequence[PlainLayout]], addresses: Sequence[list[int]]
) -> list[Homes] | None:
    """The usual cases, found quickly: each call is wholly in place, or its outputs meet nothing."""
    ranges = []
    homes: list[Homes] = []
    for own, places in zip(layouts, addresses):
        extents = _extents(inputs, *own)
        if extents is None:
            return None
        exact = places[:inputs] == places[inputs:] and own[:inputs] == own[inputs:]
        homes.append(tuple(range(inputs)) if exact else None)
        for index in range(inputs if exact else 0, len(places)):
            low, high = extents[index]
            ranges.append((places[index] + low, places[index] + high, index >= inputs))
    ranges.sort()
    end = written_end = 0
    for low, high, written in ranges:
        if low < (end if written else written_end):
            return None
        if high > end:
            end = high
        if written:
            written_end = high
    return homes


@functools.lru_cache(CACHED_PLANS)
def _extents(inputs: int, *layouts: PlainLayout) -> list[tuple[int, int]] | None:
    """None if an operand is empty, or an output overlaps itself."""
    if not all(map(_filled, layouts)):
        return None
    if any(_overlaps_itself(_operand(1, x, 0, 0, 0)) for x in layouts[inputs:]):
        return None
    return [extent(*x) for x in layouts]


def _filled(layout: PlainLayout) -> bool:
    return layout[2] > 0 and 0 not in layout[0]


def _operand(address: int, layout: PlainLayout, call: int, index: int, inputs: int) -> _Operand:
    low, high = extent(*layout)
    written = index >= inputs
    position = index - inputs * written
    return _Operand(address + low, address + high, address, *layout, call, position, written)


def _same(a: _Operand, b: _Operand) -> bool:
    return (a.address, a.shape) == (b.address, b.shape) and all(
        n == 1 or left == right for n, left, right in zip(a.shape, a.strides, b.strides)
    )


def _share(a: _Operand, b: _Operand) -> bool:
    left, right = (view(x.address, x.shape, x.strides, opaque(x.itemsize)) for x in (a, b))
    try:
        return np.shares_memory(left, right, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(x: _Operand) -> bool:
    axes = sorted([(abs(stride), n) for stride, n in zip(x.strides, x.shape) if n > 1])
    reach = x.itemsize
    for count, (stride, length) in enumerate(axes):
        # Two cells that collide differ last on some axis: shift them so that one is at 0 there.
        if stride < reach:
            strides, shape = zip(*axes[: count + 1])
            first = x._replace(shape=(*shape[:-1], 1), strides=strides)
            rest = first._replace(address=x.address + stride, shape=(*shape[:-1], length - 1))
            if _share(first, rest):
                return True
        reach += (length - 1) * stride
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
