"""The file commands: read the inputs, and write or check the results, a portion at a time."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from typing import Any

from tqdm import tqdm

from .. import _nvtx
from .._ops.patterns.operation import Rearrange
from .._plan.masks import filled_corner
from .._types import Shape
from . import audio, outputs, parser, portions, replace, results, streams
from .cells import CellType
from .check import Check
from .dumps import open_dumps
from .file_array import Advance, FileArray, errors_about
from .files import Files, Raw, is_npy
from .outputs import Discarded, OutputFile, OutputStream
from .patterns import in_c_order
from .portions import Source
from .results import Operation
from .stream_inputs import RawStream, Stream, spool


def run(args: argparse.Namespace) -> int:
    paths, op = parser.inputs(args), parser.operation(args)
    targets, dumps, is_flat = args.output or [], args.check or [], args.count is not None
    dtype, offsets = args.dtype.dtype if args.dtype else None, parser.offsets(args)
    _refuse_a_stream_read_twice(paths + dumps)
    # Before any file is opened, which would give a meaning to a name such as /dev/fd/3.
    replaced = outputs.check_names(targets)
    with Files(len(paths + targets + dumps)) as files:
        sources = _open_inputs(paths, [Raw(dtype, args.shape, x) for x in offsets], files)
        cell_type = (
            args.dtype
            if dtype is not None and dtype == sources[0].dtype
            else CellType(sources[0].dtype)
        )
        op = parser.for_items(op, args, cell_type.dtype.itemsize)
        fill = None if args.fill is None else cell_type.from_bits(args.fill)
        if is_flat or (isinstance(op, Rearrange) and op.bits):  # both read rows in memory order
            sources = [x if isinstance(x, RawStream) else in_c_order(x, files) for x in sources]
        streamed = [x for x in targets if x not in replaced and not streams.is_null(x)]
        has_stream = streamed or any(isinstance(x, RawStream) for x in sources)
        flowing = bool(has_stream) and not (dumps or any(map(is_npy, streamed)))
        if is_flat:
            inputs = portions.read_whole(sources, files)
            _check_count(args.count, inputs)
            split = portions.Portions(op, [inputs], sum([x.nbytes for x in inputs]))
        else:
            split = portions.split(op, sources, files, flowing)
        op, each, total = split
        reads_values = bool(dumps or fill) or any(map(is_npy, targets))
        each = _warning_of_misreading(op, each, files, reads_values)
        with progress_bar(total) as progress, _nvtx.named_range(op.name, 2 * (total or 0)):
            job = _Job(op, cell_type, fill, is_flat, each, files, progress.update)
            if not dumps:
                replace.replace(replaced, partial(job.write, targets, replaced))
                return 0
            report, status = job.check(dumps, offsets[0] if len({*offsets}) == 1 else None)
    print(report)
    return status


def progress_bar(total_bytes: int | None) -> Any:
    return tqdm(total=total_bytes, unit="B", unit_scale=True, disable=None, delay=1)


def _warning_of_misreading(
    op: Operation, each: Iterable[Sequence[FileArray]], files: Files, reads_values: bool
) -> Iterator[Sequence[FileArray]]:
    """The same portions. A stream's header is known only once the first has come."""
    for number, inputs in enumerate(each):
        if number == 0:
            found = [files.headers.get(x.name) for x in inputs]
            frames = [header.frames if header else None for header in found]
            audio.warn_of_misreading(op, inputs, frames, reads_values)
        yield inputs


