"""The refusal of inputs that are not raw data, by their name or their first bytes."""

from typing import NamedTuple

from . import wav
from .wav import Peek, Samples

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
_TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".hex"


class Container(NamedTuple):
    kind: str
    cure: str


def container_by_name(path: str) -> Container | None:
    _, dot, suffix = path.lower().rpartition(".")
    for suffixes, kind, cure in _CONTAINERS:
        if dot and suffix in suffixes.split():
            return Container(kind, cure)
    return None


def check_header(path: str, offset: int | None, peek: Peek) -> Samples | None:
    """Refuse a raw input that would be misread. Return where the samples lie, if it is WAV."""
    if offset == 0:  # which says that it is raw bytes, whatever they look like
        return None
    if path.lower().endswith(_TEXT_SUFFIXES):
        raise ValueError(
            "is text, by its name, and its characters would be read as bytes, not as numbers; "
            "save the numbers as .npy, or pass --offset 0 if it is raw bytes"
        )
    if _is_wav(peek):
        return _check_wav(offset, wav.find_samples(peek))
    if start := _start_of_npy_data(peek):
        _check_offset(".npy", "name it .npy", start, offset)
    elif offset is None and (container := container_by_name(path)):
        raise ValueError(
            f"is {container.kind}, by its name, and would be misread as raw data; "
            f"{container.cure}, or skip a plain header with --offset BYTES"
        )
    return None


def _check_wav(offset: int | None, samples: Samples | None) -> Samples:
    if samples is None:
        raise ValueError(
            "starts as a WAV file does, but has no data chunk, so it holds no samples; "
            "pass --offset 0 if it is raw bytes"
        )
    _check_offset("WAV", "convert it to raw data", samples.start, offset)
    if offset and samples.frames and (offset - samples.start) % samples.frames.nbytes:
        raise ValueError(
            f"has frames of {samples.frames.nbytes} bytes from byte {samples.start} on, so "
            f"--offset {offset} would cut one; pass --offset {samples.start}"
        )
    return samples


def _check_offset(kind: str, cure: str, start: int, offset: int | None) -> None:
    if offset is None:
        raise ValueError(
            f"starts as a {kind} file does; {cure}, or skip its header with --offset {start}"
        )
    if offset < start:
        raise ValueError(
            f"is a {kind} file whose data starts at byte {start}, so --offset {offset} "
            f"would take part of its header for data; pass --offset {start}"
        )


def _is_wav(peek: Peek) -> bool:
    return any(_holds(peek, 0, magic) for magic in wav.MAGIC) and _holds(peek, 8, b"WAVE")


def _start_of_npy_data(peek: Peek) -> int | None:
    if _holds(peek, 0, b"\x93NUMPY") and (version := peek(6, 2)) in (b"\1\0", b"\2\0", b"\3\0"):
        width = 2 if version == b"\1\0" else 4  # of the field that gives the header's length
        return 8 + width + int.from_bytes(peek(8, width), "little")
    return None


def _holds(peek: Peek, start: int, wanted: bytes) -> bool:
    """Compare a byte at a time, so that a live stream is not waited for once it differs."""
    return all(peek(start + k, 1) == wanted[k : k + 1] for k in range(len(wanted)))
