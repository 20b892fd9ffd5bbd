"""Which kernel carries out a move. A pure function of integers."""

from collections.abc import Iterable, Iterator, Sequence

from .._integers import ceil_div, round_up
from .._plan.moves import Move
from .._plan.padding import PaddedCopy
from .cycles import CYCLES
from .family import WIDEST_ACCESS, PlacedMove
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
    """Cut a move whose kernel would count up to `count` into even pieces, of whole lines in place.

    An axis or a unit that is too long by itself is cut first. Otherwise the outermost axis is,
    which leaves the runs in memory as long as they were.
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
