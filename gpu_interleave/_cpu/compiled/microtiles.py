"""Choosing a move's *microtile*: the few hundred bytes that a loop permutes in registers at once.

Weaves, shared planes, short rows, transposes and odd units all use the same loop, with different
microtiles. This one unweaves two ways, with vectors of four lanes:

    loads    one run of 8 lanes          0 1 2 3 4 5 6 7
    stores   two runs, which take lanes  0 2 4 6   and   1 3 5 7

A run is a stretch of adjacent bytes in memory. A lane is the widest integer that the permutation
never splits.

With an exchange, the loaded lanes are first shuffled into a run for each of its source members.
The stores then take their lanes from the runs of its target members.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import gcd, lcm, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._common import cache
from ..._common.types import Shape
from ..._moves import boxes
from ..._moves.kinds import COPY, Exchange, Kind
from ..._moves.moves import Move, View
from ..grids import CACHE_LINE, LONG_ROW_BYTES

# The most runs that a microtile loads, and the most that it stores. More would not fit in
# registers, and would be slow to compile.
MOST_RUNS = 16
_MOST_MICROTILE_BYTES = 1536
_WIDEST_UNIT = 32
# One load spans a gap of up to this many bytes between elements, which is quicker than two loads.
_MOST_GAP_BYTES = 32
# Non-temporal stores are slow on part of a cache line, so they are used only if a row has this many
# bytes for each stored run.
STREAMED_ROW_BYTES = 512
# Aligning a row's stores takes one extra microtile, which does not pay in a row of fewer than this.
LEAST_MICROTILES_TO_ALIGN = 12


class Microtile(NamedTuple):
    """The loads and stores of one iteration. Loaded lanes are numbered through all the runs."""

    loads: Shape  # The length of each loaded run, in lanes. A fill has none.
    stores: tuple[Shape, ...]  # For each stored run, the loaded lanes that it takes.
    # For each run, loads first, whether the next iteration's run starts where this one ends.
    continues: tuple[bool, ...]
    kind: Kind = COPY
    # For each source member of an exchange, the loaded lanes that it takes.
    members: tuple[Shape, ...] = ()

    @property
    def stored_lanes(self) -> int:
        return sum(map(len, self.stores))


class LoopForm(NamedTuple):
    """What is compiled into a loop. Lengths, strides and addresses come at run time, in its job."""

    lane_bytes: int
    microtiles: tuple[Microtile, ...]  # One for each part, or one for both.
    inner_step: int  # The microtile's length along the innermost loop.
    depth: int  # The number of nested loops.
    streaming_alignment: int  # Stores with this alignment are non-temporal. With 0, none are.
    prefetches: bool  # Whether it prefetches what its `Step` says will be read soon.


class LoopAxis(NamedTuple):
    length: int
    step: int  # The microtile's length along this axis.


class FittedMove(NamedTuple):
    """A move as a compiled loop runs it: the loop's form, and the contents of its job."""

    form: Any  # A `LoopForm` or a `TransposeForm`.
    axes: list[LoopAxis]  # outermost first
    # Each microtile's loads and then its stores, with a stride for each of `axes`.
    runs: list[View]


class _LaneRun(NamedTuple):
    start: View
    lanes: int


class _TileWithRuns(NamedTuple):
    tile: Microtile
    loads: list[_LaneRun]
    stores: list[_LaneRun]


def fit_microtile(move: Move, streaming: bool, prefetches: bool) -> FittedMove:
    whole_unit = []
    if (unit := move.unit) > _WIDEST_UNIT:
        move = move.split_unit()
        # If a unit is short, try to make all of it one microtile. A loop along it would prefetch
        # past its end, which is not read next. Avoiding that makes heads of 256 bytes move 1.5
        # times as fast. But only a loop along the unit can use non-temporal stores, which gain
        # more.
        is_short = unit < STREAMED_ROW_BYTES if streaming else unit <= LONG_ROW_BYTES
        if is_short and move.units_at_index == 1 and len(move.shape) > 1:
            whole_unit = [(*[1] * (len(move.shape) - 1), unit)]
    for box in chain(whole_unit, _candidate_boxes(move)):
        if fitted := _fit_box(move, box, streaming, prefetches):
            return fitted
    raise AssertionError(f"{move} has too many ways for a microtile")


