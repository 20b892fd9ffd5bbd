"""Moves that fill the same rows of a result between them, done together a band of rows at a time.

A padded call has a move for the whole tiles, one for a ragged edge, and one for the pads. Run one
after another, each would pass over the same cache lines. So they all write a band into the work
area, which is then copied out whole. On an EPYC that is twice as fast for block scales.

A *row* here is one index of a move's first axis.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from .._layouts import byte_bounds
from .._plan import boxes
from .._plan.moves import Move, View
from .grids import STEP_DTYPE, WORK_AREA, BlockGrid, BlockWork, Cursor, Step

BAND_BYTES = 128 << 10
# A band's cursors.
_SOURCE, _TARGET, _WORK = range(3)


def sort_out(moves: Sequence[Move]) -> tuple[list[list[Move]], list[Move]]:
    """The groups of moves that fill rows between them, and all other moves."""
    by_rows = defaultdict(list)
    for move in moves:
        by_rows[move.shape[0], move.targets[0].strides[0]].append(move)
    groups, others = [], []
    for group in by_rows.values():
        if _fill_rows(group):
            groups.append(group)
        else:
            others += group
    return groups, others


def _fill_rows(moves: Sequence[Move]) -> bool:
    """Whether they write every byte of several bands, from the rows of one source."""
    if len(moves) < 2 or any(x.in_place or x.repeat.times > 1 for x in moves):
        return False
    sources = {(view.operand, view.strides[0]) for x in moves for view in x.sources}
    targets = {(view.operand, view.strides[0]) for x in moves for view in x.targets}
    if not len(sources) == len(targets) == 1:
        return False
    rows, pitch = moves[0].shape[0], moves[0].targets[0].strides[0]
    nbytes = sum([x.nbytes for x in moves])
    leaves_no_gap = len(_first_row(moves)) == pitch and nbytes == rows * pitch
    return leaves_no_gap and pitch <= BAND_BYTES < nbytes


def _first_row(moves: Sequence[Move]) -> range:
    """The offsets in the target that the first row spans."""
    bounds = []
    for move in moves:
        steps = move.ways if move.weaving else move.parts
        for view in move.targets:
            shape, strides = (*move.shape[1:], steps), (*view.strides[1:], view.step)
            bounds += [view.offset + n for n in byte_bounds(shape, strides, move.unit)]
    return range(min(bounds), max(bounds))


def grids_of_bands(moves: Sequence[Move]) -> Iterator[BlockGrid]:
    """The grids of a group from `sort_out`."""
    source, target = next(view for x in moves for view in x.sources), moves[0].targets[0]
    start, pitch = _first_row(moves).start, target.strides[0]
    for (rows,), (count,) in boxes.grids(moves[0].shape[:1], (BAND_BYTES // pitch,)):
        height, first = rows.stop - rows.start, start + rows.start * pitch
        work = [_into_work_area(move, rows, first) for move in moves]
        work.append(
            Move.copy((1,), height * pitch, View(_WORK, 0, (0,)), View(_TARGET, first, (0,)))
        )
        # The first move, of the whole tiles, takes longest. It prefetches the next band.
        next_band = source.offset + rows.stop * source.strides[0]
        steps = [Step(0, prefetch_cursor=_SOURCE, prefetch_offset=next_band)]
        steps += [Step(number, prefetch_cursor=_WORK) for number in range(1, len(work))]
        cursors = [Cursor(x.operand, (height * x.strides[0],)) for x in (source, target)]
        yield BlockGrid(
            BlockWork(work, np.array(steps, STEP_DTYPE), height * pitch),
            (count,),
            [*cursors, Cursor(WORK_AREA, (0,))],
            count * height * pitch,
        )


def _into_work_area(move: Move, rows: slice, first: int) -> Move:
    """These rows of a move, with the work area standing for the target from offset `first` on."""
    band = move.crop([rows, *[slice(0, length) for length in move.shape[1:]]])
    sources = tuple([view._replace(operand=_SOURCE) for view in band.sources])
    targets = tuple([x._replace(operand=_WORK, offset=x.offset - first) for x in band.targets])
    return band.between(sources, targets).simplify()
