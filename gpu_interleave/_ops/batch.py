"""Batches, which apply one of the other functions to many arrays at once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar, overload

from .. import _replays
from .._common.arguments import add_prefix, read_arrays
from .._common.dynamo import is_dynamo_active
from .._common.types import A, Numbers
from .._dispatch import entry_of, run_unreplayed
from .._moves.ops import Entry, Op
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
    read = _columns(given)
    outs = read.pop() if out is not None else None

    def read_entry(index: int, row: Sequence[Any], own_out: Any) -> Entry:
        try:
            return entry_of(function, row, own_out, options)
        except (TypeError, ValueError) as error:
            raise add_prefix(f"entry {index}: ", error) from None

    return _run_batch(function, options, [*zip(*read)], outs, read_entry)


def _run_batch(
    function: Hashable,
    options: Any,
    rows: Sequence[Sequence[Any]],
    outs: Sequence[Any] | None,
    read_entry: Callable[[int, Sequence[Any], Any], Entry],
) -> list[Any]:
    """Run or replay a batch. `read_entry(index, row, out)` parses one row of arguments."""
    inputs: list[Any] = []
    out: list[Any] = []
    key = None
    if rows and not is_dynamo_active():
        # The key needs the arrays as flat lists, and how many each argument holds.
        arguments = [x for row in rows for x in row]
        options = options, len(rows), _flatten(arguments, inputs), _flatten(outs or (), out)
        key = _replays.key_of((batch, function), options, inputs, out)
        if (results := _replays.replay(_replays.RECORDINGS, key, inputs, out)) is not None:
            return results  # type: ignore[no-any-return]
    entries = [read_entry(k, row, outs[k] if outs else None) for k, row in enumerate(rows)]
    if not entries:
        return []
    if len(entries) > 1:
        entries = [Entry(op, arrays, own, k) for k, (op, arrays, own, _) in enumerate(entries)]
    name = f"{entries[0].op.name}_batch"
    return run_unreplayed(key, options, entries, inputs, out, name, is_batch=True)  # type: ignore[no-any-return]


def _flatten(arguments: Sequence[Any], arrays: list[Any]) -> list[int | None] | None:
    """Append all arrays in `arguments`, some of which may be lists of arrays, to `arrays`.

    Return the length of each argument, with None for a single array. If there is no list among
    them, return just None.
    """
    if not {*map(type, arguments)} & {list, tuple}:
        arrays += arguments
        return None
    lengths = [len(x) if type(x) in (list, tuple) else None for x in arguments]
    for argument, length in zip(arguments, lengths):
        arrays += [argument] if length is None else argument
    return lengths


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
    return _pairs(Interleave.read((), axis), src0s, src1s, out)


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
    return _pairs(Deinterleave.read((), axis), src0s, src1s, out)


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
    columns = _columns(given)
    rows, outs = [*zip(*columns[:2])], [*zip(*columns[2:])]
    results = _run_batch(op, None, rows, outs, lambda _, row, own: Entry(op, row, own or ()))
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
