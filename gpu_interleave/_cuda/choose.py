"""Choosing the kernel for a move. This is a pure function of integers, and needs no GPU."""

from collections.abc import Iterable, Iterator, Sequence

from .._common.layouts import ceil_div, round_up
from .._moves.moves import Move, PaddedCopy
from .cycles import CYCLES
from .flat import ALIGNED, FILL, WORDS
from .kernels import WIDEST_ACCESS, Job, PlacedMove
from .squares import SQUARES, fit_padded
from .tile import TILE, most_views
from .tuning import Tuning

# The first family that fits a move is taken. The last one fits any move that is not in place.
FAMILIES = (FILL, ALIGNED, CYCLES, SQUARES, TILE, WORDS)

# Kernels use 32-bit counters. A move that would count past this is cut into several jobs, which
# still share one launch.
COUNTER_LIMIT = 1 << 30


def jobs(placed: PlacedMove) -> Iterator[Job]:
    """Yield the jobs for a move. There are none if it is in place and no kernel can do that."""
    move = placed.move
    if move.in_place:
        yield from _jobs_within_counters(placed)
        return
    if move.ways > 4:
        move = move.fold()
    # The number of ways in one job is limited by the size of a kernel's argument. The tile kernel
    # has the largest job: it adds an axis for the ways and one for the unit, and has two woven
    # views. Room for planes comes in multiples of 8.
    most_ways = max(2, (most_views(len(move.shape) + 2) - 2) // 8 * 8)
    for some_ways in move.split_ways(most_ways):
        yield from _jobs_within_counters(placed._replace(move=some_ways))


def padded_job(copy: PaddedCopy, residues: Sequence[int], tuning: Tuning) -> Job | None:
    """One job of the squares kernel for a whole padded copy, or None if it does not suit."""
    placed = PlacedMove(copy.move, residues, tuning)
    fit = fit_padded(placed, copy)
    if fit is None or fit.highest_count(copy.move) > COUNTER_LIMIT:
        return None
    return next(fit.jobs(placed, SQUARES.files))


def _jobs_within_counters(placed: PlacedMove) -> list[Job]:
    """The jobs of the first family that fits. A move that is too large for one job is cut up."""
    move = placed.move
    for family in FAMILIES:
        if family.is_offered(move) and (fit := family.fit(placed)):
            count = fit.highest_count(move)
            if count <= COUNTER_LIMIT:
                return [*fit.jobs(placed, family.files)]
            pieces = [_jobs_within_counters(placed._replace(move=x)) for x in _cut(move, count)]
            # In place, a piece may find no kernel. The whole move then goes through scratch.
            return [job for piece in pieces for job in piece] if all(pieces) else []
    return []


def _cut(move: Move, count: int) -> Iterable[Move]:
    """Cut a move into even pieces that each count to at most COUNTER_LIMIT, instead of `count`.

    An axis or a unit that is too long by itself is cut first. Otherwise the outermost axis is cut,
    which keeps the contiguous runs as long as they were. In place, a line is never cut.
    """

    def piece_length(length: int) -> int:
        longest = max(1, length * COUNTER_LIMIT // count)
        # Pieces that start at multiples of the widest access are all aligned as the whole is.
        multiple = WIDEST_ACCESS if longest >= WIDEST_ACCESS else 1
        pieces = ceil_div(length, longest - longest % multiple)
        return round_up(ceil_div(length, pieces), multiple)

    axes = [k for k, n in enumerate(move.shape) if n > 1 and not (move.in_place and k in move.line)]
    too_long = [axis for axis in axes if move.shape[axis] > COUNTER_LIMIT]
    if too_long or (axes and move.unit <= COUNTER_LIMIT):
        axis = (too_long or axes)[0]
        return move.cut(axis, piece_length(move.shape[axis]))
    return move.cut_unit(piece_length(move.unit)) if move.unit > 1 else []
