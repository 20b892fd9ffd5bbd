"""Programs for a GPU, with none: `python -m tests.pretend_gpu -m MODULE [ARGUMENT ...]`.

Our calls run the real kernels on the host, and NumPy stands in for CuPy's own. Times mean nothing,
so few are taken, and kernels run only where the benchmark verifies them.
"""

import contextlib
import functools
import itertools
import runpy
import sys
from types import SimpleNamespace
from unittest import mock

import cupy
import numpy as np

from benchmarks import timing

from .cuda_on_host import as_cupy, as_numpy, cuda_on_host, kernels_skipped


def _to_host(x):
    if isinstance(x, (list, tuple)):
        return type(x)(map(_to_host, x))
    return as_numpy(x) if isinstance(x, cupy.ndarray) else x


def _through_numpy(function):
    def call(*arguments, **options):
        result = function(*_to_host(arguments), **dict(_to_host([*options.items()])))
        return as_cupy(result.copy()) if isinstance(result, np.ndarray) else result  # in C order

    return call


def _asked_by_the_benchmark():
    """torch.compile asks too, and would go on to use CUDA."""
    return sys._getframe(1).f_globals["__name__"].startswith("benchmarks")


_readings = itertools.count(1)


def _seconds():
    """A millisecond passes at each reading, so no result depends on how busy the machine is."""
    return next(_readings) / 1000


class _Event:
    def record(self):
        self.milliseconds = _seconds() * 1000

    def synchronize(self):
        assert self.milliseconds


class _Pool:
    malloc = None

    def total_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


_NAMES = (
    *("array_equal", "asarray", "ascontiguousarray", "concatenate"),
    *("copyto", "from_dlpack", "stack", "take", "zeros", "zeros_like"),
    *("bitwise_and", "bitwise_or", "bitwise_left_shift", "bitwise_right_shift"),
)
_CUDA = {
    "Device": lambda: SimpleNamespace(
        mem_info=(8 << 30, 8 << 30), attributes={"L2CacheSize": 1 << 20}, synchronize=lambda: None
    ),
    "Event": _Event,
    "get_elapsed_time": lambda start, end: end.milliseconds - start.milliseconds,
    "MemoryPool": _Pool,
    "using_allocator": contextlib.nullcontext,
}


@contextlib.contextmanager
def pretend_gpu():
    """Yields the launches. Patching refuses a name that CuPy does not have."""
    with (
        cuda_on_host() as launches,
        mock.patch.multiple(cupy, **{name: _through_numpy(getattr(np, name)) for name in _NAMES}),
        mock.patch.multiple(cupy.cuda, **_CUDA),
        mock.patch.object(cupy.cuda, "set_allocator"),  # which --no-pool would take from the host
        mock.patch.multiple(cupy, asnumpy=as_numpy, get_default_memory_pool=_Pool),
        mock.patch.object(cupy.cuda.runtime, "getDeviceProperties", lambda _: {"name": b"Host"}),
    ):
        yield launches


def _pretend_for_the_peers():
    import jax
    import torch

    timing.ROUNDS, timing.SAMPLE_SECONDS = 2, 0
    timing.time = SimpleNamespace(perf_counter=_seconds)
    timing._sample, timing._queueing = map(kernels_skipped(), (timing._sample, timing._queueing))
    torch.cuda.is_available = _asked_by_the_benchmark
    torch.from_dlpack = lambda x: torch.from_numpy(as_numpy(x))
    torch.compile = functools.partial(torch.compile, backend="eager")
    jax.default_backend = lambda: "gpu"


if __name__ == "__main__":
    _, _, module, *sys.argv[1:] = sys.argv
    if module == "benchmarks":
        _pretend_for_the_peers()
    with pretend_gpu():
        runpy.run_module(module, run_name="__main__")
