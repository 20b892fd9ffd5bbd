"""Cells: the few hundred bytes of a move that a loop loads, permutes in registers, and stores.

Ways, shared planes, short rows, transposes and odd units are all just different cells.
"""

import functools
from collections.abc import Iterator, Sequence
from math import gcd, lcm, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._plan import boxes
from ..._plan.moves import Move, Ref
from ..._plan.plans import CACHED_PLANS
from ..._types import Shape

# Of loads, and of stores. More would not fit in registers, and would be slow to compile.
MOST_RUNS = 16
_MOST_BYTES = 1536
_WIDE_UNIT = 32
# A load takes in a gap of so many bytes between two elements, which is quicker than going round it.
_GAP = 32
LINE = 64
# Stores that bypass the cache are slow on part of a line, so they need rows this long for each run.
STREAMED_ROW = 512


class Cell(NamedTuple):
    """All is counted in lanes. The loads are numbered as if they lay end to end."""

    loads: Shape  # the length of each run; with none, zeros are stored
    stores: tuple[Shape, ...]  # for each run, the loaded lanes that it takes
    dense: tuple[bool, ...]  # for each run, whether the next cell's follows on from it


class Form(NamedTuple):
    """What a loop is compiled for. It takes all else at run time, from its job."""

    lane: int  # bytes
    cells: tuple[Cell, ...]  # one for each part, or one for both
    step: int  # a cell's length along the innermost loop
    rank: int  # of the loops
    streamed: int  # stores bypass the cache if they are aligned to so many bytes; with 0, never
    hinted: bool = False  # whether it fetches what a script says will be read soon


def fit(move: Move, streaming: bool, hinted: bool) -> tuple[Form, list[int]]:
    """The job is each loop's (length, step), and then each run's (operand, offset, *strides)."""
    if move.unit > _WIDE_UNIT:
        move = move.bytewise()
    for box in _boxes(move):
        if found := _fit(move, box, streaming):
            return found[0]._replace(hinted=hinted), found[1]
    raise AssertionError(f"{move} has too many ways for a cell")


def _boxes(move: Move) -> Iterator[Shape]:
    """The best first: runs of whole cache lines, and then ever shorter ones."""
    for reach in (lcm(move.unit, LINE), 64, 32, 16, 8, 4, 2):
        *rows, size = box = boxes.reaching(move.shape, move.strides, reach)
        if prod(rows) > 1:
            yield box
            continue
        # Stepping along a short row would do much of it twice.
        if prod(move.shape[:-1]) > 1 and move.shape[-1] < 3 * size:
            yield (*rows, move.shape[-1])
        yield (*rows, 1 << size.bit_length() - 1)
    yield (1,) * len(move.shape)


def _fit(move: Move, box: Shape, streaming: bool) -> tuple[Form, list[int]] | None:
    axes = [axis for axis, size in enumerate(box) if size < move.shape[axis]] or [0]
    parts = range(len(move.woven))
    # The parts of a short row are neighbours, so they share a cell.
    near = all(abs(ref.step) <= move.unit * prod(box) for ref in move.planes)
    together = near and move.ways * len(parts) <= MOST_RUNS
    if prod(box) * move.unit * move.ways * len(parts) ** together > _MOST_BYTES:
        return None

    terms = [n for ref in move.planes + move.woven for n in (ref.offset, ref.step, *ref.strides)]
    lane, inner = gcd(8, move.unit, *terms), axes[-1]
    job = [n for axis in axes for n in (move.shape[axis], box[axis])]
    cells, streamed = [], LINE * streaming
    for chosen in [parts] if together else [[part] for part in parts]:
        pairs = [(part, way) for part in chosen for way in range(move.ways)]
        woven = [move.woven[part].stepped(way) for part, way in pairs]
        planes = [move.planes[way].stepped(part) for part, way in pairs if move.planes]
        sources, targets = (planes, woven) if move.weaving else (woven, planes)
        bases = {ref.operand: ref.offset for ref in sources + targets}
        sides = (
            tuple([Ref(x.operand, x.offset - bases[x.operand], x.strides) for x in side])
            for side in (sources, targets)
        )
        if not (found := _cell(*sides, box, move.unit, lane, inner)):
            return None
        cell, runs = found
        cells.append(cell)
        stores = runs[len(cell.loads) :]
        for ref, _ in runs:
            job += ref.operand, bases[ref.operand] + ref.offset, *(ref.strides[k] for k in axes)
        streamed = min(streamed, _streamed(stores, lane, move.shape, box[inner], axes))
    return Form(lane, tuple(cells), box[inner], len(axes), streamed), job


