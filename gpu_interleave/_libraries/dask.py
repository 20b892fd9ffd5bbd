"""The adapter for Dask. It builds a lazy graph whose tasks call this library on the chunks.

A chunked axis stays chunked. It is rechunked so that every chunk holds whole periods of the
operation, at about the same chunk size as before.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import inf, isnan
from typing import NamedTuple

import dask.array as da
import numpy as np

from .._common.arguments import type_of
from .._common.layouts import ceil_div, replace_axis
from .._common.types import Array, Results, Shape
from .._moves.array_ops import ArrayOps, along, corner
from .._moves.chunks import count_periods
from .._moves.ops import Chunking, Cut, Entry, Op, RoundLayout, plane_edges
from .._run import checks, profile
from . import Library, find_library

NAME = "Dask"


class _DaskOps(ArrayOps):
    """The two operations that padding with `valid` needs, for Dask arrays."""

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
    """Compute the results. Records and byte-swapped items are viewed as raw bytes meanwhile.

    Otherwise Dask would convert them whenever it joins chunks.
    """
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
    return [_DaskOps(da).pad(region, shape) for region in regions]


class _Range(NamedTuple):
    """A slice of one input or output along one axis. By default it is the whole array."""

    array: int
    axis: int = 0
    start: int = 0
    stop: int | None = None


class _Section(NamedTuple):
    """A call on slices of the real call's arrays."""

    chunking: Chunking
    inputs: Sequence[_Range]
    outputs: Sequence[_Range]

    @classmethod
    def whole(cls, op: Op, shapes: Sequence[Shape]) -> "_Section":
        inputs, outputs = ([*map(_Range, range(n))] for n in (len(shapes), op.tuple_length or 1))
        return cls(op.chunking(shapes), inputs, outputs)

    @classmethod
    def between(
        cls, chunking: Chunking, planes: Sequence[_Range], woven: _Range, weaving: bool
    ) -> "_Section":
        return cls(chunking, planes, [woven]) if weaving else cls(chunking, [woven], planes)


