"""Plans: the moves of one entry in phases, cached by layout; and how a batch shares scratch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._types import Layout, Shape
from . import staging
from .lowering import lower, masked_cells
from .moves import Move, dense_strides
from .ops import Op

# Half the promised 64 MiB, which leaves room for an allocator's rounding.
SCRATCH_BYTES = 32 << 20
CACHED_PLANS = 4096


class Overlap(NamedTuple):
    """How the inputs of one entry lie under the outputs of its batch. By default, not at all."""

    tangled: bool = False  # in some way that needs them all read before anything is written
    under: tuple[tuple[int, int], ...] = ()  # each (output, input) that are the same cells


@dataclass(frozen=True, eq=False)
class Plan:
    """Phases run in order, and the moves of one phase in any order. Hashed by identity."""

    phases: tuple[tuple[Move, ...], ...]
    shapes: tuple[Shape, ...]  # of new outputs
    scratch: int
    nbytes: int  # written, scratch included


# A plan, and the address of each of its operands.
Bound = tuple[Plan, list[int]]


@functools.lru_cache(CACHED_PLANS)
def plan_new(op: Op, *inputs: Layout) -> Plan:
    """The plan that fills new, C-contiguous outputs."""
    itemsize = inputs[0][2]
    shapes = op.result_shapes([layout[0] for layout in inputs])
    layouts = [*inputs, *((shape, dense_strides(shape, itemsize), itemsize) for shape in shapes)]
    moves = lower(op, layouts, len(inputs)) + masked_cells(op, layouts, len(inputs))
    return plan_of([moves], shapes)


@functools.lru_cache(CACHED_PLANS)
def plan_into(op: Op, inputs: int, overlap: Overlap, slab: int, *layouts: Layout) -> Plan:
    """The plan that fills `out`; in place, `slab` bytes at a time. Inputs come first."""
    moves, scratch = lower(op, layouts, inputs), len(layouts)
    if overlap == Overlap() or not moves:
        return plan_of([moves])
    if overlap.under:
        axis = op.axis % len(layouts[0][0])
        line = axis + 1, axis + 2  # round and block
        phases, needed = staging.in_place(moves, line, overlap.under, scratch, slab)
    else:
        phases, needed = staging.staged(moves, scratch)
    return plan_of(phases, scratch=needed)


@functools.lru_cache(CACHED_PLANS)
def plan_one_pass(op: Op, inputs: int, overlap: Overlap, *layouts: Layout) -> Plan | None:
    """In place with no scratch, for an executor that can hold whole lines."""
    moves = lower(op, layouts, inputs)
    if len(moves) != 1:
        return None
    homes = {inputs + output: source for output, source in overlap.under}
    move = staging.one_pass(moves[0], op.axis % len(layouts[0][0]) + 1, homes)
    return Plan(((move,),), (), 0, move.nbytes)


def waves(plans: Sequence[Plan], overlaps: Sequence[Overlap]) -> tuple[list[dict[int, int]], int]:
    """Waves that run in order and reuse one scratch buffer; and its size.

    A wave maps its entries to their offsets in that buffer. Tangled entries go first and together,
    so that they have read everything before anything is written.
    """
    if not any(plan.scratch for plan in plans):
        return [dict.fromkeys(range(len(plans)), 0)], 0
    grouped: list[dict[int, int]] = []
    size = 0
    for tangled in (True, False):
        grouped.append({})
        used = 0
        for entry, plan in enumerate(plans):
            if overlaps[entry].tangled == tangled:
                if plan.scratch and not tangled and used + plan.scratch > SCRATCH_BYTES:
                    grouped.append({})
                    used = 0
                grouped[-1][entry] = used
                size = max(size, used + plan.scratch)
                used += staging.rounded(plan.scratch)
    return [wave for wave in grouped if wave], size


def plan_of(phases: staging.Phases, shapes: Sequence[Shape] = (), scratch: int = 0) -> Plan:
    simple = tuple(tuple(move.simplified() for move in phase) for phase in phases if phase)
    nbytes = sum(move.nbytes for phase in simple for move in phase)
    return Plan(simple, tuple(shapes), scratch, nbytes)
