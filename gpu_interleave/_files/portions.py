"""With a stream at either end, the inputs go by portions of axis 0, each a job of its own."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from .._ops.patterns.operation import Rearrange
from .._plan import pieces
from .._plan.ops import Op, Section
from .._types import Shape
from . import engine, stream_inputs
from .arrays import FileArray
from .errors import errors_about
from .handles import Handles
from .inputs import Source, read_whole
from .stream_inputs import RawStream


class Portions(NamedTuple):
    op: Op  # on each
    inputs: Iterator[Sequence[FileArray]]  # of each
    total_bytes: int | None  # if that is known

    @classmethod
    def one(cls, op: Op, inputs: Sequence[FileArray]) -> "Portions":
        return cls(op, iter([inputs]), sum([x.nbytes for x in inputs]))


def result_shapes(op: Op, inputs: Sequence[FileArray]) -> list[Shape]:
    names = [x.name for x in inputs]
    with errors_about(", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])):
        return op.shapes([x.shape for x in inputs])


def split(op: Op, sources: Sequence[Source], handles: Handles, flowing: bool) -> Portions:
    """Cut the work into portions, if it is `flowing` and can be cut. If not, streams wait whole."""
    section = _section_cut_on_axis_0(op, sources) if flowing else None
    streams = [x for x in sources if isinstance(x, RawStream)]
    for stream, x in product(streams, sources):
        if len(x.shape) != len(stream.shape):
            raise ValueError(
                f"{x.name}: has shape {x.shape}; give {stream.name} as many axes with --shape"
            )
    if section and streams and streams[0].shape[0] < 0:
        return Portions(section.op, _follow_streams(sources, section), None)
    inputs = read_whole(sources, handles)
    result_shapes(op, inputs)  # a refusal comes before any output
    if section and (total := sum([x.nbytes for x in inputs])):
        return Portions(section.op, _split_files(inputs, section), total)
    return Portions.one(op, inputs)


def _section_cut_on_axis_0(op: Op, sources: Sequence[Source]) -> Section | None:
    shapes = [x.shape for x in sources]
    if not all(shapes) or any(isinstance(x, FileArray) and x.is_fortran for x in sources):
        return None
    if op.valid and len(shapes[0]) <= 2:  # axis 0 is then the rows, which `valid` counts
        return None
    if isinstance(op, Rearrange):
        section = _pattern_section(op, shapes[0])
    else:
        section = pieces.whole_section(op, shapes)
    first = section.cuts[0] if section and section.cuts else None
    if section and first and first.input_axis == first.output_axis == 0:
        return section._replace(cuts=[first])
    return None


def _pattern_section(op: Rearrange, shape: Shape) -> Section | None:
    if op.pad or op.crop or -1 in shape[1:]:
        return None
    if shape[0] < 0:  # a stream, whose length may decide nothing but how many periods there are
        if not (rows := op.rows_in_any_length(len(shape))):
            return None
        shape = rows, *shape[1:]
    try:
        op.shapes([shape])
    except ValueError:  # which the whole input will be given a chance to explain
        return None
    return pieces.whole_section(op, [shape])


def _split_files(inputs: Sequence[FileArray], section: Section) -> Iterator[Sequence[FileArray]]:
    counts = pieces.count_periods(section.cuts, [x.shape for x in inputs])
    each = max(1, engine.BUFFER_BYTES * prod(counts) // sum([x.nbytes for x in inputs]))
    for portion in pieces.pieces(section, counts, (each,)):
        yield [x.crop(window) for x, window in zip(inputs, portion.inputs)]


def _follow_streams(sources: Sequence[Source], section: Section) -> Iterator[Sequence[FileArray]]:
    """Yield portions as they come. The streams keep step with each other, and files with them."""
    rows = dict(zip(sources, section.cuts[0].input_periods))  # of each source, in a period
    period_bytes = {x: n * x.row_bytes for x, n in rows.items() if isinstance(x, RawStream)}
    most, done = max(1, engine.BUFFER_BYTES // sum(period_bytes.values())), 0
    for stream, size in period_bytes.items():
        stream.skip_header()
        stream.keep_from(0, most * size).close()
    first = next(iter(period_bytes))
    while count := stream_inputs.gather(period_bytes, most):
        with contextlib.ExitStack() as stack:
            inputs = []
            windows = pieces.piece(section, [slice(done, done + count)]).inputs
            for x, window in zip(sources, windows):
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
