"""With a stream at either end, the inputs go by portions of axis 0, each a job of its own."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from .._plan.ops import Chunking, Op
from .._plan.pieces import all_chunks, chunk_at, count_periods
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
    chunking = _chunking_on_axis_0(op, sources) if flowing else None
    streams = [x for x in sources if isinstance(x, RawStream)]
    for stream, x in product(streams, sources):
        if len(x.shape) != len(stream.shape):
            raise ValueError(
                f"{x.name}: has shape {x.shape}; give {stream.name} as many axes with --shape"
            )
    if chunking and streams and streams[0].shape[0] < 0:
        return Portions(chunking.op, _follow_streams(sources, chunking), None)
    inputs = read_whole(sources, handles)
    result_shapes(op, inputs)  # a refusal comes before any output
    if chunking and (total := sum([x.nbytes for x in inputs])):
        return Portions(chunking.op, _split_files(inputs, chunking), total)
    return Portions.one(op, inputs)


def _chunking_on_axis_0(op: Op, sources: Sequence[Source]) -> Chunking | None:
    shapes = [x.shape for x in sources]
    if not all(shapes) or any(isinstance(x, FileArray) and x.is_fortran for x in sources):
        return None
    if op.valid and len(shapes[0]) <= 2:  # axis 0 is then the rows, which `valid` counts
        return None
    chunking = op.stream_chunking(shapes)
    first = chunking.cuts[0] if chunking and chunking.cuts else None
    if chunking and first and first.input_axis == first.output_axis == 0:
        return chunking._replace(cuts=[first])
    return None


def _split_files(inputs: Sequence[FileArray], chunking: Chunking) -> Iterator[Sequence[FileArray]]:
    counts = count_periods(chunking.cuts, [x.shape for x in inputs])
    each = max(1, engine.BUFFER_BYTES * prod(counts) // sum([x.nbytes for x in inputs]))
    for portion in all_chunks(chunking, counts, (each,)):
        yield [x.crop(window) for x, window in zip(inputs, portion.inputs)]


def _follow_streams(sources: Sequence[Source], chunking: Chunking) -> Iterator[Sequence[FileArray]]:
    """Yield portions as they come. The streams keep step with each other, and files with them."""
    rows = dict(zip(sources, chunking.cuts[0].input_periods))  # of each source, in a period
    period_bytes = {x: n * x.row_bytes for x, n in rows.items() if isinstance(x, RawStream)}
    most, done = max(1, engine.BUFFER_BYTES // sum(period_bytes.values())), 0
    for stream, size in period_bytes.items():
        stream.skip_header()
        stream.keep_from(0, most * size).close()
    first = next(iter(period_bytes))
    while count := stream_inputs.gather(period_bytes, most):
        with contextlib.ExitStack() as stack:
            inputs = []
            windows = chunk_at(chunking, [slice(done, done + count)]).inputs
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
