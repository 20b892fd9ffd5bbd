"""torch's DTensor: our own kernels on the local shards, after any exchange that a call needs.

Every rank must make the same exchanges, so they are decided from global shapes alone.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from ... import _signals
from ..._layouts import dense_strides
from ..._plan.ops import Entry, Op
from ..._run import checks
from ..._types import Results, Shape
from . import refusals
from .autograd import Run
from .memory import overlaps_of
from .placements import Placements, Sharding, plan_sharding


def run(entries: Sequence[Entry], run_locally: Run) -> Results:
    """Run entries of DTensors. `run_locally` takes entries of their plain shards."""
    shardings = [plan_sharding(entry, alone=len(entries) == 1) for entry in entries]
    for entry in entries:
        _check_shards(_on_shards(entry, entry.op))
    results = [x.out or _new(x, sharding, run_locally) for x, sharding in zip(entries, shardings)]
    writing = [(entry, sharding) for entry, sharding in zip(entries, shardings) if entry.out]
    if not writing:
        return results

    local, exchanged = [], []
    for entry, sharding in writing:
        if sharding.is_met_by(entry):
            local.append(_on_shards(entry, sharding.local_op))
        else:
            # Nothing else may overlap an output, so work in place can wait, and need not be held.
            in_place = all(any(x is out for out in entry.out) for x in entry.inputs)
            held = None if in_place else _filled_copies(entry, sharding, run_locally)
            exchanged.append((entry, sharding, held))
    if exchanged:  # for its refusal of tied weights, which a run of the shards makes by itself
        overlaps_of([_on_shards(entry, replace(entry.op, valid=None)) for entry, _ in writing])
    # A run of the shards defers signals by itself, from its first write on.
    is_guarded = exchanged and not torch.compiler.is_compiling()
    with _signals.deferred() if is_guarded else contextlib.nullcontext():
        if local:
            run_locally(local)
        for entry, sharding, held in exchanged:
            for out, result in zip(entry.out, held or _filled_copies(entry, sharding, run_locally)):
                out.to_local().copy_(result.redistribute(placements=out.placements).to_local())
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version([x for entry in entries for x in entry.out])
    return results


def _check_shards(entry: Entry) -> None:
    """Refuse a freed shard, on which an exchange would crash, and one with scales to lose."""
    for index, x in enumerate([*entry.inputs, *entry.out]):
        try:
            refusals.device_of(x)
        except (TypeError, ValueError) as error:
            raise checks.operand_error(entry, index, error) from None
    refusals.check_scales([entry])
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
    """The gradient of a sum's term is the whole sum's."""
    return tuple([Replicate() if x.is_partial() else x for x in placements])


def _spec(like: Any, placements: Placements, shape: Shape, dtype: torch.dtype) -> Any:
    meta = like.tensor_meta._replace(
        shape=torch.Size(shape), stride=dense_strides(shape, 1), dtype=dtype
    )
    return type(like)(like.mesh, placements, tensor_meta=meta)


# `from_local`, and the backward of `to_local`, move a shard to the mesh's device. These two leave
# alone one that FSDP has offloaded to the CPU.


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
    """What the outputs are to hold. Masked cells keep their values."""
    if entry.op.valid is None:
        return [*_new(entry._replace(out=()), sharding, run_locally)]
    inputs = [x.redistribute(placements=sharding.inputs) for x in entry.inputs]
    copies = [x.redistribute(placements=sharding.outputs).clone() for x in entry.out]
    run_locally([_on_shards(Entry(entry.op, inputs, copies), sharding.local_op)])
    return copies
