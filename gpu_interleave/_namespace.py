"""Choosing between the GPU and the CPU for a program's own arrays."""

import os
from types import ModuleType

import numpy as np

_DEVICES = ("auto", "cuda", "cpu")


def get_namespace(device: str = "auto") -> ModuleType:
    """Return the `cupy` module where a GPU works, else `numpy`.

    Parameters
    ----------
    device : {"auto", "cuda", "cpu"}
        The environment variable ``GPU_INTERLEAVE_DEVICE`` overrides "auto". "cuda" raises
        RuntimeError if no GPU works.

    Examples
    --------
    >>> get_namespace("cpu").__name__
    'numpy'
    """
    return choose(device)[0]


def choose(device: str) -> tuple[ModuleType, str]:
    """The namespace, and why it is that one."""
    name = "device"
    if device == "auto" and (override := os.environ.get("GPU_INTERLEAVE_DEVICE")):
        name, device = "GPU_INTERLEAVE_DEVICE", override
    if device not in _DEVICES:
        raise ValueError(f"{name}={device!r} is not known; use 'auto', 'cuda' or 'cpu'")
    if device == "cpu":
        return np, f"{name} is 'cpu'"
    try:
        return _working_cupy(), "a GPU works"
    except RuntimeError as error:
        if device == "cuda":
            raise RuntimeError(f"{name}='cuda', but {error}") from error
        return np, str(error)


def _working_cupy() -> ModuleType:
    extra = "install gpu_interleave with the [cuda12] or [cuda13] extra that matches your driver"
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(f"CuPy cannot be imported ({_brief(error)}); {extra}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        raise RuntimeError(
            f"CUDA finds no usable GPU ({_brief(error)}); install or update the NVIDIA driver, "
            "and check nvidia-smi and CUDA_VISIBLE_DEVICES"
        ) from error
    try:
        cupy.RawKernel('extern "C" __global__ void probe() {}', "probe").compile()
    except Exception as error:
        raise RuntimeError(f"CuPy cannot compile a kernel ({_brief(error)}); {extra}") from error
    return cupy  # type: ignore[no-any-return]


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
