"""`gpu-interleave demo`: show the operation, then verify and time real jobs on this machine."""

import statistics
import time
from collections.abc import Callable
from math import prod
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from .._common.types import HostArray, Shape
from .._cpu import threads
from .._namespace import choose
from .._ops.pair import interleave
from .._ops.rearrange import repack
from .._ops.regroup import to_interleaved, to_planar
from .info import cpu_name, gpu_name

# --- The jobs -------------------------------------------------------------------------------------
#
# There is at least one for each family of kernels, and each has its expected result in plain NumPy.


class DemoJob(NamedTuple):
    title: str
    family: str  # The family of the kernel that it gets on a GPU.
    dtype: str
    shape: Shape  # The input's shape. The -1 is stretched to reach JOB_BYTES.
    writes: Literal["out", "in place", "new"]
    ours: Callable[[Any, Any], Any]  # `ours(x, out)` returns the result.
    expected: Callable[[HostArray], HostArray]  # It returns the result's bytes, in any shape.
    share_read: float = 1  # The fraction of the input that is read.


def _halves(pair: HostArray, columns: int) -> HostArray:
    """The Atlas instruction, on the first `columns` of each row."""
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


# --- Running them ---------------------------------------------------------------------------------

# Each job reads this much and writes as much. It is more than any L2 holds, but small enough for
# any card.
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
        except Exception as error:  # The other kernels may still work.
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

    # Verify after timing, so that we verify the same compiled code that was timed.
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
