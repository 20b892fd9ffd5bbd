"""Reordering in place on a CPU.

Short lines are copied through a work area that stays in the cache. Long lines follow the cycles of
their permutation, as drawn further down.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._common.layouts import dense_strides, replace_axis
from .._moves import staging
from .._moves.kinds import Gather
from .._moves.moves import Move, View
from .grids import STEP_DTYPE, BlockGrid, BlockWork, Sizes, Step, grids_of

# Wider elements are cut into strips, which threads can share.
STRIP_BYTES = 256 << 10


def takes(move: Move) -> bool:
    """Whether a move from `schedule_one_pass` can run here, with no scratch but the work area."""
    if {view.operand for view in move.planes} != {view.operand for view in move.woven}:
        return False
    if isinstance(move.kind, Gather):
        return True
    # Only a weave follows cycles. Any other line must fit the work area.
    return _is_weave(move) or _line_bytes(move) <= MOST_SLAB_BYTES


def _is_weave(move: Move) -> bool:
    return len(move.line) < 2 and move.has_ways


def _strip_bytes(move: Move) -> int:
    return min(STRIP_BYTES, MOST_SLAB_BYTES // move.ways)


def _line_bytes(move: Move) -> int:
    """The size of a line, together with the lines that are interleaved with it in memory.

    The columns of a matrix, for example, share cache lines, so they are best moved together.
    """
    strides = move.woven[0].strides
    pitch = min([abs(strides[axis]) for axis in move.line])
    across = [n for n, stride in zip(move.shape, strides) if abs(stride) < pitch]
    elements = prod([move.shape[axis] for axis in move.line]) * move.units_at_index
    return elements * min(move.unit * prod(across), _strip_bytes(move))


def grids_in_place(move: Move, sizes: Sizes) -> Iterator[BlockGrid]:
    line_bytes = _line_bytes(move)
    if move.unit > _strip_bytes(move):
        move = move.split_unit()
    box = move.box_within(max(line_bytes, sizes.slab))
    if line_bytes <= sizes.short_line or not _is_weave(move):
        return grids_of(move, box, _through_work_area)
    operands = [view.operand for view in move.woven]
    homes = [operands.index(view.operand) for view in move.planes]
    return grids_of(move, box, partial(_transpose_long_line, sizes, homes))


def _through_work_area(block: Move, work_area: int) -> BlockWork:
    phases = staging.through_scratch(block, work_area)
    moves = [move.simplify().find_ways() for phase in phases for move in phase]
    return BlockWork(moves, None, block.nbytes)


# --- Transposing a line that is too long for the work area ----------------------------------------
#
# Unweaving takes two passes. Weaving undoes the same steps in reverse order.
#
#     a0 b0 a1 b1 | a2 b2 a3 b3 | a4 b4 a5 b5     1. Each slab is unwoven by way of the work area,
#     a0 a1 b0 b1 | a2 a3 b2 b3 | a4 a5 b4 b5        which leaves a super-element for each way.
#     a0 a1 a2 a3 a4 a5 b0 b1 b2 b3 b4 b5         2. Those change places, along their cycles.
#
# An *element* here is everything at one index of the line, so it may be a whole row. A
# *super-element* is a run of elements from one way. An element that is wide enough is a
# super-element already, and needs only the second pass.

# Super-elements are made larger so that a line has no more than this many, which bounds the step
# table.
_MOST_SUPER_ELEMENTS = 1 << 14
MOST_SLAB_BYTES = 4 << 20


class _Slots(NamedTuple):
    """Places where a super-element can lie. Each field is an array, or one integer for all."""

    area: Any  # The number of a woven view, or one more than the last for the work area.
    element: Any

    def pick(self, indices: Any) -> "_Slots":
        return _Slots(self.area[indices], self.element[indices])


def _transpose_long_line(
    sizes: Sizes, homes: Sequence[int], block: Move, work_area: int
) -> BlockWork:
    """The work that transposes one line. `homes[k]` is the woven view that plane `k` lies on."""
    return _LongLine(sizes, homes, block, work_area).block_work()


class _LongLine:
    def __init__(self, sizes: Sizes, homes: Sequence[int], block: Move, work_area: int) -> None:
        self.block, self.work_area = block, work_area
        (self.axis,) = block.line
        self.rounds = block.shape[self.axis]
        self.element_bytes = prod(block.shape) // self.rounds * block.unit
        # The number of elements in a super-element, which is also the number of rounds in a slab.
        self.length = min(self.rounds, self._super_element_bytes(sizes) // self.element_bytes)
        self.slabs = self.rounds // self.length
        self.shape = replace_axis(block.shape, self.axis, self.length)
        self.strides_in_element = dense_strides(replace_axis(self.shape, self.axis), block.unit)
        self.spares = max(1, sizes.slab // (self.length * self.element_bytes))

        # A view of each area as a plain row of elements.
        self.areas = [self._with_pitch(x, x.strides[self.axis] // block.ways) for x in block.woven]
        self.areas.append(self._in_work_area(start=0, pitch=1))
        # The first moves copy a super-element from each area to each.
        self.moves = [
            Move(False, self.shape, block.unit, (target,), (source,))
            for source in self.areas
            for target in self.areas
        ]
        self.steps: list[NDArray[np.void]] = []
        self._place_super_elements(homes)

    def _super_element_bytes(self, sizes: Sizes) -> int:
        most = MOST_SLAB_BYTES // self.block.ways
        least = max(sizes.super_element, self.block.nbytes // _MOST_SUPER_ELEMENTS)
        if self.element_bytes >= min(least, most):
            return self.element_bytes
        # Two passes are needed in any case, so make the super-elements long, which keeps the step
        # table short.
        return min(max(least, sizes.short_line // 4 // self.block.ways), most)

    def _with_pitch(self, view: View, pitch: int) -> View:
        return view.with_strides(replace_axis(view.strides, self.axis, pitch))

    def _in_work_area(self, start: int, pitch: int) -> View:
        """A view in the work area. `start` and `pitch` are counted in elements."""
        within = self.strides_in_element
        strides = *within[: self.axis], pitch * self.element_bytes, *within[self.axis :]
        return View(self.work_area, start * self.element_bytes, strides)

    def _pitch(self, area: Any) -> Any:
        return np.array([view.strides[self.axis] for view in self.areas])[area]

    def _place_super_elements(self, homes: Sequence[int]) -> None:
        """Work out where each way goes in an unwoven slab, and each super-element in the end.

        Ways may share a plane, as the two Y of YUYV do. With a `length` of 2, the first pass
        turns a slab into four super-elements. Each is moved on behalf of one way, though the two
        Y hold their elements alternately:

            woven          y0 u0 y1 v0 y2 u1 y3 v1
            unwoven        y0 y1 | y2 y3 | u0 u1 | v0 v1
            moved for      way 0 | way 2 | way 1 | way 3
            rank             0   |   1   |   2   |   3      the way's place, in memory's order
            rank_in_plane    0   |   1   |   0   |   0
            ways_in_plane    2   |   2   |   1   |   1

        All places are counted in elements.
        """
        block, length = self.block, self.length
        home = np.array(homes)
        pitch = self._pitch(home)
        skipped = [plane.offset - self.areas[k].offset for k, plane in zip(homes, block.planes)]
        way_start = np.array(skipped) // pitch
        ways_in_plane = np.array([plane.strides[self.axis] for plane in block.planes]) // pitch
        rank, rank_in_plane = np.empty((2, block.ways), np.int64)
        place = 0
        for number, way in enumerate(np.lexsort((way_start, home))):
            rank[way], rank_in_plane[way] = number, place
            place = (place + 1) % ways_in_plane[way]

        self.slab_elements = rank * length
        starts_in_slab = (rank - rank_in_plane) * length + rank_in_plane
        self.slab_planes = [
            *map(self._in_work_area, starts_in_slab.tolist(), ways_in_plane.tolist())
        ]

        # The final slot of the super-element for each part, slab and way.
        plane_start = way_start - rank_in_plane
        earlier_parts = np.arange(block.parts)[:, None, None] * self.rounds
        earlier_slabs = np.arange(self.slabs)[:, None] * ways_in_plane * length
        final_element = plane_start + earlier_parts + earlier_slabs + rank_in_plane * length
        final_area = np.broadcast_to(home, final_element.shape)
        # After the first pass, super-element k lies in slot k. Slot j is to get `sources[j]`.
        # The spare slots, in the work area, come last.
        self.sources = np.lexsort((final_element.ravel(), final_area.ravel()))
        self.slots = _Slots(
            np.append(final_area.flat[self.sources], np.full(self.spares, block.parts)),
            np.append(final_element.flat[self.sources], np.arange(self.spares) * length),
        )

    def block_work(self) -> BlockWork:
        block = self.block
        slab_bytes = self.element_bytes * (block.ways * self.length if self.length > 1 else 1)
        # Rounds that fill no slab wait in the work area, past the slab, during the first pass.
        window = [slice(0, length) for length in block.shape]
        window[self.axis] = slice(self.slabs * self.length, self.rounds)
        leftover = block._replace(weaving=False).crop(window)
        take_out, put_back = staging.through_scratch(leftover, self.work_area, slab_bytes)

        self._run_once(take_out if leftover.nbytes else [])
        if self.length > 1:
            for part in range(block.parts):
                self._unweave_slabs(part)
        self._run_once(put_back if leftover.nbytes else [])
        self._follow_cycles()

        moves, steps = self.moves, np.concatenate(self.steps)
        if block.weaving:
            moves, unweaving = [move.inverse() for move in moves], steps[::-1]
            steps = unweaving.copy()
            steps["source_offset"] = unweaving["target_offset"]
            steps["target_offset"] = unweaving["source_offset"]
        work_bytes = max(
            slab_bytes + leftover.nbytes, self.spares * self.length * self.element_bytes
        )
        return BlockWork([move.simplify() for move in moves], steps, work_bytes)

    def _unweave_slabs(self, part: int) -> None:
        ways, length, woven = self.block.ways, self.length, self.block.woven[part]
        self.moves.append(Move(False, self.shape, self.block.unit, (*self.slab_planes,), (woven,)))
        # The leftover rounds end up between the planes, which pushes the later slots to higher
        # addresses. So the slabs are done from the last to the first, and none overwrites one that
        # has not been read.
        slabs, way_numbers = np.arange(self.slabs)[::-1, None], np.arange(ways)
        # Prefetching the slab that comes next is spread over both halves of this one's work.
        next_starts = (slabs + (1 if self.block.weaving else -1)) * length * ways
        offsets = slabs * length * woven.strides[self.axis]
        unweaving = self._steps(
            len(self.moves) - 1, offsets, 0, _Slots(part, next_starts), halved=True
        )
        copying_back = self._copies(
            source=_Slots(self.block.parts, self.slab_elements),
            target=self.slots.pick((part * self.slabs + slabs) * ways + way_numbers),
            upcoming=_Slots(part, next_starts + (ways + way_numbers) * length // 2),
            halved=True,
        )
        self.steps.append(np.hstack([unweaving, copying_back]).ravel())

    def _follow_cycles(self) -> None:
        """Move the super-elements along their cycles.

        Each cycle's first one waits in the work area.

        Cycles go in groups, with as many as the work area can hold. That gives long runs of similar
        steps, which NumPy can do in one assignment.
        """
        all_cycles, first_spare = [*staging.cycles(self.sources.tolist())], len(self.sources)
        sources: list[int] = []
        targets: list[int] = []
        for start in range(0, len(all_cycles), self.spares):
            group = all_cycles[start : start + self.spares]
            spares = range(first_spare, first_spare + len(group))
            sources += [x[0] for x in group] + [k for x in group for k in x[1:]] + [*spares]
            targets += [*spares] + [k for x in group for k in x[:-1]] + [x[-1] for x in group]
        source, target = np.array([sources, targets], np.int64)
        # For weaving the steps run in reverse, so the next step reads what the previous one here
        # writes.
        upcoming = np.roll(target, 1) if self.block.weaving else np.roll(source, -1)
        pick = self.slots.pick
        self.steps.append(self._copies(pick(source), pick(target), pick(upcoming), halved=False))

    def _run_once(self, moves: Sequence[Move]) -> None:
        for move in moves:
            self.steps.append(
                np.array([Step(len(self.moves), prefetch_cursor=self.work_area)], STEP_DTYPE)
            )
            self.moves.append(move)

    def _copies(
        self, source: _Slots, target: _Slots, upcoming: _Slots, halved: bool
    ) -> NDArray[np.void]:
        move = source.area * len(self.areas) + target.area
        source_offset, target_offset = (x.element * self._pitch(x.area) for x in (source, target))
        return self._steps(move, source_offset, target_offset, upcoming, halved)

    def _steps(
        self, move: Any, source: Any, target: Any, upcoming: _Slots, halved: bool
    ) -> NDArray[np.void]:
        """Make a step for each element of the arguments, broadcast together."""
        cursors, starts = np.array([(view.operand, view.offset) for view in self.areas]).T
        # Only a contiguous element is prefetched.
        is_one_run = self._pitch(upcoming.area) == self.element_bytes
        cursor = np.where(is_one_run, cursors[upcoming.area], self.work_area)
        offset = starts[upcoming.area] + upcoming.element * self.element_bytes
        offset = np.where(is_one_run, offset, 0)
        fields = np.broadcast_arrays(move, source, target, cursor, offset, 1 if halved else 0)
        return np.stack(fields, -1, dtype=np.int64).view(STEP_DTYPE)[..., 0]
