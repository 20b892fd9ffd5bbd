"""With a stream at either end, the inputs go by portions of axis 0, each a job of its own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from .._ops.axis import AxisOp
from .._plan.ops import Section
from .._plan.pieces import count_periods, piece, whole_section
from .._plan.pieces import pieces as cut_into_pieces
from .._types import Shape
from . import pieces, streams
from .file_array import FileArray, errors_about
from .files import Files

Source = FileArray | streams.Input


class Portions(NamedTuple):
    inputs: Iterable[Sequence[FileArray]]  # of each
    total_bytes: int | None  # if that is known


def result_shapes(op: AxisOp, inputs: Sequence[FileArray]) -> list[Shape]:
    names = [x.name for x in inputs]
    with errors_about(", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])):
        return op.shapes([x.shape for x in inputs])


def split(op: AxisOp, sources: Sequence[Source], files: Files, flowing: bool) -> Portions:
    """There is only one unless the work is `flowing` and can be cut; a stream then waits."""
    section = _section_cut_on_axis_0(op, sources) if flowing else None
    for stream in (x for x in sources if isinstance(x, streams.Input)):
        for x in sources:
            if isinstance(x, FileArray) and len(x.shape) != len(stream.shape):
                raise ValueError(f"{x.name}: has shape {x.shape}; give - as many axes with --shape")
        if section and stream.shape[0] < 0:
            return Portions(_follow_stream(stream, sources, section), None)
    inputs = [x if isinstance(x, FileArray) else x.read_whole(files) for x in sources]
    result_shapes(op, inputs)  # a refusal comes before any output
    total = sum([x.nbytes for x in inputs])
    return Portions(_split_files(inputs, section) if section and total else [inputs], total)


def _section_cut_on_axis_0(op: AxisOp, sources: Sequence[Source]) -> Section | None:
    shapes = [x.shape for x in sources]
    if not all(shapes) or any(isinstance(x, FileArray) and x.is_fortran for x in sources):
        return None
    if op.valid and len(shapes[0]) <= 2:  # axis 0 is then the rows, which `valid` counts
        return None
    section = whole_section(op, shapes)
    if not section.cuts or section.cuts[0].input_axis != 0:
        return None
    return section._replace(op=replace(op, valid=None), cuts=section.cuts[:1])


def _split_files(inputs: Sequence[FileArray], section: Section) -> Iterator[Sequence[FileArray]]:
    counts = count_periods(section.cuts, [x.shape for x in inputs])
    each = max(1, pieces.PIECE_BYTES * prod(counts) // sum([x.nbytes for x in inputs]))
    for portion in cut_into_pieces(section, counts, (each,)):
        yield [x.crop(window) for x, window in zip(inputs, portion.inputs)]


def _follow_stream(
    stream: streams.Input, sources: Sequence[Source], section: Section
) -> Iterator[Sequence[FileArray]]:
    """The files keep step with the stream."""
    period, done = section.cuts[0].input_periods[sources.index(stream)], 0
    for portion in stream.portions(period):
        periods = slice(done, done + portion.shape[0] // period)
        inputs = []
        for x, window in zip(sources, piece(section, [periods]).inputs):
            if isinstance(x, FileArray) and x.shape[0] < window[0].stop:
                raise ValueError(
                    f"{stream.name}: is longer than {x.name}; pass as many rounds in each"
                )
            inputs.append(x.crop(window) if isinstance(x, FileArray) else portion)
        yield inputs
        done = periods.stop
    for x, window in zip(sources, piece(section, [slice(done, None)]).inputs):
        if isinstance(x, FileArray) and x.shape[0] > window[0].start:
            raise ValueError(
                f"{stream.name}: ends before {x.name} does; pass as many rounds in each"
            )
