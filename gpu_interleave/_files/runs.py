"""The bytes of strided views of a file, as *runs* that each take one read or write."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from .._types import Shape


class Axis(NamedTuple):
    stride: int
    length: int


class Runs(NamedTuple):
    """Equal ranges of a file. In memory they lie end to end."""

    start: int
    size: int  # of each
    outer: tuple[Axis, ...] = ()  # from run to run, innermost first

    @classmethod
    def of_units(cls, start: int, unit: int, shape: Shape, strides: Shape) -> "Runs":
        """A run for each unit of a view. `find_regions` makes them longer."""
        axes = [Axis(stride, n) for stride, n in zip(strides, shape) if stride and n > 1]
        return cls(start, unit, tuple(sorted(axes)))

    @property
    def nbytes(self) -> int:
        return self.size * prod([axis.length for axis in self.outer])

    def in_memory(self, strides: Shape) -> Shape:
        """What a view's strides in the file become, once the runs lie end to end."""
        packed, covered = {}, self.size
        for stride, length in self.outer:
            packed[stride], covered = covered, covered * length
        return tuple([packed.get(stride, stride) for stride in strides])

    def places(self, memory: memoryview) -> Iterator[tuple[int, memoryview]]:
        """Yield each run's start in the file, and its share of `memory`."""
        starts = [self.start]
        for stride, length in self.outer:
            starts = np.add.outer(np.arange(length) * stride, starts).ravel().tolist()
        for index, start in enumerate(starts):
            yield start, memory[index * self.size : (index + 1) * self.size]


@dataclass
class Region:
    """The runs that hold some views of one file."""

    runs: Runs
    views: list[int]  # their numbers
    used_bytes: int  # by those views. The rest are gaps

    @property
    def has_gaps(self) -> bool:
        return self.used_bytes < self.runs.nbytes


def find_regions(views: Sequence[Runs], most_gap: int) -> list[Region]:
    """Cover the views with few, long runs, which take in gaps of up to so many bytes.

    Views that lie among each other share a region, or the file would be read once for each. For
    two of them, `a` and `b`, with no gap allowed:

        a b a b . . . . a b a b . . . .
        --- ---         --- ---             neighbours join
        -------         -------             the runs take in their innermost axis
    """
    regions = [Region(runs, [number], runs.nbytes) for number, runs in enumerate(views)]
    has_grown = True
    while has_grown:
        regions, has_grown = _join_neighbours(regions, most_gap), False
        for region in regions:
            start, size, outer = region.runs
            if outer and outer[0].stride - size <= most_gap:
                size += outer[0].stride * (outer[0].length - 1)
                region.runs, has_grown = Runs(start, size, outer[1:]), True
    return regions


def _join_neighbours(regions: Iterable[Region], most_gap: int) -> list[Region]:
    joined: list[Region] = []
    for region in sorted(regions, key=lambda x: (x.runs.outer, x.runs.start)):
        start, size, outer = region.runs
        last = joined[-1] if joined and joined[-1].runs.outer == outer else None
        if last and start - (last.runs.start + last.runs.size) <= most_gap:
            last.runs = last.runs._replace(size=max(last.runs.size, start + size - last.runs.start))
            last.views += region.views
            last.used_bytes += region.used_bytes
        else:
            joined.append(region)
    return joined
