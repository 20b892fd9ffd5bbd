"""Every back end behind one face. Tests lay data out in NumPy; `put` keeps that layout."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave import _replays
from gpu_interleave._common import cache
from gpu_interleave._common.cache import Budget
from gpu_interleave._cpu import assignments, executor, in_place, numpy_loops, work_area
from gpu_interleave._cpu.compiled import compiler, loops, microtiles, transposes
from gpu_interleave._cpu.grids import Sizes
from gpu_interleave._cuda import launch

from . import reference
from .arrays import assert_same


def call(name, arrays, **options):
    """A public function with a list of arrays in and out, as the reference has."""
    single = name in ("weave", "to_interleaved", "to_planar", "rearrange", "repack")
    listed = options.pop("listed", name == "weave")
    if single and options.get("out") is not None:
        (options["out"],) = options["out"]
    result = getattr(gi, name)(*([arrays] if listed else arrays), **options)
    assert single or type(result) is tuple
    return [result] if single else list(result)


def need_gpu():
    """CuPy on a real GPU. With none: a skip, or a failure if GPU_INTERLEAVE_DEVICE asks for one."""
    xp = gi.get_namespace()
    if xp is np:
        pytest.skip("no GPU")
    return xp


class NumPy:
    mutable = True
    negative_strides = True

    def active(self):
        return cpu_with("1") if type(self).put is NumPy.put else contextlib.nullcontext()

    def takes(self, dtype):
        return True

    def put(self, x):
        return x

    def get(self, x):
        assert type(x) is np.ndarray
        return x

    def check(self, name, arrays, **options):
        """Compare new outputs with the reference."""
        expected = getattr(reference, name)(*arrays, **options)
        results = call(name, [self.put(x) for x in arrays], **options)
        for result, wanted in zip(results, expected, strict=True):
            assert_same(self.get(result), wanted)
        return results


@contextlib.contextmanager
def cpu_with(no_jit, *patches, pays_off=True):
    """Schedule and compile at once if `pays_off`, or else never. With None, use the real rule.

    No program that was made under other settings is used inside, or kept afterwards.
    """
    with contextlib.ExitStack() as stack:
        for patch in (mock.patch.dict(os.environ, GPU_INTERLEAVE_NO_JIT=no_jit), *patches):
            stack.enter_context(patch)
        if pays_off is not None:
            stack.enter_context(mock.patch.object(Budget, "affords", lambda *_: pays_off))
        cache.clear()
        stack.callback(cache.clear)
        yield


class Fallback(NumPy):
    """As a small call is at first."""

    def active(self):
        return cpu_with("1", pays_off=False)


class Blocked(NumPy):
    """Thresholds so low that small arrays take the paths of large ones, with threads."""

    no_jit = "1"

    def active(self):
        limits = {"SHARED_BYTES": 1, "THREADED_BYTES": 1, "STREAMING_BYTES": 1, "TASK_BYTES": 16384}
        sizes = Sizes(
            block=4096,
            straight_block=8192,
            panel=2048,
            wide_unit_block=1024,
            slab=256,
            short_line=256,
            super_element=16,
        )
        return cpu_with(
            self.no_jit,
            mock.patch.multiple(executor, **limits),
            mock.patch.object(numpy_loops, "SIZES", sizes),
            mock.patch.multiple(assignments, LEAST_UNITS_FOR_CASTS=2, PANEL_BYTES=1024),
            mock.patch.object(loops, "SIZES", sizes),
            mock.patch.object(work_area, "BAND_BYTES", 2048),
            mock.patch.object(in_place, "STRIP_BYTES", 64),
            mock.patch.multiple(microtiles, STREAMED_ROW_BYTES=1, LEAST_MICROTILES_TO_ALIGN=2),
            mock.patch.multiple(
                transposes,
                LEAST_MATRIX_BYTES=1,
                LEAST_ROW_BYTES=1,
                LEAST_SEPARATE_ROW_BYTES=1,
                STREAMED_BLOCK=transposes.BlockShape(128, 1024),
            ),
            *self.more_patches(),
        )

    def more_patches(self):
        return []


class CompiledBlocked(Blocked):
    no_jit = "0"

    def __init__(self):
        pytest.importorskip("llvmlite")

    def more_patches(self):
        """The tests need more loops than a process may have, and must not fall back in silence."""
        return [mock.patch.object(compiler, "MOST_LOOPS", 10_000)]


class Compiled(CompiledBlocked):
    def active(self):
        return cpu_with("0", *self.more_patches())


class Strict(NumPy):
    def __init__(self):
        self.xp = pytest.importorskip("array_api_strict")

    def takes(self, dtype):
        return dtype.isnative and dtype.name in self.xp.__array_namespace_info__().dtypes()

    def put(self, x):
        return self.xp.asarray(x, copy=False)

    def get(self, x):
        assert x.__array_namespace__() is self.xp
        return x._array


class CudaOnHost(NumPy):
    def __init__(self):
        from . import cuda_on_host

        self.active, self.put = cuda_on_host.cuda_on_host, cuda_on_host.as_cupy
        self.get = cuda_on_host.as_numpy

    def takes(self, dtype):
        return "float8" not in dtype.name


class Staged(CudaOnHost):
    """Threads in falling order; and in place through scratch, as if no block held a line."""

    def __init__(self):
        super().__init__()
        harness = self.active

        @contextlib.contextmanager
        def active():
            with (
                harness(falling=True),
                mock.patch.object(launch.Queue, "takes_one_pass", lambda *_: False),
            ):
                yield

        self.active = active


class Gpu(NumPy):
    takes = CudaOnHost.takes

    def __init__(self):
        self.cupy, self.mirrors = need_gpu(), {}

    def put(self, x):
        """Views of one host buffer become views of one device buffer, equally aligned."""
        root = x
        while isinstance(root.base, np.ndarray):
            root = root.base
        if id(root) not in self.mirrors:
            lead = np.zeros(root.ctypes.data % 64, np.uint8)
            raw = np.concatenate([lead, root.ravel("K").view(np.uint8)])
            self.mirrors[id(root)] = root, self.cupy.asarray(raw)
        start = x.ctypes.data - root.ctypes.data + root.ctypes.data % 64
        return self.cupy.ndarray(
            x.shape, x.dtype, self.mirrors[id(root)][1].data + start, x.strides
        )

    def get(self, x):
        """The bytes of the whole allocation, viewed as `x` views them: no kernel but ours runs."""
        if not x.size:
            return np.empty(x.shape, x.dtype)
        memory = x.data.mem
        whole = self.cupy.ndarray(memory.size, "u1", self.cupy.cuda.MemoryPointer(memory, 0))
        raw = self.cupy.asnumpy(whole)
        return np.ndarray(x.shape, x.dtype, raw, x.data.ptr - memory.ptr, x.strides)


class Torch(NumPy):
    negative_strides = False

    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def active(self):
        return cpu_with("1")

    def takes(self, dtype):
        return dtype.isnative and hasattr(self.torch, dtype.name)

    def put(self, x):
        dtype = getattr(self.torch, x.dtype.name)
        if not x.size:
            return self.torch.empty(x.shape, dtype=dtype)
        if x.ctypes.data % x.itemsize or any(s < 0 or s % x.itemsize for s in x.strides):
            x = x.copy()  # torch has no such tensors
        return self.torch.from_numpy(x.view(_carrier(x.itemsize))).view(dtype)

    def get(self, x):
        carrier = getattr(self.torch, _carrier(x.element_size()))
        return x.view(carrier).cpu().numpy().view(str(x.dtype).removeprefix("torch."))


class TorchFallback(Torch):
    active = Fallback.active


class TorchGpu(Torch):
    def __init__(self):
        self.gpu = Gpu()
        super().__init__()
        if not self.torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")

    def put(self, x):
        host = super().put(x)
        if not x.size or host.data_ptr() != x.ctypes.data:
            return host.cuda()
        return self.torch.from_dlpack(self.gpu.put(x.view(_carrier(x.itemsize)))).view(host.dtype)


def _carrier(size):
    return "complex128" if size == 16 else f"int{8 * size}"


class Jax(NumPy):
    mutable = False

    def __init__(self):
        self.jax = pytest.importorskip("jax")
        self.put = self.jax.numpy.asarray

    def active(self):
        return self.jax.enable_x64(True)

    def takes(self, dtype):
        return dtype.isnative and hasattr(self.jax.numpy, dtype.name)

    def get(self, x):
        assert isinstance(x, self.jax.Array)
        return np.asarray(x)


class Dask(NumPy):
    """Each array gets other chunks, odd ones among them."""

    mutable = False

    def __init__(self):
        self.da = pytest.importorskip("dask.array")
        self.random = np.random.default_rng(0)

    def takes(self, dtype):
        return not dtype.isalignedstruct  # from_array itself drops the padding

    def put(self, x):
        parts = self.random.integers(1, 4 if x.ndim < 3 else 3, x.ndim)
        chunks = [-(-length // count) or 1 for length, count in zip(x.shape, parts)]
        return self.da.from_array(x, chunks=tuple(chunks), name=False)

    def get(self, x):
        """Put together by hand, which checks that each chunk is what the graph says it is."""
        import dask

        whole = np.empty(x.shape, x.dtype)
        chunks = dask.compute(*x.to_delayed().flat, scheduler="synchronous")
        for place, chunk in zip(self.da.core.slices_from_chunks(x.chunks), chunks, strict=True):
            assert (chunk.shape, chunk.dtype) == (whole[place].shape, x.dtype)
            reference.opaque(whole)[place] = reference.opaque(chunk)
        return whole


def replayed(backend):
    """A back end on which a call is recorded the first time that it comes, and then replayed."""

    class Replayed(backend):
        def __init__(self):
            super().__init__()
            usual = self.active

            @contextlib.contextmanager
            def active():
                with usual(), mock.patch.object(_replays, "FIRST_TRY", 1):
                    yield

            self.active = active

    return Replayed


BACKENDS = {
    "numpy": NumPy,
    "numpy_fallback": Fallback,
    "numpy_blocked": Blocked,
    "compiled": Compiled,
    "compiled_blocked": CompiledBlocked,
    "array_api_strict": Strict,
    "cuda_on_host": CudaOnHost,
    "cuda_staged": Staged,
    "gpu": Gpu,
    "torch": Torch,
    "torch_fallback": TorchFallback,
    "torch_gpu": TorchGpu,
    "numpy_replayed": replayed(NumPy),
    "torch_replayed": replayed(Torch),
    "cuda_replayed": replayed(CudaOnHost),
    "replayed_gpu": replayed(Gpu),
    "jax": Jax,
    "dask": Dask,
}
