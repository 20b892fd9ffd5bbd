"""Imports, threads, fork, installs and the environment."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu_interleave as gi

from .arrays import several
from .process import ROOT, python

LARGE = """
    import threading
    def large():
        x = np.arange(1 << 22, dtype="i4")
        assert all(np.array_equal(plane, x[k::2]) for k, plane in enumerate(gi.deinterleave(x)))
"""


def test_small_calls_load_no_library_and_start_no_thread():
    assert python("""
        import threading
        x = np.zeros((64, 1024), "i4")
        gi.interleave(x, x), gi.to_planar(x, out=x)
        print({"cupy", "torch", "jax", "dask", "numba"} & set(sys.modules))
        print(threading.active_count())
    """).split() == ["set()", "1"]


def test_the_environment_caps_threads_and_forces_numpy():
    code = LARGE + "    large(); print('numba' in sys.modules, threading.active_count())"
    assert python(code, GPU_INTERLEAVE_THREADS="1", GPU_INTERLEAVE_NO_NUMBA="1") == "False 1\n"


def test_a_bad_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("GPU_INTERLEAVE_THREADS", "many")
    with pytest.raises(ValueError, match="GPU_INTERLEAVE_THREADS='many'"):
        gi.to_planar(np.zeros(1 << 22))


@pytest.mark.parametrize("no_numba", ["0", "1"])
def test_after_fork(no_numba):
    code = """
    import multiprocessing
    large()
    child = multiprocessing.get_context("fork").Process(target=large)
    child.start(), child.join(100)
    print(child.exitcode)
    """
    assert python(LARGE + code, GPU_INTERLEAVE_NO_NUMBA=no_numba) == "0\n"


def test_an_install_where_nothing_can_be_cached(tmp_path):
    pytest.importorskip("numba")
    for name in ("gpu_interleave", "kernels_cuda"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of each directory stops even root, which permissions would not.
    blocked = tmp_path / "gpu_interleave" / "_cpu" / "__pycache__"
    blocked.touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    printed = python(
        LARGE + "    large(); print('numba' in sys.modules, gi.__file__)", tmp_path, **nowhere
    )
    assert printed.startswith(f"True {tmp_path}")


@pytest.mark.backends("numpy", "numpy_blocked", "numba", "cuda_on_host", "torch")
def test_calls_from_several_threads(backend):
    def work(k):
        return backend.check("interleave", several(2, (64, 64 + 16 * (k % 5)), "i2"))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(60)))) == 60


def test_get_namespace(monkeypatch):
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    assert gi.get_namespace() is gi.get_namespace("cpu") is np
    with pytest.raises(ValueError, match="device='gpu'"):
        gi.get_namespace("gpu")
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cuda")
    with pytest.raises(RuntimeError, match=r"DEVICE='cuda', but CuPy cannot .*\[cuda12\]"):
        gi.get_namespace()
    monkeypatch.delenv("GPU_INTERLEAVE_DEVICE")
    assert gi.get_namespace() is np


def test_asking_for_a_gpu_that_is_not_there():
    code = """
    try:
        gi.get_namespace("cuda")
    except RuntimeError as error:
        print(error)
    """
    assert "NVIDIA driver" in python(code, CUDA_VISIBLE_DEVICES="")
