"""What people write instead. `xp` is NumPy, CuPy, torch or jax.numpy."""

import re
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import einops

from .cases import Case

Arrays = Sequence[Any]


def stacked(xp: Any, case: Case, arrays: Arrays) -> list[Any]:
    """New contiguous results, by stack and reshape or by their mirror image."""
    x, options = arrays[0], case.options
    dense = getattr(xp, "ascontiguousarray", None) or getattr(type(x), "contiguous", xp.asarray)
    if case.group == "orders":
        return _unequal_shares(xp, case, x, dense)
    if case.group.startswith("widths"):
        return [dense(_with_other_width(xp, case, x))]
    if "pattern" in options:
        elements = _padded(xp, case, _unpacked(xp, case, x))
        moved = einops.rearrange(dense(permuted(case, elements)), " -> ".join(_result_axes(case)))
        return [_packed(xp, case, moved).view(x.dtype)]
    if "valid" in options:
        outs = [xp.zeros(x.shape, x.dtype) for _ in arrays]
        return assigned(xp, case, arrays, outs)
    if case.function == "interleave":
        halves = zip(*map(_halves, arrays))
        return [xp.stack(half, -1).reshape(x.shape) for half in halves]
    if case.function == "deinterleave" and len(arrays) == 2:
        return [dense(xp.concatenate([y[..., way::2] for y in arrays], -1)) for way in (0, 1)]
    ways, axis = options.get("ways", 2), options.get("axis", -1) % x.ndim
    if case.function in ("deinterleave", "unweave"):
        return [dense(x[..., way::ways]) for way in range(ways)]
    if case.function == "weave":
        return [xp.stack(arrays, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])]
    parts = _parts(case, x, planar=case.function == "to_interleaved")
    return [dense(parts.swapaxes(axis + 1, axis + 2)).reshape(x.shape)]


def _with_other_width(xp: Any, case: Case, x: Any) -> Any:
    """Nibbles unpacked or packed. A transposition moves the packed side, which is smaller."""
    is_transposed = case.options["pattern"].endswith("k m")
    x = x.view(xp.uint8)[:, :: case.width]
    if case.options["bits"][0] == 4:
        x = x.T if is_transposed else x
        nibbles = [xp.bitwise_and(x, 15), xp.bitwise_right_shift(x, 4)]
        if is_transposed:
            return xp.stack(nibbles, 1).reshape(-1, x.shape[1])
        return xp.stack(nibbles, 2).reshape(len(x), -1)
    even, odd = (x[0::2], x[1::2]) if is_transposed else (x[:, 0::2], x[:, 1::2])
    packed = xp.bitwise_or(xp.bitwise_and(even, 15), xp.bitwise_left_shift(odd, 4))
    return packed.T if is_transposed else packed


def _shifts(case: Case, side: int) -> list[int]:
    """Of each element in a byte, on the input's side or the result's."""
    shifts = [*range(0, 8, case.options["bits"])]
    bitorder = case.options.get("bitorder", ("little", "little"))[side]
    return shifts[::-1] if bitorder == "big" else shifts


def _unpacked(xp: Any, case: Case, x: Any) -> Any:
    if not (bits := case.options.get("bits")):
        return x
    row = x.view(xp.uint8)
    elements = [
        xp.bitwise_and(xp.bitwise_right_shift(row, n), 2**bits - 1) for n in _shifts(case, 0)
    ]
    return xp.stack(elements, -1).reshape(*x.shape[:-1], -1)


def _packed(xp: Any, case: Case, elements: Any) -> Any:
    if not case.options.get("bits"):
        return elements
    shifts = _shifts(case, 1)
    parts = [
        xp.bitwise_left_shift(elements[..., k :: len(shifts)], n) for k, n in enumerate(shifts)
    ]
    return reduce(xp.bitwise_or, parts)


