"""Reading the arguments that are not arrays, and wording what is wrong with any."""

import operator
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import SupportsIndex, TypeVar

from numpy import ndarray

T = TypeVar("T")

MAX_WAYS = 4096


def type_of(value: object) -> str:
    """As a message says it: "a list", "an int", "an array.array"."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return with_article(kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}")


def with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeioAEIO' else 'a'} {noun}"


def read_integer(
    name: str, value: SupportsIndex, low: int | None = None, high: int | None = None
) -> int:
    """Return `value` as an int between `low` and `high`, or refuse it."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)  # which also makes it a constant under torch.compile
    except TypeError:
        raise TypeError(f"{name}={value!r} is {type_of(value)}; pass an integer") from None
    if low is not None and (number < low or (high is not None and number > high)):
        allowed = f"{low} or more" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name}={number} is out of range; pass an integer {allowed}")
    return number


def is_sequence(value: object) -> bool:
    return value.ndim > 0 if isinstance(value, ndarray) else isinstance(value, (tuple, list, range))


def length_of(values: Sized) -> int:
    """As `len`, which overflows on a long enough range."""
    if isinstance(values, range) and values:
        return (values[-1] - values[0]) // values.step + 1
    return len(values)


def read_integers(name: str, values: Sequence[int], low: int) -> tuple[int, ...]:
    """Return from 1 to MAX_WAYS integers of `low` or more, or refuse them."""
    if not is_sequence(values):
        raise TypeError(f"{name}={values!r} is {type_of(values)}; pass integers in a sequence")
    read_integer(f"len({name})", length_of(values), 1, MAX_WAYS)
    return tuple([read_integer(f"{name}[{k}]", value, low) for k, value in enumerate(values)])


def read_valid(valid: Sequence[int]) -> tuple[int, int]:
    """Return `valid` as (rows, columns), or refuse it."""
    if not hasattr(valid, "__len__"):
        raise TypeError(f"valid={valid!r} is not a pair; pass (rows, columns)")
    if length_of(valid) != 2:
        raise ValueError(f"valid={valid!r} has {length_of(valid)} entries; pass (rows, columns)")
    return read_integer("valid[0]", valid[0], 0), read_integer("valid[1]", valid[1], 0)


def read_arrays(name: str, arrays: Iterable[T]) -> list[T]:
    if isinstance(arrays, Mapping):
        raise TypeError(f"{name} is {type_of(arrays)}, which gives its keys; pass its .values()")
    if not isinstance(arrays, Iterable):
        raise TypeError(f"{name} is {type_of(arrays)}; pass a sequence of arrays")
    return list(arrays)


def read_out(out: object) -> Sequence[object]:
    """The arrays of `out`; none, for new outputs."""
    if out is None:
        return ()
    if not isinstance(out, (list, tuple)):
        return [out]
    if not out:
        raise ValueError("out holds 0 array(s); pass one array for each result")
    return out


def add_prefix(prefix: str, error: Exception) -> Exception:
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{prefix}{error}")


def warn(message: str, category: type[Warning]) -> None:
    """At the first caller outside this package."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("gpu_interleave."):
        level += 1
    warnings.warn(message, category, stacklevel=level)


def numpy_dtype_name(name: str) -> str:
    """NumPy's name for one that may be the Atlas vendor's."""
    name = name.removesuffix("_t")
    return {"half": "float16", "float": "float32"}.get(name, name)
