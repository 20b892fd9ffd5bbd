"""Running a call on `DTensor`s: our kernels work on the local shards, after any redistribution.

Every rank must take part in the same collectives, so those are decided from global shapes alone.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from ..._common import signals
from ..._common.layouts import ceil_div, dense_strides
from ..._common.types import Results, Shape
from ..._moves.chunks import restrict_valid
from ..._moves.ops import Cut, Entry, Op
from ..._run import checks
from .eager import Run, overlaps_of
from .kinds import check_scales, device_of

# --- Choosing placements under which each rank can work by itself ---------------------------------

Placements = tuple[Placement, ...]


class Sharding(NamedTuple):
    inputs: Placements  # The placements of the inputs while the ranks work.
    outputs: Placements
    final: Placements  # The placements that new outputs are given afterwards.
    local_op: Op  # The operation on this rank's shards.

    def is_met_by(self, entry: Entry) -> bool:
        wanted = [self.inputs] * len(entry.inputs) + [self.outputs] * len(entry.out)
        return [getattr(x, "placements", ()) for x in (*entry.inputs, *entry.out)] == wanted


def _choose_sharding(entry: Entry, alone: bool) -> Sharding:
    """Keep the first input's placements, but replicate where the shards are not independent calls.

    `alone` says that this is the only entry of its batch.
    """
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
    # With `valid`, each rank needs its own count of valid rows. We can work that out only for
    # simple shardings.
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
        # A strided shard is several ranges of the axis, unless later mesh axes shard those apart.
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


# --- Running on the shards ------------------------------------------------------------------------


def run(entries: Sequence[Entry], run_locally: Run) -> Results:
    """Run entries of DTensors. `run_locally` takes entries of their plain shards."""
    shardings = [_choose_sharding(entry, alone=len(entries) == 1) for entry in entries]
    for entry in entries:
        _check_shards(_on_shards(entry, entry.op))
    results = [x.out or _new(x, sharding, run_locally) for x, sharding in zip(entries, shardings)]
    writing = [(entry, sharding) for entry, sharding in zip(entries, shardings) if entry.out]
    if not writing:
        return results

    local, redistributed = [], []
    for entry, sharding in writing:
        if sharding.is_met_by(entry):
            local.append(_on_shards(entry, sharding.local_op))
        else:
            # No other entry can write the inputs of one that works in place. So that one can be
            # computed later, which saves holding its results meanwhile.
            in_place = all(any(x is out for out in entry.out) for x in entry.inputs)
            held = None if in_place else _filled_copies(entry, sharding, run_locally)
            redistributed.append((entry, sharding, held))
    if redistributed:  # Refuse tied weights. For the other entries, `run_locally` does that.
        overlaps_of([_on_shards(entry, replace(entry.op, valid=None)) for entry, _ in writing])
    # `run_locally` defers signals by itself, from its first write on.
    is_guarded = redistributed and not torch.compiler.is_compiling()
    with signals.deferred() if is_guarded else contextlib.nullcontext():
        if local:
            run_locally(local)
        for entry, sharding, held in redistributed:
            for out, result in zip(entry.out, held or _filled_copies(entry, sharding, run_locally)):
                out.to_local().copy_(result.redistribute(placements=out.placements).to_local())
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version([x for entry in entries for x in entry.out])
    return results


def _check_shards(entry: Entry) -> None:
    """Refuse a shard that was freed, which would crash a collective, or one that is quantized."""
    for index, x in enumerate([*entry.inputs, *entry.out]):
        try:
            device_of(x)
        except (TypeError, ValueError) as error:
            raise checks.operand_error(entry, index, error) from None
    check_scales([entry])
    if entry.op.gives_bytes and any(x.dtype != torch.uint8 for x in entry.out):
        raise TypeError(
            f"out is sharded and has dtype {entry.out[0].dtype}; with a pair of bits, pass uint8"
        )


def _on_shards(entry: Entry, op: Op) -> Entry:
    inputs, out = (
        [x.to_local() if isinstance(x, DTensor) else x for x in side]
        for side in (entry.inputs, entry.out)
    )
    return Entry(op, inputs, out, entry.number)


def _new(entry: Entry, sharding: Sharding, run_locally: Run) -> Sequence[DTensor]:
    first = entry.inputs[0]
    if not isinstance(first, DTensor):
        return run_locally([entry])[0]
    shards = [_to_shard(x.redistribute(placements=sharding.inputs)) for x in entry.inputs]
    (results,) = run_locally([Entry(sharding.local_op, shards)])
    shapes = entry.op.shapes([tuple(x.shape) for x in entry.inputs])
    return [
        _from_shard(x, first, sharding, shape).redistribute(placements=sharding.final)
        for x, shape in zip(results, shapes)
    ]


def _to_shard(x: DTensor) -> torch.Tensor:
    if x._local_tensor.device.type == x.device_mesh.device_type:
        return x.to_local(grad_placements=_of_gradient(x.placements))
    return _UnwrapWhereItIs.apply(x)


def _from_shard(shard: torch.Tensor, like: DTensor, sharding: Sharding, shape: Shape) -> DTensor:
    mesh, size, strides = like.device_mesh, torch.Size(shape), dense_strides(shape, 1)
    if shard.device.type == mesh.device_type:
        return DTensor.from_local(shard, mesh, sharding.outputs, shape=size, stride=strides)
    return _WrapWhereItIs.apply(shard, _spec(like._spec, sharding.outputs, shape, shard.dtype))


def _of_gradient(placements: Placements) -> Placements:
    """The placements of a gradient. Each term of a partial sum has the whole sum's gradient."""
    return tuple([Replicate() if x.is_partial() else x for x in placements])


def _spec(like: Any, placements: Placements, shape: Shape, dtype: torch.dtype) -> Any:
    meta = like.tensor_meta._replace(
        shape=torch.Size(shape), stride=dense_strides(shape, 1), dtype=dtype
    )
    return type(like)(like.mesh, placements, tensor_meta=meta)


# `from_local`, and the backward of `to_local`, move a shard to the mesh's device. The next two
# classes replace them for a shard that FSDP has offloaded to the CPU, and leave it there.


class _WrapWhereItIs(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, shard: torch.Tensor, spec: Any) -> DTensor:
        ctx.placements = _of_gradient(spec.placements)
        return DTensor(shard.view_as(shard), spec, requires_grad=shard.requires_grad)

    @staticmethod
    def backward(ctx: Any, grad: DTensor) -> tuple[torch.Tensor, None]:
        return _to_shard(grad.redistribute(placements=ctx.placements)), None


class _UnwrapWhereItIs(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: DTensor) -> torch.Tensor:
        ctx.spec = _spec(x._spec, _of_gradient(x.placements), tuple(x.shape), x.dtype)
        return x._local_tensor.view_as(x._local_tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> DTensor:
        return _WrapWhereItIs.apply(grad.contiguous(), ctx.spec)


def _filled_copies(entry: Entry, sharding: Sharding, run_locally: Run) -> list[DTensor]:
    """Compute the final contents of the outputs as new tensors. Masked cells keep their values."""
    if entry.op.valid is None:
        return [*_new(entry._replace(out=()), sharding, run_locally)]
    inputs = [x.redistribute(placements=sharding.inputs) for x in entry.inputs]
    copies = [x.redistribute(placements=sharding.outputs).clone() for x in entry.out]
    run_locally([_on_shards(Entry(entry.op, inputs, copies), sharding.local_op)])
    return copies
