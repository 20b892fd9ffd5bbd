"""Calls whose cost is Python's: one small tile, and batches of many."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import gpu_interleave as gi

from .timing import Work, in_turn
from .verification import verify


def measure(xp: Any, pool: Any, pairs: int) -> Iterator[dict[str, Any]]:
    def row(group: str, name: str, ours: Work, idiom: Work, alone: bool = False) -> dict[str, Any]:
        verify(xp, name, ours(), idiom())
        contenders = {"ours": ours} if alone else {"ours": ours, "stack": idiom}
        return {"group": group, "name": name, "times": in_turn(xp, contenders)}

    def woven(a: Any, b: Any) -> list[Any]:
        half = a.shape[1] // 2
        return [
            xp.stack((a[:, :half], b[:, :half]), -1).reshape(a.shape),
            xp.stack((a[:, half:], b[:, half:]), -1).reshape(a.shape),
        ]

    a, b = pool[:8192].view("u4").reshape(2, 16, 64)
    join, dense = xp.concatenate, xp.ascontiguousarray
    yield row("small", "interleave, 16x64", lambda: gi.interleave(a, b), lambda: woven(a, b))
    yield row(
        "small",
        "deinterleave, 16x64",
        lambda: gi.deinterleave(a, b),
        lambda: (join((a[:, 0::2], b[:, 0::2]), -1), join((a[:, 1::2], b[:, 1::2]), -1)),
    )
    yield row(
        "small",
        "deinterleave, 16x64, one source",
        lambda: gi.deinterleave(a),
        lambda: (dense(a[:, 0::2]), dense(a[:, 1::2])),
    )

    out = gi.interleave(b, a)
    into, new = partial(gi.interleave, a, b, out=out), partial(gi.interleave, a, b)
    verify(xp, "out=", into(), woven(a, b))
    times = in_turn(xp, {"ours out": into, "ours": new})
    yield {"group": "small", "name": "interleave, 16x64, with out=", "times": times}
    yield from _plans(xp, pool)
    if xp is np:
        yield from _batches_into(pool)
        yield from _small_tensors() if find_spec("torch") else ()

    for count in sorted({1000, pairs // 10, pairs} - {0}):
        shapes = np.random.default_rng(0).integers(1, 9, (count, 2)) * (2, 16)
        firsts, seconds = (
            [pool[at : at + 2 * r * c].view("u2").reshape(r, c) for r, c in shapes.tolist()]
            for at in (0, 4096)
        )
        yield row(
            "batch",
            f"interleave_batch, {count} ragged pairs",
            lambda a=firsts, b=seconds: [x for side in gi.interleave_batch(a, b) for x in side],
            lambda a=firsts, b=seconds: [x for side in zip(*map(woven, a, b)) for x in side],
            alone=count > 10_000,  # the loop would take minutes on a GPU
        )

    for count in sorted({pairs // 200, pairs // 20, pairs // 2} - {0}):
        shapes = np.random.default_rng(0).integers(1, 9, (count, 2)) * (8, 16)
        weights = [xp.zeros(shape, "u2") for shape in map(tuple, shapes.tolist())]
        work = partial(gi.batch, gi.to_planar, weights, axis=0, span=8, out=weights)
        name = f"batch, {count} small weights in place"
        yield {"group": "batch", "name": name, "times": in_turn(xp, {"ours": work})}


def _plans(xp: Any, pool: Any) -> Iterator[dict[str, Any]]:
    """On a GPU these are bound by the host, and include the launch."""

    def row(group: str, stack: Any, pair: list[Any], out: Any) -> dict[str, Any]:
        planned, frames = gi.plan(gi.weave, pair, out=out), out.reshape(-1, 2)
        works = {
            "plan": lambda: planned(pair, out=out),
            "ours out": lambda: gi.weave(pair, out=out),
            "stack out": lambda: stack(pair, -1, out=frames),
        }
        verify(xp, group, [works["plan"]()], [xp.stack(arrays, -1).ravel()])
        return {"group": group, "name": "weave, 256 float32", "times": in_turn(xp, works)}

    arrays, out = [*pool[:2048].view("f4").reshape(2, 256)], xp.zeros(512, "f4")
    yield row("plan", xp.stack, arrays, out)
    if xp is np and find_spec("torch"):
        import torch

        yield row("plan, torch", torch.stack, [*map(torch.from_numpy, arrays)], torch.zeros(512))


def _small_tensors() -> Iterator[dict[str, Any]]:
    import torch

    torch.set_num_threads(1)
    for name, needs_grad in (("weave", False), ("weave, with gradients", True)):
        pair = [torch.rand(1, 8, 64, requires_grad=needs_grad) for _ in range(2)]
        works = {
            "ours": lambda pair=pair: gi.weave(pair),
            "stack": lambda pair=pair: torch.stack(pair, -1).flatten(-2),
        }
        verify(np, name, *([work().detach().numpy()] for work in works.values()))
        yield {"group": "small torch", "name": name, "times": in_turn(np, works)}


def _batches_into(pool: Any) -> Iterator[dict[str, Any]]:
    def assigned(columns: list[list[Any]]) -> list[Any]:
        for a, b, low, high in zip(*columns):
            half = a.shape[1] // 2
            low[:, 0::2], low[:, 1::2] = a[:, :half], b[:, :half]
            high[:, 0::2], high[:, 1::2] = a[:, half:], b[:, half:]
        return columns[2] + columns[3]

    small = (np.random.default_rng(0).integers(1, 9, (1000, 2)) * (2, 16)).tolist()
    for name, shapes in (("", small), (" and one of 312 KiB", [*small, (312, 256)])):
        a, b, *out = columns = [
            [pool[at : at + 2 * r * c].view("u2").reshape(r, c).copy() for r, c in shapes]
            for at in range(0, 8, 2)
        ]
        ours = partial(gi.interleave_batch, a, b, out=out)
        verify(np, "batch", [x.copy() for side in ours() for x in side], assigned(columns))
        times = in_turn(np, {"ours out": ours, "assign out": partial(assigned, columns)})
        yield {
            "group": "batch",
            "name": f"interleave_batch, 1000 pairs{name}, out=",
            "times": times,
        }
