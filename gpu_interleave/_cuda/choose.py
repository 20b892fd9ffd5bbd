"""Which kernel carries out a move. A pure function of integers."""

from collections.abc import Iterator
from math import gcd

from .family import Family, Site
from .flat import Flat, plane_room
from .kernels import Job

# Kernels count in 31 bits. A larger move becomes several jobs in one table.
COUNTER_LIMIT = 1 << 30


def _chunks(length: int, aligned: int) -> int:
    """The most aligned 16-byte chunks that a run of this length and alignment touches."""
    return (length + max(0, 16 - aligned) + 15) // 16


def _rows(site: Site) -> tuple[int, int, int] | None:
    """For few ways of narrow units in dense rows: a plane's row, and each side's alignment."""
    move = site.move
    if not (move.dense and 2 <= move.ways <= 4 and move.unit in (1, 2, 3, 4, 8)):
        return None
    sides = site.alignment(move.planes, -1), site.alignment(move.woven, -1, steps=False)
    return move.shape[-1] * move.unit, *sides


def _zeros(site: Site) -> Flat | None:
    move, items = site.move, site.tuning.thread_bytes // 16
    inner = _chunks(move.unit, site.alignment(move.woven))
    fit = Flat("zero_masked", "write_zeros", (), items, move.shape, inner, run=move.unit)
    return None if move.planes else fit


def _aligned(site: Site) -> Flat | None:
    move, _, tuning = site
    if not (rows := _rows(site)):
        return None
    (length, planes_at, woven_at), unit, ways = rows, move.unit, move.ways
    best = tuning.plane_bytes, min(2 * tuning.plane_bytes, tuning.woven_bytes)
    # Three loads 48 bytes apart share their sectors in L1. Stores get no such help.
    widths = {2: [best, (8, 16), (4, 8)], 3: [(16, 16)] * (not move.weaving), 4: [(4, 16)]}
    for plane, access in widths[ways]:
        if plane % unit == gcd(planes_at, length) % plane == woven_at % access == 0:
            names = f"{site.verb}{ways}_aligned{access}_unit{unit}", f"{site.verb}_aligned"
            items = -(-tuning.thread_bytes // (ways * plane))
            sizes = unit, ways, plane, access
            return Flat(*names, sizes, items, move.shape[:-1], length // plane, exact=True)
    return None


def _shifted(site: Site) -> Flat | None:
    move, unit, ways = site.move, site.move.unit, site.move.ways
    length, planes_at, woven_at = _rows(site) or (0, 0, 0)
    run = length * ways if move.weaving else length
    if site.word >= 8 or run < 8:
        return None
    grain = gcd(4, planes_at, woven_at, length)
    if unit in (3, 8) or (grain == 2 and unit != 2):
        grain = 1  # too rare to earn kernels of their own
    names = f"{site.verb}{ways}_shifted{grain}_unit{unit}", f"{site.verb}_shifted"
    inner = _chunks(run, woven_at) if move.weaving else ways * _chunks(run, planes_at)
    items = max(1, site.tuning.thread_bytes // 32)  # its loads take more registers
    return Flat(*names, (unit, ways, grain), items, move.shape[:-1], inner, 1, run, True, True)


def _runs(site: Site) -> Flat | None:
    move, items = site.move, max(1, site.tuning.thread_bytes // 32)
    way = _chunks(move.unit, site.alignment(move.targets))
    names = f"{site.verb}_runs", "move_runs"
    fit = Flat(*names, (move.weaving,), items, move.shape, move.ways * way, way, move.unit)
    return fit._replace(fenced=True) if site.word < 8 and move.unit >= 16 else None


def _words(site: Site) -> Flat:
    move, word = site.move, site.word
    names, way = (f"{site.verb}_words{word}", "move_words"), move.unit // word
    items = min(8, site.tuning.thread_bytes // word)
    return Flat(*names, (move.weaving, word), items, move.shape, move.ways * way, way)


# The first that fits is taken.
FAMILIES = (
    Family(("chunks.cuh", "zeros.cu"), _zeros),
    Family(("permute.cuh", "aligned.cu"), _aligned),
    Family(("permute.cuh", "chunks.cuh", "shifted.cu"), _shifted),
    Family(("chunks.cuh", "runs.cu"), _runs),
    Family(("words.cu",), _words),
)


def jobs(site: Site) -> Iterator[Job]:
    move = site.move.folded() if site.move.ways > 4 else site.move
    room = plane_room(len(move.shape) + 1)  # a spare axis, for a piece that is cut inside its unit
    for first in range(0, move.ways, room):
        woven = tuple(ref._replace(offset=ref.offset + first * ref.step) for ref in move.woven)
        some = move._replace(planes=move.planes[first : first + room], woven=woven)
        yield from _bounded(site._replace(move=some))


def _bounded(site: Site) -> Iterator[Job]:
    files, fit = next((files, fit) for files, find in FAMILIES if (fit := find(site)))
    excess = -(-fit.counted(site.move) // COUNTER_LIMIT)
    if excess == 1:
        yield from fit.jobs(site, files)
    else:
        for piece in site.move.pieces(site.move.nbytes // excess):
            yield from _bounded(site._replace(move=piece))
