"""Which adapter an array belongs to. An adapter is imported when its first array comes."""

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from numpy import generic, ndarray

from .._forks import FORK_LOCK
from .._plan.ops import Entry
from .._run.recording import Replayer
from .._types import Results


class Library(Protocol):
    """The members of an adapter's module."""

    NAME: str

    def run(self, entries: Sequence[Entry], /) -> Results:
        """Check every entry, and then carry them out. All operands are arrays of this library."""

    def check(self, entries: Sequence[Entry], /) -> Replayer | None:
        """Check entries without running them. If they can be replayed, return what does that."""


# Given a call's inputs and `out`, a key of all that the checks read of them. An adapter whose calls
# can be replayed has one, named `signature`.
Signer = Callable[[Sequence[Any], Sequence[Any]], tuple[Hashable, ...]]


# (a module, the class of its arrays, their adapter). Only modules already imported are looked in.
_ADAPTERS = (
    ("cupy", "ndarray", "cupy"),
    ("torch", "Tensor", "torch.adapter"),
    ("torch.fx", "Proxy", "torch.adapter"),
    ("jax", "Array", "jax"),
    ("jax.core", "Tracer", "jax"),
    ("dask.array", "Array", "dask"),
)


def find_library(x: object) -> Library | None:
    """The adapter for `x`. With none, `protocols` reads or refuses it."""
    kind: type = type(x)
    return _import_adapter(kind)


@functools.lru_cache(256)
def signer_for(kind: type) -> Signer | None:
    return getattr(_import_adapter(kind), "signature", None)


@functools.lru_cache(256)
def _import_adapter(kind: type) -> Library | None:
    name = _adapter_name(kind)
    with FORK_LOCK:
        return importlib.import_module(f".{name}", __package__) if name else None


def _adapter_name(kind: type) -> str | None:
    if is_masked(kind) or is_sparse(kind):
        return None
    if issubclass(kind, ndarray):
        return "numpy"
    for module, name, adapter in _ADAPTERS:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return adapter
    if hasattr(kind, "__array_namespace__") and not issubclass(kind, generic):
        return "standard"
    return None


def is_masked(kind: type) -> bool:
    return any(base.__name__ in ("MaskedArray", "MaskedTensor") for base in kind.__mro__)


def is_sparse(kind: type) -> bool:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return bool(packages & {"scipy", "cupyx", "sparse"})
