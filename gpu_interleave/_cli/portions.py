"""With a stream at either end, the inputs go by portions of axis 0, each a job of its own."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from .._ops.patterns.operation import Rearrange
from .._plan.ops import Section
from .._plan.pieces import count_periods, piece, whole_section
from .._plan.pieces import pieces as cut_into_pieces
from .._types import Shape
from . import pieces, stream_inputs
from .file_array import FileArray, errors_about
from .files import Files
from .results import Operation
from .stream_inputs import RawStream

Source = FileArray | RawStream


class Portions(NamedTuple):
    op: Operation  # on each
    inputs: Iterable[Sequence[FileArray]]  # of each
    total_bytes: int | None  # if that is known


def result_shapes(op: Operation, inputs: Sequence[FileArray]) -> list[Shape]:
    names = [x.name for x in inputs]
    with errors_about(", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])):
        return op.shapes([x.shape for x in inputs])


def split(op: Operation, sources: Sequence[Source], files: Files, flowing: bool) -> Portions:
    """There is only one unless the work is `flowing` and can be cut; a stream then waits."""
    section = _section_cut_on_axis_0(op, sources) if flowing else None
    streams = [x for x in sources if isinstance(x, RawStream)]
    for stream, x in product(streams, sources):
        if len(x.shape) != len(stream.shape):
            raise ValueError(
                f"{x.name}: has shape {x.shape}; give {stream.name} as many axes with --shape"
            )
    on_each = section.op if section and isinstance(section.op, Rearrange) else op
    if section and streams and streams[0].shape[0] < 0:
        return Portions(on_each, _follow_streams(sources, section), None)
    inputs = read_whole(sources, files)
    result_shapes(op, inputs)  # a refusal comes before any output
    total = sum([x.nbytes for x in inputs])
    if section and total:
        return Portions(on_each, _split_files(inputs, section), total)
    return Portions(op, [inputs], total)


def read_whole(sources: Sequence[Source], files: Files) -> list[FileArray]:
    streams = [x for x in sources if isinstance(x, RawStream)]
    for stream in streams:
        stream.check_header()
    stream_inputs.spool({stream: stream.most_bytes for stream in streams}, files)
    for x in streams:
        if x.received > x.most_bytes:
            raise ValueError(f"{x.name}: holds more than {x.dtype} of shape {x.shape} does")
    return [files.read(x.name, x.raw) if isinstance(x, RawStream) else x for x in sources]


def _section_cut_on_axis_0(op: Operation, sources: Sequence[Source]) -> Section | None:
    shapes = [x.shape for x in sources]
    if not all(shapes) or any(isinstance(x, FileArray) and x.is_fortran for x in sources):
        return None
    if op.valid and len(shapes[0]) <= 2:  # axis 0 is then the rows, which `valid` counts
        return None
    section = (
        _pattern_section(op, shapes[0]) if isinstance(op, Rearrange) else whole_section(op, shapes)
    )
    if not (
        section and section.cuts and section.cuts[0].input_axis == section.cuts[0].output_axis == 0
    ):
        return None
    return section._replace(op=replace(section.op, valid=None), cuts=section.cuts[:1])


def _pattern_section(op: Rearrange, shape: Shape) -> Section | None:
    """A stream's length is not known, so the section must be the same for any."""
    if op.pad or op.crop or -1 in shape[1:]:
        return None
    rows = 8 * max(1, op.itemsize) * prod([length for _, length in op.lengths])
    probes = [shape] if shape[0] >= 0 else [(times * rows, *shape[1:]) for times in (2, 3)]
    try:
        for probe in probes:
            op.shapes([probe])
    except ValueError:  # which the whole input will be given a chance to explain
        return None
    first, *others = [whole_section(op, [probe]) for probe in probes]
    return first if all(other == first for other in others) else None


def _split_files(inputs: Sequence[FileArray], section: Section) -> Iterator[Sequence[FileArray]]:
    counts = count_periods(section.cuts, [x.shape for x in inputs])
    each = max(1, pieces.PIECE_BYTES * prod(counts) // sum([x.nbytes for x in inputs]))
    for portion in cut_into_pieces(section, counts, (each,)):
        yield [x.crop(window) for x, window in zip(inputs, portion.inputs)]


def _follow_streams(sources: Sequence[Source], section: Section) -> Iterator[Sequence[FileArray]]:
    """The streams keep step with each other, and the files with them."""
    rows = dict(zip(sources, section.cuts[0].input_periods))  # of each source, in a period
    period_bytes = {x: n * x.row_bytes for x, n in rows.items() if isinstance(x, RawStream)}
    most, done = max(1, pieces.PIECE_BYTES // sum(period_bytes.values())), 0
    for stream, size in period_bytes.items():
        stream.check_header()
        stream.skip_header()
        stream.keep_from(0, most * size).close()
    first = next(iter(period_bytes))
    while count := stream_inputs.gather(period_bytes, most):
        with contextlib.ExitStack() as stack:
            inputs = []
            for x, window in zip(sources, piece(section, [slice(done, done + count)]).inputs):
                if isinstance(x, RawStream):
                    inputs.append(x.take_rows(count * rows[x], most * period_bytes[x], stack))
                elif x.shape[0] >= window[0].stop:
                    inputs.append(x.crop(window))
                else:
                    raise ValueError(
                        f"{first.name}: is longer than {x.name}; pass as many rounds in each"
                    )
            yield inputs
        done += count
    ended = next(x for x in period_bytes if not x.held.tell())
    for x in sources:
        if x.held.tell() if isinstance(x, RawStream) else x.shape[0] > done * rows[x]:
            raise ValueError(
                f"{ended.name}: ends before {x.name} does; pass as many rounds in each"
            )
