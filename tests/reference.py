"""The operation, written plainly from its definition. Shares no code with the product."""

import re
from math import prod

import einops
import numpy as np

NAMES = "interleave", "deinterleave", "weave", "unweave", "to_interleaved", "to_planar"


def opaque(x):
    return x.view(f"V{x.itemsize}")


def _pick(arrays, positions, axis):
    """Elements by their position in all the arrays laid end to end."""
    joined = np.concatenate([opaque(x) for x in arrays], axis)
    return np.take(joined, np.array(positions, np.intp), axis).view(arrays[0].dtype)


def _tiled(function, arrays, valid):
    rows, columns = valid
    *batch, height, width = arrays[0].shape
    results = []
    for region in function(*(x[..., :rows, :columns] for x in arrays)):
        tile = np.zeros((*batch, height, width * len(arrays) // 2), region.dtype)
        opaque(tile)[..., :rows, : region.shape[-1]] = opaque(region)
        results.append(tile)
    return results


def interleave(a, b, axis=-1, valid=None):
    if valid:
        return _tiled(interleave, (a, b), valid)
    n = a.shape[axis]
    stream = [position for k in range(n) for position in (k, n + k)]
    return [_pick((a, b), stream[:n], axis), _pick((a, b), stream[n:], axis)]


def deinterleave(*arrays, axis=-1, valid=None):
    if valid:
        return _tiled(deinterleave, arrays, valid)
    n = arrays[0].shape[axis] * len(arrays)
    return [_pick(arrays, range(first, n, 2), axis) for first in (0, 1)]


def _round(ways, block, order):
    """The array that each element of a round comes from."""
    if ways is None:
        ways = len(block) if np.ndim(block) else max(order) + 1 if order else 2
    sizes = np.broadcast_to(block, ways)
    return [way for way in order or range(ways) for _ in range(sizes[way])]


def _dealt(length, ways, block, order):
    """For each array, its positions in a woven axis."""
    owners = _round(ways, block, order)
    planes = [[] for _ in set(owners)]
    for position in range(length):
        planes[owners[position % len(owners)]].append(position)
    return planes


def _planar_order(length, ways, block, order, span):
    span = span or length or 1
    within = [at for plane in _dealt(span, ways, block, order) for at in plane]
    return [start + at for start in range(0, length, span) for at in within]


def weave(*arrays, axis=-1, block=1, order=None):
    length = sum(x.shape[axis] for x in arrays)
    return [_pick(arrays, np.argsort(_planar_order(length, len(arrays), block, order, None)), axis)]


def unweave(x, ways=None, axis=-1, block=1, order=None):
    return [_pick([x], plane, axis) for plane in _dealt(x.shape[axis], ways, block, order)]


def to_interleaved(x, ways=None, axis=-1, block=1, order=None, span=None):
    return [_pick([x], np.argsort(_planar_order(x.shape[axis], ways, block, order, span)), axis)]


def to_planar(x, ways=None, axis=-1, block=1, order=None, span=None):
    return [_pick([x], _planar_order(x.shape[axis], ways, block, order, span), axis)]


def rearrange(*arrays, pattern, listed=False, **lengths):
    """By einops, on positions. `listed` says that the arrays are a list, even if there is one."""
    whole = np.stack([opaque(x) for x in arrays]) if listed else opaque(*arrays)
    positions = einops.rearrange(np.arange(whole.size).reshape(whole.shape), pattern, **lengths)
    return [whole.reshape(-1)[positions.reshape(-1)].reshape(positions.shape).view(arrays[0].dtype)]


PAD = -1  # in the place of a position


def _unpacked(x, bits, order):
    """With a row of bits for each element, lowest first."""
    raw = np.frombuffer(opaque(x).tobytes(), "u1")
    if bits is None:
        return np.unpackbits(raw, bitorder="little").reshape(*x.shape, 8 * x.itemsize)
    elements = np.unpackbits(raw, bitorder="little").reshape(-1, max(1, 8 // bits), bits)
    elements = elements[:, ::-1] if order == "big" else elements
    return elements.reshape(*x.shape[:-1], x.shape[-1] * x.itemsize * 8 // bits, bits)


def _padded_shape(shape, pattern, lengths):
    axes = [x.strip("()").split() for x in re.findall(r"\(.*?\)|\S+", pattern.split("->")[0])]
    if ["..."] in axes:
        at = axes.index(["..."])
        axes[at : at + 1] = [["..."]] * (len(shape) - len(axes) + 1)
    for length, names in zip(shape, axes, strict=True):
        given = [lengths[name] for name in names if name in lengths]
        whole = given and len(given) == len(names)
        yield prod(given) if whole else -(-length // prod(given)) * prod(given)


def positions_after(shape, pattern, pad=False, crop=None, **lengths):
    """For each element of the result, its position in an input of this shape; or PAD."""
    positions = np.arange(prod(shape)).reshape(shape)
    if pad and shape:
        padded = _padded_shape(shape, pattern, lengths) if pad is True else pad
        margins = [(0, 0 if n == -1 else n - m) for n, m in zip(padded, shape)]
        positions = np.pad(positions, margins, constant_values=PAD)
    moved = np.asarray(einops.rearrange(positions, pattern, **lengths))
    return moved if crop is None else moved[(*map(slice, crop), ...)]


def repack(*arrays, pattern="... -> ...", listed=False, bits=None, bitorder="little", **options):
    """Unpack, pad, rearrange, crop and pack, one bit at a time."""
    dtype, orders = arrays[0].dtype, (bitorder,) * 2 if isinstance(bitorder, str) else bitorder
    fill, is_pair = options.pop("fill", 0), isinstance(bits, tuple)
    each = [_unpacked(x, bits[0] if is_pair else bits, orders[0]) for x in arrays]
    elements = np.stack(each) if listed else each[0]
    if is_pair:
        dtype, bits = np.dtype("u1"), bits[1]
        elements = np.pad(elements, [(0, 0)] * (elements.ndim - 1) + [(0, bits)])[..., :bits]
    *shape, width = elements.shape
    positions = positions_after(shape, pattern, **options)
    filler = [fill >> bit & 1 for bit in range(width)]
    moved = np.vstack([elements.reshape(-1, width), np.array(filler, "u1")])[positions]
    if bits and orders[1] == "big":
        moved = moved.reshape(-1, max(1, 8 // bits), bits)[:, ::-1]
    final = positions.shape
    if bits:
        final = *final[:-1], final[-1] * bits // (8 * dtype.itemsize)
    return [np.packbits(moved.reshape(-1), bitorder="little").view(dtype).reshape(final)]
