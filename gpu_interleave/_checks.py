"""The checks of arrays that all libraries share."""

import functools
from collections.abc import Sequence
from typing import Any

from ._arguments import prefixed, with_article
from ._arrays import Library, foreign, is_torch_compiling, library_of, recognised
from ._plan.ops import Entry, Op
from ._plan.plans import CACHED_PLANS
from ._types import Array, Shape


def checked(given: Sequence[Entry]) -> tuple[Library, list[Entry], list[tuple[object, Array]]]:
    """The one library of all operands, and the entries with its arrays; or a refusal.

    Also gives each object that was read as a CuPy array, with that array.
    """
    compiling = is_torch_compiling()
    find = _traced if compiling else recognised
    library: Any = None
    kind = place = None
    entries, lent = [], []
    for entry, (op, inputs, out) in enumerate(given):
        arrays, count = [*inputs, *out], len(inputs)
        try:
            for index, x in enumerate(arrays):
                try:
                    if type(x) is not kind:
                        if (own := find(x)) is None:
                            arrays[index] = foreign.adopt(x, index >= count)
                            own = library_of(arrays[index])
                            lent += [(x, arrays[index])] * (own.NAME == "CuPy")
                            x = arrays[index]
                        if library is None:
                            kind, library = type(x), own
                        elif own is not library:
                            raise TypeError(
                                f"is {with_article(own.NAME)} array, but the first is "
                                f"{with_article(library.NAME)} array; convert all to one library"
                            )
                    here = library.device(x)
                    if not (index or entry):
                        place = here
                    if out and not library.MUTABLE:
                        raise TypeError(
                            f"is a {library.NAME} array, which cannot be written in place; "
                            "leave out= off and use the result"
                        )
                    if here != place:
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
                    raise prefixed(f"{name} ", error) from None
            shapes = [x.shape for x in arrays]
            # A tracer's lengths may be symbols, which cannot be remembered.
            check = check_shapes if compiling or type(shapes[0]) is not tuple else _cached_check
            check(op, count, bool(out), *shapes)
        except (TypeError, ValueError) as error:
            if len(given) == 1:
                raise
            raise prefixed(f"{op.entry_name} {entry}: ", error) from None
        entries.append(Entry(op, arrays[:count], arrays[count:]))
    return library, entries, lent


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


def _traced(x: object) -> Library | None:
    """`recognised` as torch.compile can follow it, with no cache and no dynamic import."""
    from ._arrays import torch as adapter

    return adapter if isinstance(x, adapter.torch.Tensor) else recognised(x)  # type: ignore[attr-defined]
