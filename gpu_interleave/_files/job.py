"""A job on .npy and raw files: open the inputs, plan their portions, and write or check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import NamedTuple

from .._plan.masks import filled_corner
from .._plan.ops import Op
from .._types import DType, Shape
from . import audio, engine, inputs, outputs, portions, progress, replace, streams
from .arrays import BYTE, FileArray
from .check.compare import Comparison
from .check.dumps import Expected, open_dumps
from .check.report import Report, describe
from .handles import Handles
from .holders import in_c_order
from .items import ItemType, byte_order
from .npy import is_npy
from .portions import Portions
from .raw import Raw
from .stream_inputs import RawStream


@dataclass(frozen=True)
class FileJob:
    operation_for: Callable[[DType], Op]  # given the inputs' dtype
    inputs: Sequence[str]
    outputs: Sequence[str]  # to be written; or with `is_check`, the dumps to compare with
    is_check: bool
    # These three describe raw inputs.
    item_type: ItemType | None
    shape: Shape | None
    offsets: Sequence[int | None]  # one for each input
    count: int | None = None  # with which every file is read as one row
    fill: int | None = None  # the bits of the cells past `count`, or outside `valid`


class _Plan(NamedTuple):
    portions: Portions
    item_type: ItemType  # of the results
    fill: bytes | None


def write(job: FileJob, when_done: Callable[[], object] = lambda: None) -> None:
    """Write the outputs. `when_done` is called as soon as those that are files are in place."""
    # Before any file is opened, which would give a meaning to a name such as /dev/fd/3.
    files = outputs.check_names(job.outputs)
    streamed = [x for x in job.outputs if x not in files and not streams.is_null(x)]
    versions = replace.versions_of(job.inputs)
    with Handles(len(job.inputs) + len(job.outputs)) as handles:
        (op, each, total), item_type, fill = _open_and_plan(job, streamed, handles)
        with (
            replace.replacing(files, when_done, versions) as temporaries,
            handles,  # closed first, since Windows will not rename an open file
            progress.working(op.name, total) as advance,
        ):
            temporary_of = dict(zip(files, temporaries))
            sinks = [
                outputs.open_output(name, temporary_of.get(name), item_type.dtype, handles)
                for name in job.outputs
            ]
            for sources in each:
                shapes = _result_shapes(job, op, sources)
                targets = [sink.next_portion(shape) for sink, shape in zip(sinks, shapes)]
                engine.run(op, _as_used(job, sources), _as_used(job, targets), advance, fill)
                outputs.send([x for x in sinks if isinstance(x, outputs.OutputStream)])


def check(job: FileJob) -> Report:
    with Handles(len(job.inputs) + len(job.outputs)) as handles:
        (op, each, total), item_type, fill = _open_and_plan(job, [], handles)
        sources = _as_used(job, next(each))
        expected = Expected(
            item_type.dtype,
            portions.result_shapes(op, sources),
            filled_corner(op, len(sources)),
            is_flat=job.count is not None,
            offset=job.offsets[0] if len({*job.offsets}) == 1 else None,
        )
        dumps = open_dumps(job.outputs, expected, handles)
        with progress.working(op.name, total) as advance:
            findings = Comparison(op, sources, dumps, fill, expected.is_flat).run(advance)
    return describe(findings, item_type, expected)


def _open_and_plan(job: FileJob, streamed: Sequence[str], handles: Handles) -> _Plan:
    """Make every check that the inputs allow. `streamed` names the outputs that are streams."""
    inputs.refuse_a_stream_read_twice([*job.inputs, *(job.outputs if job.is_check else ())])
    dtype = job.item_type.dtype if job.item_type else None
    raws = [Raw(dtype, job.shape, offset) for offset in job.offsets]
    sources, frames = inputs.open_inputs(job.inputs, raws, handles)
    item_type = ItemType(sources[0].dtype)
    if job.item_type and job.item_type.dtype == item_type.dtype:  # which may know more
        item_type = job.item_type
    fill = None if job.fill is None else item_type.from_bits(job.fill)

    op = job.operation_for(item_type.dtype)
    split = _split(job, op, sources, streamed, handles)
    first = next(split.inputs)
    portions.result_shapes(split.op, _as_used(job, first))
    shows_values = job.is_check or fill or any(map(is_npy, job.outputs))
    order = item_type.order or byte_order(item_type.dtype)
    audio.check_frames(split.op, first, frames, order if shows_values else None)
    result_type = ItemType(BYTE) if op.gives_bytes else item_type
    return _Plan(split._replace(inputs=chain([first], split.inputs)), result_type, fill)


def _split(
    job: FileJob,
    op: Op,
    sources: Sequence[inputs.Source],
    streamed: Sequence[str],
    handles: Handles,
) -> Portions:
    if job.count is not None or op.element_bits:
        # Both read rows in memory order.
        sources = [x if isinstance(x, RawStream) else in_c_order(x, handles) for x in sources]
    if job.count is None:
        has_stream = bool(streamed) or any(isinstance(x, RawStream) for x in sources)
        needs_all = job.is_check or any(map(is_npy, streamed))  # whose header comes first
        return portions.split(op, sources, handles, flowing=has_stream and not needs_all)
    arrays = inputs.read_whole(sources, handles)
    for x in arrays:
        if job.count > (size := prod(x.shape)):
            raise ValueError(f"{x.name}: has {size} elements, fewer than --count {job.count}")
    return Portions.one(op, arrays)


def _as_used(job: FileJob, arrays: Sequence[FileArray]) -> Sequence[FileArray]:
    return arrays if job.count is None else [x.as_one_row() for x in arrays]


def _result_shapes(job: FileJob, op: Op, sources: Sequence[FileArray]) -> list[Shape]:
    shapes = portions.result_shapes(op, _as_used(job, sources))
    if job.count is None:
        return shapes
    # The first source's own shape, with half the columns if it is the only one.
    shape, size = sources[0].shape, prod(shapes[0])
    shape = (*shape[:-1], shape[-1] * len(sources) // 2) if shape else ()
    return [shape if shape and prod(shape) == size else (size,)] * 2
