"""Which kernel carries out a move. A pure function of integers."""

from collections.abc import Iterator

from .cycles import CYCLES
from .family import Site
from .flat import ALIGNED, WORDS, ZEROS
from .kernels import Job
from .tile import TILE, view_room

# The first that fits is taken. The last fits any move that is not in place.
FAMILIES = (ZEROS, ALIGNED, CYCLES, TILE, WORDS)

# Kernels count in 31 bits. A larger move becomes several jobs in one table.
COUNTER_LIMIT = 1 << 30


def jobs(site: Site) -> Iterator[Job]:
    """None at all, if the move is in place and no kernel can do that."""
    move = site.move
    if move.line:
        yield from _bounded(site)
        return
    move = move.folded() if move.ways > 4 else move
    # A tile's job is the largest. It has an axis for the ways and one for the unit.
    room = max(2, (view_room(len(move.shape) + 2) - 2) // 8 * 8)
    for first in range(0, move.ways, room):
        woven = tuple(ref._replace(offset=ref.offset + first * ref.step) for ref in move.woven)
        some = move._replace(planes=move.planes[first : first + room], woven=woven)
        yield from _bounded(site._replace(move=some))


def _bounded(site: Site) -> Iterator[Job]:
    move = site.move
    for files, find, in_place in FAMILIES:
        if (in_place or not move.line) and (fit := find(site)):
            excess = -(-fit.counted(move) // COUNTER_LIMIT)
            if excess == 1:
                yield from fit.jobs(site, files)
            elif not move.line:
                for piece in move.pieces(move.nbytes // excess):
                    yield from _bounded(site._replace(move=piece))
            return
