"""torch's DTensor: our own kernels on the local shards, after any exchange that a span needs.

Every rank must make the same exchanges, so they are decided from global shapes alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate

from .._plan.moves import dense_strides, resized
from .._plan.ops import Entry, Op
from .._types import Groups, Shape

_Placements = tuple[Placement, ...]
_Run = Callable[[Sequence[Entry]], Groups]


def run(
    entries: Sequence[Entry], local_run: _Run, check: Callable[[Sequence[Entry]], object]
) -> Groups:
    """`local_run` takes entries of plain tensors, and `check` refuses their overlapping outputs."""
    placed = [_placements(entry, alone=len(entries) == 1) for entry in entries]
    if not entries[0].out:
        return [_new(entry, own, local_run) for entry, own in zip(entries, placed)]
    check([_shards(entry, replace(entry.op, valid=None)) for entry in entries])
    local, exchanged = [], []
    for entry, own in zip(entries, placed):
        if all(getattr(x, "placements", ()) == own for x in (*entry.inputs, *entry.out)):
            local.append(_shards(entry, _local_op(entry, own)))
        else:
            # Nothing else may overlap an output, so work in place can wait, and need not be held.
            in_place = all(any(x is out for out in entry.out) for x in entry.inputs)
            exchanged.append((entry, own, None if in_place else _filled(entry, own, local_run)))
    if local:
        local_run(local)
    for entry, own, results in exchanged:
        for out, result in zip(entry.out, results or _filled(entry, own, local_run)):
            out.to_local().copy_(result.redistribute(placements=out.placements).to_local())
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version([x for entry in entries for x in entry.out])
    return [entry.out for entry in entries]


def _shards(entry: Entry, op: Op) -> Entry:
    inputs, out = (
        [x.to_local() if isinstance(x, DTensor) else x for x in side]
        for side in (entry.inputs, entry.out)
    )
    return Entry(op, inputs, out)


def _new(entry: Entry, own: _Placements, local_run: _Run) -> Sequence[DTensor]:
    first = entry.inputs[0]
    if not isinstance(first, DTensor):
        return local_run([entry])[0]
    # The gradient of a sum's term is the whole sum's.
    grads = [Replicate() if placement.is_partial() else placement for placement in own]
    shards = [x.redistribute(placements=own).to_local(grad_placements=grads) for x in entry.inputs]
    (results,) = local_run([Entry(_local_op(entry, own), shards)])
    shapes = entry.op.result_shapes([tuple(x.shape) for x in entry.inputs])
    final = [now if then.is_partial() else then for then, now in zip(first.placements, own)]
    return [
        DTensor.from_local(
            x, first.device_mesh, own, shape=torch.Size(shape), stride=dense_strides(shape, 1)
        ).redistribute(placements=final)
        for x, shape in zip(results, shapes)
    ]


def _filled(entry: Entry, own: _Placements, local_run: _Run) -> list[DTensor]:
    """Copies of the outputs, placed as `own` and filled. Masked cells keep their values."""
    if entry.op.valid is None:
        return [*_new(entry, own, local_run)]
    inputs = [x.redistribute(placements=own) for x in entry.inputs]
    copies = [x.redistribute(placements=own).clone() for x in entry.out]
    local_run([_shards(Entry(entry.op, inputs, copies), _local_op(entry, own))])
    return copies


def _placements(entry: Entry, alone: bool) -> _Placements:
    """The first input's, but replicated wherever a rank could not work by itself."""
    op, inputs, out = entry
    operands, first = (*inputs, *out), inputs[0]
    meshes = [getattr(x, "device_mesh", None) for x in operands]
    if any(mesh != meshes[0] for mesh in meshes):
        raise (TypeError if None in meshes else ValueError)(
            f"the tensors of one {op.name} lie on meshes {meshes}; make all DTensors of one mesh"
        )
    if meshes[0] is None:
        return ()
    axis = op.axis % first.ndim
    whole = set() if _spans_are_local(op, inputs, axis) else {axis}
    if op.valid and (not alone or _strided(first) or len({x.shape[-2] for x in operands}) > 1):
        whole.add(axis - 1)
    own = tuple(
        Replicate()
        if getattr(placement, "dim", None) in whole
        or (placement.is_partial() and any(x.placements[k] != placement for x in operands))
        else placement
        for k, placement in enumerate(first.placements)
    )
    for x in out:
        if any(has.is_partial() and has != needs for has, needs in zip(x.placements, own)):
            raise ValueError(f"out has placements {x.placements}; pass one that is not partial")
    return own


def _spans_are_local(op: Op, inputs: Sequence[DTensor], axis: int) -> bool:
    first, shapes = inputs[0], [tuple(x.shape) for x in inputs]
    cuts = _cuts(first, first.placements, axis)
    lengths = [shape[axis] for shape in (*shapes, *op.result_shapes(shapes))]
    periods = [period or 1 for period in op.periods(lengths[: len(inputs)])]
    if prod([size for _, size in cuts]) == 1:
        return True
    if op.valid:
        return False
    if _strided(first):
        # A shard is then several stretches, unless later axes of the mesh account for them all.
        pieces = 1
        for k, size in reversed(cuts):
            factor = getattr(first.placements[k], "split_factor", 1)
            pieces *= size * (factor // pieces if factor % pieces == 0 else factor)
        return all(n % (pieces * period) == 0 for n, period in zip(lengths, periods))
    for shard in {*zip(*(_shard_lengths(length, cuts) for length in lengths))}:
        counts = {divmod(length, period) for length, period in zip(shard, periods)}
        if len(counts) > 1 or counts.pop()[1]:
            return False
        own = [resized(shape, axis, length) for shape, length in zip(shapes, shard)]
        if tuple([shape[axis] for shape in op.result_shapes(own)]) != shard[len(inputs) :]:
            return False
    return True


def _local_op(entry: Entry, own: _Placements) -> Op:
    """With `valid`, each rank has its own share of the rows."""
    op, first = entry.op, entry.inputs[0]
    if not (op.valid and own):
        return op
    cuts, shard = _cuts(first, own, first.ndim - 2), 0
    for k, size in cuts:
        shard = shard * size + first.device_mesh.get_local_rank(k)
    lengths = _shard_lengths(first.shape[-2], cuts)
    rows = min(max(0, op.valid[0] - sum(lengths[:shard])), lengths[shard])
    return replace(op, valid=(rows, op.valid[1]))


def _strided(x: DTensor) -> bool:
    return any(hasattr(placement, "split_factor") for placement in x.placements)


def _cuts(x: DTensor, placements: _Placements, axis: int) -> list[tuple[int, int]]:
    """The (axis, size) of the mesh wherever it shards an axis of the tensor."""
    sharding = [
        k for k, placement in enumerate(placements) if getattr(placement, "dim", -1) == axis
    ]
    return [(k, x.device_mesh.size(k)) for k in sharding]


def _shard_lengths(length: int, cuts: Sequence[tuple[int, int]]) -> Shape:
    """As `torch.chunk` cuts, with empty shards at the end."""
    lengths = [length]
    for _, size in cuts:
        full = [(n, -(-n // size)) for n in lengths]
        lengths = [min(each, max(0, n - k * each)) for n, each in full for k in range(size)]
    return tuple(lengths)
