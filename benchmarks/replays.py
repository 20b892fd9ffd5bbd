"""Repeated calls, whose cost is Python's. Each call gets other buffers than the one before."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import count, cycle
from typing import Any
from unittest import mock

import numpy as np

import gpu_interleave as gi
from gpu_interleave import _replays

from .timing import Work, in_turn
from .verification import verify

Row = dict[str, Any]

_BUFFER_SETS, _CALLS_UNTIL_RECORDED = 16, 300
_TO_PLANES, _BATCH_TO_PLANES = "h w c -> c h w", "b h w c -> b c h w"


def measure(xp: Any, scale: float) -> Iterator[Row]:
    yield from _against_idioms(xp, xp, xp.asarray, xp.ascontiguousarray)
    if find_spec("torch"):
        import torch

        if xp is np or torch.cuda.is_available():
            torch.set_num_threads(1)
            yield from _against_idioms(
                xp, torch, lambda x: torch.from_dlpack(xp.asarray(x)), torch.Tensor.contiguous
            )
        if xp is np:
            yield _long_list(torch, max(100, int(10_240 * scale)))
    if xp is np and find_spec("cupy"):
        with _launches_left_out() as empty:
            rows = [*_against_the_route(np, empty)]
        yield from rows
    elif xp is not np:
        yield from _against_the_route(xp, partial(xp.zeros, dtype="f2"))


def _on_each_in_turn(
    work: Callable[..., Any], sets: Sequence[Sequence[Any]], first_calls: int = 4
) -> Work:
    """A call of `work` on the next set of arrays, after `first_calls` that are not timed."""
    following = cycle(sets).__next__
    for _ in range(first_calls):
        work(*following())
    return lambda: work(*following())


def _against_idioms(xp: Any, library: Any, put: Any, dense: Any) -> Iterator[Row]:
    def row(name: str, shapes: list[tuple[int, ...]], ours: Any, idiom: Any) -> Row:
        random = np.random.default_rng(0).random
        sets = [[put(random(shape, np.float32)) for shape in shapes] for _ in range(_BUFFER_SETS)]
        name = f"{name} on {library.__name__}"
        works = {
            "ours": _on_each_in_turn(ours, sets, _CALLS_UNTIL_RECORDED),
            "idiom": _on_each_in_turn(idiom, sets, _CALLS_UNTIL_RECORDED),
        }
        verify(xp, name, *([xp.asarray(work())] for work in works.values()))
        return {"group": "tiny", "name": name, "times": in_turn(xp, works)}

    yield row(
        "weave",
        [(256,), (256,)],
        lambda a, b: gi.weave([a, b]),
        lambda a, b: library.stack([a, b], -1).reshape(-1),
    )
    if find_spec("einops"):
        import einops

        yield row(
            "rearrange",
            [(8, 8, 4)],
            lambda x: gi.rearrange(x, _TO_PLANES),
            lambda x: dense(einops.rearrange(x, _TO_PLANES)),
        )


def _long_list(torch: Any, length: int) -> Row:
    sets = [[[torch.rand(4, 4, 3) for _ in range(length)]] for _ in range(2)]
    ours = _on_each_in_turn(lambda xs: gi.rearrange(xs, _BATCH_TO_PLANES), sets)
    stack, name = _on_each_in_turn(torch.stack, sets), f"rearrange, {length} small tensors"
    verify(np, name, [ours().numpy()], [stack().permute(0, 3, 1, 2).contiguous().numpy()])
    return {
        "group": "long list",
        "name": name,
        "times": in_turn(np, {"ours": ours, "idiom": stack}),
    }


def _against_the_route(xp: Any, empty: Callable[[tuple[int, ...]], Any]) -> Iterator[Row]:
    """CuPy calls as they are replayed, and as they run with no key made and so no replay."""

    def row(name: str, work: Callable[..., Any], sets: Sequence[Sequence[Any]]) -> Row:
        ours = _on_each_in_turn(work, sets)
        times = in_turn(xp, {"ours": ours, "route": partial(_unreplayed, ours)})
        return {"group": "replayed", "name": name, "times": times}

    tiles = [[empty((64, 256)) for _ in range(4)] for _ in range(_BUFFER_SETS)]
    yield row("interleave, new", lambda a, b, *_: gi.interleave(a, b), tiles)
    yield row("interleave, out=", lambda a, b, c, d: gi.interleave(a, b, out=(c, d)), tiles)
    yield row("rearrange", lambda a, *_: gi.rearrange(a, "m (k i) -> k m i", i=2), tiles)
    yield row("to_planar, in place", lambda a, *_: gi.to_planar(a, out=a), tiles)
    shapes = [(8 + 8 * (k % 7), 64) for k in range(400)]
    batches = [[[*map(empty, shapes)] for _ in ("in", "out")] for _ in range(4)]
    yield row("batch of 400, out=", lambda xs, out: gi.batch(gi.to_planar, xs, out=out), batches)


def _no_key(*_: Any) -> None:
    return None


def _unreplayed(work: Work) -> Any:
    key_of, _replays.key_of = _replays.key_of, _no_key
    try:
        return work()
    finally:
        _replays.key_of = key_of


@contextlib.contextmanager
def _launches_left_out() -> Iterator[Callable[[tuple[int, ...]], Any]]:
    """Yields a maker of CuPy arrays that have no memory, on which calls do all but launch."""
    import cupy

    from tests import cuda_on_host

    memory, offsets = cupy.cuda.UnownedMemory(1 << 40, 1 << 40, None, 0), count(0, 1 << 20)
    results = cycle([cupy.cuda.MemoryPointer(memory, next(offsets)) for _ in range(1024)])
    with (
        cuda_on_host.cuda_on_host(dry=True),
        mock.patch.object(cuda_on_host._DryKernel, "__call__", lambda *_, stream: None),
        mock.patch.object(cupy.cuda.runtime, "getDevice", int),
        cupy.cuda.using_allocator(lambda _: next(results)),
    ):
        yield lambda shape: cupy.ndarray(
            shape, "f2", cupy.cuda.MemoryPointer(memory, next(offsets))
        )
