"""Dask arrays: a lazy graph whose tasks are our own calls on the chunks.

A chunked axis stays chunked: it is cut where whole periods end, near its own chunk size.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from math import inf, isnan

import dask.array as da
import numpy as np

from .._arguments import type_of
from .._plan import pieces
from .._plan.ops import Cut, Entry, Op, Range, Section
from .._plan.primitives import Primitives, along, corner
from .._run import checks, profile
from .._types import Array, Results, Shape
from .recognition import Library, find_library

NAME = "Dask"


class _Primitives(Primitives):
    """Dask's joining and padding. A chunk's own library does the rest."""

    def concat(self, arrays: Sequence[da.Array], axis: int, shape: Shape) -> da.Array:
        return da.concatenate(arrays, axis=axis)

    def zeros(self, like: da.Array, shape: Shape) -> da.Array:
        chunks = [own if sum(own) == n else "auto" for own, n in zip(like.chunks, shape)]
        return da.zeros_like(like, shape=shape, chunks=tuple(chunks) if all(shape) else shape)


def check(entries: Sequence[Entry]) -> None:
    checks.refuse_out(entries, NAME)
    checks.check_entries(entries, _kind_of_chunks)


def run(entries: Sequence[Entry]) -> Results:
    check(entries)
    return [_keeping_bits(entry.op, entry.inputs) for entry in entries]


def _kind_of_chunks(x: da.Array) -> str:
    if any(map(isnan, x.shape)):
        raise ValueError(f"has unknown chunk sizes (shape {x.shape}); call compute_chunk_sizes()")
    checks.refuse_references(x.dtype)
    return f"{_library_of(x._meta).NAME} chunks"


def _library_of(chunk: object) -> Library:
    if (library := find_library(chunk)) is None:
        raise TypeError(f"has {type_of(chunk)} for a chunk; pass dense chunks with no mask")
    return library


def _keeping_bits(op: Op, arrays: Sequence[da.Array]) -> list[da.Array]:
    """View records and swapped items as raw bits, since joining chunks would convert them."""
    meta = arrays[0]._meta
    if meta.dtype.isnative and meta.dtype.names is None:
        return _padded_results(op, arrays)
    opaque = meta.view(f"V{meta.dtype.itemsize}")
    results = _padded_results(op, [_view(x, opaque) for x in arrays])
    return results if op.gives_bytes else [_view(x, meta) for x in results]


def _view(x: da.Array, meta: Array) -> da.Array:
    return x.map_blocks(operator.methodcaller("view", meta.dtype), meta=meta)


def _padded_results(op: Op, arrays: Sequence[da.Array]) -> list[da.Array]:
    if op.valid is None:
        return _results(op, arrays)
    shape = op.shapes([x.shape for x in arrays])[0]
    regions = _results(replace(op, valid=None), [corner(x, *op.valid) for x in arrays])
    return [_Primitives(da).pad(region, shape) for region in regions]


def _results(op: Op, arrays: Sequence[da.Array]) -> list[da.Array]:
    """Compute the outputs section by section, and join each from its ranges."""
    shapes = [x.shape for x in arrays]
    # No period should be longer than the chunks are on the axis that the operation works along.
    plain_axes = [x.input_axis for x in pieces.whole_section(op, shapes).cuts if x.is_anywhere]
    chunks = [_longest_chunk(arrays, k) for k in range(arrays[0].ndim) if k not in plain_axes]
    longest = min(chunks, default=inf)
    parts: list[dict[Range, da.Array]] = [{} for _ in op.shapes(shapes)]
    for section in op.sections(
        shapes, longest, shortest=1 if longest == inf else int(longest) // 2
    ):
        inputs = [_in_range(arrays[x.array], x) for x in section.inputs]
        for place, result in zip(section.outputs, _map_chunks(section, inputs)):
            parts[place.array][place] = result
    joined = []
    for ranges in parts:
        places = sorted(ranges, key=lambda place: place.start)
        ordered = [ranges[place] for place in places]
        joined.append(da.concatenate(ordered, axis=places[0].axis) if places[1:] else ordered[0])
    return joined


def _in_range(x: da.Array, part: Range) -> da.Array:
    return x if part.stop is None else along(x, part.axis, slice(part.start, part.stop))


def _longest_chunk(arrays: Sequence[da.Array], axis: int) -> float:
    """The length of the longest chunk along an axis; or infinity, if the axis is in one piece."""
    if all(len(x.chunks[axis]) == 1 for x in arrays):
        return inf
    return max(1, *(max(x.chunks[axis]) for x in arrays))


def _map_chunks(section: Section, arrays: Sequence[da.Array]) -> list[da.Array]:
    """Rechunk the inputs so that each chunk is a piece, and give each piece a task."""
    op, shapes, meta = section.op, [x.shape for x in arrays], arrays[0]._meta
    if op.gives_bytes:
        meta = np.empty_like(meta, np.uint8)
    result_shapes = op.shapes(shapes)
    input_chunks, output_chunks = _one_chunk_each(shapes), _one_chunk_each(result_shapes)
    # Dask pairs an input's axis with an output's by their labels.
    input_labels = [*range(len(shapes[0]))]
    output_labels = [-1 - axis for axis in range(len(result_shapes[0]))]
    for cut, count in zip(section.cuts, pieces.count_periods(section.cuts, shapes)):
        sizes = _periods_in_chunks(cut, count, arrays)
        for chunks, period in zip(input_chunks, cut.input_periods):
            chunks[cut.input_axis] = _chunk_lengths(sizes, period, *chunks[cut.input_axis])
        for chunks, period in zip(output_chunks, cut.output_periods):
            chunks[cut.output_axis] = _chunk_lengths(sizes, period, *chunks[cut.output_axis])
        output_labels[cut.output_axis] = cut.input_axis
    labelled: list[object] = []
    for x, chunks in zip(arrays, input_chunks):
        labelled += _rechunk(x, tuple(chunks)), input_labels
    mapped = da.blockwise(
        functools.partial(_run_on_chunks, op),
        output_labels,
        *labelled,
        new_axes={label: 1 for label in output_labels if label < 0},
        adjust_chunks=dict(zip(output_labels, output_chunks[0])),
        align_arrays=False,
        token=op.name,
        meta=meta.reshape((0,) * len(output_labels)) if meta.ndim and output_labels else None,
        dtype=meta.dtype,
    )
    if len(result_shapes) == 1:
        return [mapped]
    pick = functools.partial(mapped.map_blocks, operator.getitem, meta=meta)
    return [pick(index, chunks=tuple(chunks)) for index, chunks in enumerate(output_chunks)]


def _one_chunk_each(shapes: Sequence[Shape]) -> list[list[Shape]]:
    return [[(length,) for length in shape] for shape in shapes]


def _periods_in_chunks(cut: Cut, count: int, arrays: Sequence[da.Array]) -> Shape:
    """The count of periods in each chunk along a cut, but the last, which has all that is left."""
    if cut.is_anywhere:
        return arrays[0].chunks[cut.input_axis][:-1]  # type: ignore[no-any-return]
    longest = _longest_chunk(arrays, cut.input_axis)
    each = count if longest == inf else max(1, int(longest) // sum(cut.input_periods))
    return (each,) * ((count - 1) // each)


def _chunk_lengths(sizes: Shape, period: int, length: int) -> Shape:
    return *(size * period for size in sizes), length - sum(sizes) * period


def _rechunk(x: da.Array, chunks: tuple[Shape, ...]) -> da.Array:
    if 0 in x.shape:  # which rechunk leaves as it is
        return da.empty_like(x, chunks=chunks)
    return x.rechunk(chunks, method="tasks")


def _run_on_chunks(op: Op, *chunks: object) -> object:
    arrays = [*map(_unwrap, chunks)]
    (results,) = profile.run_in_range(_library_of(arrays[0]).run, [Entry(op, arrays)], op.name)
    return results[0] if len(results) == 1 else tuple(results)


def _unwrap(chunk: object) -> object:
    """Unwrap the list that Dask gives for each axis that the output lacks. It has one chunk."""
    while isinstance(chunk, list):
        (chunk,) = chunk
    return chunk
