"""The public functions."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ._dispatch import call, call_batch
from ._plan.ops import MAX_WAYS, Op, integer, valid_region

# An array of NumPy, CuPy, torch, JAX, Dask or any array API library; or a list of numbers.
Array: TypeAlias = Any
Pair: TypeAlias = tuple[Array, Array]
Lists: TypeAlias = tuple[list[Array], list[Array]]


def interleave(
    src0: Array,
    src1: Array,
    /,
    *,
    axis: int = -1,
    valid: tuple[int, int] | None = None,
    out: Sequence[Array] | None = None,
) -> Pair:
    """Weave two arrays into one stream and return its first and second halves.

    Parameters
    ----------
    src0, src1 : array
        Of one shape and dtype, with an even length along `axis`.
    axis : int
        The axis to weave along. All others are batch axes.
    valid : (rows, columns), optional
        Use only this corner of the last two axes; the halves split at `columns`. Other cells
        are zero in new outputs and untouched in `out`.
    out : (array, array), optional
        Where to write. May overlap the inputs.

    Returns
    -------
    dst0, dst1 : array

    Examples
    --------
    >>> interleave([1, 2, 3, 4], [5, 6, 7, 8])
    (array([1, 5, 2, 6]), array([3, 7, 4, 8]))
    """
    dst0, dst1 = call(_pair_op("interleave", axis, valid), (src0, src1), out)
    return dst0, dst1


def deinterleave(
    src0: Array,
    src1: Array | None = None,
    /,
    *,
    axis: int = -1,
    valid: tuple[int, int] | None = None,
    out: Sequence[Array] | None = None,
) -> Pair:
    """Return the even and the odd positions of a stream: the inverse of `interleave`.

    Parameters
    ----------
    src0, src1 : array
        The halves of the stream. Without `src1`, `src0` is all of it, and the results are
        half as long.
    axis, valid, out
        As for `interleave`.

    Returns
    -------
    even, odd : array

    Examples
    --------
    >>> deinterleave([1, 5, 2, 6], [3, 7, 4, 8])
    (array([1, 2, 3, 4]), array([5, 6, 7, 8]))
    >>> deinterleave([1, 2, 3, 4, 5, 6])
    (array([1, 3, 5]), array([2, 4, 6]))
    """
    arrays = (src0,) if src1 is None else (src0, src1)
    even, odd = call(_pair_op("deinterleave", axis, valid), arrays, out)
    return even, odd


def interleave_batch(
    src0s: Iterable[Array],
    src1s: Iterable[Array],
    /,
    *,
    axis: int = -1,
    out: Sequence[Iterable[Array]] | None = None,
) -> Lists:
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
    return _batch("interleave", src0s, src1s, axis, out)


def deinterleave_batch(
    src0s: Iterable[Array],
    src1s: Iterable[Array],
    /,
    *,
    axis: int = -1,
    out: Sequence[Iterable[Array]] | None = None,
) -> Lists:
    """`deinterleave` many pairs: the inverse of `interleave_batch`, with the same parameters.

    Examples
    --------
    >>> deinterleave_batch([[1, 5, 2, 6]], [[3, 7, 4, 8]])
    ([array([1, 2, 3, 4])], [array([5, 6, 7, 8])])
    """
    return _batch("deinterleave", src0s, src1s, axis, out)


def weave(
    arrays: Iterable[Array], /, *, axis: int = -1, block: int = 1, out: Array | None = None
) -> Array:
    """Make one array by taking `block` elements from each of `arrays` in turn.

    Parameters
    ----------
    arrays : sequence of array
        From 1 to 4096, of one shape and dtype. With ``block=1``, leading arrays may be one
        longer along `axis` than the rest.
    axis, block : int
    out : array, optional

    Examples
    --------
    >>> weave([[1, 3, 5], [2, 4]])
    array([1, 2, 3, 4, 5])
    >>> weave([[0, 1, 2, 3], [4, 5, 6, 7]], block=2)
    array([0, 1, 4, 5, 2, 3, 6, 7])
    """
    if hasattr(arrays, "__len__"):  # before one long array is taken apart as if it were many
        integer("len(arrays)", len(arrays), 1, MAX_WAYS)  # type: ignore[arg-type]
    arrays = _listed("arrays", arrays)
    ways = integer("len(arrays)", len(arrays), 1, MAX_WAYS)
    return call(_ways_op("weave", axis, ways, block), arrays, out)[0]


def unweave(
    x: Array,
    /,
    ways: int = 2,
    *,
    axis: int = -1,
    block: int = 1,
    out: Sequence[Array] | None = None,
) -> tuple[Array, ...]:
    """Deal `x` out to `ways` arrays, `block` elements at a time: the inverse of `weave`.

    Parameters
    ----------
    x : array
        Of any length with ``block=1``; otherwise a multiple of ``ways * block``.
    ways : int
        From 1 to 4096.
    axis, block : int
    out : sequence of array, optional

    Examples
    --------
    >>> unweave([0, 1, 2, 3, 4, 5, 6], 3)
    (array([0, 3, 6]), array([1, 4]), array([2, 5]))
    """
    return tuple(call(_ways_op("unweave", axis, ways, block), (x,), out))


def to_interleaved(
    x: Array,
    /,
    ways: int = 2,
    *,
    axis: int = -1,
    block: int = 1,
    span: int | None = None,
    out: Array | None = None,
) -> Array:
    """Cut an axis into `ways` equal parts and weave them: AABB becomes ABAB.

    Parameters
    ----------
    x : array
    ways, axis, block : int
        As for `unweave`.
    span : int, optional
        Start again every `span` elements. The default is the whole axis.
    out : array, optional
        ``out=x`` works in place, within 64 MiB of scratch or one span if that is larger.

    Examples
    --------
    >>> to_interleaved([0, 1, 2, 3, 4, 5])
    array([0, 3, 1, 4, 2, 5])
    """
    return call(_ways_op("to_interleaved", axis, ways, block, span), (x,), out)[0]


def to_planar(
    x: Array,
    /,
    ways: int = 2,
    *,
    axis: int = -1,
    block: int = 1,
    span: int | None = None,
    out: Array | None = None,
) -> Array:
    """ABAB becomes AABB: the inverse of `to_interleaved`, with the same parameters.

    Examples
    --------
    >>> to_planar([0, 1, 2, 3, 4, 5])
    array([0, 2, 4, 1, 3, 5])
    """
    return call(_ways_op("to_planar", axis, ways, block, span), (x,), out)[0]


# Making an Op is a tenth of a small call, so the commonest are kept.
_PLAIN = {name: Op(name, -1) for name in ("interleave", "deinterleave")}


def _pair_op(name: str, axis: int, valid: Any) -> Op:
    if valid is None and type(axis) is int and axis == -1:
        return _PLAIN[name]
    return Op(name, integer("axis", axis), valid=None if valid is None else valid_region(valid))


def _ways_op(name: str, axis: int, ways: int, block: int, span: int | None = None) -> Op:
    return Op(
        name,
        integer("axis", axis),
        integer("ways", ways, 1, MAX_WAYS),
        integer("block", block, 1),
        None if span is None else integer("span", span, 1),
    )


def _listed(name: str, items: Any) -> list[Any]:
    if not isinstance(items, Iterable):
        raise TypeError(f"{name} is a {type(items).__name__}; pass a sequence of arrays")
    return list(items)


def _batch(name: str, src0s: Any, src1s: Any, axis: int, out: Any) -> Lists:
    op = _pair_op(name, axis, None)
    columns = {"src0s": _listed("src0s", src0s), "src1s": _listed("src1s", src1s)}
    if out is not None:
        out = _listed("out", out)
        if len(out) != 2:
            raise ValueError(f"out holds {len(out)} sequence(s); pass (dst0s, dst1s)")
        columns["out[0]"], columns["out[1]"] = _listed("out[0]", out[0]), _listed("out[1]", out[1])
    count = len(columns["src0s"])
    for label, column in columns.items():
        if len(column) != count:
            raise ValueError(
                f"{label} holds {len(column)} array(s) but src0s holds {count}; "
                "pass one for each pair"
            )
    if not count:
        return [], []
    inputs = list(zip(columns["src0s"], columns["src1s"]))
    outs = None if out is None else list(zip(columns["out[0]"], columns["out[1]"]))
    results = call_batch(op, inputs, outs)
    return [pair[0] for pair in results], [pair[1] for pair in results]
