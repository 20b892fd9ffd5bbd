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


class Cycles(NamedTuple):
    columns: int

    def counted(self, move: Move) -> int:
        return self.columns

    def jobs(self, site: Site, files: tuple[str, ...]) -> Iterator[Job]:
        move, threads = site.move, site.tuning.cycle_threads
        *batch, rounds = move.shape
        counts = move.ways, rounds * len(move.woven)
        by, times = counts if move.weaving else reversed(counts)
        views, rank = (move.woven * 2)[:2], len(batch)
        strides = [n for ref in views for n in (ref.step, *ref.strides[:-1])]
        divisors = [n for each in (move.unit // 16, *batch, by) for n in divisor(each)]
        head = 0, 0, 0, self.columns, *strides, *divisors, times, move.ways * rounds
        job = struct.Struct(f"2q 2I {2 + 2 * rank}q {8 + 3 * rank}I {3 * _SEGMENTS}H 0q")
        function = f"follow_cycles<{threads}, {site.tuning.cycle_items}>"
        kernel = Kernel(
            f"cycles_rank{rank}", files, function, f"CycleJob<{rank}>", job.size, threads
        )
        blocks = -(-self.columns * _SEGMENTS // threads)
        for segments in _segments(by, times):
            padding = [0] * (3 * _SEGMENTS - len(segments))
            yield Job(kernel, views, blocks, job.pack(*head, *segments, *padding))


@functools.lru_cache(64)
def _segments(by: int, times: int) -> list[list[int]]:
    """For each job, the (first, count, next) of its segments, end to end."""
    cycles, seen = [], set()
    for position in range(by * times):
        cycle = []
        while position not in seen:
            seen.add(position)
            cycle.append(position)
            position = position % by * times + position // by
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
    move = site.move
    if not move.line or site.word < 16 or move.unit < 128:
        return None
    # Each result must lie on its own source, not on the other one.
    exact = all(part.operand == plane.operand for part, plane in zip(move.woven, move.planes))
    positions = move.shape[-1] * move.ways * len(move.woven)
    fits = exact and site.tuning.cycle_line < positions < 1 << 16 and 1 < move.ways < positions
    return Cycles(prod(move.shape[:-1]) * move.unit // 16) if fits else None


CYCLES = Family(("cycles.cu",), _fit, in_place=True)
