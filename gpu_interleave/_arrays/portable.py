"""`out` for libraries whose memory we cannot write by address: compute, then assign."""

from collections.abc import Sequence
from dataclasses import replace

from .._plan.moves import resized, windows
from .._plan.ops import Op
from .._plan.plans import Overlap
from .._types import Array, Groups
from .formulas import Formulas, corner

# Of all inputs together. At 16 bytes each, the few temporaries of a slab still fit 64 MiB.
SLAB_ELEMENTS = 1 << 20


def overlaps_by_identity(op: Op, inputs: Groups, outs: Groups) -> list[Overlap]:
    """What can be told with no addresses. Any overlap but `out=x` is assumed to be the worst."""
    for out in outs:
        for index, x in enumerate(out):
            if any(x is other for other in out[:index]):
                raise ValueError(
                    f"{op.output_name.format(index)} is the same array as an earlier output; "
                    "give each output memory of its own"
                )
    exact = len(inputs[0]) == len(outs[0]) and all(a is b for a, b in zip(inputs[0], outs[0]))
    if exact and len(outs) == 1:
        return [Overlap(under=tuple(enumerate(range(len(outs[0])))))]
    return [Overlap(tangled=True)] * len(outs)


def write(
    formulas: Formulas, op: Op, inputs: Groups, outs: Groups, overlaps: list[Overlap]
) -> Groups:
    """Fill `outs` as if all inputs were read first."""
    if op.valid is not None:
        corners = (op.valid, op.filled(len(inputs[0])) or op.valid)
        sources, targets = (
            [[corner(x, *region) for x in arrays] for arrays in side]
            for side, region in zip((inputs, outs), corners)
        )
        write(formulas, replace(op, valid=None), sources, targets, overlaps)
        return outs
    held = [formulas.apply(op, x) if lie.tangled else None for x, lie in zip(inputs, overlaps)]
    for arrays, out, overlap, results in zip(inputs, outs, overlaps, held):
        if overlap.under and arrays[-1].shape == out[-1].shape:
            _by_slabs(formulas, op, arrays, out)
        else:
            for target, result in zip(out, results or formulas.apply(op, arrays)):
                target[...] = result
    return outs


def _by_slabs(formulas: Formulas, op: Op, arrays: Sequence[Array], out: Sequence[Array]) -> None:
    shape = tuple(arrays[0].shape)
    axis = op.axis % len(shape)
    line = op.period(shape[axis]) or 1
    lines = resized(shape, axis, shape[axis] // line)
    for box in windows(lines, SLAB_ELEMENTS // (line * len(arrays))):
        stretch = slice(box[axis].start * line, box[axis].stop * line)
        slab = (*box[:axis], stretch, *box[axis + 1 :])
        for target, result in zip(out, formulas.apply(op, [x[slab] for x in arrays])):
            target[slab] = result
        del result  # or it would still be held while the next slab is made
