"""Raw inputs: bytes that the caller describes."""

from math import prod
from typing import NamedTuple

from .._types import DType, Shape
from . import headers
from .arrays import FileArray
from .errors import errors_about
from .wav import TAIL_BYTES, Samples


class Raw(NamedTuple):
    """What `--dtype`, `--shape` and `--offset` say of an input."""

    dtype: DType | None
    shape: Shape | None
    offset: int | None

    def dtype_and_shape(self) -> tuple[DType, Shape]:
        """Check both. The shape may still hold a -1."""
        if self.dtype is None:
            raise ValueError("is raw bytes, as its name does not end in .npy; pass --dtype")
        shape = self.shape or (-1,)
        if shape.count(-1) > 1 or min(shape) < -1 or 0 in shape:
            raise ValueError(f"--shape {shape} must be positive lengths and at most one -1")
        return self.dtype, shape

    def fit(self, size: int) -> tuple[DType, Shape]:
        """The dtype and the whole shape of so many bytes of data."""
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
    """The array in a file's bytes; and if it is a WAV file, what its header says."""
    size, offset = whole.nbytes, raw.offset or 0

    def peek(start: int, count: int) -> bytes:
        return bytes(whole.read_bytes(start, max(0, min(count, size - start))))

    with errors_about(whole.name):
        if not size:
            raise ValueError("is empty")
        samples = headers.check_header(whole.name, raw.offset, peek)
        if samples and samples.end:
            samples.check_tail(peek(samples.end, TAIL_BYTES))
            size = samples.end_of_frames(whole.name, size)
        if samples and raw.dtype is not None:
            samples.check_items(raw.dtype.itemsize)
        return whole.within(offset, *raw.fit(size - offset)), samples
