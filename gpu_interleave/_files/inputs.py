"""Opening a command's inputs, which may be .npy or raw, and files or streams."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import product
from math import inf, prod
from typing import NamedTuple

from .._common.types import Shape
from .._moves.chunks import all_chunks, chunk_at, count_periods
from .._moves.ops import Chunking, Op
from . import engine, streams
from .arrays import FileArray, Handles
from .formats import Raw, is_npy, read_npy, read_raw
from .reporting import errors_about
from .streams import RawStream, Stream
from .wav import Frames, Samples

Input = FileArray | RawStream


class Inputs(NamedTuple):
    sources: list[Input]  # They all have the same dtype.
    frames: list[Frames | None]  # For each input, its frames if it is a WAV file.


def refuse_a_stream_read_twice(paths: Sequence[str]) -> None:
    names: dict[streams.Identity, str] = {}
    for path in filter(streams.is_input_stream, paths):
        with errors_about(path):
            identity = streams.identity(path, False)
            if identity in names and not streams.is_null(path):
                twice = "named twice" if names[identity] == path else f"also {names[identity]}"
                raise ValueError(f"is {twice}, but a stream can be read only once")
            names[identity] = path


def open_inputs(paths: Sequence[str], raws: Sequence[Raw], handles: Handles) -> Inputs:
    # Every stream is opened before any is waited for, since one program may be writing them all.
    piped = {path: raw for path, raw in zip(paths, raws) if streams.is_input_stream(path)}
    raw_streams = {x: RawStream(x, raw, handles) for x, raw in piped.items() if not is_npy(x)}
    streams.spool({Stream(path, handles): inf for path in piped if is_npy(path)}, handles)

    def open_one(path: str, raw: Raw) -> tuple[Input, Samples | None]:
        if stream := raw_streams.get(path):
            stream.check_header()
            return stream, stream.samples
        if is_npy(path):
            return read_npy(path, handles), None
        return read_raw(handles.read_bytes(path), raw)

    opened = [*map(open_one, paths, raws)]
    sources = [source for source, _ in opened]
    _check_description(sources, max(raws, key=lambda raw: raw.offset or 0))
    return Inputs(sources, [samples.frames if samples else None for _, samples in opened])


def read_whole(sources: Sequence[Input], handles: Handles) -> list[FileArray]:
    """Return all the inputs as files. A stream is first read to its end, into a temporary file."""
    piped = [x for x in sources if isinstance(x, RawStream)]
    streams.spool({stream: stream.most_bytes for stream in piped}, handles)
    for x in piped:
        if x.received > x.most_bytes:
            raise ValueError(f"{x.name}: holds more than {x.dtype} of shape {x.shape} does")
    return [
        read_raw(handles.read_bytes(x.name), x.raw)[0] if isinstance(x, RawStream) else x
        for x in sources
    ]


def _check_description(sources: Sequence[Input], raw: Raw) -> None:
    first = sources[0]
    for x in sources:
        if x.dtype != first.dtype:
            raise TypeError(
                f"{x.name}: holds {x.dtype}, but {first.name} holds {first.dtype}; convert one"
            )
    # If there is no raw input, the options that describe one may only repeat what the .npy header
    # says.
    shape = raw.shape or first.shape
    if all(is_npy(x.name) for x in sources) and (
        raw.offset
        or (raw.dtype is not None and raw.dtype != first.dtype)
        or len(shape) != len(first.shape)
        or any(given not in (-1, length) for given, length in zip(shape, first.shape))
    ):
        raise ValueError(
            f"{first.name}: its header says {first.dtype} of shape {first.shape}; "
            "leave off --dtype, --shape and --offset, which describe raw inputs"
        )


# --- Chunks ---------------------------------------------------------------------------------------
#
# If an input or an output is a stream, the work is done in chunks of axis 0, as the data arrives.


class ChunkedWork(NamedTuple):
    """A command's work, as a series of independent calls."""

    op: Op  # The operation to apply to each chunk.
    inputs: Iterator[Sequence[FileArray]]  # The inputs of each chunk.
    total_bytes: int | None  # The size of all the inputs, if that is known.

    @classmethod
    def one(cls, op: Op, inputs: Sequence[FileArray]) -> "ChunkedWork":
        return cls(op, iter([inputs]), sum([x.nbytes for x in inputs]))


def result_shapes(op: Op, inputs: Sequence[FileArray]) -> list[Shape]:
    names = [x.name for x in inputs]
    with errors_about(", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])):
        return op.shapes([x.shape for x in inputs])


def split_into_chunks(
    op: Op, sources: Sequence[Input], handles: Handles, flowing: bool
) -> ChunkedWork:
    """Cut the work into chunks, if `flowing` asks for that and the operation allows it.

    Otherwise there is one chunk, and input streams are first read to their ends.
    """
    chunking = _chunking_on_axis_0(op, sources) if flowing else None
    streams = [x for x in sources if isinstance(x, RawStream)]
    for stream, x in product(streams, sources):
        if len(x.shape) != len(stream.shape):
            raise ValueError(
                f"{x.name}: has shape {x.shape}; give {stream.name} as many axes with --shape"
            )
    if chunking and streams and streams[0].shape[0] < 0:
        return ChunkedWork(chunking.op, _follow_streams(sources, chunking), None)
    inputs = read_whole(sources, handles)
    result_shapes(op, inputs)  # This raises any error before there is output.
    if chunking and (total := sum([x.nbytes for x in inputs])):
        return ChunkedWork(chunking.op, _split_files(inputs, chunking), total)
    return ChunkedWork.one(op, inputs)


def _chunking_on_axis_0(op: Op, sources: Sequence[Input]) -> Chunking | None:
    shapes = [x.shape for x in sources]
    if not all(shapes) or any(isinstance(x, FileArray) and x.is_fortran for x in sources):
        return None
    if op.valid and len(shapes[0]) <= 2:  # Axis 0 is then the rows that `valid` counts.
        return None
    chunking = op.stream_chunking(shapes)
    first = chunking.cuts[0] if chunking and chunking.cuts else None
    if chunking and first and first.input_axis == first.output_axis == 0:
        return chunking._replace(cuts=[first])
    return None


def _split_files(inputs: Sequence[FileArray], chunking: Chunking) -> Iterator[Sequence[FileArray]]:
    counts = count_periods(chunking.cuts, [x.shape for x in inputs])
    each = max(1, engine.BUFFER_BYTES * prod(counts) // sum([x.nbytes for x in inputs]))
    for chunk in all_chunks(chunking, counts, (each,)):
        yield [x.crop(window) for x, window in zip(inputs, chunk.inputs)]


def _follow_streams(sources: Sequence[Input], chunking: Chunking) -> Iterator[Sequence[FileArray]]:
    """Yield chunks as their data arrives. Every input, file or stream, advances equally."""
    # The rows of each input in one period.
    rows = dict(zip(sources, chunking.cuts[0].input_periods))
    period_bytes = {x: n * x.row_bytes for x, n in rows.items() if isinstance(x, RawStream)}
    most, done = max(1, engine.BUFFER_BYTES // sum(period_bytes.values())), 0
    for stream, size in period_bytes.items():
        stream.skip_header()
        stream.keep_from(0, most * size).close()
    first = next(iter(period_bytes))
    while count := streams.gather(period_bytes, most):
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
