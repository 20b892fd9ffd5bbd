"""How the DTensors of a call must be placed, so that each rank can work by itself."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from ..._integers import ceil_div
from ..._plan.ops import Cut, Entry, Op
from ..._plan.pieces import restrict_valid
from ..._types import Shape

Placements = tuple[Placement, ...]


class Sharding(NamedTuple):
    inputs: Placements  # while the ranks work
    outputs: Placements
    final: Placements  # of new outputs
    local_op: Op  # for this rank's shards

    def is_met_by(self, entry: Entry) -> bool:
        wanted = [self.inputs] * len(entry.inputs) + [self.outputs] * len(entry.out)
        return [getattr(x, "placements", ()) for x in (*entry.inputs, *entry.out)] == wanted


def plan_sharding(entry: Entry, alone: bool) -> Sharding:
    """The first input's placements, but replicated wherever a shard is not a piece of the call."""
    op, operands, first = entry.op, (*entry.inputs, *entry.out), entry.inputs[0]
    meshes = [getattr(x, "device_mesh", None) for x in operands]
    if any(mesh != meshes[0] for mesh in meshes):
        raise (TypeError if None in meshes else ValueError)(
            f"the tensors of one {op.name} lie on meshes {meshes}; make all DTensors of one mesh"
        )
    if meshes[0] is None:
        return Sharding((), (), (), op)
    shapes = [tuple(x.shape) for x in entry.inputs]
    chunking, result_shapes = op.chunking(shapes), op.shapes(shapes)
    cuts = {cut.input_axis: cut for cut in chunking.cuts}
    # With `valid`, each rank has its own count of rows. Only simple shardings tell it.
    rows_are_unknown = op.valid and (
        not alone or _is_strided(first) or len({x.shape[-2] for x in operands}) > 1
    )

    inputs, outputs, final = [], [], []
    for mesh_axis, placement in enumerate(first.placements):
        axis = getattr(placement, "dim", None)
        if axis is None:
            stays = op.is_linear and all(x.placements[mesh_axis] == placement for x in operands)
            before = after = placement if stays or not placement.is_partial() else Replicate()
            wanted = after
        else:
            cut = cuts.get(axis)
            wanted = _on_axis(placement, cut.output_axis if cut else axis, len(result_shapes[0]))
            if prod([*_shard_counts(first, first.placements, axis).values()]) == 1:
                stays = True
            elif rows_are_unknown and axis == first.ndim - 2:
                stays = False
            else:
                stays = cut is not None and _shards_are_pieces(first, cut, shapes, result_shapes)
            before, after = (placement, wanted) if stays else (Replicate(), Replicate())
        inputs.append(before)
        outputs.append(after)
        final.append(wanted)
    for x in entry.out:
        if any(has.is_partial() and has != needs for has, needs in zip(x.placements, outputs)):
            raise ValueError(f"out has placements {x.placements}; pass one that is not partial")
    local_op = _on_own_rows(chunking.op, first, tuple(inputs))
    return Sharding(tuple(inputs), tuple(outputs), tuple(final), local_op)


def _on_axis(placement: Placement, axis: int, rank: int) -> Placement:
    if axis >= rank:
        return Replicate()
    if placement.dim == axis:
        return placement
    if isinstance(placement, _StridedShard):
        return type(placement)(axis, split_factor=placement.split_factor)
    return Shard(axis)


def _shards_are_pieces(
    first: DTensor, cut: Cut, shapes: Sequence[Shape], result_shapes: Sequence[Shape]
) -> bool:
    """Whether every rank would hold the same number of whole periods of each operand."""
    if cut.is_anywhere:
        return True
    counts = _shard_counts(first, first.placements, cut.input_axis)
    lengths = [x[cut.input_axis] for x in shapes] + [x[cut.output_axis] for x in result_shapes]
    periods = cut.input_periods + cut.output_periods
    if _is_strided(first):
        # A shard is then several ranges, unless later axes of the mesh account for them all.
        ranges = 1
        for mesh_axis, count in reversed(counts.items()):
            factor = getattr(first.placements[mesh_axis], "split_factor", 1)
            ranges *= count * (factor // ranges if factor % ranges == 0 else factor)
        return all(length % (ranges * period) == 0 for length, period in zip(lengths, periods))
    for shard in zip(*[_shard_lengths(length, [*counts.values()]) for length in lengths]):
        whole = shard[0] // periods[0]
        if any(length != whole * period for length, period in zip(shard, periods)):
            return False
    return True


def _on_own_rows(op: Op, first: DTensor, placements: Placements) -> Op:
    if not op.valid:
        return op
    counts, shard = _shard_counts(first, placements, first.ndim - 2), 0
    for mesh_axis, count in counts.items():
        shard = shard * count + first.device_mesh.get_local_rank(mesh_axis)
    lengths = _shard_lengths(first.shape[-2], [*counts.values()])
    return restrict_valid(op, sum(lengths[:shard]), sum(lengths[: shard + 1]))


def _is_strided(x: DTensor) -> bool:
    return any(isinstance(placement, _StridedShard) for placement in x.placements)


def _shard_counts(x: DTensor, placements: Placements, axis: int) -> dict[int, int]:
    """The size of each axis of the mesh that shards this axis of the tensor."""
    sharding = [
        k for k, placement in enumerate(placements) if getattr(placement, "dim", -1) == axis
    ]
    return {mesh_axis: x.device_mesh.size(mesh_axis) for mesh_axis in sharding}


def _shard_lengths(length: int, counts: Sequence[int]) -> Shape:
    """The shards' lengths after a `torch.chunk` for each count, with empty ones at the end."""
    lengths = [length]
    for count in counts:
        sizes = [(whole, ceil_div(whole, count)) for whole in lengths]
        lengths = [
            min(each, max(0, whole - k * each)) for whole, each in sizes for k in range(count)
        ]
    return tuple(lengths)
