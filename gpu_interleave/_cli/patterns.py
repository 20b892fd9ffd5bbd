"""A pattern from file to file, in boxes of its moves.

A pattern may have no axis along which both arrays can be cut, as in `"(a b) -> (b a)"`. But its
moves have an axis for each factor, so they always have a box that fits in memory.
"""

from dataclasses import replace

import numpy as np

from .. import _cache
from .._addresses import address_of
from .._cpu import executor
from .._layouts import Layout
from .._ops.patterns.operation import Rearrange
from .._plan import boxes, members
from .._plan.moves import Move, View
from .._plan.plans import Plan, plan_move
from . import pieces
from .file_array import Advance, FileArray, Runs
from .files import Files
from .stream_inputs import holder_for

# Such a gap is read, and written back as it was, rather than costing another system call.
_MOST_GAP_BYTES = 512

_plan_of = _cache.cached(Plan.cached_bytes)(plan_move)


def write(op: Rearrange, source: FileArray, target: FileArray, advance: Advance) -> None:
    """`target` can be read too. With `bits`, `source` is in C order."""
    for whole in op.lower([source.layout], [target.layout]):
        move = whole.simplify()
        if move.unit * move.units_at_index > pieces.PIECE_BYTES:
            move = move.to_bytes()
        for window in boxes.cover(move.shape, _box(move)):
            block = move.crop(window)
            _move_block(block, source, target)
            advance(block.nbytes)


def held_result(op: Rearrange, source: FileArray, files: Files) -> FileArray:
    """In memory, or in a file with no name, until `files` is closed."""
    (shape,) = op.shapes([source.shape])
    unplaced = replace(source, shape=shape)
    file = files.enter_context(holder_for(unplaced.nbytes))
    if unplaced.nbytes:
        file.seek(unplaced.nbytes - 1)
        file.write(b"\0")
    target = FileArray.in_open_file(source.name, file, source.dtype, shape)
    write(op, source, target, advance=lambda _: None)
    return target


def in_c_order(x: FileArray, files: Files) -> FileArray:
    return held_result(Rearrange("... -> ...", ()), x, files) if x.is_fortran else x


def _box(move: Move) -> tuple[int, ...]:
    """The largest that fits in memory, with the gaps that its runs take in."""
    limit = 2 * pieces.PIECE_BYTES
    while True:
        box = move.box_within(limit)
        block = move.crop([slice(0, length) for length in box])
        if not limit or max([x.nbytes for x in _runs(block, 0, 0)]) <= 4 * pieces.PIECE_BYTES:
            return box
        limit //= 2


def _runs(block: Move, source_start: int, target_start: int) -> tuple[Runs, Runs]:
    """Of the source and the target. An exchange's members are more axes. A fill has no source."""
    (copy,) = members.copies(block, block.sources or block.targets, block.targets)
    source, target = (
        Runs.of(Layout(copy.shape, view.strides, copy.unit), start + view.offset, _MOST_GAP_BYTES)
        for (view,), start in ((copy.sources, source_start), (copy.targets, target_start))
    )
    return source, target


def _move_block(block: Move, source: FileArray, target: FileArray) -> None:
    source_runs, target_runs = _runs(block, source.start, target.start)
    has_gaps = target_runs.nbytes > block.nbytes
    new = target.read_runs(target_runs) if has_gaps else np.empty(block.nbytes, np.uint8)
    old = source.read_runs(source_runs) if block.sources else new
    planes, woven = (
        members.split(View(operand, 0, runs.strides), len(block.shape))
        for operand, runs in enumerate((source_runs, target_runs))
    )
    in_memory = block._replace(planes=planes if block.sources else (), woven=woven)
    executor.run([[(_plan_of(in_memory), [address_of(old), address_of(new)])]])
    target.write_runs(target_runs, new)
