"""The cycles family: long lines of wide units, in place; and its `CycleJob` as bytes."""

import functools
import struct
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from .._plan.moves import Move
from .family import Family, Site
from .kernels import Job, Kernel, divisor

_SEGMENTS = 32
_LARGE_BYTES = 1 << 19
_TILE_LINE = 1024  # units that a tile surely holds, in narrow strips


class Cycles(NamedTuple):
    columns: int
    formula: tuple[int, int, int, int]  # by, times, sign, add

    def counted(self, move: Move) -> int:
        return self.columns

    def jobs(self, site: Site, files: tuple[str, ...]) -> Iterator[Job]:
        move, threads = site.move, site.tuning.cycle_threads
        *batch, rounds = move.shape
        by, *terms = self.formula
        views, rank = (move.woven * 2)[:2], len(batch)
        strides = [n for ref in views for n in (ref.step, *ref.strides[:-1])]
        divisors = [n for each in (move.unit // 16, *batch, by) for n in divisor(each)]
        head = 0, 0, 0, self.columns, *strides, *divisors, *terms, move.ways * rounds
        job = struct.Struct(f"2q 2I {2 + 2 * rank}q {6 + 3 * rank}I 3i I {3 * _SEGMENTS}H 0q")
        function = f"follow_cycles<{threads}, {site.tuning.cycle_items}>"
        kernel = Kernel(
            f"cycles_rank{rank}", files, function, f"CycleJob<{rank}>", job.size, threads
        )
        blocks = -(-self.columns * _SEGMENTS // threads)
        for segments in _segments(*self.formula):
            padding = [0] * (3 * _SEGMENTS - len(segments))
            yield Job(kernel, views, blocks, job.pack(*head, *segments, *padding))


@functools.lru_cache(64)
def _segments(by: int, times: int, sign: int, add: int) -> list[list[int]]:
    """For each job, the (first, count, next) of its segments, end to end."""
    cycles, seen = [], set()
    for position in range(by * abs(times)):
        cycle = []
        while position not in seen:
            seen.add(position)
            cycle.append(position)
            position = position % by * times + position // by * sign + add
        if len(cycle) > 1:
            cycles.append(cycle)
    cycles.sort(key=len, reverse=True)
    jobs: list[list[int]] = []
    for cycle in cycles:
        size = max(16, -(-len(cycles[0]) // _SEGMENTS))
        own = []
        for at in range(0, len(cycle), size):
            count = min(size, len(cycle) - at)
            own += [cycle[at], count, cycle[(at + count) % len(cycle)]]
        if not jobs or len(jobs[-1]) + len(own) > 3 * _SEGMENTS:
            jobs.append([])
        jobs[-1] += own
    return jobs


def _fit(site: Site) -> Cycles | None:
    move, ways = site.move, site.move.ways
    if not move.line or site.word < 16 or move.unit < 128:
        return None
    rounds, woven = move.shape[-1] * len(move.woven), move.woven[0]
    # A small move takes a tile, which is one job however many cycles there are.
    shortest = site.tuning.cycle_line if move.nbytes >= _LARGE_BYTES else _TILE_LINE
    if min(ways, rounds) < 2 or not shortest < ways * rounds < 1 << 16:
        return None
    places = [(ref.operand, ref.offset, ref.strides[-1]) for ref in move.planes]
    # Where the planes would start if they lay end to end in the woven views.
    ends = [(ref.operand, ref.offset, ref.step) for ref in move.woven]
    if len(ends) == 1:
        ends = [
            (woven.operand, woven.offset + k * rounds * woven.step, woven.step) for k in range(ways)
        ]
    if places == ends:
        formula = (ways, rounds, 1, 0) if move.weaving else (rounds, ways, 1, 0)
    elif places == ends[::-1]:
        last = ways - 1
        formula = (ways, -rounds, 1, last * rounds) if move.weaving else (rounds, ways, -1, last)
    else:
        return None
    return Cycles(prod(move.shape[:-1]) * move.unit // 16, formula)


CYCLES = Family(("cycles.cu",), _fit, in_place=True)
