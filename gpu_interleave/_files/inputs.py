"""Opening a job's inputs, which may be .npy or raw, and files or streams."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from . import npy, streams
from .arrays import FileArray
from .errors import errors_about
from .handles import Handles
from .raw import Raw, read_raw
from .stream_inputs import RawStream, Stream, spool
from .wav import Frames, Samples

Source = FileArray | RawStream


class Inputs(NamedTuple):
    sources: list[Source]  # all of one dtype
    frames: list[Frames | None]  # of those that are WAV files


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
    raw_streams = {x: RawStream(x, raw, handles) for x, raw in piped.items() if not npy.is_npy(x)}
    spool({Stream(path, handles): inf for path in piped if npy.is_npy(path)}, handles)

    def open_one(path: str, raw: Raw) -> tuple[Source, Samples | None]:
        if stream := raw_streams.get(path):
            stream.check_header()
            return stream, stream.samples
        if npy.is_npy(path):
            return npy.read(path, handles), None
        return read_raw(handles.read_bytes(path), raw)

    opened = [*map(open_one, paths, raws)]
    sources = [source for source, _ in opened]
    _check_description(sources, max(raws, key=lambda raw: raw.offset or 0))
    return Inputs(sources, [samples.frames if samples else None for _, samples in opened])


def read_whole(sources: Sequence[Source], handles: Handles) -> list[FileArray]:
    """The sources as files, which for a stream means waiting for its end."""
    piped = [x for x in sources if isinstance(x, RawStream)]
    spool({stream: stream.most_bytes for stream in piped}, handles)
    for x in piped:
        if x.received > x.most_bytes:
            raise ValueError(f"{x.name}: holds more than {x.dtype} of shape {x.shape} does")
    return [
        read_raw(handles.read_bytes(x.name), x.raw)[0] if isinstance(x, RawStream) else x
        for x in sources
    ]


def _check_description(sources: Sequence[Source], raw: Raw) -> None:
    first = sources[0]
    for x in sources:
        if x.dtype != first.dtype:
            raise TypeError(
                f"{x.name}: holds {x.dtype}, but {first.name} holds {first.dtype}; convert one"
            )
    # With no raw input to describe, the options may only repeat the header.
    shape = raw.shape or first.shape
    if all(npy.is_npy(x.name) for x in sources) and (
        raw.offset
        or (raw.dtype is not None and raw.dtype != first.dtype)
        or len(shape) != len(first.shape)
        or any(given not in (-1, length) for given, length in zip(shape, first.shape))
    ):
        raise ValueError(
            f"{first.name}: its header says {first.dtype} of shape {first.shape}; "
            "leave off --dtype, --shape and --offset, which describe raw inputs"
        )
