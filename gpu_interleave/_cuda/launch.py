"""Building kernels and queueing them, on the current device."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import _nvtx
from .._plan.plans import CACHED_PLANS, Bound, Plan
from .family import WIDEST
from .kernels import Kernel
from .tables import Launch, Placed, launches, plan_jobs
from .tuning import TUNINGS, Tuning

if TYPE_CHECKING:
    import cupy

# Where work on a GPU goes: the current device, and a stream of it.
Queue = tuple[int, "cupy.cuda.Stream"]
_Built = tuple["cupy.RawKernel", np.dtype[np.void]]


@functools.cache
def tuning_of(device: int) -> Tuning:
    import cupy

    card = cupy.cuda.Device(device)
    tuning = TUNINGS.get(int(card.compute_capability), Tuning())
    return tuning._replace(multiprocessors=card.attributes["MultiProcessorCount"])


def takes(plan: Plan, addresses: Sequence[int], device: int) -> bool:
    """Whether there is a kernel for a plan that works in place with no scratch."""
    return bool(plan_jobs(tuning_of(device), plan, *[address % WIDEST for address in addresses]))


def run(waves: Sequence[Sequence[Bound]], device: int, stream: "cupy.cuda.Stream") -> None:
    # Everything is compiled first, so that a failure there leaves data whole.
    queue = []
    for wave in waves:
        keys = [(plan, *[address % WIDEST for address in addresses]) for plan, addresses in wave]
        ready = _ready if len(keys) == 1 else _ready.__wrapped__  # a batch seldom comes again
        queue.append((wave, ready(tuning_of(device), device, *keys)))
    for wave, steps in queue:
        for (function, by_value), (kernel, _, blocks, slots, padding) in steps:
            table = b""
            for entry, pack, bases, rest in slots:
                addresses = wave[entry][1]
                table += pack(*[addresses[operand] + offset for operand, offset in bases]) + rest
            argument = np.frombuffer(table + padding, by_value)
            function((blocks,), (kernel.threads,), (argument,), stream=stream)


@functools.lru_cache(CACHED_PLANS)
def _ready(tuning: Tuning, device: int, *entries: Placed) -> list[tuple[_Built, Launch]]:
    return [(built(made.kernel, made.jobs, device), made) for made in launches(entries, tuning)]


@functools.cache
def built(kernel: Kernel, jobs: int, device: int) -> _Built:
    """A kernel loaded on the current `device`, and the dtype that passes its table by value."""
    import cupy

    with _nvtx.named_range("compile"):
        function = cupy.RawKernel(kernel.source(jobs), kernel.name(jobs), options=("--std=c++17",))
        function.compile()
    return function, np.dtype([("table", f"V{jobs * kernel.job_bytes}")])
