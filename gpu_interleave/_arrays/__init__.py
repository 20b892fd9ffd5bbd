"""Adapters: one module for each array library, each with the members of `Library`."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import array_api_compat
import numpy as np

from .._arguments import type_of
from .._plan.ops import Op
from .._types import Groups


class Library(Protocol):
    NAME: str
    MUTABLE: bool

    def device(self, x: Any, /) -> object:
        """Where `x` lives. Raises TypeError or ValueError, to follow its name, if it is refused."""

    def run(self, op: Op, inputs: Groups, outs: Groups | None, /) -> Groups:
        """Carry out entries whose shapes, dtypes and devices have been checked."""


# For some types of array, a quicker way through one entry. It gives None to decline.
REPEATS: dict[type, Callable[[Op, Sequence[object], Sequence[object] | None], Any]] = {}
_known: dict[type, Library] = {}


def library_of(x: object) -> Library:
    """The adapter for `x`. Libraries are recognised among those that the caller has imported."""
    library = _known.get(type(x))
    if library is None:
        library = _known[type(x)] = importlib.import_module(f".{_recognise(x)}", __name__)
    return library


def is_torch_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def _recognise(x: object) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(x).__mro__}
    names = {kind.__name__ for kind in type(x).__mro__}
    if names & {"MaskedArray", "MaskedTensor"}:
        raise TypeError(f"is {type_of(x)}; pass its data and its mask as separate arrays")
    if packages & {"scipy", "cupyx", "sparse"}:
        raise TypeError(f"is a sparse {type(x).__name__}; convert it to a dense array")
    if isinstance(x, np.ndarray):
        return "numpy"
    if array_api_compat.is_cupy_array(x):
        return "cupy"
    if array_api_compat.is_torch_array(x):
        return "torch"
    if array_api_compat.is_jax_array(x):
        return "jax"
    if array_api_compat.is_dask_array(x):
        return "dask"
    if hasattr(x, "__array_namespace__"):
        return "standard"
    raise TypeError(f"is {type_of(x)}; pass an array, or a list of numbers")