def _candidate_boxes(move: Move) -> Iterator[Shape]:
    """Yield shapes for the microtile, best first: runs of whole cache lines, then shorter ones."""
    for span in (lcm(move.unit, CACHE_LINE), 64, 32, 16, 8, 4, 2):
        *rows, columns = box = boxes.spanning_box(move.shape, move.strides, span)
        if prod(rows) > 1:
            yield box
            continue
        # The last step along a short row would repeat much of it, so try the whole row first.
        if prod(move.shape[:-1]) > 1 and move.shape[-1] < 3 * columns:
            yield (*rows, move.shape[-1])
        yield (*rows, 1 << (columns.bit_length() - 1))
    yield (1,) * len(move.shape)


def _fit_box(move: Move, box: Shape, streaming: bool, prefetches: bool) -> FittedMove | None:
    """Fit a loop whose microtile has the shape `box`, or return None if that is too large."""
    # The parts of a short row are neighbours, so they share a microtile.
    parts_are_near = all(abs(view.step) <= move.unit * prod(box) for view in move.planes)
    if parts_are_near and move.units_at_index <= MOST_RUNS:
        parts_of_tiles = [range(move.parts)]
    else:
        parts_of_tiles = [range(part, part + 1) for part in range(move.parts)]
    if prod(box) * move.unit * move.units_at_index // len(parts_of_tiles) > _MOST_MICROTILE_BYTES:
        return None

    looped = [axis for axis, size in enumerate(box) if size < move.shape[axis]] or [0]
    distances = [n for view in move.views for n in (view.offset, view.step, *view.strides)]
    lane_bytes, inner = gcd(8, move.unit, *distances), looped[-1]
    tiles, runs, alignment = [], [], CACHE_LINE if streaming else 0
    for parts in parts_of_tiles:
        sources, targets = _views_in_microtile(move, parts)
        # The microtile depends only on relative offsets within each operand. Making them relative
        # lets a call with new lengths find it in the cache.
        origins = {view.operand: view.offset for view in sources + targets}
        sides = (
            tuple([View(x.operand, x.offset - origins[x.operand], x.strides) for x in side])
            for side in (sources, targets)
        )
        found = _find_microtile(
            next(sides), next(sides), box, move.unit, lane_bytes, inner, move.kind
        )
        if not found:
            return None
        tiles.append(found.tile)
        for (operand, offset, strides, _), _ in found.loads + found.stores:
            runs.append(
                View(operand, origins[operand] + offset, tuple([strides[k] for k in looped]))
            )
        allowed = _streaming_alignment(found.stores, lane_bytes, move.shape, box, looped)
        alignment = min(alignment, allowed)
    form = LoopForm(lane_bytes, tuple(tiles), box[inner], len(looped), alignment, prefetches)
    return FittedMove(form, [LoopAxis(move.shape[axis], box[axis]) for axis in looped], runs)


def _views_in_microtile(move: Move, parts: range) -> tuple[list[View], list[View]]:
    """The source and the target of each part and way."""
    if not move.has_ways:
        return [*move.planes], [*move.woven]
    woven = [move.woven[part].advance(way) for part in parts for way in range(move.ways)]
    planes = [plane.advance(part) for part in parts for plane in move.planes]
    return (planes, woven) if move.weaving else (woven, planes)


@cache.cached(lambda found: 8000 + (40 * found.tile.stored_lanes if found else 0))
def _find_microtile(
    sources: Sequence[View],
    targets: Sequence[View],
    box: Shape,
    unit: int,
    lane_bytes: int,
    inner_axis: int,
    kind: Kind,
) -> _TileWithRuns | None:
    """Work out a microtile's runs, and the loaded lane for each stored one.

    None if it is too large.
    """
    loads, loaded_lanes = _find_runs(sources, box, unit, lane_bytes, _MOST_GAP_BYTES)
    stores, stored_lanes = _find_runs(targets, box, unit, lane_bytes, 0)
    load_lengths = tuple([run.lanes for run in loads])
    if (
        max(len(loads), len(stores)) > MOST_RUNS
        or sum(load_lengths) * lane_bytes > _MOST_MICROTILE_BYTES
    ):
        return None
    taken, members = np.zeros(len(stored_lanes), np.int64), []
    if isinstance(kind, Exchange):
        members = [tuple(lanes.tolist()) for lanes in np.split(loaded_lanes, len(sources))]
        taken[stored_lanes] = np.arange(len(stored_lanes))
    elif sources:
        taken[stored_lanes] = loaded_lanes
    store_ends = np.cumsum([run.lanes for run in stores[:-1]], dtype=np.int64)
    continues = [
        run.start.strides[inner_axis] * box[inner_axis] == run.lanes * lane_bytes
        for run in loads + stores
    ]
    taken_by_run = tuple([tuple(lanes.tolist()) for lanes in np.split(taken, store_ends)])
    tile = Microtile(load_lengths, taken_by_run, tuple(continues), kind, tuple(members))
    return _TileWithRuns(tile, loads, stores)


