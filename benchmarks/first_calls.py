"""On a CPU, what real programs pay: a call made once, or on a length that never comes again."""

import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import gpu_interleave as gi
from gpu_interleave import _cache
from gpu_interleave._cuda import choose
from gpu_interleave._cuda.family import PlacedMove
from gpu_interleave._cuda.tuning import Tuning
from gpu_interleave._layouts import Layout
from gpu_interleave._ops.pair import Interleave
from gpu_interleave._plan.plans import plan_new

from . import timing
from .timing import Work, in_turn
from .verification import verify

Row = dict[str, Any]

# For each, the arrays are made first, and the work is timed.
_PROGRAMS = {
    "one call of 32 MiB": ("x = np.ones(32 << 20, 'u1')", "gi.deinterleave(x)"),
    "60 q and k weights in place": (
        "weights = [np.ones((rows, 576), 'u2') for rows in (576, 192) * 30]",
        "gi.batch(gi.to_interleaved, weights, axis=0, span=64, out=weights)",
    ),
    "one order of 1024 ways": (
        "x, order = np.ones(4 << 20, 'u2'), np.random.default_rng(0).permutation(1024)",
        "gi.to_planar(x, order=order)",
    ),
    "30 orders of 12 ways": (
        "x, random = np.ones(12 << 16, 'u2'), np.random.default_rng(0)",
        "for _ in range(30): gi.to_planar(x, order=random.permutation(12))",
    ),
}
_TIMED = """
import time, numpy as np, gpu_interleave as gi
{}
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def measure(pool: Any) -> Iterator[Row]:
    yield from _new_lengths(pool)
    yield from _fresh_processes()
    yield from _new_kernel_jobs()
    if find_spec("jax"):
        yield _first_jitted_call()


def _new_lengths(pool: Any) -> Iterator[Row]:
    def sliced(x: Any) -> tuple[Any, Any]:
        return x[0::2].copy(), x[1::2].copy()

    for kib in (4, 128, 1024):
        arrays = [pool[: (kib << 10) + 4 * k].view("i2") for k in range(-500, 500)]
        verify(np, "new lengths", gi.deinterleave(arrays[0]), sliced(arrays[0]))
        works = {"ours": _on_each(gi.deinterleave, arrays), "plain": _on_each(sliced, arrays)}
        name = f"deinterleave of int16, {kib} KiB"
        yield {"group": "new lengths", "name": name, "times": in_turn(np, works)}


def _on_each(function: Callable[[Any], object], values: Sequence[Any]) -> Work:
    """Each call takes the next value. All is forgotten before one comes round again."""
    numbers = itertools.cycle(range(len(values)))

    def work() -> object:
        if (number := next(numbers)) == 0:
            _cache.clear()
        return function(values[number])

    return work


def _fresh_processes() -> Iterator[Row]:
    for name, program in _PROGRAMS.items():
        command, root = [sys.executable, "-c", _TIMED.format(*program)], Path(__file__).parents[1]
        samples: dict[str, list[float]] = {"ours": [], "NumPy only": []}
        for _ in range(timing.ROUNDS):
            for no_jit, seconds in zip("01", samples.values()):
                settings = os.environ | {"GPU_INTERLEAVE_NO_JIT": no_jit}
                seconds.append(float(subprocess.check_output(command, cwd=root, env=settings)))
        times = {contender: timing.summary(seconds) for contender, seconds in samples.items()}
        yield {"group": "fresh process", "name": name, "times": times}


def _new_kernel_jobs() -> Iterator[Row]:
    """Python's work for a GPU, which needs none."""

    def prepare(columns: int) -> Work:
        def jobs(rows: int) -> object:
            layout = Layout.dense((rows, columns), 1)
            (move,) = plan_new(Interleave(-1), [layout, layout]).moves
            return [*choose.jobs(PlacedMove(move, [0] * 4, Tuning(multiprocessors=132)))]

        return _on_each(jobs, range(3000, 100_000, 37))

    for columns in (66, 1002):
        times = in_turn(np, {"ours": prepare(columns), "aligned": prepare(256)})
        yield {"group": "new kernel jobs", "name": f"a tile, rows of {columns}", "times": times}


def _first_jitted_call() -> Row:
    import jax

    x = jax.numpy.arange(256 * 4 * 64).reshape(1, -1, 64)
    order = [way for pair in zip(range(128), range(255, 127, -1)) for way in pair]

    def flipped(x: Any) -> Any:
        chunks = x.reshape(1, 256, -1, 64)
        return jax.numpy.stack([chunks[:, :128], chunks[:, :127:-1]], 2).reshape(x.shape)

    def first_call(function: Callable[[Any], Any]) -> Work:
        def work() -> Any:
            jax.clear_caches()
            return [np.asarray(jax.jit(function)(x))]

        return work

    works = {
        "ours": first_call(lambda x: gi.to_interleaved(x, axis=1, block=4, order=order)),
        "plain": first_call(flipped),
    }
    verify(np, "zigzag", works["ours"](), works["plain"]())
    return {"group": "first jit", "name": "a zigzag order of 256", "times": in_turn(np, works)}
