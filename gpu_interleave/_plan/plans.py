"""Plans: the moves of one call in phases, cached by layout; and how a batch shares scratch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from . import staging
from .lowering import Layout, line_axes, lower, masked_cells
from .moves import Move, dense_strides
from .ops import Op, Shape, result_shapes

# Half the promised 64 MiB, which leaves room for an allocator's rounding.
SCRATCH_BYTES = 32 << 20
CACHED_PLANS = 4096
# Scratch offsets are multiples of this, so that every call finds its scratch equally aligned.
_ALIGNMENT = 256

PlainLayout = tuple[Shape, Shape, int]
# None: outputs and inputs are apart. (): they overlap somehow, so all is read before any write.
# Otherwise: for each output, the input that it lies on exactly, or -1.
Homes = tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Plan:
    """Phases run in order, and the moves of one phase in any order. Hashed by identity."""

    phases: tuple[tuple[Move, ...], ...]
    shapes: tuple[Shape, ...]  # of the outputs
    scratch: int
    nbytes: int  # written, scratch included


# A plan, and the address of each of its operands.
Call = tuple[Plan, list[int]]


@functools.lru_cache(CACHED_PLANS)
def plan_new(op: Op, *inputs: PlainLayout) -> Plan:
    """The plan of a call that makes its own C-contiguous outputs."""
    itemsize = inputs[0][2]
    shapes = result_shapes(op, [layout[0] for layout in inputs])
    layouts = [Layout(*layout) for layout in inputs]
    layouts += [Layout(shape, dense_strides(shape, itemsize), itemsize) for shape in shapes]
    moves = lower(op, layouts, len(inputs)) + masked_cells(op, layouts, len(inputs))
    return plan_of([moves], shapes)


@functools.lru_cache(CACHED_PLANS)
def plan_into(op: Op, inputs: int, homes: Homes, *operands: PlainLayout) -> Plan:
    """The plan of a call with `out`; `operands` are its inputs and then its outputs."""
    layouts = [Layout(*layout) for layout in operands]
    shapes = [layout.shape for layout in layouts[inputs:]]
    moves = lower(op, layouts, inputs)
    if homes is None or not moves:
        return plan_of([moves], shapes)
    scratch = len(layouts)
    if homes:
        (move,) = moves
        line = line_axes(op, len(shapes[0]))
        phases, needed = staging.in_place(move, line, homes, scratch, SCRATCH_BYTES)
        return plan_of(phases, shapes, needed)
    phases, needed = [[], []], 0
    for move in moves:
        reads, writes = staging.through_scratch(move, scratch, needed)
        phases[0] += reads
        phases[1] += writes
        needed += _rounded(move.nbytes)
    return plan_of(phases, shapes, needed)


def waves(calls: Sequence[Call], homes: Sequence[Homes]) -> tuple[list[list[Call]], int]:
    """Group calls into waves that run in order and reuse one scratch buffer; and give its size.

    Appends to each call's addresses its offset in that buffer. Calls whose inputs another output
    overlaps go first and together, so that they have read everything before anything is written.
    """
    if len(calls) == 1:
        calls[0][1].append(0)
        return [[*calls]], calls[0][0].scratch
    tangled = [call for call, home in zip(calls, homes) if home == ()]
    rest = [call for call, home in zip(calls, homes) if home != ()]
    grouped: list[list[Call]] = []
    size = 0
    for group, budget in ((tangled, float("inf")), (rest, SCRATCH_BYTES)):
        grouped.append([])
        used = 0
        for plan, addresses in group:
            if plan.scratch and used + plan.scratch > budget:
                grouped.append([])
                used = 0
            addresses.append(used)
            grouped[-1].append((plan, addresses))
            size = max(size, used + plan.scratch)
            used += _rounded(plan.scratch)
    return [wave for wave in grouped if wave], size


def _rounded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def plan_of(phases: staging.Phases, shapes: Sequence[Shape] = (), scratch: int = 0) -> Plan:
    simple = tuple(tuple(move.simplified() for move in phase) for phase in phases if phase)
    nbytes = sum(move.nbytes for phase in simple for move in phase)
    return Plan(simple, tuple(shapes), scratch, nbytes)