def _find_runs(
    views: Sequence[View], box: Shape, unit: int, lane_bytes: int, gap: int
) -> tuple[list[_LaneRun], NDArray[np.int64]]:
    """Find the runs that `box` covers in `views`. Also return each lane's number within those runs.

    Runs are ordered by the first way that they hold, not by address. So calls that differ only in
    `order` get the same microtile, and share a compiled loop.
    """
    indices = np.indices(box).reshape(len(box), -1)
    run_of_lane = np.empty((len(views), prod(box) * unit // lane_bytes), np.int64)
    place_in_run = np.empty_like(run_of_lane)
    runs: list[_LaneRun] = []
    together: dict[tuple[int, Shape], list[int]] = {}  # Views with equal keys may share a run.
    for number, view in enumerate(views):
        together.setdefault((view.operand, view.strides), []).append(number)
    for (operand, strides), members in together.items():
        within_view = (np.dot(strides, indices)[:, None] + np.arange(0, unit, lane_bytes)).ravel()
        offsets = np.add.outer([views[number].offset for number in members], within_view)
        ascending = np.sort(offsets, None)
        breaks = np.flatnonzero(np.diff(ascending) > lane_bytes + gap) + 1
        firsts, lasts = ascending[[0, *breaks]], ascending[[*(breaks - 1), -1]]
        run_number = firsts.searchsorted(offsets, "right") - 1
        run_of_lane[members] = len(runs) + run_number
        place_in_run[members] = (offsets - firsts[run_number]) // lane_bytes
        for first, last in zip(firsts.tolist(), lasts.tolist()):
            runs.append(_LaneRun(View(operand, first, strides), (last - first) // lane_bytes + 1))
    order = list(dict.fromkeys(run_of_lane.ravel().tolist()))
    first_lane, count = np.empty(len(runs), np.int64), 0
    for number in order:
        first_lane[number] = count
        count += runs[number].lanes
    return [runs[number] for number in order], (first_lane[run_of_lane] + place_in_run).ravel()


def _streaming_alignment(
    stores: Sequence[_LaneRun], lane_bytes: int, shape: Shape, box: Shape, looped: Sequence[int]
) -> int:
    """The alignment at which these stores should be non-temporal, or 0 if they never should.

    A cache line that gets both ordinary and non-temporal stores is very slow. So are non-temporal
    stores that fill parts of many cache lines at once.
    """
    *outer, inner = looped
    if any(run.start.strides[inner] * box[inner] != run.lanes * lane_bytes for run in stores):
        return 0
    row_bytes = min([run.start.strides[inner] for run in stores]) * shape[inner]
    run_bytes = gcd(*(run.lanes * lane_bytes for run in stores))
    # Storing whole cache lines leaves a microtile of ordinary stores at each end of a row. A single
    # run has another choice, since its 16-byte stores fill one line after another. So for it, whole
    # lines pay only in longer rows.
    long_row = STREAMED_ROW_BYTES * (32 if len(stores) > 1 else 128)
    if run_bytes % CACHE_LINE == 0 and row_bytes >= long_row:
        return CACHE_LINE
    if len(stores) == 1 and outer and row_bytes >= CACHE_LINE:
        row_axis = outer[-1]
        # Rows with no gap between them count as one.
        if stores[0].start.strides[row_axis] == row_bytes:
            row_bytes *= shape[row_axis]
    common = gcd(run_bytes, *(run.start.strides[axis] for run in stores for axis in outer))
    if common % 16 == 0 and len(stores) <= 2 and row_bytes >= STREAMED_ROW_BYTES * len(stores):
        return 16
    return 0
