"""The benchmark's GPU half with no GPU. Run as a program, it takes the benchmark's arguments.

Our calls run the real kernels on the host, and NumPy stands in for CuPy's own. The times mean
nothing.
"""

import contextlib
import functools
import sys
import time
from types import SimpleNamespace
from unittest import mock

import cupy
import jax
import numpy as np
import torch

from benchmarks.__main__ import main

from .cuda_on_host import as_cupy, as_numpy, cuda_on_host


def _to_host(x):
    if isinstance(x, (list, tuple)):
        return type(x)(map(_to_host, x))
    return as_numpy(x) if isinstance(x, cupy.ndarray) else x


def _through_numpy(function):
    def call(*arguments):
        result = function(*_to_host(arguments))
        return as_cupy(result.copy()) if isinstance(result, np.ndarray) else result  # in C order

    return call


def _asked_by_the_benchmark():
    """torch.compile asks too, and would go on to use CUDA."""
    return sys._getframe(1).f_globals["__name__"].startswith("benchmarks")


class _Event:
    def record(self):
        self.milliseconds = time.perf_counter() * 1000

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
    *("copyto", "from_dlpack", "stack", "take", "zeros"),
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

if __name__ == "__main__":
    # Patching refuses a name that CuPy does not have.
    with (
        cuda_on_host() as launches,
        mock.patch.multiple(cupy, **{name: _through_numpy(getattr(np, name)) for name in _NAMES}),
        mock.patch.multiple(cupy.cuda, **_CUDA),
        mock.patch.multiple(cupy, asnumpy=as_numpy, get_default_memory_pool=_Pool),
        mock.patch("benchmarks.__main__.choose", lambda device: (cupy, "")),
        mock.patch("gpu_interleave._cli.info.gpu_name", lambda: "Host"),
        mock.patch.object(torch.cuda, "is_available", _asked_by_the_benchmark),
        mock.patch.object(torch, "from_dlpack", lambda x: torch.from_numpy(as_numpy(x))),
        mock.patch.object(torch, "compile", functools.partial(torch.compile, backend="eager")),
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
    ):
        main()
    print(len(launches), "launches")
