"""Schedules, which list the moves of one entry in phases, and the scratch memory that they need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._common.layouts import Layout
from . import staging
from .kinds import Gather
from .moves import Move, PaddedCopy
from .ops import Op, used_regions, zeroing_moves
from .overlap import APART, Overlap

# This is half of the documented 64 MiB, which leaves room for an allocator's rounding.
SCRATCH_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Schedule:
    """The moves of one entry. Phases run in order, and the moves of a phase in any order."""

    phases: tuple[tuple[Move, ...], ...]
    scratch: int
    nbytes: int  # All the bytes that it writes, including those to scratch.
    padded_copy: PaddedCopy | None = None  # An executor may run this instead of the phases.
    # Work in place that is done a slab at a time has these instead of phases. See `unroll`.
    slabs: tuple["Slabs", ...] = ()

    @property
    def moves(self) -> list[Move]:
        return [move for phase in self.phases for move in phase]

    def cached_bytes(self) -> int:
        """A generous estimate of the memory that this object holds."""
        indices = sum([x.kind.sources.nbytes for x in self.moves if isinstance(x.kind, Gather)])
        views = sum([300 + len(x.views) * (220 + 40 * len(x.shape)) for x in self.moves])
        slabs = sum([x.schedule.cached_bytes() + x.shifts.nbytes for x in self.slabs])
        return 400 + indices + views + slabs


class Slabs(NamedTuple):
    """Slabs of one shape. They share a schedule, so their number does not slow scheduling down."""

    schedule: Schedule
    shifts: staging.Shifts


# A schedule, and the address of each of its operands. It is a plain pair for speed.
PlacedSchedule = tuple[Schedule, list[int]]


def schedule_new(op: Op, inputs: Sequence[Layout], can_gather: bool = False) -> Schedule:
    """The schedule that fills new, C-contiguous outputs. `can_gather` is from the executor."""
    shapes = op.shapes([layout.shape for layout in inputs])
    itemsize = 1 if op.gives_bytes else inputs[0].itemsize
    layouts = [*inputs, *(Layout.dense(shape, itemsize) for shape in shapes)]
    return _schedule_apart(
        op, layouts, len(inputs), can_gather, zeroing_moves(op, layouts, len(inputs))
    )


def schedule_into(
    op: Op,
    layouts: Sequence[Layout],
    input_count: int,
    overlap: Overlap,
    slab_bytes: int,
    can_gather: bool,
) -> Schedule:
    """The schedule that fills `out`. If that overlaps the inputs, the data goes through scratch.

    Work exactly in place goes a slab of `slab_bytes` at a time. With any other overlap, the whole
    result goes through scratch.
    """
    if overlap == APART:
        return _schedule_apart(op, layouts, input_count, can_gather)
    moves, scratch_operand = lower(op, layouts, input_count), len(layouts)
    if not moves:
        return _schedule([])
    if overlap.in_place:
        staged = staging.by_slabs(moves, overlap.in_place, scratch_operand, slab_bytes)
        return _schedule_of_slabs([Slabs(_schedule(*slab), shifts) for slab, shifts in staged])
    return _schedule(*staging.all_at_once(moves, scratch_operand))


def schedule_one_pass(
    op: Op, layouts: Sequence[Layout], input_count: int, overlap: Overlap, can_gather: bool = False
) -> Schedule | None:
    """A schedule that works in place with no scratch, or None if the call is not a single move.

    It is for an executor that can hold a whole line, in registers or in its cache.
    """
    homes = {input_count + pair.output: pair.input for pair in overlap.in_place}
    if can_gather and (move := _as_gather(op, layouts, input_count, homes)):
        return _schedule_of_one(move)
    moves = lower(op, layouts, input_count)
    if len(moves) != 1 or moves[0].repeat.times > 1:
        return None
    return _schedule_of_one(staging.one_pass(moves[0], homes))


def schedule_moves(*moves: Move) -> Schedule:
    """The schedule for moves whose sources and targets share no memory."""
    return _schedule([[*moves]])


def _schedule_apart(
    op: Op,
    layouts: Sequence[Layout],
    input_count: int,
    can_gather: bool,
    zeroing: Sequence[Move] = (),
) -> Schedule:
    """The schedule for outputs that share no memory with the inputs."""
    if can_gather and (move := _as_gather(op, layouts, input_count, homes={})):
        return _schedule_of_one(move._replace(in_place=False))
    schedule = _schedule([[*lower(op, layouts, input_count), *zeroing]])
    padded_copy = op.lower_to_padded_copy(layouts[:input_count], layouts[input_count:])
    return replace(schedule, padded_copy=padded_copy) if padded_copy else schedule


def lower(op: Op, layouts: Sequence[Layout], input_count: int) -> list[Move]:
    """Lower `op` to moves, given the layouts of its inputs and outputs. Drop empty ones."""
    regions = used_regions(op, layouts, input_count)
    return [move for move in op.lower(regions[:input_count], regions[input_count:]) if move.nbytes]


def _as_gather(
    op: Op, layouts: Sequence[Layout], input_count: int, homes: dict[int, int]
) -> Move | None:
    """The call as one simplified `Gather` along its last axis, or None if `op` offers none."""
    move = op.lower_to_gather(layouts[:input_count], layouts[input_count:])
    return staging.one_pass(move, homes) if move and move.nbytes else None


def _schedule_of_one(move: Move) -> Schedule:
    return Schedule(((move,),), 0, move.nbytes)


def _schedule_of_slabs(slabs: Sequence[Slabs]) -> Schedule:
    if len(slabs) == len(slabs[0].shifts) == 1:
        return slabs[0].schedule
    nbytes = sum([x.schedule.nbytes * len(x.shifts) for x in slabs])
    return Schedule((), max([x.schedule.scratch for x in slabs]), nbytes, slabs=tuple(slabs))


def unroll(group: Sequence[PlacedSchedule]) -> list[list[PlacedSchedule]]:
    """Expand the schedules that have slabs into groups, which an executor runs in order.

    The schedules with no slabs stay together in the first group. Each slab becomes a group of its
    own, because all slabs use the same scratch.
    """
    whole = [(schedule, addresses) for schedule, addresses in group if not schedule.slabs]
    groups = [whole] if whole else []
    for schedule, addresses in group:
        for slab_schedule, shifts in schedule.slabs:
            groups += [[(slab_schedule, shifted)] for shifted in (shifts + addresses).tolist()]
    return groups


def _schedule(phases: staging.Phases, scratch: int = 0) -> Schedule:
    simple = tuple(
        tuple(move.simplify().find_ways() for move in phase) for phase in phases if phase
    )
    return Schedule(simple, scratch, sum(move.nbytes for phase in simple for move in phase))


class ScratchSharing(NamedTuple):
    """How the entries of a batch share one scratch buffer of `nbytes`."""

    # The groups run one after another. Each maps its entries' numbers to their offsets in the
    # buffer.
    groups: list[dict[int, int]]
    nbytes: int


def share_scratch(schedules: Sequence[Schedule], overlaps: Sequence[Overlap]) -> ScratchSharing:
    """Give each entry its place in one scratch buffer, reusing the buffer to keep it small.

    The entries whose inputs must be read before any write all go in the first group.
    """
    groups: list[dict[int, int]] = []
    nbytes = 0
    for read_first in (True, False):
        groups.append({})
        used = 0
        for entry, (schedule, overlap) in enumerate(zip(schedules, overlaps)):
            if overlap.read_first != read_first:
                continue
            if schedule.scratch and not read_first and used + schedule.scratch > SCRATCH_BYTES:
                groups.append({})
                used = 0
            groups[-1][entry] = used
            nbytes = max(nbytes, used + schedule.scratch)
            used += staging.align_scratch(schedule.scratch)
    return ScratchSharing([group for group in groups if group], nbytes)
