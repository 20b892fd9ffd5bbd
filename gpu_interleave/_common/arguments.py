"""Validation of the arguments that are not arrays, and helpers for error messages."""

import operator
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, SupportsIndex, TypeVar

from .dynamo import is_proxy, is_symbol_for

T = TypeVar("T")

MAX_WAYS = 4096


def type_of(value: object) -> str:
    """The value's type as a message says it: "a list", "an int", "an array.array"."""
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
        if type(value) is not int and _is_boolean(value):
            raise TypeError
        number = operator.index(value)  # Under torch.compile this also makes it a constant.
    except TypeError:
        raise TypeError(f"{name}={value!r} is {type_of(value)}; pass an integer") from None
    if low is not None and (number < low or (high is not None and number > high)):
        allowed = f"{low} or more" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name}={number} is out of range; pass an integer {allowed}")
    return number


def _is_boolean(value: object) -> bool:
    return isinstance(value, bool) or "bool" in str(getattr(value, "dtype", ""))


def read_length(name: str, value: Any, low: int, array: object) -> int:
    """Read an integer of at least `low`. If `array` is being traced, a symbolic length is kept."""
    # Dynamo presents a symbolic length as an int. Other tracers have types of their own.
    if type(value) is int and value >= low:
        return value
    if is_symbol_for(value, array) and (is_proxy(value) or value >= low):
        return value  # type: ignore[no-any-return]
    return read_integer(name, value, low)


def is_sequence(value: Any) -> bool:
    if isinstance(value, (tuple, list, range)):
        return True
    if type(value) is int:  # It may be a symbol from Dynamo, on which `hasattr` fails.
        return False
    return hasattr(value, "tolist") and not is_proxy(value) and value.ndim > 0


def length_of(values: Sized) -> int:
    """Like `len`, but it also works for a range so long that `len` overflows."""
    if isinstance(values, range) and values:
        return (values[-1] - values[0]) // values.step + 1
    return len(values)


def read_sequence(name: str, values: Any) -> Sequence[Any]:
    """Return the values of a sequence or an array, which must hold 1 to MAX_WAYS of them."""
    if not is_sequence(values):
        raise TypeError(f"{name}={values!r} is {type_of(values)}; pass integers in a sequence")
    read_integer(f"len({name})", length_of(values), 1, MAX_WAYS)
    return values.tolist() if hasattr(values, "tolist") else values  # type: ignore[no-any-return]


def read_valid(valid: Sequence[int], array: object) -> tuple[int, int]:
    """Return `valid` as (rows, columns), or refuse it."""
    if not hasattr(valid, "__len__"):
        raise TypeError(f"valid={valid!r} is not a pair; pass (rows, columns)")
    if length_of(valid) != 2:
        raise ValueError(f"valid={valid!r} has {length_of(valid)} entries; pass (rows, columns)")
    return read_length("valid[0]", valid[0], 0, array), read_length("valid[1]", valid[1], 0, array)


def read_arrays(name: str, arrays: Iterable[T]) -> list[T]:
    if isinstance(arrays, Mapping):
        raise TypeError(f"{name} is {type_of(arrays)}, which gives its keys; pass its .values()")
    if not isinstance(arrays, Iterable):
        raise TypeError(f"{name} is {type_of(arrays)}; pass a sequence of arrays")
    return list(arrays)


def read_out(out: object) -> Sequence[object]:
    """Return `out` as a sequence of arrays. It is empty if the call makes new outputs."""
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
    """Warn at the line of the first caller outside this package."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("gpu_interleave."):
        level += 1
    warnings.warn(message, category, stacklevel=level)


def numpy_dtype_name(name: str) -> str:
    """Translate the Atlas vendor's name for a dtype, such as "half" or "int8_t", to NumPy's."""
    name = name.removesuffix("_t")
    return {"half": "float16", "float": "float32"}.get(name, name)
