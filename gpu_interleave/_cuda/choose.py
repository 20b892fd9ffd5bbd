"""Which kernel carries out a move. A pure function of integers."""

from collections.abc import Iterator, Sequence

from .._integers import ceil_div
from .._plan.padding import PaddedCopy
from .cycles import CYCLES
from .family import PlacedMove
from .flat import ALIGNED, FILL, WORDS
from .kernels import Job
from .squares import SQUARES, fit_padded
from .tile import TILE, most_views
from .tuning import Tuning

# The first that fits is taken. The last fits any move that is not in place.
FAMILIES = (FILL, ALIGNED, CYCLES, SQUARES, TILE, WORDS)

# Kernels count in 31 bits. A larger move becomes several jobs in one table.
COUNTER_LIMIT = 1 << 30


def jobs(placed: PlacedMove) -> Iterator[Job]:
    """The jobs that carry out a move: none, if it is in place and no kernel can do that."""
    move = placed.move
    if move.in_place:
        yield from _jobs_within_counters(placed)
        return
    if move.ways > 4:
        move = move.fold()
    # A tile's job is the largest. It has an axis for the ways and one for the unit, and two woven
    # views. Kernels have room for planes in multiples of 8.
    most_ways = max(2, (most_views(len(move.shape) + 2) - 2) // 8 * 8)
    for some_ways in move.split_ways(most_ways):
        yield from _jobs_within_counters(placed._replace(move=some_ways))


def padded_job(copy: PaddedCopy, residues: Sequence[int], tuning: Tuning) -> Job | None:
    """One job for the whole tiles, the ragged edges and the pads, if squares suit them."""
    placed = PlacedMove(copy.move, residues, tuning)
    fit = fit_padded(placed, copy)
    if fit is None or fit.highest_count(copy.move) > COUNTER_LIMIT:
        return None
    return next(fit.jobs(placed, SQUARES.files))


def _jobs_within_counters(placed: PlacedMove) -> Iterator[Job]:
    move = placed.move
    for family in FAMILIES:
        if family.is_offered(move) and (fit := family.fit(placed)):
            pieces = ceil_div(fit.highest_count(move), COUNTER_LIMIT)
            if pieces == 1:
                yield from fit.jobs(placed, family.files)
            elif not move.in_place:
                for piece in move.split(move.nbytes // pieces):
                    yield from _jobs_within_counters(placed._replace(move=piece))
            return
