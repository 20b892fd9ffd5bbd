"""On a CPU, against the plain way: a sweep of layouts and sizes, many arrays, long orders."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any
from unittest import mock

import einops
import numpy as np

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._common.cache import Budget
from gpu_interleave._cpu import choose

from . import timing
from .throughput import noise, numpy_only
from .timing import Work, in_turn
from .verification import verify

Row = dict[str, Any]
_CALLS, _CHANNELS_FIRST = 12, "b h w c -> b c h w"
KIBS = 4, 16, 128, 512, 2048, 8192, 65536
# From float32 items, a multiple of 1024 of them: our call and the plain one.
Layout = Callable[[Any], tuple[Work, Work]]


def _dealt(x: Any, ways: int = 2, axis: int = -1) -> tuple[Work, Work]:
    cuts = [(*[slice(None)] * (axis % x.ndim), slice(way, None, ways)) for way in range(ways)]
    ours = partial(gi.unweave, x, ways, axis=axis)
    if (ways, axis) == (2, -1):
        ours = partial(gi.deinterleave, x)
    return ours, lambda: [x[cut].copy() for cut in cuts]


def _woven(planes: Any) -> tuple[Work, Work]:
    planes, shape = [*planes], (*planes.shape[1:-1], -1)
    return lambda: [gi.weave(planes)], lambda: [np.stack(planes, -1).reshape(shape)]


def _halves(pair: Any, outs: Any = None) -> tuple[Work, Work]:
    (a, b), half = pair, pair.shape[-1] // 2
    low, high = out = (*(np.empty(pair.shape, pair.dtype) if outs is None else outs),)

    def plain() -> Any:
        low[:, 0::2], low[:, 1::2] = a[:, :half], b[:, :half]
        high[:, 0::2], high[:, 1::2] = a[:, half:], b[:, half:]
        return out

    return lambda: gi.interleave(a, b, out=out), plain


def _interlocked(pair: Any) -> tuple[Work, Work]:
    _, rows, columns = pair.shape
    return _halves(pair, np.empty((rows, 2, columns), pair.dtype).swapaxes(0, 1))


def _planar(x: Any, span: int, in_place: bool) -> tuple[Work, Work]:
    """On axis 0."""

    def plain() -> Any:
        result = x.reshape(-1, span // 2, 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        if in_place:
            x[...] = result
        return [result]

    return lambda: [gi.to_planar(x, axis=0, span=span, out=x if in_place else None)], plain


LAYOUTS: dict[str, Layout] = {
    "deinterleave, rows of 64": lambda x: _dealt(x.reshape(-1, 64)),
    "deinterleave, rows of 2": lambda x: _dealt(x.reshape(-1, 2)),
    "deinterleave, 1-byte": lambda x: _dealt(x.view("u1")),
    "deinterleave, 16-byte": lambda x: _dealt(x.view("c16")),
    "deinterleave, x.T of 8 rows": lambda x: _dealt(x.reshape(-1, 8).T),
    "deinterleave, x.T of 8 columns": lambda x: _dealt(x.reshape(8, -1).T),
    "deinterleave, x.T of 256 rows": lambda x: _dealt(x.reshape(-1, 256).T),
    "deinterleave, x[::-1, ::-1]": lambda x: _dealt(x.reshape(-1, 256)[::-1, ::-1]),
    "deinterleave, x[:, ::2]": lambda x: _dealt(x.reshape(-1, 256)[:, ::2]),
    "deinterleave, broadcast": lambda x: _dealt(np.broadcast_to(x[:256], (len(x) // 256, 256))),
    "unweave, 3 ways, odd length": lambda x: _dealt(x[1:], 3),
    "unweave, 100 ways": lambda x: _dealt(x, 100),
    "unweave, axis 0, rows of 256": lambda x: _dealt(x.reshape(-1, 256), 2, 0),
    "unweave, axis 0, rows of 3": lambda x: _dealt(x[: len(x) // 3 * 3].reshape(-1, 3), 2, 0),
    "weave, 8 ways, 2-byte": lambda x: _woven(x.view("u2").reshape(8, -1)),
    "weave, 128 ways": lambda x: _woven(x.reshape(128, -1)),
    "weave, x.T of 8 rows": lambda x: _woven(x.reshape(2, -1, 8).swapaxes(1, 2)),
    "interleave into out, rows of 64": lambda x: _halves(x.reshape(2, -1, 64)),
    "interleave into out, x.T": lambda x: _halves(x.reshape(2, 64, -1).swapaxes(1, 2)),
    "interleave into x[:, ::2]": lambda x: _halves(
        x.reshape(2, -1, 64), np.tile(x, 2).reshape(2, -1, 128)[..., ::2]
    ),
    "interleave into two windows": lambda x: _interlocked(x.reshape(2, -1, 64)),
    "to_planar, heads of 16 rows": lambda x: _planar(x.reshape(-1, 64), 16, False),
    "to_planar in place, heads of 16 rows": lambda x: _planar(x.reshape(-1, 64), 16, True),
    "to_planar in place, axis 0 of (n, 16)": lambda x: _planar(
        x.reshape(-1, 16), len(x) // 16, True
    ),
}


def measure(pool: Any, scale: float) -> Iterator[dict[str, Any]]:
    for group, no_jit in (("cliffs", "0"), ("cliffs, no extra", "1")):
        with mock.patch.dict(os.environ, GPU_INTERLEAVE_NO_JIT=no_jit):
            cache.clear()
            for name, layout in LAYOUTS.items():
                for kib in KIBS:
                    if kib <= max(4, KIBS[-1] * scale):
                        row = {"group": group, "name": f"{name}, {kib} KiB"}
                        yield row | {"times": _times(name, layout, pool[: kib << 10].view("f4"))}
    cache.clear()


def _times(name: str, layout: Layout, x: Any) -> timing.Times:
    verify(np, name, layout(x.copy())[0](), layout(x.copy())[1]())
    ours, plain = layout(x.copy())
    return in_turn(np, {"ours": ours, "plain": plain})


def unequal_blocks(pool: Any, scale: float) -> Iterator[dict[str, Any]]:
    def sliced(x: Any, block: tuple[int, int]) -> list[Any]:
        rounds = x.reshape(-1, sum(block))
        return [rounds[:, : block[0]].copy().ravel(), rounds[:, block[0] :].copy().ravel()]

    for block in ((63, 1), (39, 20)):
        x = pool[: max(1, int(2**18 * scale)) * sum(block)]
        works = {"NumPy only": partial(numpy_only, partial(gi.unweave, x, block=block))}
        works["plain"] = partial(sliced, x, block)
        verify(np, f"block={block}", works["NumPy only"](), works["plain"]())
        row = {"group": "unequal blocks", "name": f"unweave, block={block}", "bytes": 2 * x.nbytes}
        yield row | {"times": in_turn(np, works)}


def uncompiled_transposes(scale: float) -> Iterator[Row]:
    """Batches of matrices with no `cpu` extra, against NumPy's copy from the transposed view."""
    sides = (64, 3136), (3136, 64), (30, 50), (200, 300), (320, 448), (512, 512), (1000, 1500)
    for (rows, columns), width, mib in product(sides, (1, 2, 4), (4, 32)):
        count = max(1, int(mib * scale * 2**20) // (rows * columns * width))
        x = noise(np, count * rows * columns * width).view(f"u{width}").reshape(-1, rows, columns)
        out = np.zeros((count, columns, rows), x.dtype)
        ours = partial(numpy_only, partial(gi.rearrange, x, "e n k -> e k n", out=out))
        name = f"{rows}x{columns}, {width}-byte, {mib} MiB"
        verify(np, name, [ours()], [x.swapaxes(1, 2)])
        works = {"NumPy only out": ours, "assign out": partial(np.copyto, out, x.swapaxes(1, 2))}
        row = {"group": "uncompiled transposes", "name": name, "bytes": 2 * x.nbytes}
        yield row | {"times": in_turn(np, works)}


def growth(scale: float) -> Iterator[dict[str, Any]]:
    """The cost for each byte should not grow with the length of a line."""
    for mib in (128, 256, 512):
        x = np.ones((int(mib * scale * 2**13) * 2, 16), "f4")
        works = {"ours out": partial(gi.to_planar, x, axis=0, out=x)}
        works["copy out"] = partial(np.copyto, np.empty_like(x), x)
        row = {"group": "growth", "name": f"to_planar in place, axis 0 of (n, 16), {mib} MiB"}
        yield row | {"bytes": 2 * x.nbytes, "times": in_turn(np, works)}


def first_calls(pool: Any, scale: float) -> Iterator[Row]:
    """Those of a data loader, a long permutation or a short script."""

    def scaled(count: int) -> int:
        return max(2, int(count * scale))

    def images(count: int, side: int) -> list[Any]:
        size = side * side * 3
        return [pool[k : k + size].reshape(side, side, 3).copy() for k in range(scaled(count))]

    for count, side in ((400, 32), (1024, 32), (4000, 32), (40_000, 32), (512, 224)):
        yield _stacked(f"{count} images of {side}x{side}x3", images(count, side))
    yield _list_in_place(pool[: scaled(500) << 12].view("f4").reshape(-1, 32, 32))
    yield _one_odd_array(pool[: scaled(30_000) * 128].reshape(-1, 8, 16))
    yield from _long_orders(pool, scaled(4096))
    yield _packed_zigzag(pool[: 8448 * 4 * scaled(1024)].view("f4").reshape(8448, -1))
    if find_spec("torch"):
        yield from _tensors(images(1024, 32), scaled(4096))


def _row(group: str, name: str, ours: Work, plain: Work, calls: int = _CALLS) -> Row:
    """The mean of the first calls, with nothing scheduled or compiled before them."""
    samples: dict[str, list[float]] = {"ours": [], "plain": []}
    for _ in range(2):
        cache.clear()
        with mock.patch.object(choose, "_loading_budget", Budget()):
            for work, seconds in zip((ours, plain), samples.values()):
                start = time.perf_counter()
                for _ in range(calls):
                    work()
                seconds.append((time.perf_counter() - start) / calls)
    times = {contender: timing.summary(seconds) for contender, seconds in samples.items()}
    return {"group": group, "name": name, "times": times}


def _checked_row(group: str, name: str, ours: Work, plain: Work, calls: int = _CALLS) -> Row:
    verify(np, name, *([np.asarray(work())] for work in (ours, plain)))
    return _row(group, name, ours, plain, calls)


def _in_place_row(group: str, name: str, x: Any, *works: Callable[[Any], object]) -> Row:
    ours, plain = works
    first, second = x.copy(), x.copy()
    ours(first), plain(second)
    verify(np, name, [first], [second])
    return _row(group, name, lambda: ours(first), lambda: plain(second))


def _stacked(name: str, arrays: list[Any]) -> Row:
    return _checked_row(
        "lists",
        name,
        lambda: gi.rearrange(arrays, _CHANNELS_FIRST),
        lambda: np.ascontiguousarray(einops.rearrange(arrays, _CHANNELS_FIRST)),
    )


def _list_in_place(matrices: Any) -> Row:
    return _in_place_row(
        "lists",
        "500 matrices transposed into their own array",
        matrices,
        lambda x: gi.rearrange(list(x), "b h w -> b w h", out=x),
        lambda x: np.copyto(x, einops.rearrange(list(x), "b h w -> b w h")),
    )


def _one_odd_array(matrices: Any) -> Row:
    """A list with one array of other strides, against the same list without."""
    even = [x.copy() for x in matrices]
    odd = [*even]
    odd[len(odd) // 2] = np.repeat(odd[len(odd) // 2], 2, 0)[::2]
    repack = partial(gi.repack, pattern="n m k -> n k m", bits=4)
    name = "30,000 packed arrays"
    return _checked_row("odd list", name, partial(repack, odd), partial(repack, even), calls=2)


def _long_orders(pool: Any, other_length: int) -> Iterator[Row]:
    order = np.random.default_rng(0).permutation(4096)
    columns = pool[: other_length << 12].reshape(-1, 4096)
    yield _checked_row(
        "long orders",
        "4096 columns of bytes",
        lambda: gi.to_interleaved(columns, order=order),
        lambda: columns.take(order, 1),
    )
    yield _in_place_row(
        "long orders",
        "4096 rows of float32, in place",
        pool[: (other_length // 2) << 14].view("f4").reshape(4096, -1),
        lambda x: gi.to_interleaved(x, axis=0, order=order, out=x),
        lambda x: np.copyto(x, x[order]),
    )


def _packed_zigzag(tokens: Any) -> Row:
    """64 documents over 4 ranks, so in 8 chunks each."""
    order = [8 * doc + k for rank in range(4) for doc in range(64) for k in (rank, 7 - rank)]
    for_ours, for_plain = (np.random.default_rng(0) for _ in range(2))

    def chunk_lengths(random: Any) -> Any:
        return np.repeat(1 + random.multinomial(len(tokens) // 8 - 64, [1 / 64] * 64), 8)

    def gathered() -> Any:
        lengths = chunk_lengths(for_plain)
        ends = np.cumsum(lengths)
        return tokens[np.concatenate([np.arange(ends[k] - lengths[k], ends[k]) for k in order])]

    return _checked_row(
        "long orders",
        "zigzag of 64 packed documents, new lengths at each call",
        lambda: gi.to_interleaved(tokens, axis=0, block=chunk_lengths(for_ours), order=order),
        gathered,
    )


def _tensors(images: list[Any], side: int) -> Iterator[Row]:
    import torch

    torch.set_num_threads(1)
    tensors = [*map(torch.from_numpy, images)]
    yield _checked_row(
        "lists",
        "1024 tensors of 32x32x3",
        lambda: gi.rearrange(tensors, _CHANNELS_FIRST),
        lambda: einops.rearrange(tensors, _CHANNELS_FIRST).contiguous(),
    )
    for dtype in (torch.uint8, torch.int16):
        x = torch.randint(100, (side, side), dtype=dtype)
        yield _checked_row(
            "first transposes",
            f"4096x4096, {dtype.itemsize}-byte",
            lambda x=x: gi.rearrange(x, "m k -> k m"),
            lambda x=x: x.t().contiguous(),
            calls=5,
        )
