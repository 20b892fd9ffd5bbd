"""The host side of cycles.cu, which reorders long lines of wide units in place."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from .._common import cache
from .._common.layouts import ceil_div
from .._moves.moves import Move
from .._moves.staging import cycles
from . import structs
from .kernels import VECTOR_BYTES, Family, Job, Kernel, PlacedMove
from .structs import CYCLE_SEGMENTS, Segment, divisor

_LEAST_UNIT_BYTES = 128
_MOST_LINE_UNITS = (1 << 16) - 1  # A segment's fields have 16 bits.
_LEAST_SEGMENT_UNITS = 16
# A move below the first limit prefers the tile kernel, which takes one job however many cycles
# there are. By working in narrow strips, a tile can always hold a line as long as the second limit.
_LARGE_BYTES, _TILE_LINE_UNITS = 1 << 19, 1024


class _LinePermutation(NamedTuple):
    """A line's permutation. Place `p` takes the unit from `source(p)`, as in the kernel."""

    modulus: int
    remainder_factor: int
    quotient_factor: int = 1
    addend: int = 0

    def source(self, place: int) -> int:
        quotient, remainder = divmod(place, self.modulus)
        return remainder * self.remainder_factor + quotient * self.quotient_factor + self.addend


class _CyclesChoice(NamedTuple):
    columns: int  # The number of 16-byte columns in all lines together.
    permutation: _LinePermutation

    def highest_count(self, move: Move) -> int:
        return self.columns

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        move, threads, permutation = placed.move, placed.tuning.cycle_threads, self.permutation
        *batch, rounds = move.shape
        views, rank = (move.woven[0], move.woven[-1]), len(batch)
        struct, strides = structs.cycle_job(rank), structs.strides(rank)
        function = f"follow_cycles<{threads}, {placed.tuning.cycle_items}>"
        kernel = Kernel(f"cycles_rank{rank}", files, function, struct, threads)
        for segments in _segments_by_job(permutation):
            job = struct(
                items=self.columns,
                strides=tuple([strides(step=x.step, stride=x.strides[:-1]) for x in views]),
                inner_items=divisor(move.unit // VECTOR_BYTES),
                axis_length=tuple(map(divisor, batch)),
                modulus=divisor(permutation.modulus),
                remainder_factor=permutation.remainder_factor,
                quotient_factor=permutation.quotient_factor,
                addend=permutation.addend,
                first_view_length=move.ways * rounds,
                segment=tuple(segments),
            )
            yield Job(kernel, views, ceil_div(self.columns * CYCLE_SEGMENTS, threads), bytes(job))


@cache.cached(lambda jobs: 500 + 200 * sum(map(len, jobs)))
def _segments_by_job(permutation: _LinePermutation) -> list[list[Any]]:
    """Cut the cycles into segments of similar length, and group the segments into jobs.

    All segments of one cycle must be in the same job, because they share a barrier.
    """
    places = range(permutation.modulus * abs(permutation.remainder_factor))
    longest_first = sorted(cycles([*map(permutation.source, places)]), key=len, reverse=True)
    size = max(_LEAST_SEGMENT_UNITS, ceil_div(len(longest_first[0]), CYCLE_SEGMENTS))
    jobs: list[list[Any]] = [[]]
    for cycle in longest_first:
        segments = []
        for start in range(0, len(cycle), size):
            length = min(size, len(cycle) - start)
            following = cycle[(start + length) % len(cycle)]
            segments.append(Segment(first=cycle[start], length=length, next=following))
        if len(jobs[-1]) + len(segments) > CYCLE_SEGMENTS:
            jobs.append([])
        jobs[-1] += segments
    return jobs


def _fit(placed: PlacedMove) -> _CyclesChoice | None:
    move, ways = placed.move, placed.move.ways
    if not move.in_place or placed.word_bytes < VECTOR_BYTES or move.unit < _LEAST_UNIT_BYTES:
        return None
    rounds = move.shape[-1] * move.parts
    shortest = placed.tuning.cycle_line if move.nbytes >= _LARGE_BYTES else _TILE_LINE_UNITS
    if min(ways, rounds) < 2 or not shortest < ways * rounds <= _MOST_LINE_UNITS:
        return None
    # The planes must lie end to end in the woven views, forwards or backwards.
    planes = [(view.operand, view.offset, view.strides[-1]) for view in move.planes]
    in_woven = (
        move.woven if move.parts > 1 else [move.woven[0].advance(k * rounds) for k in range(ways)]
    )
    end_to_end = [(view.operand, view.offset, view.step) for view in in_woven]
    if planes == end_to_end:
        permutation = (
            _LinePermutation(ways, rounds) if move.weaving else _LinePermutation(rounds, ways)
        )
    elif planes != end_to_end[::-1]:
        return None
    elif move.weaving:
        permutation = _LinePermutation(ways, -rounds, addend=(ways - 1) * rounds)
    else:
        permutation = _LinePermutation(rounds, ways, quotient_factor=-1, addend=ways - 1)
    return _CyclesChoice(prod(move.shape[:-1]) * move.unit // VECTOR_BYTES, permutation)


CYCLES = Family(("cycles.cu",), _fit, in_place=True)
