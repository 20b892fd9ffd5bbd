"""A command on .npy and raw files: open the inputs, and write or check the result in chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import NamedTuple

from .._common.types import DType, Shape
from .._moves.ops import Op, filled_corner
from . import engine, inputs, outputs, replace, streams
from .arrays import BYTE, FileArray, Handles
from .check import Comparison, Expected, Report, open_dumps, write_report
from .formats import Raw, is_npy
from .inputs import ChunkedWork
from .items import ItemType, byte_order
from .reporting import showing_progress
from .streams import RawStream
from .wav import check_frames


@dataclass(frozen=True)
class FileCommand:
    operation_for: Callable[[DType], Op]  # It takes the inputs' dtype.
    inputs: Sequence[str]
    outputs: Sequence[str]  # The files to write, or with `is_check`, the dumps to compare with.
    is_check: bool
    # These three describe raw inputs.
    item_type: ItemType | None
    shape: Shape | None
    offsets: Sequence[int | None]  # There is one for each input.
    count: int | None = None  # If this is set, every file is read as one row.
    fill: int | None = None  # The bits of the cells past `count`, or outside `valid`.


class _Setup(NamedTuple):
    work: ChunkedWork
    item_type: ItemType  # This is the type of the results.
    fill: bytes | None


def write(command: FileCommand, when_done: Callable[[], object] = lambda: None) -> None:
    """Write the outputs. `when_done` is called as soon as those that are files are in place."""
    # Do this before any file is opened, since that could give a meaning to a name such as
    # /dev/fd/3.
    files = outputs.check_names(command.outputs)
    streamed = [x for x in command.outputs if x not in files and not streams.is_null(x)]
    versions = replace.versions_of(command.inputs)
    with Handles(len(command.inputs) + len(command.outputs)) as handles:
        (op, each, total), item_type, fill = _open_and_check(command, streamed, handles)
        with (
            replace.replacing(files, when_done, versions) as temporaries,
            handles,  # The files are closed first, since Windows cannot rename an open file.
            showing_progress(op.name, total) as advance,
        ):
            temporary_of = dict(zip(files, temporaries))
            sinks = [
                outputs.open_output(name, temporary_of.get(name), item_type.dtype, handles)
                for name in command.outputs
            ]
            for sources in each:
                shapes = _result_shapes(command, op, sources)
                targets = [sink.next_chunk(shape) for sink, shape in zip(sinks, shapes)]
                engine.run(
                    op, _as_used(command, sources), _as_used(command, targets), advance, fill
                )
                outputs.send([x for x in sinks if isinstance(x, outputs.OutputStream)])


def check(command: FileCommand) -> Report:
    with Handles(len(command.inputs) + len(command.outputs)) as handles:
        (op, each, total), item_type, fill = _open_and_check(command, [], handles)
        sources = _as_used(command, next(each))
        expected = Expected(
            item_type.dtype,
            inputs.result_shapes(op, sources),
            filled_corner(op, len(sources)),
            is_flat=command.count is not None,
            offset=command.offsets[0] if len({*command.offsets}) == 1 else None,
        )
        dumps = open_dumps(command.outputs, expected, handles)
        with showing_progress(op.name, total) as advance:
            findings = Comparison(op, sources, dumps, fill, expected.is_flat).run(advance)
    return write_report(findings, item_type, expected)


def _open_and_check(command: FileCommand, streamed: Sequence[str], handles: Handles) -> _Setup:
    """Open the inputs, and check all that can be checked. `streamed` lists the output streams."""
    inputs.refuse_a_stream_read_twice(
        [*command.inputs, *(command.outputs if command.is_check else ())]
    )
    dtype = command.item_type.dtype if command.item_type else None
    raws = [Raw(dtype, command.shape, offset) for offset in command.offsets]
    sources, frames = inputs.open_inputs(command.inputs, raws, handles)
    item_type = ItemType(sources[0].dtype)
    # `--dtype` may say more than the dtype does.
    if command.item_type and command.item_type.dtype == item_type.dtype:
        item_type = command.item_type
    fill = None if command.fill is None else item_type.from_bits(command.fill)

    op = command.operation_for(item_type.dtype)
    chunks = _split_work(command, op, sources, streamed, handles)
    first = next(chunks.inputs)
    inputs.result_shapes(chunks.op, _as_used(command, first))
    shows_values = command.is_check or fill or any(map(is_npy, command.outputs))
    order = item_type.order or byte_order(item_type.dtype)
    check_frames(chunks.op, first, frames, order if shows_values else None)
    result_type = ItemType(BYTE) if op.gives_bytes else item_type
    return _Setup(chunks._replace(inputs=chain([first], chunks.inputs)), result_type, fill)


def _split_work(
    command: FileCommand,
    op: Op,
    sources: Sequence[inputs.Input],
    streamed: Sequence[str],
    handles: Handles,
) -> ChunkedWork:
    if command.count is not None or op.element_bits:
        # `--count` and `--bits` both read rows in memory order, so a Fortran-order file is
        # converted.
        sources = [
            x if isinstance(x, RawStream) else engine.in_c_order(x, handles) for x in sources
        ]
    if command.count is None:
        has_stream = bool(streamed) or any(isinstance(x, RawStream) for x in sources)
        # A .npy header needs the final length.
        needs_all = command.is_check or any(map(is_npy, streamed))
        return inputs.split_into_chunks(op, sources, handles, flowing=has_stream and not needs_all)
    arrays = inputs.read_whole(sources, handles)
    for x in arrays:
        if command.count > (size := prod(x.shape)):
            raise ValueError(f"{x.name}: has {size} elements, fewer than --count {command.count}")
    return ChunkedWork.one(op, arrays)


def _as_used(command: FileCommand, arrays: Sequence[FileArray]) -> Sequence[FileArray]:
    return arrays if command.count is None else [x.as_one_row() for x in arrays]


def _result_shapes(command: FileCommand, op: Op, sources: Sequence[FileArray]) -> list[Shape]:
    shapes = inputs.result_shapes(op, _as_used(command, sources))
    if command.count is None:
        return shapes
    # With `--count`, an output has the first input's shape, or half its columns if it is the only
    # input.
    shape, size = sources[0].shape, prod(shapes[0])
    shape = (*shape[:-1], shape[-1] * len(sources) // 2) if shape else ()
    return [shape if shape and prod(shape) == size else (size,)] * 2
