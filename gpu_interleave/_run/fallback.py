"""The fallback: compute a call's results with the array library's own operations.

It serves small calls on a CPU, and arrays whose memory we cannot address, such as JAX's.
"""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import zip_longest
from math import prod
from typing import Any

from .._common import signals
from .._common.dynamo import is_dynamo_active
from .._common.types import Array, Results
from .._moves import boxes
from .._moves.array_ops import ArrayOps, corner, itemsize
from .._moves.chunks import Window, all_chunks, count_periods
from .._moves.ops import Cut, Entry, Op
from .._moves.overlap import APART, READ_FIRST, Overlap, wholly_in_place

# The most elements in one slab of work in place, over all inputs. Even at 16 bytes each, a slab's
# few temporaries then fit in 64 MiB.
SLAB_ELEMENTS = 1 << 20


def compute(xp: ArrayOps, op: Op, arrays: Sequence[Array]) -> list[Array]:
    """Compute new outputs."""
    bits = [*map(xp.as_bits, arrays)]
    if op.valid is None:
        results = op.fallback(xp, bits)
    else:
        shape = op.shapes([tuple(x.shape) for x in bits])[0]
        regions = replace(op, valid=None).fallback(xp, [corner(x, *op.valid) for x in bits])
        results = [xp.pad(region, shape) for region in regions]
    if bits[0] is arrays[0] or op.gives_bytes:
        return results
    return [xp.from_bits(x, arrays[0].dtype) for x in results]


def compute_filled(xp: ArrayOps, entry: Entry) -> list[Array]:
    """Compute the values to assign to `out`. With `valid`, that is only the valid regions."""
    op, arrays = _on_regions(entry)
    results = compute(xp, op, arrays)
    if op.gives_bytes and (out := xp.as_bits(entry.out[0])).dtype != results[0].dtype:
        return [xp.from_bytes(xp.finish(results[0], (*out.shape, itemsize(out))), out.dtype)]
    return results


def assign(xp: ArrayOps, out: Sequence[Array], results: Sequence[Array]) -> None:
    for target, result in zip(out, results):
        xp.assign(target, result)


def run(
    xp: ArrayOps,
    entries: Sequence[Entry],
    overlaps_of: Callable[[Sequence[Entry]], Sequence[Overlap]],
) -> Results:
    """Run entries that have been checked. `out` is filled as if all inputs were read first."""
    results = [entry.out or compute(xp, entry.op, entry.inputs) for entry in entries]
    writing = [entry for entry in entries if entry.out]
    if not writing:
        return results
    overlaps = overlaps_of(writing)
    # A library may turn out to lack an operation for some dtype or subclass. That must not show
    # halfway through, so everything is tried first wherever more than one array is written.
    if len(writing) > 1 or len(writing[0].out) > 1:
        for entry, overlap in zip(writing, overlaps):
            _rehearse(xp, _slabs(xp, entry, overlap)[0])
    held = [compute_filled(xp, x) if at.read_first else None for x, at in zip(writing, overlaps)]
    with signals.deferred() if any(x != APART for x in overlaps) else contextlib.nullcontext():
        for entry, overlap, ready in zip(writing, overlaps, held):
            for slab in _slabs(xp, entry, overlap):
                assign(xp, slab.out, ready or compute_filled(xp, slab))
    return results


def overlaps_by_identity(
    entries: Sequence[Entry], identity: Callable[[Any], Hashable] = id
) -> list[Overlap]:
    """Find overlaps without addresses. Unless it is plainly `out=x`, assume the worst case."""
    seen: dict[Hashable, Array] = {}
    tracing = is_dynamo_active()  # Under Dynamo, `is` works but `id` does not.
    for entry in entries:
        for index, x in enumerate(entry.out):
            if any(x is y for y in seen.values()) if tracing else identity(x) in seen:
                raise ValueError(
                    f"{entry.name_output(index)} shares memory with an earlier output; "
                    "give each output memory of its own"
                )
            seen[len(seen) if tracing else identity(x)] = x
    if all(x is y for entry in entries for x, y in zip_longest(entry.inputs, entry.out)):
        return [wholly_in_place(len(entry.out)) for entry in entries]
    return [READ_FIRST] * len(entries)


def _on_regions(entry: Entry) -> tuple[Op, Sequence[Array]]:
    op = entry.op
    if op.valid is None:
        return op, entry.inputs
    return replace(op, valid=None), [corner(x, *op.valid) for x in entry.inputs]


def _rehearse(xp: ArrayOps, entry: Entry) -> None:
    """Run an entry into copies of its outputs, so that any error comes before a real write."""
    copies = [xp.copy(target, tuple(target.shape)) for target in entry.out]
    assign(xp, copies, compute_filled(xp, entry))


def _slabs(xp: ArrayOps, entry: Entry, overlap: Overlap) -> list[Entry]:
    """Split a large entry that works in place into small ones, to bound their temporaries."""
    if not overlap.in_place or len(entry.inputs) != len(entry.out) or entry.op.gives_bytes:
        return [entry]
    op, arrays = _on_regions(entry)
    shapes = [tuple(x.shape) for x in arrays]
    elements = sum(map(prod, shapes))
    if elements <= SLAB_ELEMENTS or not all(map(xp.slices_are_views, entry.out)):
        return [entry]
    out = [corner(x, *entry.op.valid) for x in entry.out] if entry.op.valid else entry.out
    chunking = op.chunking(shapes)
    same_shape = shapes[0] == tuple(out[0].shape)
    chunking = chunking._replace(cuts=[x for x in chunking.cuts if _stays_put(x, same_shape)])
    counts = count_periods(chunking.cuts, shapes)
    box = boxes.trailing_box(counts, SLAB_ELEMENTS * prod(counts) // elements)
    return [
        Entry(chunk.op, _windows(arrays, chunk.inputs), _windows(out, chunk.outputs))
        for chunk in all_chunks(chunking, counts, box)
    ]


def _stays_put(cut: Cut, same_shape: bool) -> bool:
    """Whether a chunk along this cut writes exactly the cells that it reads."""
    if same_shape:
        return (cut.input_axis, cut.input_periods) == (cut.output_axis, cut.output_periods)
    return cut.input_axis == cut.output_axis == 0


def _windows(arrays: Sequence[Array], windows: Sequence[Window]) -> list[Array]:
    return [x[(*window, ...)] for x, window in zip(arrays, windows)]
