"""Plans: the moves of one entry, in phases; and how the entries of a batch share scratch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._layouts import Layout
from . import staging
from .kinds import Picks
from .masks import used_regions, zeroing_moves
from .moves import Move
from .ops import Op
from .overlap import APART, Overlap
from .padding import PaddedCopy

# Half the promised 64 MiB, which leaves room for an allocator's rounding.
SCRATCH_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Plan:
    """The moves of one entry. Phases run in order, and the moves of a phase in any order."""

    phases: tuple[tuple[Move, ...], ...]
    scratch: int
    nbytes: int  # written, scratch included
    padded_copy: PaddedCopy | None = None  # which an executor may run in place of the phases
    # Work in place that takes several slabs has these instead of phases. `unroll` takes them apart.
    slabs: tuple["Slabs", ...] = ()

    @property
    def moves(self) -> list[Move]:
        return [move for phase in self.phases for move in phase]

    def cached_bytes(self) -> int:
        """A generous guess at the memory that this object holds."""
        picks = sum([x.kind.sources.nbytes for x in self.moves if isinstance(x.kind, Picks)])
        views = sum([300 + len(x.views) * (220 + 40 * len(x.shape)) for x in self.moves])
        slabs = sum([x.plan.cached_bytes() + x.shifts.nbytes for x in self.slabs])
        return 400 + picks + views + slabs


class Slabs(NamedTuple):
    """Slabs of one shape. They share a plan, so that many take no longer to plan than one."""

    plan: Plan
    shifts: staging.Shifts


# A plan, and the address of each of its operands. A plain pair, since every call makes one.
PlacedPlan = tuple[Plan, list[int]]


def plan_new(op: Op, inputs: Sequence[Layout], can_pick: bool = False) -> Plan:
    """The plan that fills new, C-contiguous outputs. `can_pick` is the executor's."""
    shapes = op.shapes([layout.shape for layout in inputs])
    itemsize = 1 if op.gives_bytes else inputs[0].itemsize
    layouts = [*inputs, *(Layout.dense(shape, itemsize) for shape in shapes)]
    return _plan_apart(op, layouts, len(inputs), can_pick, zeroing_moves(op, layouts, len(inputs)))


def plan_into(
    op: Op,
    layouts: Sequence[Layout],
    input_count: int,
    overlap: Overlap,
    slab_bytes: int,
    can_pick: bool,
) -> Plan:
    """The plan that fills `out`, through scratch if it must: in place, a slab at a time."""
    if overlap == APART:
        return _plan_apart(op, layouts, input_count, can_pick)
    moves, scratch_operand = lower(op, layouts, input_count), len(layouts)
    if not moves:
        return _plan([])
    if overlap.in_place:
        staged = staging.by_slabs(moves, overlap.in_place, scratch_operand, slab_bytes)
        return _plan_of_slabs([Slabs(_plan(*slab), shifts) for slab, shifts in staged])
    return _plan(*staging.all_at_once(moves, scratch_operand))


def plan_one_pass(
    op: Op, layouts: Sequence[Layout], input_count: int, overlap: Overlap, can_pick: bool = False
) -> Plan | None:
    """The plan in place with no scratch, for an executor that can hold whole lines."""
    homes = {input_count + pair.output: pair.input for pair in overlap.in_place}
    if can_pick and (move := _by_picks(op, layouts, input_count, homes)):
        return _plan_of_one(move)
    moves = lower(op, layouts, input_count)
    if len(moves) != 1 or moves[0].repeat.times > 1:
        return None
    return _plan_of_one(staging.one_pass(moves[0], homes))


def plan_moves(*moves: Move) -> Plan:
    """The plan of moves whose sources and targets share no memory."""
    return _plan([[*moves]])


def _plan_apart(
    op: Op,
    layouts: Sequence[Layout],
    input_count: int,
    can_pick: bool,
    zeroing: Sequence[Move] = (),
) -> Plan:
    """The plan for outputs that share no memory with the inputs."""
    if can_pick and (move := _by_picks(op, layouts, input_count, homes={})):
        return _plan_of_one(move._replace(in_place=False))
    plan = _plan([[*lower(op, layouts, input_count), *zeroing]])
    padded_copy = op.lower_to_padded_copy(layouts[:input_count], layouts[input_count:])
    return replace(plan, padded_copy=padded_copy) if padded_copy else plan


def lower(op: Op, layouts: Sequence[Layout], input_count: int) -> list[Move]:
    """The moves of a call on these inputs and outputs. None is empty."""
    regions = used_regions(op, layouts, input_count)
    return [move for move in op.lower(regions[:input_count], regions[input_count:]) if move.nbytes]


def _by_picks(
    op: Op, layouts: Sequence[Layout], input_count: int, homes: dict[int, int]
) -> Move | None:
    """The call as one simplified move of picks, if it can be. The picked axis is its line."""
    move = op.lower_to_picks(layouts[:input_count], layouts[input_count:])
    return staging.one_pass(move, homes) if move and move.nbytes else None


def _plan_of_one(move: Move) -> Plan:
    return Plan(((move,),), 0, move.nbytes)


def _plan_of_slabs(slabs: Sequence[Slabs]) -> Plan:
    if len(slabs) == len(slabs[0].shifts) == 1:
        return slabs[0].plan
    nbytes = sum([x.plan.nbytes * len(x.shifts) for x in slabs])
    return Plan((), max([x.plan.scratch for x in slabs]), nbytes, slabs=tuple(slabs))


def unroll(group: Sequence[PlacedPlan]) -> list[list[PlacedPlan]]:
    """Turn plans that run together into groups for an executor, with one more for each slab."""
    whole = [(plan, addresses) for plan, addresses in group if not plan.slabs]
    groups = [whole] if whole else []
    for plan, addresses in group:
        for slab_plan, shifts in plan.slabs:
            groups += [[(slab_plan, shifted)] for shifted in (shifts + addresses).tolist()]
    return groups


def _plan(phases: staging.Phases, scratch: int = 0) -> Plan:
    simple = tuple(
        tuple(move.simplify().find_ways() for move in phase) for phase in phases if phase
    )
    return Plan(simple, scratch, sum(move.nbytes for phase in simple for move in phase))


class ScratchSharing(NamedTuple):
    # Groups run one after another, and reuse one buffer. Each maps entries to their offsets in it.
    groups: list[dict[int, int]]
    nbytes: int


def share_scratch(plans: Sequence[Plan], overlaps: Sequence[Overlap]) -> ScratchSharing:
    """Place the entries' scratch. Those that must read before any write go first, together."""
    groups: list[dict[int, int]] = []
    nbytes = 0
    for read_first in (True, False):
        groups.append({})
        used = 0
        for entry, (plan, overlap) in enumerate(zip(plans, overlaps)):
            if overlap.read_first != read_first:
                continue
            if plan.scratch and not read_first and used + plan.scratch > SCRATCH_BYTES:
                groups.append({})
                used = 0
            groups[-1][entry] = used
            nbytes = max(nbytes, used + plan.scratch)
            used += staging.align_scratch(plan.scratch)
    return ScratchSharing([group for group in groups if group], nbytes)