@dataclass
class _Job:
    op: Operation
    cell_type: CellType
    fill: bytes | None
    is_flat: bool  # with `--count`, every file is read as one row
    portions: Iterable[Sequence[FileArray]]
    files: Files
    advance: Advance

    def write(
        self, targets: Sequence[str], replaced: Sequence[str], temporaries: Sequence[str]
    ) -> None:
        dtype, temporary_of = self.cell_type.dtype, dict(zip(replaced, temporaries))
        sinks: list[OutputFile | OutputStream | Discarded] = []
        for name in targets:
            if name in temporary_of:
                sinks.append(OutputFile(name, temporary_of[name], dtype, self.files))
            elif streams.is_null(name):
                sinks.append(Discarded(name, dtype))
            else:
                sinks.append(OutputStream(name, dtype, self.files))
        for inputs in self.portions:
            arrays = [x.next_portion(n) for x, n in zip(sinks, self._result_shapes(inputs))]
            results.write(
                self.op,
                self._as_worked_on(inputs),
                self._as_worked_on(arrays),
                self.fill,
                self.advance,
            )
            outputs.send([x for x in sinks if isinstance(x, OutputStream)])
        self.files.close()  # Windows will not rename an open file

    def check(self, paths: Sequence[str], offset: int | None) -> tuple[str, int]:
        (inputs,) = map(self._as_worked_on, self.portions)
        raw, shapes = (
            Raw(self.cell_type.dtype, None, offset),
            portions.result_shapes(self.op, inputs),
        )
        region = filled_corner(self.op, len(inputs))
        dumps = open_dumps(paths, self.files, raw, shapes, region, self.is_flat)
        check = Check(self.op, inputs, dumps, self.cell_type, self.fill, self.is_flat)
        return check.run(self.advance)

    def _as_worked_on(self, arrays: Sequence[FileArray]) -> Sequence[FileArray]:
        return [x.as_one_row() for x in arrays] if self.is_flat else arrays

    def _result_shapes(self, inputs: Sequence[FileArray]) -> list[Shape]:
        shapes = portions.result_shapes(self.op, self._as_worked_on(inputs))
        if not self.is_flat:
            return shapes
        # The first source's own shape, with half the columns if it is the only one.
        shape, size = inputs[0].shape, prod(shapes[0])
        shape = (*shape[:-1], shape[-1] * len(inputs) // 2) if shape else ()
        return [shape if shape and prod(shape) == size else (size,)] * 2


def _refuse_a_stream_read_twice(paths: Sequence[str]) -> None:
    names: dict[streams.Identity, str] = {}
    for path in filter(streams.is_input_stream, paths):
        with errors_about(path):
            identity = streams.identity(path, False)
            if identity in names and not streams.is_null(path):
                twice = "named twice" if names[identity] == path else f"also {names[identity]}"
                raise ValueError(f"is {twice}, but a stream can be read only once")
            names[identity] = path


def _open_inputs(paths: Sequence[str], raws: Sequence[Raw], files: Files) -> list[Source]:
    piped = {path: raw for path, raw in zip(paths, raws) if streams.is_input_stream(path)}
    raw_streams = {x: RawStream(x, raw, files) for x, raw in piped.items() if not is_npy(x)}
    spool({Stream(path, files): inf for path in piped if is_npy(path)}, files)
    sources = [raw_streams.get(path) or files.read(path, raw) for path, raw in zip(paths, raws)]
    _check_description(paths, sources, max(raws, key=lambda raw: raw.offset or 0))
    return sources


def _check_count(count: int, inputs: Sequence[FileArray]) -> None:
    for x in inputs:
        if count > prod(x.shape):
            raise ValueError(f"{x.name}: has {prod(x.shape)} elements, fewer than --count {count}")


def _check_description(paths: Sequence[str], sources: Sequence[Source], raw: Raw) -> None:
    first = sources[0]
    for path, x in zip(paths, sources):
        if x.dtype != first.dtype:
            raise TypeError(
                f"{path}: holds {x.dtype}, but {paths[0]} holds {first.dtype}; convert one"
            )
    # With no raw input to describe, the options may only repeat the header.
    shape = raw.shape or first.shape
    if all(map(is_npy, paths)) and (
        raw.offset
        or (raw.dtype is not None and raw.dtype != first.dtype)
        or len(shape) != len(first.shape)
        or any(given not in (-1, length) for given, length in zip(shape, first.shape))
    ):
        raise ValueError(
            f"{paths[0]}: its header says {first.dtype} of shape {first.shape}; "
            "leave off --dtype, --shape and --offset, which describe raw inputs"
        )
