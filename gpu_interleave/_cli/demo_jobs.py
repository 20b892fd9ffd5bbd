"""The demo's jobs: at least one for each family of kernels, each with its result in plain NumPy."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from .._ops.pair import interleave
from .._ops.rearrange import repack
from .._ops.regroup import to_interleaved, to_planar
from .._types import HostArray, Shape


class DemoJob(NamedTuple):
    title: str
    family: str  # of the kernel that it gets on a GPU
    dtype: str
    shape: Shape  # of the input; -1 is as long as makes it large
    writes: Literal["out", "in place", "new"]
    ours: Callable[[Any, Any], Any]  # (x, out) -> the result
    expected: Callable[[HostArray], HostArray]  # the result's bytes, in any shape
    share_read: float = 1  # of the input


def _halves(pair: HostArray, columns: int) -> HostArray:
    """The Atlas instruction on so many valid columns."""
    stream = np.stack([*pair[..., :columns]], axis=-1).reshape(*pair.shape[1:-1], -1)
    halves = np.zeros_like(pair)
    halves[..., :columns] = np.split(stream, 2, axis=-1)
    return halves


def _swapped(*lengths: int) -> Callable[[HostArray], HostArray]:
    """Read the data with these lengths innermost, and swap the first two of them."""
    return lambda x: x.reshape(-1, *lengths).swapaxes(1, 2)


def _nibbles_transposed(x: HostArray) -> HostArray:
    upper, lower = x[:, 0::2].swapaxes(1, 2), x[:, 1::2].swapaxes(1, 2)
    return np.stack([upper & 15 | lower << 4, upper >> 4 | lower & 240], axis=2)


JOBS = (
    DemoJob(
        "16x256 Atlas tiles",
        "aligned",
        "uint16",
        (2, -1, 16, 256),
        "out",
        lambda x, out: interleave(x[0], x[1], out=(out[0], out[1])),
        lambda x: _halves(x, 256),
    ),
    DemoJob(
        "The same, 200 columns valid",
        "fill",
        "uint16",
        (2, -1, 16, 256),
        "new",
        lambda x, _: interleave(x[0], x[1], valid=(16, 200)),
        lambda x: _halves(x, 200),
        share_read=200 / 256,
    ),
    DemoJob(
        "Planes to RGB frames",
        "aligned",
        "uint8",
        (-1, 3 * 480 * 640),
        "out",
        lambda x, out: to_interleaved(x, 3, out=out),
        _swapped(3, 480 * 640),
    ),
    DemoJob(
        "YUYV lines to planes",
        "aligned",
        "uint8",
        (-1, 3840),
        "out",
        lambda x, out: to_planar(x, order=(0, 1, 0, 2), out=out),
        lambda x: np.concatenate([x[:, 0::2], x[:, 1::4], x[:, 3::4]], axis=1),
    ),
    DemoJob(
        "Rotary heads of 64, in place",
        "aligned",
        "uint16",
        (-1, 4096),
        "in place",
        lambda x, out: to_interleaved(x, span=64, out=out),
        _swapped(2, 32),
    ),
    DemoJob(
        "Gate and up weights",
        "words",
        "uint16",
        (-1, 1536, 576),
        "out",
        lambda x, out: to_interleaved(x, axis=1, out=out),
        _swapped(2, 768, 576),
    ),
    DemoJob(
        "Gate and up weights, in place",
        "cycles",
        "uint16",
        (-1, 1536, 576),
        "in place",
        lambda x, out: to_interleaved(x, axis=1, out=out),
        _swapped(2, 768, 576),
    ),
    DemoJob(
        "Six channels of audio",
        "tile",
        "uint16",
        (-1, 6 * 48000),
        "out",
        lambda x, out: to_planar(x, 6, out=out),
        _swapped(48000, 6),
    ),
    DemoJob(
        "fp4 experts transposed",
        "squares",
        "uint8",
        (-1, 1024, 512),
        "out",
        lambda x, out: repack(x, "e m k -> e k m", bits=4, out=out),
        _nibbles_transposed,
    ),
)
