"""The formats of files: raw bytes, .npy, and the others, which are recognized and refused."""

import io
import warnings
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap

from .._common.types import DType, Shape
from . import wav
from .arrays import FileArray, Handles
from .reporting import errors_about
from .wav import TAIL_BYTES, Peek, Samples

# Each row has some suffixes, a description of such files, and advice on converting them to raw
# data.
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
    if offset == 0:  # `--offset 0` says that the file is raw bytes, whatever it looks like.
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
        # The size of the field that holds the header's length.
        width = 2 if version == b"\1\0" else 4
        return 8 + width + int.from_bytes(peek(8, width), "little")
    return None


def _holds(peek: Peek, start: int, wanted: bytes) -> bool:
    """Whether the input has `wanted` at `start`. It reads bytewise, lest a stream block."""
    return all(peek(start + k, 1) == wanted[k : k + 1] for k in range(len(wanted)))


# --- Raw files ------------------------------------------------------------------------------------


class Raw(NamedTuple):
    """What `--dtype`, `--shape` and `--offset` say of an input."""

    dtype: DType | None
    shape: Shape | None
    offset: int | None

    def dtype_and_shape(self) -> tuple[DType, Shape]:
        """Check and return the dtype and the shape. The shape may still hold a -1."""
        if self.dtype is None:
            raise ValueError("is raw bytes, as its name does not end in .npy; pass --dtype")
        shape = self.shape or (-1,)
        if shape.count(-1) > 1 or min(shape) < -1 or 0 in shape:
            raise ValueError(f"--shape {shape} must be positive lengths and at most one -1")
        return self.dtype, shape

    def fit(self, size: int) -> tuple[DType, Shape]:
        """The dtype and the shape, with any -1 filled in, of an input with `size` bytes of data."""
        dtype, shape = self.dtype_and_shape()
        after_offset = f" after --offset {self.offset}" if self.offset else ""
        if size <= 0:
            raise ValueError(f"has nothing{after_offset}" if self.offset else "is empty")
        count, spare = divmod(size, dtype.itemsize)
        if spare:
            raise ValueError(
                f"its {size} bytes{after_offset} are not a multiple of {dtype.itemsize}, "
                f"the size of --dtype {dtype}"
            )
        known = abs(prod(shape))
        if count % known if -1 in shape else count != known:
            raise ValueError(
                f"its {size} bytes{after_offset}, {count} of {dtype}, do not make --shape {shape}"
            )
        return dtype, tuple([count // known if n < 0 else n for n in shape])


def read_raw(whole: FileArray, raw: Raw) -> tuple[FileArray, Samples | None]:
    """View a file's bytes as the array that `raw` describes. For WAV, also return its `Samples`."""
    size, offset = whole.nbytes, raw.offset or 0

    def peek(start: int, count: int) -> bytes:
        return bytes(whole.read_bytes(start, max(0, min(count, size - start))))

    with errors_about(whole.name):
        if not size:
            raise ValueError("is empty")
        samples = check_header(whole.name, raw.offset, peek)
        if samples and samples.end:
            samples.check_tail(peek(samples.end, TAIL_BYTES))
            size = samples.end_of_frames(whole.name, size)
        if samples and raw.dtype is not None:
            samples.check_items(raw.dtype.itemsize)
        return whole.within(offset, *raw.fit(size - offset)), samples


# --- .npy files -----------------------------------------------------------------------------------
#
# NumPy reads and writes the header, and we read and write the data.


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def read_npy(path: str, handles: Handles) -> FileArray:
    whole = handles.read_bytes(path)
    with errors_about(path):
        if not whole.nbytes:
            raise ValueError("is empty")
        with warnings.catch_warnings(record=True) as noted:
            array = _map_npy(handles.path_of(path), whole.nbytes)
        if extra := whole.nbytes - array.offset - array.nbytes:
            raise ValueError(
                f"holds {extra} bytes more than its header claims; save one array in it"
            )
    for note in noted:
        warnings.warn(f"{path}: {note.message}", stacklevel=1)
    stored = whole.within(array.offset, array.dtype, array.shape)
    return stored if array.flags.c_contiguous else replace(stored, strides=array.strides)


def _map_npy(path: str, size: int) -> np.memmap[Any, Any]:
    try:
        with np.errstate(over="raise"):
            return open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # A damaged header fails in many ways.
        if isinstance(error, ArithmeticError) or "mmap length" in str(error):
            raise ValueError(
                f"is truncated: its header claims more than its {size} bytes"
            ) from None
        raise ValueError(f"is not a readable .npy file: {error}") from None


def npy_header(dtype: DType, shape: Shape) -> bytes:
    """The header that `np.save` would write. Its size does not depend on `shape[0]`."""
    file = io.BytesIO()
    # NumPy warns if the format is too new for NumPy 1.16.
    with warnings.catch_warnings(action="ignore"):
        np.save(file, np.zeros(shape and (0, *shape[1:]), dtype))
    if not shape:
        return file.getvalue()[: file.tell() - dtype.itemsize]
    # NumPy leaves spaces for the digits of the first length, so that a file can grow.
    before, field, after = file.getvalue().rpartition(b"'shape': (")
    digits = str(shape[0]).encode()
    return before + field + digits + after[1 : -len(digits)] + b"\n"