@functools.lru_cache(CACHED_PLANS)
def _cell(
    sources: Sequence[Ref], targets: Sequence[Ref], box: Shape, unit: int, lane: int, inner: int
) -> tuple[Cell, list[tuple[Ref, int]]] | None:
    """And its runs. No length comes into it, so a stream of ever new lengths finds it cached."""
    loads, loaded = _runs(sources, box, unit, lane, _GAP)
    stores, stored = _runs(targets, box, unit, lane, 0)
    lengths, runs = tuple([length for _, length in loads]), loads + stores
    if max(len(loads), len(stores)) > MOST_RUNS or sum(lengths) * lane > _MOST_BYTES:
        return None
    taken = np.zeros(len(stored), np.int64)
    taken[stored] = loaded if sources else 0
    ends = np.cumsum([length for _, length in stores[:-1]], dtype=np.int64)
    lanes = tuple([tuple(own.tolist()) for own in np.split(taken, ends)])
    dense = tuple([ref.strides[inner] * box[inner] == n * lane for ref, n in runs])
    return Cell(lengths, lanes, dense), runs


def _streamed(
    stores: Sequence[tuple[Ref, int]], lane: int, shape: Shape, step: int, axes: Sequence[int]
) -> int:
    """A line that gets both kinds of store is very slow, as are part lines in many runs at once."""
    *outer, inner = axes
    if any(ref.strides[inner] * step != length * lane for ref, length in stores):
        return 0
    row = min([ref.strides[inner] for ref, _ in stores]) * shape[inner]
    whole = gcd(*(length * lane for _, length in stores))
    # Whole lines leave a cell of ordinary stores at each end of a row.
    if len(stores) > 1 and whole % LINE == 0 and row >= 32 * STREAMED_ROW:
        return LINE
    even = gcd(whole, *(ref.strides[axis] for ref, _ in stores for axis in outer)) % 16 == 0
    return 16 if even and len(stores) <= 2 and row >= STREAMED_ROW * len(stores) else 0


def _runs(
    refs: Sequence[Ref], box: Sequence[int], unit: int, lane: int, gap: int
) -> tuple[list[tuple[Ref, int]], NDArray[np.int64]]:
    """The start and length of each run that these views' boxes form; and each lane's number."""
    indices = np.indices(box).reshape(len(box), -1)
    numbers = np.empty((len(refs), prod(box) * unit // lane), np.int64)
    runs: list[tuple[Ref, int]] = []
    frames: dict[tuple[int, Shape], list[int]] = {}
    for index, ref in enumerate(refs):
        frames.setdefault((ref.operand, ref.strides), []).append(index)
    for (operand, strides), members in frames.items():
        within = (np.dot(strides, indices)[:, None] + np.arange(0, unit, lane)).ravel()
        places = np.add.outer([refs[index].offset for index in members], within)
        ordered = np.sort(places, None)
        cuts = np.flatnonzero(np.diff(ordered) > lane + gap) + 1
        firsts, lasts = ordered[[0, *cuts]], ordered[[*(cuts - 1), -1]]
        lengths = (lasts - firsts) // lane + 1
        before = sum([length for _, length in runs]) + lengths.cumsum() - lengths
        own = firsts.searchsorted(places, "right") - 1
        numbers[members] = before[own] + (places - firsts[own]) // lane
        runs += [(Ref(operand, x, strides), n) for x, n in zip(firsts.tolist(), lengths.tolist())]
    return runs, numbers.ravel()
