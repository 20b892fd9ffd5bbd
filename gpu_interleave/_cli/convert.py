"""The file commands: the library's own plan, run a piece at a time between memory maps."""

import argparse
import mmap
from collections.abc import Sequence

from tqdm import tqdm

from .. import _nvtx
from .._arguments import MAX_WAYS, integer
from .._arrays.numpy import MEMORY
from .._cpu import executor
from .._ops.pair import Deinterleave, Interleave
from .._ops.ways import Unweave, Weave
from .._plan.ops import Op
from .._plan.plans import Overlap, plan_into, plan_of
from .._types import HostArray
from . import files
from .replace import replacing

# Between pieces the progress bar moves and mapped pages are let go.
PIECE_BYTES = 32 << 20


def run(args: argparse.Namespace) -> None:
    paths = [path for path in (args.first, args.second, *args.rest) if path is not None]
    ways = integer("the number of files", max(len(paths), len(args.output)), 2, MAX_WAYS)
    block = integer("--block", args.block, 1)
    offered = (
        *(kind.of(args.axis, args.valid) for kind in (Interleave, Deinterleave)),
        *(kind(args.axis, ways, block) for kind in (Weave, Unweave)),
    )
    op = {op.name: op for op in offered}[args.command]
    inputs = [files.read(path, args.dtype, args.shape) for path in paths]
    if all(map(files.is_npy, paths)):
        _check_description(paths[0], inputs[0], args)
    dtype = inputs[0].dtype
    for path, x in zip(paths, inputs):
        if x.dtype != dtype:
            raise TypeError(f"{path}: holds {x.dtype}, but {paths[0]} holds {dtype}; convert one")
    with files.naming(", ".join(paths)):
        shapes = op.result_shapes([x.shape for x in inputs])
    with replacing(args.output) as drafts:
        outputs = []
        for path, draft, shape in zip(args.output, drafts, shapes):
            with files.naming(path):
                outputs.append(files.create(draft, files.is_npy(path), dtype, shape))
        _fill(op, inputs, outputs)
        del inputs, outputs, x  # Windows will not rename a mapped file


def _check_description(path: str, x: HostArray, args: argparse.Namespace) -> None:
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


def _fill(op: Op, inputs: Sequence[HostArray], outputs: Sequence[HostArray]) -> None:
    arrays = [*inputs, *outputs]
    plan = plan_into(op, len(inputs), Overlap(), 0, *map(MEMORY.layout, arrays))
    addresses = [*map(MEMORY.address, arrays)]
    pieces = (p for phase in plan.phases for move in phase for p in move.pieces(PIECE_BYTES))
    progress = tqdm(total=plan.nbytes, unit="B", unit_scale=True, disable=None, delay=1)
    with progress, _nvtx.named_range(op.name, 2 * plan.nbytes):
        for piece in pieces:
            executor.run([[(plan_of([[piece]]), addresses)]], fresh=True)
            progress.update(piece.nbytes)
            # The page cache keeps the data; this only keeps it out of our resident size.
            for x in arrays:
                if isinstance(x.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                    x.base.madvise(mmap.MADV_DONTNEED)
