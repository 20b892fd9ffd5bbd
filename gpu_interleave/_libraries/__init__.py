"""The adapters, one module for each array library, and how an array's adapter is found.

An adapter is imported only when the first array of its library is seen.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from numpy import generic, ndarray

from .._common.signals import FORK_LOCK
from .._common.types import Results
from .._moves.ops import Entry
from .._run.recording import Replayer


class Library(Protocol):
    """What every adapter's module defines."""

    NAME: str

    def run(self, entries: Sequence[Entry], /) -> Results:
        """Check every entry, and then carry them out. All operands are arrays of this library."""

    def check(self, entries: Sequence[Entry], /) -> Replayer | None:
        """Check entries without running them. Return a `Replayer` if they can be recorded."""


# An adapter whose calls can be replayed also defines `signature(inputs, out)`. It returns a key
# that holds everything about those arrays that any check reads.
Signer = Callable[[Sequence[Any], Sequence[Any]], tuple[Hashable, ...]]


# Each row has a library's module, the class of its arrays, and our adapter. We look only in modules
# that are already imported, since no array can come from any other.
_ADAPTERS = (
    ("cupy", "ndarray", "cupy"),
    ("torch", "Tensor", "torch.adapter"),
    ("torch.fx", "Proxy", "torch.adapter"),
    ("jax", "Array", "jax"),
    ("jax.core", "Tracer", "jax"),
    ("dask.array", "Array", "dask"),
)


def find_library(x: object) -> Library | None:
    """The adapter for `x`, or None. `protocols.py` converts or refuses an object that has none."""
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
