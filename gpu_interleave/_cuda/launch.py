"""The only calls into CuPy that need a driver."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _nvtx
from .._plan.plans import Call
from .choose import Tuning
from .jobs import launches
from .kernels import Kernel

TUNING = Tuning()


def run(waves: Sequence[Sequence[Call]], device: int, stream: Any) -> None:
    """Queue the waves on `stream`, a CuPy stream of `device`."""
    import cupy

    queue = [launch for wave in waves for launch in launches(wave, TUNING)]
    # A kernel is loaded for the current device, whatever its arguments say.
    with cupy.cuda.Device(device):
        # Compile everything first, so that a failure there leaves data whole.
        built = [_built(launch.kernel, launch.jobs, device) for launch in queue]
        for (function, by_value), (kernel, _, blocks, table) in zip(built, queue):
            function((blocks,), (kernel.threads,), (np.frombuffer(table, by_value),), stream=stream)


@functools.cache
def _built(kernel: Kernel, jobs: int, device: int) -> tuple[Any, np.dtype[np.void]]:
    """A kernel loaded on the current `device`, and the dtype that passes its table by value."""
    import cupy

    with _nvtx.named_range("compile"):
        function = cupy.RawKernel(kernel.source(jobs), kernel.name(jobs), options=("--std=c++17",))
        function.compile()
    return function, np.dtype([("table", f"V{jobs * kernel.job_bytes}")])
