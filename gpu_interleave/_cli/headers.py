"""Files that are not raw data, by their name or their first bytes, and where their data starts."""

import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

# Returns up to `count` bytes from `start` on: fewer only at the end of the data.
Peek = Callable[[int, int], bytes]

# Suffixes; what such a file is; and how to make raw data of it.
_CONTAINERS = (
    (
        "wav wave w64 rf64 bwf aif aiff aifc au snd caf flac ogg oga opus mp3 m4a aac wma",
        "an audio file",
        "convert it with sox or ffmpeg",
    ),
    (
        "png jpg jpeg gif bmp tif tiff webp exr pgm ppm pnm pam y4m avi mp4 mov mkv webm",
        "an image or a video",
        "convert it with ffmpeg",
    ),
    (
        "safetensors npz pt pth ckpt gguf onnx h5 hdf5 nc mat fits pkl pickle parquet arrow sigmf",
        "a container of arrays",
        "save one array with numpy.save",
    ),
    (
        "gz tgz bz2 xz lzma zst zstd lz4 zip 7z rar tar",
        "compressed or an archive",
        "unpack it, or pipe its contents to -",
    ),
)
# A stream's header is held in memory, so the search for a WAV file's samples ends here.
_MOST_HEADER_BYTES = 16 << 20
# What programs write for the size of the samples when they cannot go back and fill it in. SoX
# writes 0x7ffff000 less part of a frame, and others a little more.
_UNKNOWN_SIZES, _UNKNOWN_NEAR_2_GIB = (0, 0xFFFFFFFF), range(0x7FFEF000, 0x80000001)
_TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".hex"


class Container(NamedTuple):
    kind: str
    cure: str


class Frames(NamedTuple):
    """How a WAV file's samples lie."""

    channels: int
    sample_bytes: int
    byte_order: Literal["big", "little"]


class Header(NamedTuple):
    kind: Literal["WAV", ".npy"]
    data_start: int | None = None  # None, if the header is damaged
    data_end: int | None = None  # None, if it does not say
    frames: Frames | None = None

    @property
    def pad_byte(self) -> int | None:
        """The place of the one that follows an odd number of bytes of samples."""
        is_odd = self.data_start and self.data_end and (self.data_end - self.data_start) % 2
        return self.data_end if is_odd else None


def container_by_name(path: str) -> Container | None:
    _, dot, suffix = path.lower().rpartition(".")
    for suffixes, kind, cure in _CONTAINERS:
        if dot and suffix in suffixes.split():
            return Container(kind, cure)
    return None


def check_header(path: str, offset: int | None, peek: Peek) -> Header | None:
    """Refuse a raw input whose header would be read as data. `--offset 0` says that it has none."""
    header = None if offset == 0 else _find_header(peek)
    start, container = header and header.data_start, container_by_name(path)
    skip = (
        f"skip its header with --offset {start}"
        if start
        else "skip a plain header with --offset BYTES"
    )
    if offset is None and container:
        raise ValueError(
            f"is {container.kind}, by its name, and would be misread as raw data; "
            f"{container.cure}, or {skip}"
        )
    if offset is None and header:
        cure = "convert it to raw data" if header.kind == "WAV" else "name it .npy"
        raise ValueError(f"starts as a {header.kind} file does; {cure}, or {skip}")
    if header and start and offset and offset < start:
        raise ValueError(
            f"is a {header.kind} file whose data starts at byte {start}, so --offset {offset} "
            f"would take part of its header for data; pass --offset {start}"
        )
    if header and not start:
        _warn(path, "starts as a WAV file does, but has no data chunk, so it may hold no samples")
    if offset != 0 and path.lower().endswith(_TEXT_SUFFIXES):
        _warn(path, "is text, by its name, but its characters are read as bytes, not as numbers")
    return header


def _warn(path: str, message: str) -> None:
    warnings.warn(f"{path}: {message}; --offset 0 says that it is raw bytes", stacklevel=1)


def warn_of_ending(path: str, header: Header | None, size: int) -> None:
    """`size` is that of the whole input."""
    if header and header.data_end and size < header.data_end:
        _warn(
            path,
            f"is cut short: it ends {header.data_end - size} byte(s) before its samples should",
        )
    if header and header.data_end and size > header.data_end:
        warnings.warn(
            f"{path}: has {size - header.data_end} byte(s) after its samples, such as tags, which "
            f"count as data; to leave them out, pipe it through head -c {header.data_end}",
            stacklevel=1,
        )


def _find_header(peek: Peek) -> Header | None:
    if _holds(peek, 0, b"\x93NUMPY") and (version := peek(6, 2)) in (b"\1\0", b"\2\0", b"\3\0"):
        width = 2 if version == b"\1\0" else 4  # of the field that gives the header's length
        return Header(".npy", 8 + width + int.from_bytes(peek(8, width), "little"))
    if any(_holds(peek, 0, x) for x in (b"RIFF", b"RIFX", b"RF64", b"BW64")) and _holds(
        peek, 8, b"WAVE"
    ):
        return _find_samples(peek)
    return None


def _holds(peek: Peek, start: int, wanted: bytes) -> bool:
    """A byte at a time, so that a live stream is not waited for once it differs."""
    return all(peek(start + k, 1) == wanted[k : k + 1] for k in range(len(wanted)))


def _find_samples(peek: Peek) -> Header:
    """A WAV file is chunks: a name, a size, and that many bytes, padded to an even number."""
    order: Literal["big", "little"] = "big" if peek(0, 4) == b"RIFX" else "little"
    position, large_size, frames = 12, 0, None
    while position < _MOST_HEADER_BYTES and len(chunk := peek(position, 8)) == 8:
        name, size, position = chunk[:4], int.from_bytes(chunk[4:], order), position + 8
        if name == b"ds64":  # RF64 keeps the size of the samples here
            large_size = int.from_bytes(peek(position + 8, 8), order)
        if name == b"fmt ":
            channels, frame_bytes = (int.from_bytes(peek(position + k, 2), order) for k in (2, 12))
            if channels and frame_bytes and frame_bytes % channels == 0:
                frames = Frames(channels, frame_bytes // channels, order)
        if name == b"data":
            size = large_size if size in _UNKNOWN_SIZES or size in _UNKNOWN_NEAR_2_GIB else size
            return Header("WAV", position, position + size if size else None, frames)
        position += size + size % 2
    return Header("WAV")