def _sections(op: Op, shapes: Sequence[Shape], longest: float) -> Iterator[_Section]:
    """Split a call into simpler ones, if its period is more than `longest` elements.

    A task must hold a whole period. For `to_planar` with no `span` that is the whole axis, so Dask
    would have to gather the axis into one chunk. An `unweave` into slices of the result does the
    same work, and its period is only one round.
    """
    rounds = op.round_layout
    if rounds is None:
        return iter([_Section.whole(op, shapes)])
    rounds = rounds._replace(axis=rounds.axis % len(shapes[0]))
    length = shapes[0][rounds.axis]
    if rounds.has_halves:
        if len(shapes) == 2 and length > longest:
            return _by_halves(rounds, shapes)
    elif rounds.is_end_to_end:
        if min(rounds.span or length, length) > longest:
            return _by_spans(rounds, shapes[0], longest)
    else:
        pitch, total = sum(rounds.shares), sum([shape[rounds.axis] for shape in shapes])
        # Turns that average under half a chunk would make too many tasks.
        if longest < pitch <= total and pitch >= max(2, longest // 2) * len(rounds.turns):
            return _by_turns(rounds, shapes[0], ceil_div(total, pitch))
    return iter([_Section.whole(op, shapes)])


def _by_halves(rounds: RoundLayout, shapes: Sequence[Shape]) -> Iterator[_Section]:
    """Each half of the stream is a two-way weave of one half of each plane."""
    length = shapes[0][rounds.axis]
    chunking = rounds.separate_op.chunking(shapes if rounds.weaving else shapes[:1])
    for half in range(2):
        start, stop = half * length // 2, (half + 1) * length // 2
        planes = [_Range(way, rounds.axis, start, stop) for way in range(2)]
        yield _Section.between(chunking, planes, _Range(half), rounds.weaving)


def _by_spans(rounds: RoundLayout, shape: Shape, longest: float) -> Iterator[_Section]:
    """Each span is a weave of the planes that lie end to end in it."""
    axis = rounds.axis
    span = rounds.span or shape[axis]
    input_edges, output_edges = plane_edges(rounds.shares, span // sum(rounds.shares)), [0, span]
    if not rounds.weaving:
        input_edges, output_edges = output_edges, input_edges

    def place(part: _Range, edges: Sequence[int], first: int) -> _Range:
        """Find a range of one of the weave's arrays in the span that starts at `first`."""
        start, end = first + edges[part.array], first + edges[part.array + 1]
        return _Range(0, axis, start + part.start, end if part.stop is None else start + part.stop)

    shapes = [replace_axis(shape, axis, stop - start) for start, stop in pairwise(input_edges)]
    for first in range(0, shape[axis], span):
        for chunking, inputs, outputs in _sections(rounds.separate_op, shapes, longest):
            yield _Section(
                chunking,
                [place(x, input_edges, first) for x in inputs],
                [place(x, output_edges, first) for x in outputs],
            )


def _by_turns(rounds: RoundLayout, shape: Shape, round_count: int) -> Iterator[_Section]:
    """Each turn of each round is a plain copy, which can be cut anywhere."""
    chunking, pitch = rounds.copy_op.chunking([shape]), sum(rounds.shares)
    for number in range(round_count):
        for array, size, start_in_share, start_in_round in rounds.turns:
            in_plane = number * rounds.shares[array] + start_in_share
            in_woven = number * pitch + start_in_round
            plane = _Range(array, rounds.axis, in_plane, in_plane + size)
            woven = _Range(0, rounds.axis, in_woven, in_woven + size)
            yield _Section.between(chunking, [plane], woven, rounds.weaving)


def _results(op: Op, arrays: Sequence[da.Array]) -> list[da.Array]:
    """Compute the outputs section by section, and join each output from its ranges."""
    shapes = [x.shape for x in arrays]
    # No period should be longer than the chunks are on the axis that the operation works along.
    plain_axes = [x.input_axis for x in op.chunking(shapes).cuts if x.is_anywhere]
    chunks = [_longest_chunk(arrays, k) for k in range(arrays[0].ndim) if k not in plain_axes]
    parts: list[dict[_Range, da.Array]] = [{} for _ in op.shapes(shapes)]
    for section in _sections(op, shapes, min(chunks, default=inf)):
        inputs = [_in_range(arrays[x.array], x) for x in section.inputs]
        for place, result in zip(section.outputs, _map_chunks(section.chunking, inputs)):
            parts[place.array][place] = result
    joined = []
    for ranges in parts:
        places = sorted(ranges, key=lambda place: place.start)
        ordered = [ranges[place] for place in places]
        joined.append(da.concatenate(ordered, axis=places[0].axis) if places[1:] else ordered[0])
    return joined


def _in_range(x: da.Array, part: _Range) -> da.Array:
    return x if part.stop is None else along(x, part.axis, slice(part.start, part.stop))


def _longest_chunk(arrays: Sequence[da.Array], axis: int) -> float:
    """The length of the longest chunk along an axis; or infinity, if the axis is in one piece."""
    if all(len(x.chunks[axis]) == 1 for x in arrays):
        return inf
    return max(1, *(max(x.chunks[axis]) for x in arrays))


def _map_chunks(chunking: Chunking, arrays: Sequence[da.Array]) -> list[da.Array]:
    """Rechunk the inputs so that each chunk is an independent call, and make a task for each."""
    op, shapes, meta = chunking.op, [x.shape for x in arrays], arrays[0]._meta
    if op.gives_bytes:
        meta = np.empty_like(meta, np.uint8)
    result_shapes = op.shapes(shapes)
    input_chunks, output_chunks = _one_chunk_each(shapes), _one_chunk_each(result_shapes)
    # Dask pairs an input's axis with an output's by their labels.
    input_labels = [*range(len(shapes[0]))]
    output_labels = [-1 - axis for axis in range(len(result_shapes[0]))]
    for cut, count in zip(chunking.cuts, count_periods(chunking.cuts, shapes)):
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
    """The number of periods in each chunk along a cut, except the last, which takes the rest."""
    if cut.is_anywhere:
        return arrays[0].chunks[cut.input_axis][:-1]  # type: ignore[no-any-return]
    longest = _longest_chunk(arrays, cut.input_axis)
    each = count if longest == inf else max(1, int(longest) // sum(cut.input_periods))
    return (each,) * ((count - 1) // each)


def _chunk_lengths(sizes: Shape, period: int, length: int) -> Shape:
    return *(size * period for size in sizes), length - sum(sizes) * period


def _rechunk(x: da.Array, chunks: tuple[Shape, ...]) -> da.Array:
    if 0 in x.shape:  # `rechunk` would leave an empty array's chunks as they are.
        return da.empty_like(x, chunks=chunks)
    return x.rechunk(chunks, method="tasks")


def _run_on_chunks(op: Op, *chunks: object) -> object:
    arrays = [*map(_unwrap, chunks)]
    (results,) = profile.run_in_range(_library_of(arrays[0]).run, [Entry(op, arrays)], op.name)
    return results[0] if len(results) == 1 else tuple(results)


def _unwrap(chunk: object) -> object:
    """Take a chunk out of the one-item lists that Dask adds for each axis that the output lacks."""
    while isinstance(chunk, list):
        (chunk,) = chunk
    return chunk
