"""A move of the kind `Picks`, by NumPy's `take`.

That would copy all of an array that has gaps. So such a side goes through the work area a block at
a time, as the source does in place.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from .._addresses import ADDRESS_SPACE, FIRST_ADDRESS, opaque_dtype
from .._layouts import Layout, replace_axis
from .._plan import boxes
from .._plan.kinds import Picks
from .._plan.moves import Move, View
from .._types import HostArray

# Stays in the last cache; and with 4096 picks, its rows are still long enough for memory's speed.
BLOCK_BYTES = 2 << 20


class PickingLoop:
    def __init__(self, move: Move) -> None:
        assert isinstance(move.kind, Picks)
        self._picks, self.nbytes, picked = move.kind.sources, move.nbytes, len(move.shape) - 1
        if move.unit not in (1, 2, 4, 8):  # so that blocks can cut it
            move = move.split_unit()
        (source,), (target,) = move.sources, move.targets
        axes = sorted(range(len(move.shape)), key=lambda axis: -abs(target.strides[axis]))
        self._shape, self._axis = tuple([move.shape[k] for k in axes]), axes.index(picked)
        self._views = [
            x.with_strides(tuple([x.strides[k] for k in axes])) for x in (source, target)
        ]
        self._dtype, self._in_place = opaque_dtype(move.unit), move.in_place

        limit, dense = BLOCK_BYTES // move.unit, Layout.dense(self._shape, move.unit).merge_axes()
        are_dense = all(
            Layout(self._shape, x.strides, move.unit).merge_axes() == dense for x in self._views
        )
        if are_dense and not self._in_place and prod(self._shape[self._axis + 1 :]) <= limit:
            box, self.work_bytes = boxes.trailing_box(self._shape, limit), 0
        else:
            others = boxes.trailing_box(
                replace_axis(self._shape, self._axis, 1), limit // len(self._picks)
            )
            box = replace_axis(others, self._axis, len(self._picks))
            self.work_bytes = 2 * prod(box) * move.unit
        self._windows = [*boxes.cover(self._shape, box)]
        self.blocks = len(self._windows)

    def cached_bytes(self) -> int:
        return 1000 + self.blocks * (100 + 70 * len(self._shape))

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        whole_source, whole_target = (self._array(addresses, view) for view in self._views)
        for window in self._windows[first:end]:
            source = whole_source[(*window[: self._axis], slice(None), *window[self._axis + 1 :])]
            taken = target = whole_target[window]
            if self._in_place or not source.flags.c_contiguous:
                spare = self._in_work_area(work_area, source)
                spare[...], source = source, spare
            if not target.flags.c_contiguous:
                taken = self._in_work_area(work_area + self.work_bytes // 2, target)
            # In its default mode, `take` fills a buffer of its own first.
            source.take(self._picks[window[self._axis]], self._axis, taken, mode="wrap")
            if taken is not target:
                target[...] = taken

    def _array(self, addresses: Sequence[int], view: View) -> HostArray:
        start = addresses[view.operand] + view.offset - FIRST_ADDRESS
        return np.ndarray(self._shape, self._dtype, ADDRESS_SPACE, start, view.strides)

    def _in_work_area(self, address: int, like: HostArray) -> HostArray:
        return np.ndarray(like.shape, like.dtype, ADDRESS_SPACE, address - FIRST_ADDRESS)
