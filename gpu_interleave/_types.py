"""The types that the whole package shares."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = NDArray[Any]


class Array(Protocol):
    """An array of NumPy, CuPy, torch, JAX, Dask or any library of the array API standard."""

    @property
    def shape(self) -> tuple[Any, ...]: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def ndim(self) -> int: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...


# What NumPy reads as an array.
Numbers: TypeAlias = Sequence[Any]
# The outputs of each entry in a batch.
Results: TypeAlias = Sequence[Sequence[Any]]

# An argument of type `A | Numbers` gives results of its own type; or, by the default, NumPy's.
if TYPE_CHECKING:
    import typing_extensions

    A = typing_extensions.TypeVar("A", bound=Array, default=HostArray)
else:
    A = TypeVar("A", bound=Array)

# Recorded work. It takes the addresses of each plan's operands in turn, and a stream if on a GPU.
Steps = Callable[[list[int], Any], None]
