"""`gpu-interleave demo`: show the operation, then verify and time real jobs on this machine."""

import statistics
import time
from collections.abc import Callable
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from .._cpu import threads
from .._namespace import choose
from .._ops.pair import interleave
from .._types import HostArray
from .demo_jobs import JOBS, DemoJob
from .info import cpu_name, gpu_name

# Read by each job, and as much written: past any L2, yet small enough for any card.
JOB_BYTES = 128 << 20
# Long enough for a CPU's loops to be compiled, and for a GPU's clock to rise.
WARM_UP_SECONDS = 0.5
_SAMPLES = 5


def run() -> int:
    xp, why = choose("auto")
    device = f"CPU ({cpu_name()})" if xp is np else f"GPU ({gpu_name()})"
    print(f"Running on the {device}: {why}.\n")
    tiles = np.arange(10, 34, dtype=np.int32).reshape(2, 2, 6)
    halves = [_on_host(xp, half) for half in interleave(*map(xp.asarray, tiles))]
    for name, tile in zip(("src0", "src1", "dst0", "dst1"), (*tiles, *halves)):
        print(f"{name} " + np.array2string(tile, prefix=f"{name} "))

    print(f"\nEach job has about {JOB_BYTES >> 20} MiB. GB/s counts bytes read plus bytes written.")
    print(f"{'Job':<31}{'GPU kernel':<12}{'Result':<9}{'GB/s':>8}{'Of a copy':>11}")
    noise = np.frombuffer(np.random.default_rng(0).bytes(JOB_BYTES), np.uint8)
    failures = 0
    for job in JOBS:
        print(f"{job.title:<31}{job.family:<12}", end="", flush=True)
        try:
            exact, rate, share = _measure(xp, job, noise)
            print(f"{'exact' if exact else 'MISMATCH':<9}{rate:8.1f}{share:11.0%}")
        except Exception as error:  # the other kernels may still work
            exact = False
            print(f"FAILED   {type(error).__name__}: {error}")
        if not exact:
            failures += 1
    if failures:
        print(f"\n{failures} of {len(JOBS)} jobs did not give NumPy's result.")
        return 1
    print("\nEvery result has the same bytes as NumPy's.")
    return 0


def _measure(xp: ModuleType, job: DemoJob, noise: HostArray) -> tuple[bool, float, float]:
    """Whether the job's result is exact, its GB/s, and its share of a copy's speed."""
    step = -prod(job.shape) * np.dtype(job.dtype).itemsize
    data = noise[: len(noise) // step * step].view(job.dtype).reshape(job.shape)
    x, spare = xp.asarray(data.copy()), xp.empty(data.shape, data.dtype)
    out = {"out": spare, "in place": x, "new": None}[job.writes]
    ours = _seconds(xp, lambda: job.ours(x, out))
    copy = _seconds(xp, lambda: _copy(xp, x, xp.empty_like(x) if out is None else spare))

    # Verified last, so that it is the code that was timed.
    xp.copyto(x, xp.asarray(data))
    result = job.ours(x, out)
    parts = result if isinstance(result, tuple) else [result]
    found = b"".join(_on_host(xp, part).tobytes() for part in parts)
    rate, copy_rate = (1 + job.share_read) * data.nbytes / ours, 2 * data.nbytes / copy
    return found == job.expected(data).tobytes(), rate / 1e9, rate / copy_rate


def _copy(xp: ModuleType, source: Any, target: Any) -> None:
    """Copy an array; on a CPU, with as many threads as we take."""
    count = threads.count() if xp is np else 1
    bands = [*zip(*(xp.array_split(x.reshape(-1), count) for x in (target, source)))]
    threads.share(bands, lambda band, _: xp.copyto(*band), count)


def _on_host(xp: ModuleType, x: Any) -> Any:
    return x if xp is np else xp.asnumpy(x)


def _seconds(xp: ModuleType, work: Callable[[], object]) -> float:
    """The median time of a call. On a GPU, many are queued between waits to hide their launch."""
    calls = 1 if xp is np else 20

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if xp is not np:
            xp.cuda.Device().synchronize()
        return (time.perf_counter() - start) / calls

    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        sample()
    return statistics.median(sample() for _ in range(_SAMPLES))
