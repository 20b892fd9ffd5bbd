"""Reading a WAV header, to find the samples and to check the options against them."""

import re
import warnings
from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import NamedTuple

from .._common.layouts import Layout
from .._moves.ops import Op, RoundLayout
from .arrays import FileArray
from .items import ByteOrder
from .reporting import errors_about

# `peek(start, count)` returns `count` bytes of the input, or fewer at its end.
Peek = Callable[[int, int], bytes]

MAGIC = b"RIFF", b"RIFX", b"RF64", b"BW64"
# This many bytes after the samples are enough to show whether tags follow.
TAIL_BYTES = 9
# What may follow the samples, after an optional pad byte: the name of a chunk, an ID3 tag, or a few
# stray bytes.
_TAGS = re.compile(rb"(?s).?([A-Za-z_][\w ]{3}|TAG|ID3|.{0,3}\Z)|\0{1,8}\Z")
# A stream's header is held in memory, so the search for the samples ends here.
_MOST_HEADER_BYTES = 16 << 20
# What programs write for the size of the samples when they cannot go back and fill it in. SoX
# writes 0x7ffff000 less part of a frame, and others a little more.
_UNKNOWN_SIZES, _UNKNOWN_NEAR_2_GIB = (0, 0xFFFFFFFF), range(0x7FFEF000, 0x80000001)
_FLOAT_FORMAT, _EXTENSIBLE_FORMAT = 3, 0xFFFE


class Frames(NamedTuple):
    """A frame is one sample of each channel."""

    channels: int
    sample_bytes: int
    byte_order: ByteOrder
    is_float: bool

    @property
    def nbytes(self) -> int:
        return self.channels * self.sample_bytes

    def misfit(self, problem: str) -> ValueError:
        """An error that states `problem`, what the header says, and the options that fit it."""
        bits, order = 8 * self.sample_bytes, self.byte_order
        dtype = f"{'f' if self.is_float else 's'}{bits}{order[0]}e" if bits > 8 else "uint8"
        blocks = (
            f", with --block {self.channels} to weave whole frames, or with {self.channels} "
            "outputs or ways to deal out the channels"
        )
        return ValueError(
            f"has {self.channels} channel(s) of {order}-endian samples of {bits} bits, by its "
            f"header, {problem}; pass --dtype {dtype}{blocks if self.channels > 1 else ''}. "
            "To mean anything else, pipe in the samples alone"
        )


class Samples(NamedTuple):
    start: int
    end: int | None  # This is None if the header does not say.
    frames: Frames | None

    def check_items(self, itemsize: int) -> None:
        """Refuse items that are neither parts of a sample nor whole samples."""
        if (x := self.frames) and itemsize % x.sample_bytes and x.sample_bytes % itemsize:
            raise x.misfit(f"which items of {itemsize} byte(s) would cut")

    def check_tail(self, tail: bytes) -> None:
        """Refuse to drop what follows the samples, unless it looks like tags."""
        if not _TAGS.match(tail):
            raise ValueError(
                f"goes on after byte {self.end}, where its header says that its samples end, with "
                "what is no tag; mend the header, or pipe in the samples alone"
            )

    def end_of_frames(self, name: str, size: int) -> int:
        """Where the whole frames end in an input of this size. Warn if it is cut short."""
        if self.end is None or size >= self.end:
            return self.end or size
        warnings.warn(
            f"{name}: is cut short: it ends {self.end - size} byte(s) before its samples should, "
            "so the result has only the frames before that",
            stacklevel=1,
        )
        return size - (size - self.start) % (self.frames.nbytes if self.frames else 1)


def find_samples(peek: Peek) -> Samples | None:
    """Find the samples by walking the chunks. Each has a name, a size, and data of even length."""
    order: ByteOrder = "big" if peek(0, 4) == b"RIFX" else "little"

    def number(start: int, count: int) -> int:
        return int.from_bytes(peek(start, count), order)

    position, large_size, frames = 12, 0, None
    while position < _MOST_HEADER_BYTES and len(peek(position, 8)) == 8:
        name, size, position = peek(position, 4), number(position + 4, 4), position + 8
        if name == b"ds64":  # RF64 keeps the size of the samples here.
            large_size = number(position + 8, 8)
        if name == b"fmt ":
            form, channels, frame_bytes = (number(position + k, 2) for k in (0, 2, 12))
            if form == _EXTENSIBLE_FORMAT and size >= 28:
                form = number(position + 24, 4)
            if channels and frame_bytes and frame_bytes % channels == 0:
                frames = Frames(channels, frame_bytes // channels, order, form == _FLOAT_FORMAT)
        if name == b"data":
            size = large_size if size in _UNKNOWN_SIZES or size in _UNKNOWN_NEAR_2_GIB else size
            if frames and size % 2 == 0 and size % frames.nbytes == 1:
                size -= 1  # Some writers count the byte that pads an odd size.
            return Samples(position, position + size if size else None, frames)
        position += size + size % 2
    return None


# --- Checking that an operation suits the samples -------------------------------------------------


def check_frames(
    op: Op,
    inputs: Sequence[FileArray],
    frames: Sequence[Frames | None],
    values_order: ByteOrder | None,
) -> None:
    """Refuse an operation that would split a sample or mix up the channels.

    `values_order` is the byte order in which the command would show values, or None if it shows
    none.
    """
    orders = {x.byte_order for x in frames if x and x.sample_bytes > 1}
    for number, (x, found) in enumerate(zip(inputs, frames)):
        if not found:
            continue
        unit, periods = _unit_and_periods(op, x, number)
        itemsize = x.dtype.itemsize
        weaves_frames = _inputs_are_planes(op.round_layout) and itemsize % found.nbytes == 0
        with errors_about(x.name):
            if unit % found.sample_bytes:
                raise found.misfit(f"which would be cut into pieces of {unit} byte(s)")
            if itemsize > found.sample_bytes and not weaves_frames:
                raise found.misfit(f"but each item of {itemsize} bytes would hold several")
            if all(period % found.nbytes for period in periods):
                raise found.misfit("which would be mixed up, as a round is not whole frames")
            if found.sample_bytes > 1 and len(orders) > 1:
                raise ValueError(
                    f"has {found.byte_order}-endian samples, but another input has not; convert one"
                )
            if found.sample_bytes > 1 and values_order not in (None, found.byte_order):
                raise found.misfit(f"but --dtype is {values_order}-endian")


def _inputs_are_planes(rounds: RoundLayout | None) -> bool:
    """Whether each input is one of the arrays that are woven, as in `weave` and `interleave`."""
    return rounds is not None and rounds.weaving and not rounds.is_end_to_end


def _unit_and_periods(op: Op, x: FileArray, number: int) -> tuple[int, list[int]]:
    """Describe how `op` reads `x`, which is input `number`.

    Return the size in bytes of the units that it moves whole, and the distances in bytes at which
    its pattern of reads repeats.
    """
    rounds = op.round_layout
    if rounds is None:
        result = Layout.dense(op.shapes([x.shape])[0], 1 if op.gives_bytes else x.dtype.itemsize)
        moves = [move.simplify() for move in op.lower([x.layout], [result])]
        strides = [
            stride for move in moves for view in move.sources for stride in view.strides if stride
        ]
        return gcd(*[move.unit for move in moves]), strides or [0]
    element = x.dtype.itemsize * prod(x.shape[rounds.axis % len(x.shape) + 1 :])
    period = rounds.shares[number] if _inputs_are_planes(rounds) else sum(rounds.shares)
    return element * gcd(*[turn.size for turn in rounds.turns]), [element * period]
