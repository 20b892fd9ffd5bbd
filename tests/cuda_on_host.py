"""The CUDA path with no GPU: real CuPy arrays over host memory, and the kernels built by g++.

Only device choice, stream look-up, transfers and the launch are replaced. This proves results and
memory safety; it says nothing of speed, streams or graph capture.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import cupy
import numpy as np

from gpu_interleave._common import cache
from gpu_interleave._common.layouts import byte_bounds
from gpu_interleave._cuda import device, launch
from gpu_interleave._cuda.tuning import TUNINGS

from .kept_files import drafting
from .process import ROOT

CACHE = ROOT / ".cache" / "kernels"
SANITIZE = ("-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Makes each of a GPU's loads and stores one call site here, by which a trace tells them apart.
UNROLL = ("-O1", "-fno-crossjumping", "-fno-tree-tail-merge")

# A card so small that test arrays fill it, and get the tiles of large ones.
TUNING = TUNINGS[90]._replace(multiprocessors=1)

_ACCESS = np.dtype([(name, "i8") for name in ("thread", "site", "store", "address", "bytes")])
HEADER = Path(__file__).with_suffix(".h").read_text()
_current = threading.local()


class Launch(NamedTuple):
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    device: int
    stream: int  # its handle
    source: str
    args: tuple
    accesses: Any  # with `trace`, every load and store


class Launches(list):
    def __init__(self):
        self.waits = []  # (the launches before, the stream that waits, the one that it waits for)
        self.host_waits = []  # the launches before each
        self.capturing = set()  # the streams that claim to be under capture


def _events(launches):
    return {
        "pointerGetAttributes": lambda address: SimpleNamespace(device=0),
        "eventCreateWithFlags": lambda flags: [],
        "eventRecord": list.append,
        "streamWaitEvent": lambda stream, event: launches.waits.append(
            (len(launches), stream, *event)
        ),
        "eventDestroy": list.clear,
        "streamIsCapturing": launches.capturing.__contains__,
    }


@contextlib.contextmanager
def cuda_on_host(flags=(), falling=False, trace=False, dry=False, tuning=TUNING):
    """Run public calls on CuPy arrays that lie in host memory. Yields the launches so far.

    Blocks run one after another, and so do a block's threads from one barrier to the next: in
    rising order, or `falling`. A `dry` run lists the launches, and builds and runs no kernel.
    Inside the block, `get_namespace()` gives CuPy.
    """
    launches = Launches()
    kernel = functools.partial(_DryKernel if dry else _Kernel, launches, flags, falling, trace)
    stream = SimpleNamespace(ptr=0, is_capturing=lambda: False)
    stream.synchronize = lambda: launches.host_waits.append(len(launches))
    allocator = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(_allocate)
    try:
        with (
            mock.patch.object(cupy, "RawKernel", kernel),
            mock.patch.object(cupy.cuda, "get_current_stream", lambda device=None: stream),
            mock.patch.multiple(cupy, asarray=_to_device, asnumpy=lambda x: as_numpy(x).copy()),
            mock.patch.multiple(cupy.cuda.runtime, getDevice=_get_device, setDevice=_set_device),
            mock.patch.multiple(cupy.cuda.runtime, getDeviceCount=lambda: 1, **_events(launches)),
            mock.patch.object(device, "has_context", lambda index: True),
            mock.patch.object(launch, "tuning_of", lambda index: tuning),
            # Kernels built in here must not be found outside, nor the other way round.
            mock.patch.object(launch, "load", functools.cache(launch.load.__wrapped__)),
        ):
            cache.clear()
            yield launches
    finally:
        cache.clear()
        cupy.cuda.set_allocator(allocator)


def kernels_skipped():
    """A decorator, within which a run that is not dry acts as one."""
    return mock.patch.object(_Kernel, "__call__", _DryKernel.__call__)


def as_cupy(x, device=0):
    """A CuPy array over the memory of a NumPy array, with the same strides."""
    low, high = byte_bounds(x.shape, x.strides, x.itemsize) if x.size else (0, 0)
    memory = cupy.cuda.UnownedMemory(x.ctypes.data + low, high - low, x, device)
    return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, -low), x.strides)


def as_numpy(x):
    """A NumPy array over the memory of a CuPy array that lies in host memory."""
    if not x.size:
        return np.empty(x.shape, x.dtype)
    interface = {"shape": x.shape, "strides": x.strides, "typestr": f"|V{x.itemsize}"}
    interface |= {"data": (x.data.ptr, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=x)).view(x.dtype)


def _to_device(x, *arguments, real=cupy.asarray, **options):
    if isinstance(x, np.ndarray) and not (arguments or options):
        return as_cupy(x.copy(), _get_device())
    return real(x, *arguments, **options)


def _allocate(size):
    """Aligned like CUDA's, and filled with junk so that a byte never written shows."""
    raw = np.full(size + 256, 0xA5, np.uint8)
    start = raw.ctypes.data + -raw.ctypes.data % 256
    memory = cupy.cuda.UnownedMemory(start, size, raw, _get_device())
    return cupy.cuda.MemoryPointer(memory, 0)


