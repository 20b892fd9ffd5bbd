"""`gpu-interleave demo`: show the operation, verify it on this machine, and time it."""

import statistics
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .._namespace import choose
from .._ops.pair import deinterleave, interleave
from .._types import HostArray
from .info import cpu_name, gpu_name

# 128 MiB in each of four arrays: far past any L2, yet small enough for any card.
BATCH = (16384, 16, 256)


def run() -> int:
    xp, why = choose("auto")
    on_gpu = xp is not np
    print(f"Running on the {f'GPU ({gpu_name()})' if on_gpu else f'CPU ({cpu_name()})'}: {why}.")

    def host(x: Any) -> Any:
        return x.get() if on_gpu else x

    def wrong(sources: HostArray, halves: Sequence[object]) -> bool:
        stream = np.stack([*sources], axis=-1).reshape(*sources[0].shape[:-1], -1)
        return not all(map(np.array_equal, map(host, halves), np.split(stream, 2, axis=-1)))

    tiles = np.arange(10, 34, dtype=np.int32).reshape(2, 2, 6)
    halves = interleave(*map(xp.asarray, tiles))
    for name, tile in zip(("src0", "src1", "dst0", "dst1"), (*tiles, *map(host, halves))):
        print(f"\n{name} " + np.array2string(tile, prefix=f"{name} "))

    sources = np.random.default_rng(0).integers(0, 1 << 16, (2, *BATCH), np.uint16)
    both = xp.asarray(sources)
    out = xp.zeros_like(both)
    pair, into = tuple(both), tuple(out)
    print(f"\nA batch of {BATCH[0]} pairs of {BATCH[1]}x{BATCH[2]} tiles of 2-byte items:")
    interleave(*pair, out=into)
    restored = all(map(np.array_equal, map(host, deinterleave(*into)), sources))
    if wrong(tiles, halves) or wrong(sources, into) or not restored:
        print("MISMATCH: the results differ from NumPy's stack and reshape.")
        return 1
    print("  verified against NumPy, in both directions")

    def rate(work: Callable[[], object]) -> float:
        return float(2 * both.nbytes / _seconds(xp, work) / 1e9)

    ours, copy = rate(lambda: interleave(*pair, out=into)), rate(lambda: xp.copyto(out, both))
    print(f"  interleave {ours:8.1f} GB/s, read plus written ({ours / copy:.0%} of the copy)")
    print(f"  plain copy {copy:8.1f} GB/s")
    return 0


def _seconds(xp: ModuleType, work: Callable[[], object]) -> float:
    """The median time of a call. On a GPU, many are queued between waits to hide their launch."""
    calls = 1 if xp is np else 20
    times = []
    for _ in range(7):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if xp is not np:
            xp.cuda.get_current_stream().synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)
