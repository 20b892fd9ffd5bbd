"""The cycles family: long lines of wide units, in place."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from .. import _cache
from .._integers import ceil_div
from .._plan.moves import Move
from .._plan.permutations import cycles
from . import structs
from .family import VECTOR_BYTES, Family, PlacedMove
from .kernels import Job, Kernel
from .structs import CYCLE_SEGMENTS, Segment, divisor

_LEAST_UNIT_BYTES = 128
_MOST_LINE_UNITS = (1 << 16) - 1  # a segment's fields have 16 bits
_LEAST_SEGMENT_UNITS = 16
# A smaller move takes a tile if that can hold its line, since a tile is one job however many
# cycles there are. It surely holds so many units, in narrow strips.
_LARGE_BYTES, _TILE_LINE_UNITS = 1 << 19, 1024


class _Transposition(NamedTuple):
    """Place p takes the unit at `source(p)`, which the kernel works out in the same way."""

    modulus: int
    remainder_factor: int
    quotient_factor: int = 1
    addend: int = 0

    def source(self, place: int) -> int:
        quotient, remainder = divmod(place, self.modulus)
        return remainder * self.remainder_factor + quotient * self.quotient_factor + self.addend


class Cycles(NamedTuple):
    columns: int  # of one vector each, in all lines
    transposition: _Transposition

    def highest_count(self, move: Move) -> int:
        return self.columns

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        move, threads, formula = placed.move, placed.tuning.cycle_threads, self.transposition
        *batch, rounds = move.shape
        views, rank = (move.woven[0], move.woven[-1]), len(batch)
        struct, strides = structs.cycle_job(rank), structs.strides(rank)
        function = f"follow_cycles<{threads}, {placed.tuning.cycle_items}>"
        kernel = Kernel(f"cycles_rank{rank}", files, function, struct, threads)
        for segments in _segments_by_job(formula):
            job = struct(
                items=self.columns,
                strides=tuple([strides(step=x.step, stride=x.strides[:-1]) for x in views]),
                inner_items=divisor(move.unit // VECTOR_BYTES),
                axis_length=tuple(map(divisor, batch)),
                modulus=divisor(formula.modulus),
                remainder_factor=formula.remainder_factor,
                quotient_factor=formula.quotient_factor,
                addend=formula.addend,
                first_view_length=move.ways * rounds,
                segment=tuple(segments),
            )
            yield Job(kernel, views, ceil_div(self.columns * CYCLE_SEGMENTS, threads), bytes(job))


@_cache.cached(lambda jobs: 500 + 200 * sum(map(len, jobs)))
def _segments_by_job(formula: _Transposition) -> list[list[Any]]:
    """Cycles cut into segments of about one length. A cycle's segments are all in one job."""
    places = range(formula.modulus * abs(formula.remainder_factor))
    longest_first = sorted(cycles([*map(formula.source, places)]), key=len, reverse=True)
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


def _fit(placed: PlacedMove) -> Cycles | None:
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
        formula = _Transposition(ways, rounds) if move.weaving else _Transposition(rounds, ways)
    elif planes != end_to_end[::-1]:
        return None
    elif move.weaving:
        formula = _Transposition(ways, -rounds, addend=(ways - 1) * rounds)
    else:
        formula = _Transposition(rounds, ways, quotient_factor=-1, addend=ways - 1)
    return Cycles(prod(move.shape[:-1]) * move.unit // VECTOR_BYTES, formula)


CYCLES = Family(("cycles.cu",), _fit, in_place=True)
