"""Timing contenders in turn, so that a slow moment of the machine falls on them all."""

import ctypes
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], Any]
Times = dict[str, dict[str, float]]

ROUNDS = 5
# A sample repeats its call for about this long, which hides the cost of starting and waiting.
SAMPLE_SECONDS = 0.01
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def level_allocator() -> None:
    """From 4 MiB, every new array gets new pages. Left alone, glibc recycles them for only some."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_MMAP_THRESHOLD, 4 << 20), (_TRIM_THRESHOLD, 16 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def in_turn(xp: Any, contenders: dict[str, Work]) -> Times:
    """Each one's median seconds for a call, and its spread: the interquartile range over that.

    On a GPU, one is "host_bound" if Python takes about as long to queue its work as that to run.
    """
    repeats = {}
    for name, work in contenders.items():
        repeats[name] = max(1, min(2000, round(SAMPLE_SECONDS / _sample(xp, work, 1))))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            samples[name].append(_sample(xp, work, repeats[name]))
    times = {}
    for name, values in samples.items():
        times[name] = summary(values)
        if (
            xp is not np
            and _queueing(xp, contenders[name], repeats[name]) > 0.8 * times[name]["seconds"]
        ):
            times[name]["host_bound"] = True
    return times


def summary(seconds: list[float]) -> dict[str, float]:
    low, median, high = statistics.quantiles(seconds, method="inclusive")
    return {"seconds": float(f"{median:.4g}"), "spread": round((high - low) / median, 3)}


def _sample(xp: Any, work: Work, repeats: int) -> float:
    # Untimed at first, so that none pays for the state in which another left the allocator.
    _wait(work())
    if xp is np:
        begun = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - begun) / repeats
    start, end = xp.cuda.Event(), xp.cuda.Event()
    start.record()
    for _ in range(repeats):
        results = work()
    _wait(results)
    end.record()
    end.synchronize()
    return xp.cuda.get_elapsed_time(start, end) / 1000 / repeats


def _queueing(xp: Any, work: Work, repeats: int) -> float:
    count = min(repeats, 20)  # few enough that the driver's queue does not fill
    begun = time.perf_counter()
    for _ in range(count):
        results = work()
    seconds = (time.perf_counter() - begun) / count
    _wait(results)
    xp.cuda.Device().synchronize()
    return seconds


def _wait(results: Any) -> None:
    """JAX has a stream of its own, which an event does not wait for."""
    if isinstance(results, list) and hasattr(results[-1], "block_until_ready"):
        results[-1].block_until_ready()
