"""Dask arrays: a lazy graph whose tasks are our own functions on the chunks.

A chunked axis stays chunked: it is cut where whole groups end, near its own chunk size.
"""

import functools
import operator
from collections.abc import Sequence
from math import isnan
from typing import Any

import dask.array as da

from .._plan.ops import Op, resized
from . import Groups, library_of
from .formulas import Formulas, along

NAME = "Dask"
MUTABLE = False


def device(x: Any) -> object:
    if any(map(isnan, x.shape)):
        raise ValueError(f"has unknown chunk sizes (shape {x.shape}); call compute_chunk_sizes()")
    library = library_of(x._meta)
    if library.NAME == "NumPy":
        library.device(x._meta)
    return f"{library.NAME} chunks"


def run(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    return [_Formulas(da).apply(op, arrays) for arrays in inputs]


def _on_chunks(op: Op, *chunks: Any) -> Any:
    from .._dispatch import call  # a task is a call like any other, so it starts from the top

    results = call(op, chunks)
    return tuple(results) if op.name in ("interleave", "deinterleave", "unweave") else results[0]


def _mapped(op: Op, arrays: Sequence[Any], lengths: Sequence[int]) -> Any:
    """`op` on each set of chunks, giving chunks of these lengths along its axis."""
    return da.map_blocks(
        functools.partial(_on_chunks, op),
        *arrays,
        chunks=resized(arrays[0].chunks, op.axis, tuple(lengths)),  # type: ignore[arg-type]
        meta=arrays[0]._meta,
        token=op.name,
    )


def _picked(tuples: Any, index: int, chunks: Any) -> Any:
    return tuples.map_blocks(operator.getitem, index, chunks=chunks, meta=tuples._meta)


def _cut(x: Any, axis: int, lengths: Sequence[int], like: Any) -> Any:
    """`x` in chunks of these lengths along `axis`, and chunked as `like` elsewhere."""
    chunks = resized(like.chunks, axis, tuple(lengths))  # type: ignore[arg-type]
    if 0 in x.shape:  # which rechunk leaves as it is
        return da.empty_like(x, chunks=chunks)
    return x.rechunk(chunks, method="tasks")


def _lengths(total: int, near: int, multiple: int) -> list[int]:
    """Chunk lengths of about `near`. All but the last are a multiple of `multiple`."""
    size = total if near >= total else max(multiple, near - near % multiple)
    return [min(size, total - at) for at in range(0, total, size)] if total else [0]


def _largest(arrays: Sequence[Any], axis: int) -> int:
    return max(max(x.chunks[axis]) for x in arrays)  # type: ignore[no-any-return]


class _Formulas(Formulas):
    def apply(self, op: Op, arrays: Sequence[Any]) -> list[Any]:
        meta = arrays[0]._meta
        if meta.dtype.isnative and meta.dtype.names is None:
            return super().apply(op, arrays)
        # Joining chunks would convert them to native byte order and drop a record's padding.
        opaque = meta.view(f"V{meta.dtype.itemsize}")
        return [_viewed(x, meta) for x in super().apply(op, [_viewed(x, opaque) for x in arrays])]

    def pair(self, op: Op, arrays: Sequence[Any], axis: int) -> list[Any]:
        length = arrays[0].shape[axis]
        if any(len(x.chunks[axis]) > 1 for x in arrays):
            return super().pair(op, arrays, axis)
        arrays = [_cut(x, axis, [length], arrays[0]) for x in arrays]
        both = _mapped(Op(op.name, axis), arrays, [length * len(arrays) // 2])
        return [_picked(both, index, both.chunks) for index in (0, 1)]

    def weave(self, arrays: Sequence[Any], axis: int, block: int, near: int = 0) -> Any:
        ways, length = len(arrays), arrays[-1].shape[axis]
        largest = _largest(arrays, axis)
        if not near and any(len(x.chunks[axis]) > 1 for x in arrays):
            near = largest
        if near and block >= near:
            starts = range(0, length, block)
            blocks = [along(x, axis, slice(at, at + block)) for at in starts for x in arrays]
            return self.concat(
                [*blocks, *(along(x, axis, slice(length, None)) for x in arrays)], axis
            )
        *most, last = _lengths(length, near // ways if near else length, block)
        ends = [last + x.shape[axis] - length for x in arrays]
        arrays = [_cut(x, axis, [*most, end], arrays[0]) for x, end in zip(arrays, ends)]
        return _mapped(
            Op("weave", axis, ways, block), arrays, [*(n * ways for n in most), sum(ends)]
        )

    def unweave(self, x: Any, axis: int, ways: int, block: int) -> list[Any]:
        length, largest, group = x.shape[axis], _largest([x], axis), ways * block
        if largest < length and (length <= group or largest <= block > 1):
            planes = []
            for way in range(ways):
                starts = range(way * block, max(length, group), group)
                planes.append(
                    self.concat([along(x, axis, slice(s, s + block)) for s in starts], axis)
                )
            return planes
        lengths = _lengths(length, largest, group)
        x = _cut(x, axis, lengths, x)
        split = _mapped(Op("unweave", axis, ways, block), [x], lengths)
        shares = [tuple((n - way + ways - 1) // ways for n in lengths) for way in range(ways)]
        return [
            _picked(split, way, resized(x.chunks, axis, share))  # type: ignore[arg-type]
            for way, share in enumerate(shares)
        ]

    def regroup(self, op: Op, x: Any, axis: int) -> Any:
        length, largest = x.shape[axis], _largest([x], axis)
        span = op.span or length
        if span <= largest or not length:
            lengths = _lengths(length, largest, span)
            return _mapped(op._replace(axis=axis), [_cut(x, axis, lengths, x)], lengths)
        pieces, part = [], span // op.ways
        for start in range(0, length, span):
            if op.weaving:
                starts = range(start, start + span, part)
                planes = [along(x, axis, slice(at, at + part)) for at in starts]
                pieces.append(self.weave(planes, axis, op.block, near=largest))
            else:
                whole = along(x, axis, slice(start, start + span))
                pieces += self.unweave(whole, axis, op.ways, op.block)
        return self.concat(pieces, axis)

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return da.concatenate(arrays, axis=axis)

    def dense(self, x: Any) -> Any:
        return x


def _viewed(x: Any, meta: Any) -> Any:
    return x.map_blocks(operator.methodcaller("view", meta.dtype), meta=meta)
