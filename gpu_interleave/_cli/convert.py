"""The file commands: the library's own plan, run a piece at a time between memory maps."""

import argparse
import mmap
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from tqdm import tqdm

from .._arrays.numpy import MEMORY
from .._cpu import executor
from .._plan.ops import MAX_WAYS, Op, integer, result_shapes, valid_region
from .._plan.plans import plan_into, plan_of
from . import files
from .replace import replacing

# Between pieces the progress bar moves and mapped pages are let go.
PIECE_BYTES = 32 << 20
# Loading Numba takes most of a second, which smaller files do not win back.
COMPILED_BYTES = 4 << 30


def run(args: argparse.Namespace) -> None:
    paths = [path for path in (args.first, args.second, *args.rest) if path is not None]
    ways = {"weave": len(paths), "unweave": len(args.output)}.get(args.command, 2)
    op = Op(
        args.command,
        args.axis,
        integer("the number of files", ways, 2, MAX_WAYS),
        integer("--block", args.block, 1),
        valid=args.valid and valid_region(args.valid),
    )
    inputs = [files.read(path, args.dtype, args.shape) for path in paths]
    if all(map(files.is_npy, paths)):
        _check_description(paths[0], inputs[0], args)
    dtype = inputs[0].dtype
    for path, x in zip(paths, inputs):
        if x.dtype != dtype:
            raise TypeError(f"{path}: holds {x.dtype}, but {paths[0]} holds {dtype}; convert one")
    with files.naming(", ".join(paths)):
        shapes = result_shapes(op, [x.shape for x in inputs])
    with replacing(args.output) as drafts:
        outputs = []
        for path, draft, shape in zip(args.output, drafts, shapes):
            with files.naming(path):
                outputs.append(files.create(draft, files.is_npy(path), dtype, shape))
        _fill(op, inputs, outputs)
        del inputs, outputs, x  # Windows will not rename a mapped file


def _check_description(path: str, x: NDArray[Any], args: argparse.Namespace) -> None:
    """With no raw input to describe, --dtype and --shape may only repeat the header."""
    shape = args.shape or x.shape
    if (
        (args.dtype is not None and args.dtype != x.dtype)
        or len(shape) != x.ndim
        or any(given not in (-1, length) for given, length in zip(shape, x.shape))
    ):
        raise ValueError(
            f"{path}: its header says {x.dtype} of shape {x.shape}; "
            "leave off --dtype and --shape, which describe raw inputs"
        )


def _fill(op: Op, inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> None:
    arrays = [*inputs, *outputs]
    plan = plan_into(op, len(inputs), None, *map(MEMORY.layout, arrays))
    addresses = [*map(MEMORY.address, arrays)]
    compiled = plan.nbytes >= COMPILED_BYTES
    pieces = (p for phase in plan.phases for move in phase for p in move.pieces(PIECE_BYTES))
    with tqdm(total=plan.nbytes, unit="B", unit_scale=True, disable=None, delay=1) as progress:
        for piece in pieces:
            executor.run([[(plan_of([[piece]]), addresses)]], fresh=True, compiled=compiled)
            progress.update(piece.nbytes)
            # The page cache keeps the data; this only keeps it out of our resident size.
            for x in arrays:
                if isinstance(x.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                    x.base.madvise(mmap.MADV_DONTNEED)