def _padded(xp: Any, case: Case, x: Any) -> Any:
    groups = re.findall(r"\((.*?)\)", case.options["pattern"].partition("->")[0])
    for axis, group in enumerate(groups if case.options.get("pad") else ()):
        missing = -x.shape[axis] % prod([case.options.get(name, 1) for name in group.split()])
        x = xp.concatenate([x, xp.zeros_like(x[(*[slice(None)] * axis, slice(missing))])], axis)
    return x


def permuted(case: Case, x: Any) -> Any:
    """The view that einops copies, with an axis for each factor."""
    lengths = {k: n for k, n in case.options.items() if k not in ("bits", "bitorder", "pad")}
    source_axes = lengths.pop("pattern").partition("->")[0]
    return einops.rearrange(x, f"{source_axes} -> {_result_axes(case)[0]}", **lengths)


def _result_axes(case: Case) -> tuple[str, str]:
    """Apart, and joined as the pattern has them."""
    joined = case.options["pattern"].partition("->")[2]
    return joined.replace("(", "").replace(")", ""), joined


def _unequal_shares(xp: Any, case: Case, x: Any, dense: Callable[[Any], Any]) -> list[Any]:
    if block := case.options.get("block"):  # q, k and v, on axis 1
        groups, ends = x.reshape(len(x), -1, sum(block), x.shape[2]), [0, *accumulate(block)]
        return [dense(groups[:, :, a:b]).reshape(len(x), -1, x.shape[2]) for a, b in pairwise(ends)]
    if case.options["order"] == (1, 0):  # swapped halves, on axis 1
        half = x.shape[1] // 2
        return [xp.stack([x[:, half:], x[:, :half]], 2).reshape(x.shape)]
    if case.function == "unweave":  # YUYV
        return [dense(x[:, 0::2]), dense(x[:, 1::4]), dense(x[:, 3::4])]
    half, quarter = x.shape[1] // 2, x.shape[1] // 4
    lanes = x[:, 0:half:2], x[:, half : half + quarter], x[:, 1:half:2], x[:, half + quarter :]
    return [xp.stack(lanes, -1).reshape(x.shape)]


def assigned(xp: Any, case: Case, arrays: Arrays, outs: Arrays) -> list[Any]:
    """Into `outs`, by strided assignment."""
    axis = case.options.get("axis", -1) % arrays[0].ndim
    if case.function == "rearrange":
        source = permuted(case, arrays[0])
        xp.copyto(outs[0].reshape(source.shape), source)
        return list(outs)
    if case.function.startswith("to_"):
        planar = case.function == "to_interleaved"
        source = _parts(case, arrays[0], planar).swapaxes(axis + 1, axis + 2)
        xp.copyto(_parts(case, outs[0], not planar), source)
        return list(outs)
    for woven, planes in _sides(case, arrays, outs):
        for way, plane in enumerate(planes):
            lane = woven[(*[slice(None)] * axis, slice(way, None, len(planes)))]
            xp.copyto(*((lane, plane) if _weaving(case) else (plane, lane)))
    return list(outs)


def _weaving(case: Case) -> bool:
    return case.function in ("interleave", "weave")


def _halves(x: Any) -> tuple[Any, Any]:
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


def _sides(case: Case, arrays: Arrays, outs: Arrays) -> list[tuple[Any, Arrays]]:
    """Each woven array, with its planes."""
    if valid := case.options.get("valid"):
        arrays, outs = ([x[..., : valid[0], : valid[1]] for x in xs] for xs in (arrays, outs))
    planes, woven = (arrays, outs) if _weaving(case) else (outs, arrays)
    return list(zip(woven, zip(*map(_halves, planes)) if len(woven) == 2 else [planes]))


def _parts(case: Case, x: Any, planar: bool) -> Any:
    axis, block = case.options.get("axis", -1) % x.ndim, case.options.get("block", 1)
    ways = case.options.get("ways", 2)
    groups = case.options.get("span", x.shape[axis]) // (ways * block)
    inner = (ways, groups) if planar else (groups, ways)
    return x.reshape(*x.shape[:axis], -1, *inner, block, *x.shape[axis + 1 :])
