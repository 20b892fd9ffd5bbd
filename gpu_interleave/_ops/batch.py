"""Any of the other functions on many entries at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._arguments import integer, listed, prefixed
from .._dispatch import Request, call_batch
from .._types import A, Numbers
from .pair import deinterleave, interleave
from .regroup import to_interleaved, to_planar
from .ways import unweave, weave

_FUNCTIONS = interleave, deinterleave, weave, unweave, to_interleaved, to_planar


def batch(
    function: Callable[..., Any],
    /,
    *columns: Iterable[Any],
    out: Iterable[Any] | None = None,
    **options: Any,
) -> list[Any]:
    """Like `map`, in a few kernel launches: `function` on one argument from each column.

    All entries are checked before any is written, and all inputs are read as they were.

    Parameters
    ----------
    function : one of the six functions that move data
    columns : sequence of array
        In one library on one device. Shapes and dtypes may differ from entry to entry.
    out : sequence, optional
        The `out` of each entry. No two may share a byte.
    options
        Passed to every entry.

    Returns
    -------
    list
        What `function` returns for each entry.

    Examples
    --------
    >>> batch(to_planar, [[0, 1, 2, 3, 4, 5], [0, 1, 2, 3]])
    [array([0, 2, 4, 1, 3, 5]), array([0, 2, 1, 3])]
    """
    if function not in _FUNCTIONS:
        names = ", ".join([known.__name__ for known in _FUNCTIONS])
        raise TypeError(f"function={function!r} cannot be batched; pass one of {names}")
    if not columns:
        raise TypeError("there is no column; pass a sequence for each of the function's arrays")
    given = {f"column {index}": column for index, column in enumerate(columns)}
    return _mapped(
        function, _columns(given if out is None else {**given, "out": out}), len(columns), options
    )


def interleave_batch(
    src0s: Iterable[A | Numbers],
    src1s: Iterable[A | Numbers],
    /,
    *,
    axis: int = -1,
    out: Sequence[Iterable[A]] | None = None,
) -> tuple[list[A], list[A]]:
    """`interleave` many pairs, in a few kernel launches.

    Parameters
    ----------
    src0s, src1s : sequence of array
        In one library on one device. Shapes and dtypes may differ from pair to pair.
    axis : int
    out : (dst0s, dst1s), optional
        May overlap the inputs of any pair.

    Returns
    -------
    dst0s, dst1s : list of array

    Examples
    --------
    >>> interleave_batch([[1, 2], [1, 2, 3, 4]], [[3, 4], [5, 6, 7, 8]])
    ([array([1, 3]), array([1, 5, 2, 6])], [array([2, 4]), array([3, 7, 4, 8])])
    """
    return _pairs(interleave, axis, src0s, src1s, out)


def deinterleave_batch(
    src0s: Iterable[A | Numbers],
    src1s: Iterable[A | Numbers],
    /,
    *,
    axis: int = -1,
    out: Sequence[Iterable[A]] | None = None,
) -> tuple[list[A], list[A]]:
    """`deinterleave` many pairs: the inverse of `interleave_batch`, with the same parameters.

    Examples
    --------
    >>> deinterleave_batch([[1, 5, 2, 6]], [[3, 7, 4, 8]])
    ([array([1, 2, 3, 4])], [array([5, 6, 7, 8])])
    """
    return _pairs(deinterleave, axis, src0s, src1s, out)


def _pairs(
    function: Callable[..., Any],
    axis: int,
    src0s: Iterable[object],
    src1s: Iterable[object],
    out: Sequence[Iterable[A]] | None,
) -> tuple[list[A], list[A]]:
    given = {"src0s": src0s, "src1s": src1s}
    if out is not None:
        if len(out := listed("out", out)) != 2:
            raise ValueError(f"out holds {len(out)} sequence(s); pass (dst0s, dst1s)")
        given["out[0]"], given["out[1]"] = out
    columns = _columns(given)
    # To `deinterleave`, None would mean that there is one source.
    if any(x is None for x in columns[1]):
        raise TypeError("src1s holds None; pass an array for each pair")
    outs = [] if out is None else [[*zip(*columns[2:])]]
    results = _mapped(function, columns[:2] + outs, 2, {"axis": integer("axis", axis)})
    return [pair[0] for pair in results], [pair[1] for pair in results]


def _columns(given: dict[str, Iterable[Any]]) -> list[list[Any]]:
    columns = [listed(label, column) for label, column in given.items()]
    for label, column in zip(given, columns):
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{label} holds {len(column)} but {next(iter(given))} holds {len(columns[0])}; "
                "pass as many in each"
            )
    return columns


def _mapped(
    function: Callable[..., Any], columns: list[list[Any]], arguments: int, options: dict[str, Any]
) -> list[Any]:
    """A column past the `arguments` holds each entry's `out`."""
    requests = []
    for index, row in enumerate(zip(*columns)):
        requests.append(Request(*row[arguments:]))
        try:
            function(*row[:arguments], **options, out=requests[-1])
        except (TypeError, ValueError) as error:
            raise prefixed(f"entry {index}: ", error) from None
    results = call_batch([request.entry for request in requests]) if requests else []
    return [
        tuple(made) if "{}" in request.entry.op.output_name else made[0]
        for request, made in zip(requests, results)
    ]