def _get_device():
    return getattr(_current, "device", 0)


def _set_device(index):
    _current.device = index


class _Run(ctypes.Structure):
    """As `Run` in cuda_on_host.cpp."""

    _fields_ = (
        ("run_thread", ctypes.c_void_p),
        ("table", ctypes.c_void_p),
        ("blocks", ctypes.c_longlong),
        ("threads", ctypes.c_longlong),
        ("falling", ctypes.c_bool),
        ("trace", ctypes.c_void_p),
        ("trace_room", ctypes.c_longlong),
        ("access_count", ctypes.c_longlong),
        ("misaligned_address", ctypes.c_longlong),
        ("outside_shared", ctypes.c_bool),
        ("missed_barrier", ctypes.c_bool),
    )


class _Kernel:
    def __init__(self, launches, flags, falling, trace, code, name, options=()):
        self.falling, self.trace = falling, trace
        self.launches, self.flags, self.code, self.name = launches, (*options, *flags), code, name

    def compile(self):
        return _library(self.code, self.name, self.flags)

    def __call__(self, grid, block, args, *, stream):
        (blocks,), (threads,), (table,) = grid, block, args
        assert 1 <= blocks < 2**31, f"CUDA refuses a grid of {blocks}"
        assert 1 <= threads <= 1024, f"CUDA refuses a block of {threads}"
        assert table.size == 1 and table.dtype.names, "CuPy passes only one record by value"
        assert table.nbytes <= 4096, f"CUDA refuses {table.nbytes} bytes of arguments"
        library = self.compile()
        table_bytes = ctypes.c_int.in_dll(library, "table_bytes").value
        assert table.nbytes == table_bytes, f"{self.name} takes an argument of another size"
        accesses = np.empty(blocks * threads * 128 if self.trace else 0, _ACCESS)
        packed = ctypes.create_string_buffer(table.tobytes())
        run = _Run(blocks=blocks, threads=threads, falling=self.falling)
        run.run_thread = ctypes.cast(library.run_thread, ctypes.c_void_p)
        run.table = ctypes.addressof(packed)
        run.trace, run.trace_room = accesses.ctypes.data, len(accesses)
        _gpu().run_grid(ctypes.byref(run))
        address = run.misaligned_address
        assert not address, f"{self.name}: misaligned address {address:#x}"
        assert not run.outside_shared, f"{self.name}: outside its shared memory"
        assert not run.missed_barrier, f"{self.name}: some threads missed a barrier"
        assert not self.trace or run.access_count <= len(accesses), "the trace is full"
        trace = accesses[: run.access_count]
        self.launches.append(
            Launch(self.name, grid, block, _get_device(), stream.ptr, self.code, args, trace)
        )


class _DryKernel(_Kernel):
    def compile(self):
        pass

    def __call__(self, grid, block, args, *, stream):
        self.launches.append(
            Launch(self.name, grid, block, _get_device(), stream.ptr, self.code, args, None)
        )


@functools.cache
def _gpu():
    """The library that runs a grid, and that kernels call."""
    source = Path(__file__).with_suffix(".cpp").read_text()
    source = source.replace('#include "cuda_on_host.h"', HEADER)
    return ctypes.CDLL(_compiled("gpu", source, ("-O2",)), ctypes.RTLD_GLOBAL)


@functools.cache
def _library(code, name, flags):
    """Not optimised unless `flags` say so: most take far longer to compile than to run."""
    _gpu()  # which must be loaded before a kernel that calls it
    before, access, after = code.partition("return *reinterpret_cast<T*>(bytes + byte);")
    assert access, "Shared::at() has changed"
    code = f"{before}CHECK_SHARED {access}{after}"
    if set(UNROLL) <= set(flags):
        code = code.replace("#pragma unroll\n", "#pragma GCC unroll 64\n")
        code = code.replace("__forceinline__", "inline __attribute__((always_inline))")
    # It is quicker to link no library. The process has loaded all that are needed.
    return ctypes.CDLL(_compiled(name, f"{HEADER}\n{code}\nENTRY({name})\n", ("-nostdlib", *flags)))


def _compiled(name, source, flags):
    """The path of a shared library, which is kept for later runs."""
    path = CACHE / f"{name}-{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        command = ["g++", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-gnu-unique"]
        command += ["-fno-strict-aliasing", "-fno-exceptions", *flags, "-xc++", "-", "-o"]
        environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
        with drafting(path) as draft:
            subprocess.run([*command, draft], input=source, text=True, check=True, env=environment)
    return str(path)
