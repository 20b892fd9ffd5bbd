"""The checks of arrays that all libraries share."""

import functools
from typing import Any

import numpy as np

from ._arguments import with_article
from ._arrays import Library, is_torch_compiling, library_of
from ._plan.ops import Op
from ._plan.plans import CACHED_PLANS
from ._types import Groups, Shape

_READ_BY_NUMPY = (list, tuple, range, int, float, complex, np.generic)


def checked(op: Op, inputs: Groups, outs: Groups | None) -> tuple[Library, Groups]:
    """The one library of all operands, and the inputs as arrays; or a refusal."""
    compiling = is_torch_compiling()
    find = _traced_library_of if compiling else library_of
    library: Any = None
    kind = place = None
    converted = []
    for entry, given in enumerate(inputs):
        arrays = [*given]
        count, shapes = len(arrays), []
        try:
            for index, x in enumerate(arrays if outs is None else (*arrays, *outs[entry])):
                try:
                    if type(x) is not kind:
                        if index < count and isinstance(x, _READ_BY_NUMPY):
                            x = arrays[index] = np.asarray(x)
                        if library is None:
                            kind, library = type(x), find(x)
                        elif find(x) is not library:
                            raise TypeError(
                                f"is {with_article(find(x).NAME)} array, but the first is "
                                f"{with_article(library.NAME)} array; convert all to one library"
                            )
                    here = library.device(x)
                    if not (index or entry):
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
                            f"has dtype {x.dtype}, but {op.input_name.format(0)} has "
                            f"{arrays[0].dtype}; nothing is promoted, so cast one of them"
                        )
                except (TypeError, ValueError) as error:
                    name = op.input_name.format(index)
                    if index >= count:
                        name = op.output_name.format(index - count)
                    raise _prefixed(f"{name} ", error) from None
                shapes.append(x.shape)
            # A tracer's lengths may be symbols, which cannot be remembered.
            check = check_shapes if compiling or type(shapes[0]) is not tuple else _cached_check
            check(op, count, outs is not None, *shapes)
        except (TypeError, ValueError) as error:
            if len(inputs) == 1:
                raise
            raise _prefixed(f"pair {entry}: ", error) from None
        converted.append(arrays)
    return library, converted


def check_shapes(op: Op, inputs: int, into: bool, *shapes: Shape) -> None:
    wanted = op.result_shapes([*map(tuple, shapes[:inputs])])
    if into and len(shapes) - inputs != len(wanted):
        raise ValueError(
            f"out holds {len(shapes) - inputs} array(s), but {op.name} gives {len(wanted)}; "
            "pass one array for each result"
        )
    region = op.filled(inputs)
    for index, (has, needs) in enumerate(zip(map(tuple, shapes[inputs:]), wanted)):
        name = op.output_name.format(index)
        if region is None:
            if has != needs:
                raise ValueError(f"{name} has shape {has}; pass shape {needs}")
        elif len(has) < 2 or has[:-2] != needs[:-2] or has[-2] < region[0] or has[-1] < region[1]:
            raise ValueError(
                f"{name} has shape {has}, which does not hold valid={op.valid}; "
                f"pass shape {(*needs[:-2], *region)}, or one with more rows or columns"
            )


_cached_check = functools.lru_cache(CACHED_PLANS)(check_shapes)


def _prefixed(prefix: str, error: Exception) -> Exception:
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{prefix}{error}")


def _traced_library_of(x: object) -> Library:
    """`library_of` as torch.compile can follow it, with no cache and no dynamic import."""
    from ._arrays import torch as adapter

    return adapter if isinstance(x, adapter.torch.Tensor) else library_of(x)  # type: ignore[attr-defined]
