"""Calls whose cost is Python's: one small tile, and batches of many."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gpu_interleave as gi

from .throughput import verify
from .timing import Work, in_turn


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
