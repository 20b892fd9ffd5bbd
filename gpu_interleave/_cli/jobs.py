"""From parsed arguments to the record of a job."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._arguments import MAX_WAYS, read_integer
from .._dispatch import entry_of
from .._files.arrays import BYTE
from .._files.job import FileJob
from .._ops.batch import MOVING_FUNCTIONS
from .._plan.ops import Op
from .._types import DType
from ..checkpoints._job import CheckpointJob
from .parser import inputs

_AS_IN_THE_API = {"axis", "valid", "ways", "block", "order", "span"}
_AS_IN_THE_API |= {"pattern", "bits", "bitorder", "crop"}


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
        args.command.replace("-", "_"),
        _operation_for(args),
        args.first,
        target,
        args.tensors,
        leave,
        args.dry_run,
    )


def _operation_for(args: argparse.Namespace) -> Callable[[DType], Op]:
    """What gives the operation for inputs of a dtype. Only `repack` needs to know that."""
    if args.command == "repack":
        return partial(_operation, args)
    op = _operation(args, BYTE)  # now, so that bad options are refused before any input is read
    return lambda dtype: op


def _operation(args: argparse.Namespace, dtype: DType) -> Op:
    """Have the command's function read the options, with empty arrays for the files."""
    options = {name: value for name, value in vars(args).items() if name in _AS_IN_THE_API}
    arguments: list[Any] = [np.empty(0, dtype)] * len(inputs(args))
    if args.command in ("weave", "unweave"):
        ways = max(len(arguments), len(args.output or args.check))
        read_integer("the number of files", ways, 2, MAX_WAYS)
        arguments = [arguments] if args.command == "weave" else [*arguments, ways]
    if args.command == "repack":
        options |= {"pad": args.pad_to or args.pad, "fill": args.pad_fill}
    if args.count is not None:
        options["valid"] = 1, args.count
    function = next(x for x in MOVING_FUNCTIONS if x.__name__ == args.command.replace("-", "_"))
    op = entry_of(function, arguments, None, options).op
    # The lengths are not passed as keywords, because a factor may well be named `out`.
    fields: dict[str, Any] = {"lengths": tuple(args.lengths.items())} if "lengths" in args else {}
    return replace(op, **fields)
