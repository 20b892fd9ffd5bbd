"""`out` for libraries whose memory we cannot write by address: compute, then assign."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from .._plan.moves import resized, windows
from .._plan.ops import Entry, Op, name_output
from .._plan.plans import Overlap
from .._types import Array, Groups
from . import is_torch_compiling
from .formulas import Formulas, corner

# Of all inputs together. At 16 bytes each, the few temporaries of a slab still fit 64 MiB.
SLAB_ELEMENTS = 1 << 20


def overlaps_by_identity(entries: Sequence[Entry]) -> list[Overlap]:
    """What can be told with no addresses. Any overlap but `out=x` is assumed to be the worst."""
    seen: dict[int, Array] = {}
    tracing = is_torch_compiling()  # where `is` works, but `id` does not
    for entry, (_, _, out) in enumerate(entries):
        for index, x in enumerate(out):
            if any(x is y for y in seen.values()) if tracing else id(x) in seen:
                raise ValueError(
                    f"{name_output(entries, entry, index)} is the same array as an earlier output; "
                    "give each output memory of its own"
                )
            seen[len(seen) if tracing else id(x)] = x
    if all(x is y for _, inputs, out in entries for x, y in zip_longest(inputs, out)):
        return [Overlap(under=tuple(enumerate(range(len(entry.out))))) for entry in entries]
    return [Overlap(tangled=True)] * len(entries)


def write(formulas: Formulas, entries: Sequence[Entry], overlaps: Sequence[Overlap]) -> Groups:
    """Fill each `out` as if all inputs were read first, and never by way of a view of it."""
    held = [_results(formulas, x) if lie.tangled else None for x, lie in zip(entries, overlaps)]
    for entry, overlap, results in zip(entries, overlaps, held):
        op, arrays, out = entry
        alike = op.valid or arrays[-1].shape == out[-1].shape
        if (
            overlap.under
            and alike
            and len(arrays) == len(out)
            and all(map(formulas.takes_slabs, out))
        ):
            _by_slabs(formulas, op, arrays, out)
        else:
            for target, result in zip(out, results or _results(formulas, entry)):
                formulas.assign(target, result)
    return [entry.out for entry in entries]


def _results(formulas: Formulas, entry: Entry) -> list[Array]:
    """With `valid`, of the region alone."""
    op, arrays, _ = entry
    if op.valid is None:
        return formulas.apply(op, arrays)
    return formulas.apply(replace(op, valid=None), [corner(x, *op.valid) for x in arrays])


def _by_slabs(formulas: Formulas, op: Op, arrays: Sequence[Array], out: Sequence[Array]) -> None:
    shape = tuple(arrays[0].shape)
    if op.valid:
        shape, op = (*shape[:-2], *op.valid), replace(op, valid=None)
    axis = op.axis % len(shape)
    line = op.periods([shape[axis]] * len(arrays))[0] or 1
    lines = resized(shape, axis, shape[axis] // line)
    for box in windows(lines, SLAB_ELEMENTS // (line * len(arrays))):
        stretch = slice(box[axis].start * line, box[axis].stop * line)
        slab = (*box[:axis], stretch, *box[axis + 1 :])
        for target, result in zip(out, formulas.apply(op, [x[slab] for x in arrays])):
            target[slab] = result
        del result  # or it would still be held while the next slab is made
