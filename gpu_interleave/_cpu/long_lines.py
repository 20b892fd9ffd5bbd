"""In-place transposition of a line that is too long for the work area.

It is unwoven in two passes, and woven by the same steps, undone last to first:

    a0 b0 a1 b1 | a2 b2 a3 b3 | a4 b4 a5 b5     1. Each slab is unwoven by way of the work area,
    a0 a1 b0 b1 | a2 a3 b2 b3 | a4 a5 b4 b5        which leaves a super-element for each way.
    a0 a1 a2 a3 a4 a5 b0 b1 b2 b3 b4 b5         2. Those change places, along their cycles.

An element here is everything at one index of the line, so it may be a whole row. One that is wide
enough is a super-element already, and needs only the second pass.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .._layouts import dense_strides, replace_axis
from .._plan import staging
from .._plan.moves import Move, View
from .._plan.permutations import cycles
from .grids import STEP_DTYPE, BlockWork, Sizes, Step

# Super-elements grow rather than pass this number, which bounds the schedule.
_MOST_SUPER_ELEMENTS = 1 << 14
MOST_SLAB_BYTES = 4 << 20


class _Slot(NamedTuple):
    """Where a super-element can lie."""

    area: int  # a woven view; or, numbered after those, the work area
    element: int


def transpose(sizes: Sizes, homes: Sequence[int], block: Move, work_area: int) -> BlockWork:
    """`homes` names the woven view that each plane lies on."""
    return _Transposition(sizes, homes, block, work_area).schedule()


class _Transposition:
    def __init__(self, sizes: Sizes, homes: Sequence[int], block: Move, work_area: int) -> None:
        self.block, self.work_area = block, work_area
        (self.axis,) = block.line
        self.rounds = block.shape[self.axis]
        self.element_bytes = prod(block.shape) // self.rounds * block.unit
        # The elements in a super-element, and so also the rounds in a slab.
        self.length = min(self.rounds, self._super_element_bytes(sizes) // self.element_bytes)
        self.slabs = self.rounds // self.length
        self.shape = replace_axis(block.shape, self.axis, self.length)

        # Each area as a plain row of elements.
        self.areas = [self._with_pitch(x, x.strides[self.axis] // block.ways) for x in block.woven]
        self.areas.append(self._in_work_area(start=0, pitch=1))
        self.spare = _Slot(block.parts, 0)
        # The first moves copy a super-element from each area to each.
        self.moves = [
            Move(False, self.shape, block.unit, (target,), (source,))
            for source in self.areas
            for target in self.areas
        ]
        self.steps: list[Step] = []
        self._place_super_elements(homes)

    def _super_element_bytes(self, sizes: Sizes) -> int:
        most = MOST_SLAB_BYTES // self.block.ways
        least = max(sizes.super_element, self.block.nbytes // _MOST_SUPER_ELEMENTS)
        if self.element_bytes >= min(least, most):
            return self.element_bytes
        # There are two passes anyway, so they may as well be long, which keeps the schedule short.
        return min(max(least, sizes.short_line // 4 // self.block.ways), most)

    def _with_pitch(self, view: View, pitch: int) -> View:
        return view.with_strides(replace_axis(view.strides, self.axis, pitch))

    def _in_work_area(self, start: int, pitch: int) -> View:
        """Both are counted in elements."""
        within = dense_strides(replace_axis(self.shape, self.axis), self.block.unit)
        strides = *within[: self.axis], pitch * self.element_bytes, *within[self.axis :]
        return View(self.work_area, start * self.element_bytes, strides)

    def _pitch(self, area: int) -> int:
        return self.areas[area].strides[self.axis]

    def _place_super_elements(self, homes: Sequence[int]) -> None:
        """Work out where each belongs, and where each way goes in an unwoven slab."""
        block, length = self.block, self.length
        starts = [
            _Slot(home, (plane.offset - self.areas[home].offset) // self._pitch(home))
            for home, plane in zip(homes, block.planes)
        ]
        final_area = np.empty((block.parts, self.slabs, block.ways), np.int64)
        final_element = np.empty_like(final_area)
        part_starts = np.arange(block.parts)[:, None] * self.rounds
        # A slab is unwoven with its ways in the order that their planes have in memory.
        self.slab_planes, self.slab_slots = list(block.planes), [self.spare] * block.ways
        earlier = 0  # the ways before this one in its plane, as the second Y of YUYV has one
        for rank, way in enumerate(sorted(range(block.ways), key=starts.__getitem__)):
            home, start = starts[way]
            sharing = block.planes[way].strides[self.axis] // self._pitch(home)
            first = start - earlier + earlier * length + part_starts
            final_area[..., way] = home
            final_element[..., way] = first + np.arange(self.slabs) * sharing * length
            self.slab_planes[way] = self._in_work_area((rank - earlier) * length + earlier, sharing)
            self.slab_slots[way] = _Slot(block.parts, rank * length)
            earlier = (earlier + 1) % sharing
        # After the first pass, super-element k lies in slot k. Slot j is to get `sources[j]`.
        order = np.lexsort((final_element.ravel(), final_area.ravel()))
        self.sources: list[int] = order.tolist()
        self.slots = [
            *map(_Slot, final_area.flat[order].tolist(), final_element.flat[order].tolist())
        ]

    def schedule(self) -> BlockWork:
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

        moves, steps = self.moves, np.array(self.steps, STEP_DTYPE)
        if block.weaving:
            moves, unweaving = [move.inverse() for move in moves], steps[::-1]
            steps = unweaving.copy()
            steps["source_offset"] = unweaving["target_offset"]
            steps["target_offset"] = unweaving["source_offset"]
        return BlockWork([move.simplify() for move in moves], steps, slab_bytes + leftover.nbytes)

    def _unweave_slabs(self, part: int) -> None:
        ways, length, woven = self.block.ways, self.length, self.block.woven[part]
        self.moves.append(Move(False, self.shape, self.block.unit, (*self.slab_planes,), (woven,)))
        # The leftover rounds' places lie between the planes' slots, which pushes those up. So
        # slabs go from the last, and never land on one that is yet unread.
        for slab in reversed(range(self.slabs)):
            # Prefetching the slab that comes next is spread over both halves of this one's work.
            next_start = (slab + (1 if self.block.weaving else -1)) * length * ways
            offset = slab * length * woven.strides[self.axis]
            self._add_step(len(self.moves) - 1, offset, 0, _Slot(part, next_start), halved=True)
            for way, source in enumerate(self.slab_slots):
                target = self.slots[(part * self.slabs + slab) * ways + way]
                upcoming = _Slot(part, next_start + (ways + way) * length // 2)
                self._add_copy(source, target, upcoming, halved=True)

    def _follow_cycles(self) -> None:
        for cycle in cycles(self.sources):
            # The first super-element waits in the work area, and each slot takes from the next.
            chain = [self.spare, *(self.slots[slot] for slot in cycle), self.spare]
            for at in range(len(chain) - 1):
                upcoming = chain[(at - 1 if self.block.weaving else at + 2) % len(chain)]
                self._add_copy(chain[at + 1], chain[at], upcoming, halved=False)

    def _run_once(self, moves: Sequence[Move]) -> None:
        for move in moves:
            self.steps.append(Step(len(self.moves), prefetch_cursor=self.work_area))
            self.moves.append(move)

    def _add_copy(self, source: _Slot, target: _Slot, upcoming: _Slot, halved: bool) -> None:
        move = source.area * len(self.areas) + target.area
        offsets = (slot.element * self._pitch(slot.area) for slot in (source, target))
        self._add_step(move, next(offsets), next(offsets), upcoming, halved)

    def _add_step(self, move: int, source: int, target: int, upcoming: _Slot, halved: bool) -> None:
        area = self.areas[upcoming.area]
        if self._pitch(upcoming.area) == self.element_bytes:  # so that it is one run
            offset = area.offset + upcoming.element * self.element_bytes
            self.steps.append(Step(move, source, target, area.operand, offset, 1 if halved else 0))
        else:
            self.steps.append(Step(move, source, target, prefetch_cursor=self.work_area))
