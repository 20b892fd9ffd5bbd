"""From parsed arguments to the record of a job."""

import argparse
from collections.abc import Callable

import numpy as np

from .._arguments import MAX_WAYS, read_integer
from .._files.job import FileJob
from .._ops.pair import Deinterleave, Interleave
from .._ops.patterns.operation import Rearrange
from .._ops.rearrange import repack_entry
from .._ops.regroup import ToInterleaved, ToPlanar
from .._ops.rounds import read_round
from .._ops.ways import Unweave, Weave
from .._plan.ops import Op
from .._types import DType
from ..checkpoints._job import CheckpointJob
from .parser import inputs


def file_job(args: argparse.Namespace) -> FileJob:
    paths, offsets = inputs(args), args.offset or [None]
    return FileJob(
        _operation_for(args),
        paths,
        outputs=args.output or args.check,
        is_check=bool(args.check),
        item_type=args.dtype,
        shape=args.shape,
        offsets=offsets if len(offsets) > 1 else offsets * len(paths),
        count=args.count,
        fill=args.fill,
    )


def checkpoint_job(args: argparse.Namespace) -> CheckpointJob:
    target = args.output[0] if args.output else None
    leave = args.leave or []
    return CheckpointJob(
        _operation_for(args), args.first, target, args.tensors, leave, args.dry_run
    )


def _operation_for(args: argparse.Namespace) -> Callable[[DType], Op]:
    """What gives the operation for inputs of a dtype. Only `repack` needs to know that."""
    if args.command != "repack":
        op = _operation(args)
        return lambda dtype: op
    options = {"bits": args.bits, "bitorder": args.bitorder, "crop": args.crop}
    options |= {"pad": args.pad_to or args.pad, "fill": args.pad_fill}

    def repack_for(dtype: DType) -> Op:
        return repack_entry(np.empty(0, dtype), args.pattern, **options, **args.lengths).op

    return repack_for


def _operation(args: argparse.Namespace) -> Op:
    name = args.command
    if name == "rearrange":
        return Rearrange(args.pattern, tuple(args.lengths.items()))
    if name in ("interleave", "deinterleave"):
        valid = args.valid if args.count is None else (1, args.count)
        return (Interleave if name == "interleave" else Deinterleave).read(args.axis, valid)
    if name in ("weave", "unweave"):
        count = max(len(inputs(args)), len(args.output or args.check))
        ways = read_integer("the number of files", count, 2, MAX_WAYS)
        rounds = read_round(None, args.axis, ways, args.block, args.order)
        return (Weave if name == "weave" else Unweave)(*rounds)
    span = None if args.span is None else read_integer("span", args.span, 1)
    rounds = read_round(None, args.axis, args.ways, args.block, args.order)
    return (ToInterleaved if name == "to-interleaved" else ToPlanar)(*rounds, span)
