"""Dask arrays: a lazy graph whose tasks are our own functions on the chunks.

A chunked axis stays chunked: it is cut where whole periods end, near its own chunk size.
"""

import functools
import operator
from collections.abc import Sequence
from math import isnan

import dask.array as da

from .._dispatch import call
from .._plan.moves import resized
from .._plan.ops import Entry, Op
from .._types import Array, Groups, Shape
from . import library_of
from .formulas import Formulas

NAME = "Dask"
MUTABLE = False


def device(x: da.Array) -> object:
    if any(map(isnan, x.shape)):
        raise ValueError(f"has unknown chunk sizes (shape {x.shape}); call compute_chunk_sizes()")
    library = library_of(x._meta)
    if library.NAME == "NumPy":
        library.device(x._meta)
    return f"{library.NAME} chunks"


def run(entries: Sequence[Entry]) -> Groups:
    return [
        _Formulas([x.chunks[op.axis] for x in arrays]).apply(op, arrays)
        for op, arrays, _ in entries
    ]


class _Formulas(Formulas):
    def __init__(self, chunks: Sequence[Shape]) -> None:
        super().__init__(da)
        # The length to aim for along the axis, or 0 if that is in one piece.
        self.chunk = max(map(max, chunks)) if any(len(lengths) > 1 for lengths in chunks) else 0

    def apply(self, op: Op, arrays: Sequence[da.Array]) -> list[da.Array]:
        meta = arrays[0]._meta
        if meta.dtype.isnative and meta.dtype.names is None:
            return super().apply(op, arrays)
        # Joining chunks would convert them to native byte order and drop a record's padding.
        opaque = meta.view(f"V{meta.dtype.itemsize}")
        return [_viewed(x, meta) for x in super().apply(op, [_viewed(x, opaque) for x in arrays])]

    def compute(self, op: Op, arrays: Sequence[da.Array], axis: int) -> list[da.Array]:
        if self.chunk and (results := op.in_pieces(self, arrays, axis, self.chunk)):
            return results
        lengths = [x.shape[axis] for x in arrays]
        periods = [period or 1 for period in op.periods(lengths)]
        each = max(1, self.chunk // sum(periods))
        full = max(0, lengths[-1] // periods[-1] - 1) // each if self.chunk else 0
        like = arrays[0].chunks
        arrays = [
            _cut(x, _with(like, axis, [each * period] * full + [length - each * period * full]))
            for x, length, period in zip(arrays, lengths, periods)
        ]
        first, last = (
            op.result_shapes([resized(x.shape, axis, x.chunks[axis][k]) for x in arrays])
            for k in (0, -1)
        )
        chunks = [_with(like, axis, [*[a[axis]] * full, b[axis]]) for a, b in zip(first, last)]
        task, meta = functools.partial(_on_chunks, op), arrays[0]._meta
        mapped = da.map_blocks(task, *arrays, chunks=chunks[0], meta=meta, token=op.name)
        pick = functools.partial(mapped.map_blocks, operator.getitem, meta=meta)
        return [pick(k, chunks=own) for k, own in enumerate(chunks)] if chunks[1:] else [mapped]

    def concat(self, arrays: Sequence[da.Array], axis: int) -> da.Array:
        return da.concatenate(arrays, axis=axis)

    def dense(self, x: da.Array) -> da.Array:
        return x


def _on_chunks(op: Op, *chunks: Array) -> object:
    results = call(op, chunks)
    return results[0] if len(results) == 1 else tuple(results)


def _with(chunks: tuple[Shape, ...], axis: int, lengths: Sequence[int]) -> tuple[Shape, ...]:
    return *chunks[:axis], tuple(lengths), *chunks[axis + 1 :]


def _cut(x: da.Array, chunks: tuple[Shape, ...]) -> da.Array:
    if 0 in x.shape:  # which rechunk leaves as it is
        return da.empty_like(x, chunks=chunks)
    return x.rechunk(chunks, method="tasks")


def _viewed(x: da.Array, meta: Array) -> da.Array:
    return x.map_blocks(operator.methodcaller("view", meta.dtype), meta=meta)
