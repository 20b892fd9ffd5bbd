"""`out` for libraries whose memory we cannot write by address: compute, then assign."""

from collections.abc import Sequence
from typing import Any

from .._plan.moves import windows
from .._plan.ops import Op, resized, result_region
from .._plan.overlap import find_homes
from .._plan.plans import Homes
from . import Groups
from .formulas import Formulas, corner
from .native import Memory

# Of all inputs together. With 16-byte items, the few temporaries of a slab still fit 64 MiB.
SLAB_ITEMS = 1 << 20


def homes_by_address(op: Op, inputs: Groups, outs: Groups, memory: Memory) -> list[Homes]:
    operands = [(*arrays, *out) for arrays, out in zip(inputs, outs)]
    layouts = [[memory.layout(x) for x in arrays] for arrays in operands]
    addresses = [[memory.address(x) for x in arrays] for arrays in operands]
    return find_homes(op, len(inputs[0]), layouts, addresses)


def homes_by_identity(op: Op, inputs: Groups, outs: Groups) -> list[Homes]:
    """What can be told with no addresses. Any overlap but `out=x` is assumed to be the worst."""
    for out in outs:
        for index, x in enumerate(out):
            if any(x is other for other in out[:index]):
                raise ValueError(
                    f"{op.output_name(index)} is the same array as an earlier output; "
                    "give each output memory of its own"
                )
    exact = len(inputs[0]) == len(outs[0]) and all(a is b for a, b in zip(inputs[0], outs[0]))
    return [tuple(range(len(outs[0])))] if exact and len(outs) == 1 else [()] * len(outs)


def write(formulas: Formulas, op: Op, inputs: Groups, outs: Groups, homes: list[Homes]) -> Groups:
    """Fill `outs` as if all inputs were read first."""
    if op.valid is not None:
        corners = (op.valid, result_region(op, len(inputs[0])) or op.valid)
        sources, targets = (
            [[corner(x, *region) for x in arrays] for arrays in side]
            for side, region in zip((inputs, outs), corners)
        )
        write(formulas, op._replace(valid=None), sources, targets, homes)
        return outs
    held = [formulas.apply(op, x) if home == () else None for x, home in zip(inputs, homes)]
    for arrays, out, home, results in zip(inputs, outs, homes, held):
        if home and arrays[-1].shape == out[-1].shape:
            _by_slabs(formulas, op, arrays, out)
        else:
            for target, result in zip(out, results or formulas.apply(op, arrays)):
                target[...] = result
    return outs


def _by_slabs(formulas: Formulas, op: Op, arrays: Sequence[Any], out: Sequence[Any]) -> None:
    shape = tuple(arrays[0].shape)
    axis = op.axis % len(shape)
    line = op.span or shape[axis] or 1
    lines = resized(shape, axis, shape[axis] // line)
    for box in windows(lines, SLAB_ITEMS // (line * len(arrays))):
        stretch = slice(box[axis].start * line, box[axis].stop * line)
        slab = (*box[:axis], stretch, *box[axis + 1 :])
        for target, result in zip(out, formulas.apply(op, [x[slab] for x in arrays])):
            target[slab] = result
        del result  # or it would still be held while the next slab is made
