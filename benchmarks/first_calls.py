"""On a CPU, what real programs pay: a call made once, or on a length that never comes again."""

import itertools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._common.layouts import Layout
from gpu_interleave._cuda import choose
from gpu_interleave._cuda.kernels import PlacedMove
from gpu_interleave._cuda.tuning import Tuning
from gpu_interleave._moves.schedules import schedule_new
from gpu_interleave._ops.pair import Interleave

from . import timing
from .throughput import noise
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
_CALLS = 32
_TRANSPOSE = "gi.rearrange(x, 'm k -> k m', out=x.reshape(x.shape[::-1]))"
_WITHIN_WORDS = "gi.repack(x, 'k (n a b) -> k (n b a)', bits=4, a=2, b=4, out=x)"
_TO_GPTQ = (
    "gi.repack(x, '(k i) (n a b) -> k (n b a i)', bits=4, i=8, a=2, b=4, out=x.reshape(-1, 4096))"
)
# Each is the shape and the dtype of `x`, and a call on it in place.
_REPEATED = {
    "4096x4096 transposed, 2-byte": ((4096, 4096), "u2", _TRANSPOSE),
    "4096x11008 transposed, 2-byte": ((4096, 11008), "u2", _TRANSPOSE),
    "4096x4096 transposed, 1-byte": ((4096, 4096), "u1", _TRANSPOSE),
    "2048x2048 transposed, 4-byte": ((2048, 2048), "u4", _TRANSPOSE),
    "AWQ's order": ((4096, 512), "u4", _WITHIN_WORDS),
    "AWQ to GPTQ": ((4096, 512), "u4", _TO_GPTQ),
}
_NEVER_COMPILE = "os.environ['GPU_INTERLEAVE_NO_JIT'] = '1'"
_COMPILE_AT_ONCE = "gi._common.cache.Budget.affords = lambda *_: True"


def measure(pool: Any, scale: float) -> Iterator[Row]:
    yield from _new_lengths(pool)
    # Each task gets a new process, forked from one that has only done its imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Pool(1, maxtasksperchild=1) as processes:
        in_new_process = partial(processes.apply, _timed)
        yield from _short_programs(in_new_process)
        yield from _repeated_calls(in_new_process, scale)
    yield from _new_kernel_jobs()
    yield _finding(max(8, int(512 * scale)) * 8)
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
            cache.clear()
        return function(values[number])

    return work


def _timed(setting: str, preparation: str, work: str, calls: int) -> list[float]:
    """The seconds so far, after each call. The arguments are statements."""
    os.environ["GPU_INTERLEAVE_THREADS"] = "1"
    names = {"os": os, "np": np, "gi": gi}
    exec(f"{setting}\n{preparation}", names)
    start, totals = time.perf_counter(), []
    for _ in range(calls):
        exec(work, names)
        totals.append(time.perf_counter() - start)
    return totals


def _short_programs(in_new_process: Callable[[Any], list[float]]) -> Iterator[Row]:
    for name, program in _PROGRAMS.items():
        samples: dict[str, list[float]] = {"ours": [], "NumPy only": []}
        for _ in range(timing.ROUNDS):
            for setting, seconds in zip(("", _NEVER_COMPILE), samples.values()):
                seconds += in_new_process((setting, *program, 1))
        times = {contender: timing.summary(seconds) for contender, seconds in samples.items()}
        yield {"group": "fresh process", "name": name, "times": times}


def _repeated_calls(in_new_process: Callable[[Any], list[float]], scale: float) -> Iterator[Row]:
    """Against the better of two plans, at the number of calls where we are furthest behind it."""
    for name, ((rows, columns), dtype, work) in _REPEATED.items():
        preparation = f"x = np.ones(({max(1, int(rows * scale) // 8) * 8}, {columns}), '{dtype}')"
        settings = "", _NEVER_COMPILE, _COMPILE_AT_ONCE
        totals = np.array(  # by round, setting and number of calls
            [
                [in_new_process((setting, preparation, work, _CALLS)) for setting in settings]
                for _ in range(timing.ROUNDS)
            ]
        )
        medians = np.median(totals, 0)
        worst = int(np.argmax(medians[0] / medians[1:].min(0)))
        better = 1 + medians[1:, worst].argmin()
        times = {
            contender: timing.summary(totals[:, setting, worst].tolist())
            for contender, setting in (("ours", 0), ("better plan", better))
        }
        yield {"group": "repeated calls", "name": name, "calls": worst + 1, "times": times}


def _finding(rows: int) -> Row:
    """`find_pattern`, beside one call of the function that it asks."""

    def shuffled(x: Any) -> Any:
        return x.reshape(-1, 8, 512, 2, 4).transpose(0, 2, 4, 3, 1).reshape(len(x) // 8, -1)

    x = noise(np, rows * 4096).reshape(rows, 4096)
    works = {"ours": partial(gi.find_pattern, shuffled, x), "plain": partial(shuffled, x)}
    verify(np, "find_pattern", [gi.repack(x, **works["ours"]())], [shuffled(x)])
    return {"group": "find_pattern", "name": "4096x4096 bytes", "times": in_turn(np, works)}


def _new_kernel_jobs() -> Iterator[Row]:
    """Python's work for a GPU, which needs none."""

    def prepare(columns: int) -> Work:
        def jobs(rows: int) -> object:
            layout = Layout.dense((rows, columns), 1)
            (move,) = schedule_new(Interleave(-1), [layout, layout]).moves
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
