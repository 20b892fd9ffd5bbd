"""Imports, threads, fork, installs and the environment."""

import ctypes
import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cuda import probe

from .arrays import several
from .process import LARGE, ROOT, python


def test_a_few_small_calls_load_no_library_and_start_no_thread():
    code = """
    import os
    threads = lambda: len(os.listdir("/proc/self/task"))
    before, x = threads(), np.zeros((64, 1024), "i4")
    gi.interleave(x, x), gi.to_planar(x, out=x)
    print({"cupy", "torch", "jax", "dask", "llvmlite"} & set(sys.modules), threads() - before)
    """
    assert python(code) == "set() 0\n"


def test_the_environment_caps_threads_and_forces_numpy():
    code = "    before = threads(); large(); print('llvmlite' in sys.modules, threads() - before)"
    assert (
        python(LARGE + code, GPU_INTERLEAVE_THREADS="1", GPU_INTERLEAVE_NO_JIT="1") == "False 0\n"
    )


def test_the_extra_is_llvmlite_alone_and_is_not_missed():
    pytest.importorskip("llvmlite")
    code = "    large(); print(*(bool(sys.modules.get(x)) for x in ('llvmlite', 'numba')))"
    assert python(LARGE + code) == "True False\n"
    absent = "    sys.modules['llvmlite'] = None\n"
    assert python(LARGE + absent + code, PYTHONWARNINGS="error") == "False False\n"


def test_a_bad_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("GPU_INTERLEAVE_THREADS", "many")
    with pytest.raises(ValueError, match="GPU_INTERLEAVE_THREADS='many'"):
        gi.to_planar(np.zeros(1 << 22))


@pytest.mark.backends(
    "numpy", "numpy_blocked", "compiled", "compiled_blocked", "cuda_on_host", "torch"
)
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
    monkeypatch.setattr(probe, "driver", lambda: None)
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


def test_with_no_driver_the_cure_is_not_an_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(probe, "driver", lambda: ctypes.CDLL("no-such-library"))
    with pytest.raises(RuntimeError, match="no NVIDIA driver") as caught:
        gi.get_namespace("cuda")
    assert "extra" not in str(caught.value)


def test_a_gpu_that_takes_only_trivial_kernels_does_not_work(launches, monkeypatch):
    import cupy

    real = cupy.RawKernel

    def pascal(code, *arguments, **options):
        if "__grid_constant__" in code:
            raise RuntimeError("__grid_constant__ is only allowed for compute_70 or later")
        return real(code, *arguments, **options)

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cupy, "RawKernel", pascal)
    with pytest.raises(RuntimeError, match=r"compute_70.*capability 7\.5"):
        gi.get_namespace("cuda")
    monkeypatch.setattr(cupy, "RawKernel", real)
    assert gi.get_namespace("cuda") is cupy


def test_an_environment_for_cuda_12_gets_no_cuda_13():
    command = ["make", "--dry-run", "--always-make", "test", "CUDA=cuda12"]
    steps = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)
    (extras,) = re.findall(r"^\.venv-cuda12/.* pip install .*\.\[(.*)\]", steps, re.M)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = " ".join(" ".join(project["optional-dependencies"][e]) for e in extras.split(","))
    assert "cupy-cuda12x" in wanted and not re.search("torch|cuda13|gpu-interleave", wanted)
