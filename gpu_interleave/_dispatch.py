"""From a public call to its library's adapter: the checks that all libraries share, and NVTX."""

import contextlib
import functools
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from . import _nvtx
from ._arrays import Groups, Library, is_torch_compiling, library_of
from ._cpu import small
from ._plan.ops import Op, check_out_shapes, result_shapes
from ._plan.plans import CACHED_PLANS

_READ_BY_NUMPY = (list, tuple, range, int, float, complex, np.generic)


def call(op: Op, arrays: Sequence[Any], out: Any = None, name: str | None = None) -> Sequence[Any]:
    """The results of one call. `name` is that of its NVTX range, if not the operation's."""
    if out is None and not _nvtx.LISTENING and (results := small.run(op, arrays)):
        return results
    outs = None if out is None else [out if isinstance(out, (list, tuple)) else [out]]
    return _run(op, [arrays], outs, name or op.name)[0]


def call_batch(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    """The results of each call in a non-empty batch."""
    if outs is None and not _nvtx.LISTENING:
        results: list[Any] = []
        for arrays in inputs:
            if not (made := small.run(op, arrays)):
                break
            results.append(made)
        else:
            return results
    return _run(op, inputs, outs, f"{op.name}_batch")


def _run(op: Op, inputs: Groups, outs: Groups | None, name: str) -> Groups:
    if not _nvtx.LISTENING or is_torch_compiling():
        library, inputs = checked(op, inputs, outs)
        return library.run(op, inputs, outs)
    try:
        library, inputs = checked(op, inputs, outs)
    except (TypeError, ValueError):
        with _nvtx.named_range(name, 0):
            raise
    with _nvtx.named_range(name, sum(_traffic(op, arrays, outs is None) for arrays in inputs)):
        return library.run(op, inputs, outs)


def checked(op: Op, inputs: Groups, outs: Groups | None) -> tuple[Library, Groups]:
    """The one library of all operands, and the inputs as arrays; or a refusal."""
    compiling = is_torch_compiling()
    find = _traced_library_of if compiling else library_of
    library: Any = None
    kind = place = None
    converted = []
    for pair, given in enumerate(inputs):
        arrays = [*given]
        count, shapes = len(arrays), []
        try:
            for index, x in enumerate(arrays if outs is None else (*arrays, *outs[pair])):
                try:
                    if type(x) is not kind:
                        if index < count and isinstance(x, _READ_BY_NUMPY):
                            x = arrays[index] = np.asarray(x)
                        if library is None:
                            kind, library = type(x), find(x)
                        elif find(x) is not library:
                            raise TypeError(
                                f"is a {find(x).NAME} array, but the first is a {library.NAME} "
                                "array; convert all to one library"
                            )
                    here = library.device(x)
                    if not (index or pair):
                        place = here
                        if outs is not None and not library.MUTABLE:
                            raise TypeError(
                                f"is a {library.NAME} array, which cannot be written in place; "
                                "leave out= off and use the result"
                            )
                    elif here != place:
                        raise ValueError(
                            f"is on device {here}, but the first array is on device "
                            f"{place}; move all to one device"
                        )
                    if index and x.dtype != arrays[0].dtype:
                        raise TypeError(
                            f"has dtype {x.dtype}, but {op.input_name(0)} has {arrays[0].dtype}; "
                            "nothing is promoted, so cast one of them"
                        )
                except (TypeError, ValueError) as error:
                    name = op.input_name(index) if index < count else op.output_name(index - count)
                    raise _prefixed(f"{name} ", error) from None
                shapes.append(x.shape)
            # A tracer's lengths may be symbols, which cannot be remembered.
            check = _check_shapes if compiling or type(shapes[0]) is not tuple else _cached_check
            check(op, count, outs is not None, *shapes)
        except (TypeError, ValueError) as error:
            if len(inputs) == 1:
                raise
            raise _prefixed(f"pair {pair}: ", error) from None
        converted.append(arrays)
    return library, converted


def _check_shapes(op: Op, inputs: int, into: bool, *shapes: Any) -> None:
    wanted = result_shapes(op, [*map(tuple, shapes[:inputs])])
    if into:
        check_out_shapes(op, inputs, [*map(tuple, shapes[inputs:])], wanted)


_cached_check = functools.lru_cache(CACHED_PLANS)(_check_shapes)


def _prefixed(prefix: str, error: Exception) -> Exception:
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{prefix}{error}")


def _traced_library_of(x: Any) -> Any:
    """`library_of` as torch.compile can follow it, with no cache and no dynamic import."""
    from ._arrays import torch as adapter

    return adapter if isinstance(x, adapter.torch.Tensor) else library_of(x)  # type: ignore[attr-defined]


def _traffic(op: Op, arrays: Sequence[Any], fresh: bool) -> int:
    """The bytes that a call reads plus those it writes, zeros included and scratch left out."""
    shapes = [tuple(x.shape) for x in arrays]
    read = sum(prod((*shape[:-2], *op.valid) if op.valid else shape) for shape in shapes)
    written = sum(map(prod, result_shapes(op, shapes))) if fresh else read
    total = (read + written) * _itemsize(arrays[0])
    return total if isinstance(total, int) else 0  # a tracer's shape may be symbolic


def _itemsize(x: Any) -> int:
    if hasattr(x.dtype, "itemsize"):
        return x.dtype.itemsize  # type: ignore[no-any-return]
    # The array API standard tells the size of numbers only.
    xp = x.__array_namespace__()
    for info in (xp.iinfo, xp.finfo):
        with contextlib.suppress(TypeError, ValueError):
            return int(info(x.dtype).bits) // (4 if xp.isdtype(x.dtype, "complex floating") else 8)
    return 1
