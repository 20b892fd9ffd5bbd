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


# Plain Python data, such as a nested list, that NumPy can convert to an array.
Numbers: TypeAlias = Sequence[Any]
# The outputs of each entry in a batch.
Results: TypeAlias = Sequence[Sequence[Any]]

# For an argument of type `A | Numbers`, the result has the argument's own array type. If the
# argument is plain data, the default makes the result a NumPy array.
if TYPE_CHECKING:
    import typing_extensions

    A = typing_extensions.TypeVar("A", bound=Array, default=HostArray)
else:
    A = TypeVar("A", bound=Array)

# A function that moves the data of a recorded call. Its arguments are the addresses of all
# operands, one schedule's after another, and the stream if it runs on a GPU.
Runner = Callable[[list[int], Any], None]
