"""What is in an input file, .npy or raw; and the refusal of what would be misread."""

import contextlib
import os
import re
import stat
import warnings
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap

from .._types import DType, Shape
from .file_array import FileArray, Opener, errors_about

STREAM = "-"
# With more files than this, each is opened for every piece, so no limit on open files is reached.
_HELD_FILES = 32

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
HEAD_BYTES = 12
_HEADS = re.compile(rb"\x93NUMPY[\1-\3]\0|(RIFF|RIFX|RF64)....WAVE", re.DOTALL)


class Raw(NamedTuple):
    """What the options say of raw inputs."""

    dtype: DType | None
    shape: Shape | None
    offset: int | None

    def checked(self) -> tuple[DType, Shape]:
        """The shape may still hold a -1."""
        if self.dtype is None:
            raise ValueError("is raw bytes, as its name does not end in .npy; pass --dtype")
        shape = self.shape or (-1,)
        if shape.count(-1) > 1 or min(shape) < -1 or 0 in shape:
            raise ValueError(f"--shape {shape} must be positive lengths and at most one -1")
        return self.dtype, shape

    def fitted(self, size: int) -> tuple[DType, Shape]:
        """To so many bytes of data."""
        dtype, shape = self.checked()
        its = f"its {size} bytes" + f" after --offset {self.offset}" * bool(self.offset)
        if size <= 0:
            raise ValueError(
                f"has nothing after --offset {self.offset}" if self.offset else "is empty"
            )
        count, spare = divmod(size, dtype.itemsize)
        if spare:
            raise ValueError(
                f"{its} are not a multiple of {dtype.itemsize}, the size of --dtype {dtype}"
            )
        known = abs(prod(shape))
        if count % known if -1 in shape else count != known:
            raise ValueError(f"{its}, {count} of {dtype}, do not make --shape {shape}")
        return dtype, tuple([count // known if n < 0 else n for n in shape])

    def check_head(self, head: bytes) -> None:
        """A stream has no suffix to go by, and a file may have the wrong one."""
        if self.offset is None and (found := _HEADS.match(head)):
            kind = "WAV" if found[1] else ".npy"
            cure = "convert it to raw data" if found[1] else "pass a file whose name ends in .npy"
            raise ValueError(
                f"starts as a {kind} file does; {cure}, or skip its header with --offset BYTES"
            )


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def container(path: str) -> tuple[str, str] | None:
    """What the file's suffix says that it is, and the cure."""
    _, dot, suffix = path.lower().rpartition(".")
    return next((both[1:] for both in _CONTAINERS if dot and suffix in both[0].split()), None)


class Files(contextlib.ExitStack):
    """Opens the files of one command, and closes them at its end."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._holding = count <= _HELD_FILES

    def opener(self, path: str, mode: str) -> Opener:
        if self._holding:
            held = self.enter_context(open(path, mode, buffering=0))  # noqa: SIM115
            return lambda: contextlib.nullcontext(held)
        first = os.stat(path)

        @contextlib.contextmanager
        def reopened() -> Iterator[Any]:
            with open(path, mode, buffering=0) as file:
                if not os.path.samestat(first, os.fstat(file.fileno())):
                    raise ValueError("was replaced during the run; run again")
                yield file

        return reopened

    def existing(self, path: str) -> tuple[Opener, int]:
        """And its size."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("is not a regular file; name one, or pass - to read standard input")
        return self.opener(path, "rb"), status.st_size

    def read(self, path: str, raw: Raw) -> FileArray:
        with errors_about(path):
            opened, size = self.existing(path)
            if not size:
                raise ValueError("is empty")
            if is_npy(path):
                return _npy(path, opened, size)
            if raw.offset is None and (found := container(path)):
                raise ValueError(
                    f"is {found[0]}, by its name, and would be misread as raw data; {found[1]}, "
                    "or skip a plain header with --offset BYTES"
                )
            with opened() as file:
                raw.check_head(file.read(HEAD_BYTES))
            offset = raw.offset or 0
            return FileArray.whole(path, opened, *raw.fitted(size - offset), offset)


def _npy(path: str, opened: Opener, size: int) -> FileArray:
    try:
        with np.errstate(over="raise"), warnings.catch_warnings(record=True) as noted:
            array: np.memmap[Any, Any] = open_memmap(path, "r")  # only for its header
    except OSError:
        raise
    except Exception as error:  # a damaged header fails in many ways
        if isinstance(error, ArithmeticError) or "mmap length" in str(error):
            raise ValueError(
                f"is truncated: its header claims more than its {size} bytes"
            ) from None
        raise ValueError(f"is not a readable .npy file: {error}") from None
    for note in noted:
        warnings.warn(f"{path}: {note.message}", stacklevel=1)
    if extra := size - array.offset - array.nbytes:
        raise ValueError(f"holds {extra} bytes more than its header claims; save one array in it")
    stored = FileArray.whole(path, opened, array.dtype, array.shape, array.offset)
    return stored if array.flags.c_contiguous else replace(stored, strides=array.strides)
