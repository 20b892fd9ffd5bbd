"""Any of the other functions on many entries at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, overload

from .._arguments import add_prefix, read_arrays
from .._dispatch import call_batch, entry_of
from .._plan.ops import Entry, Op
from .._types import A, Numbers
from .pair import Deinterleave, Interleave, deinterleave, interleave
from .rearrange import rearrange, repack
from .regroup import to_interleaved, to_planar
from .ways import unweave, weave

X = TypeVar("X")
Y = TypeVar("Y")
R = TypeVar("R")

# The public functions that move data.
MOVING_FUNCTIONS = (
    interleave,
    deinterleave,
    weave,
    unweave,
    to_interleaved,
    to_planar,
    rearrange,
    repack,
)


def check_function(function: object, done: str) -> None:
    """Refuse any function but those that move data. `done` is "batched" or "planned"."""
    if not any(function is known for known in MOVING_FUNCTIONS):
        names = ", ".join([known.__name__ for known in MOVING_FUNCTIONS])
        raise TypeError(f"function={function!r} cannot be {done}; pass one of {names}")


@overload
def batch(
    function: Callable[[X], R],
    xs: Iterable[X],
    /,
    *,
    out: Iterable[Any] | None = None,
    **options: Any,
) -> list[R]: ...
@overload
def batch(
    function: Callable[[X, Y], R],
    xs: Iterable[X],
    ys: Iterable[Y],
    /,
    *,
    out: Iterable[Any] | None = None,
    **options: Any,
) -> list[R]: ...
@overload
def batch(
    function: Callable[[X, str], R],
    xs: Iterable[X],
    /,
    *,
    pattern: str,
    out: Iterable[Any] | None = None,
    **options: Any,
) -> list[R]: ...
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
    function : one of the functions that move data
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
    check_function(function, "batched")
    if not columns:
        raise TypeError("there is no column; pass a sequence for each of the function's arrays")
    given = {f"column {index}": column for index, column in enumerate(columns)}
    if out is not None:
        given["out"] = out
    entries = []
    for index, row in enumerate(zip(*_columns(given))):
        arrays, own_out = (row, None) if out is None else (row[:-1], row[-1])
        try:
            entries.append(entry_of(function, arrays, own_out, options))
        except (TypeError, ValueError) as error:
            raise add_prefix(f"entry {index}: ", error) from None
    return [x.op.as_returned(results) for x, results in zip(entries, call_batch(entries))]


def interleave_batch(
    src0s: Iterable[A | Numbers],
    src1s: Iterable[A | Numbers],
    /,
    *,
    axis: int = -1,
    out: Sequence[Iterable[A]] | None = None,
) -> tuple[list[A], list[A]]:
    """Interleave many pairs, in a few kernel launches.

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
    return _pairs(Interleave.read(axis), src0s, src1s, out)


def deinterleave_batch(
    src0s: Iterable[A | Numbers],
    src1s: Iterable[A | Numbers],
    /,
    *,
    axis: int = -1,
    out: Sequence[Iterable[A]] | None = None,
) -> tuple[list[A], list[A]]:
    """Deinterleave many pairs: the inverse of `interleave_batch`, with the same parameters.

    Examples
    --------
    >>> deinterleave_batch([[1, 5, 2, 6]], [[3, 7, 4, 8]])
    ([array([1, 2, 3, 4])], [array([5, 6, 7, 8])])
    """
    return _pairs(Deinterleave.read(axis), src0s, src1s, out)


def _pairs(
    op: Op,
    src0s: Iterable[object],
    src1s: Iterable[object],
    out: Sequence[Iterable[A]] | None,
) -> tuple[list[A], list[A]]:
    given = {"src0s": src0s, "src1s": src1s}
    if out is not None:
        if len(out := read_arrays("out", out)) != 2:
            raise ValueError(f"out holds {len(out)} sequence(s); pass (dst0s, dst1s)")
        given["out[0]"], given["out[1]"] = out
    entries = [Entry(op, row[:2], row[2:]) for row in zip(*_columns(given))]
    results = call_batch(entries)
    return [pair[0] for pair in results], [pair[1] for pair in results]


def _columns(given: dict[str, Iterable[Any]]) -> list[list[Any]]:
    columns = [read_arrays(label, column) for label, column in given.items()]
    for label, column in zip(given, columns):
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{label} holds {len(column)} but {next(iter(given))} holds {len(columns[0])}; "
                "pass as many in each"
            )
    return columns
