"""Which views share bytes. It works on addresses alone, so it serves device memory too."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._addresses import ADDRESS_SPACE, FIRST_ADDRESS, opaque_dtype
from .._layouts import Layout, byte_bounds

# Exact overlap is NP-complete. Past this much work on one pair of views, assume that they overlap.
_MAX_WORK = 100_000
# So few outputs are compared with all that they lie across, without first being sorted apart.
_FEW = 8


class Operand(NamedTuple):
    low: int  # the address of its first byte
    high: int  # and of the one past its last
    address: int
    layout: Layout
    entry: int = 0
    position: int = 0  # among the entry's inputs, or among its outputs
    written: bool = False

    @classmethod
    def at(cls, address: int, layout: Layout) -> "Operand":
        low, high = byte_bounds(*layout)
        return cls(address + low, address + high, address, layout)


def share_a_byte(a: Operand, b: Operand) -> bool:
    """Whether two operands share a byte. `np.shares_memory` is exact, and reads no view."""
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
        # Two cells that collide differ last on some axis: shift them so that one is at 0 there.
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
    """Yield (an output, another operand) for at least every such pair that shares a byte.

    Sorting by address separates most operands. Windows into one buffer lie across each other's
    bounds, but come apart by their addresses modulo its pitch. So a batch costs about n log n.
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
    """Ways to give each operand an interval, such that disjoint intervals mean disjoint bytes."""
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
