"""Choosing between the GPU and the CPU for a program's own arrays."""

import os
from types import ModuleType

import numpy as np

from ._cuda.probe import find_gpu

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
    """Return the namespace for `device`, and the reason for that choice in words."""
    name = "device"
    if device == "auto" and (override := os.environ.get("GPU_INTERLEAVE_DEVICE")):
        name, device = "GPU_INTERLEAVE_DEVICE", override
    if device not in _DEVICES:
        raise ValueError(f"{name}={device!r} is not known; use 'auto', 'cuda' or 'cpu'")
    if device == "cpu":
        return np, f"{name} is 'cpu'"
    try:
        return find_gpu(), "a GPU works"
    except RuntimeError as error:
        if device == "cuda":
            raise RuntimeError(f"{name}='cuda', but {error}") from error
        return np, str(error)
