"""Adapters: one module for each array library, each with the members of `Library`."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

import array_api_compat
from numpy import generic, ndarray

from .._arguments import type_of
from .._forks import HELD_OFF
from .._plan.ops import Entry
from .._types import Groups

P = ParamSpec("P")
T = TypeVar("T")


class Library(Protocol):
    NAME: str
    MUTABLE: bool

    def device(self, x: Any, /) -> object:
        """Where `x` lives. Raises TypeError or ValueError, to follow its name, if it is refused."""

    def run(self, entries: Sequence[Entry], /) -> Groups:
        """Carry out entries that have been checked. All have `out`, or none has."""


# For some types of array, a quicker way through one entry. It gives None to decline.
REPEATS: dict[type, Callable[[Entry], Sequence[Any] | None]] = {}
_known: dict[type, Library | None] = {}


def recognised(x: object) -> Library | None:
    """The adapter for `x`, if it has one. Libraries are looked for among those already imported."""
    if type(x) not in _known:
        name = _recognise(x)
        with HELD_OFF:
            _known[type(x)] = importlib.import_module(f".{name}", __name__) if name else None
    return _known[type(x)]


def library_of(x: object) -> Library:
    if (library := recognised(x)) is None:
        raise TypeError(f"is {type_of(x)}; pass an array")
    return library


def is_torch_compiling() -> bool:
    if not _has_torch():
        return False
    import torch

    return torch.compiler.is_compiling()  # type: ignore[no-any-return]


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """For work on NumPy arrays, which torch.compile would follow as if they were tensors."""

    def as_it_is(*args: P.args, **kwargs: P.kwargs) -> T:
        if not is_torch_compiling():
            return function(*args, **kwargs)
        import torch

        return torch.compiler.disable(function)(*args, **kwargs)  # type: ignore[no-any-return]

    return as_it_is


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# As `torch.compiler.assume_constant_result` does. A trace into `sys.modules` can fail, since
# tracing itself imports modules.
vars(_has_torch)["_dynamo_marked_constant"] = True


def _recognise(x: object) -> str | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(x).__mro__}
    names = {kind.__name__ for kind in type(x).__mro__}
    if names & {"MaskedArray", "MaskedTensor"}:
        raise TypeError(f"is {type_of(x)}; pass its data and its mask as separate arrays")
    if packages & {"scipy", "cupyx", "sparse"}:
        raise TypeError(f"is a sparse {type(x).__name__}; convert it to a dense array")
    if isinstance(x, ndarray):
        return "numpy"
    if array_api_compat.is_cupy_array(x):
        return "cupy"
    if array_api_compat.is_torch_array(x):
        return "torch"
    if array_api_compat.is_jax_array(x):
        return "jax"
    if array_api_compat.is_dask_array(x):
        return "dask"
    return "standard" if hasattr(x, "__array_namespace__") and not isinstance(x, generic) else None
