"""The operation, written plainly from its definition. Shares no code with the product."""

import numpy as np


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


def weave(*arrays, axis=-1, block=1):
    lengths = [x.shape[axis] for x in arrays]
    starts = np.cumsum([0, *lengths]).tolist()
    positions = []
    for at in range(0, lengths[0], block):
        for start, length in zip(starts, lengths):
            positions += range(start + at, start + min(at + block, length))
    return [_pick(arrays, positions, axis)]


def unweave(x, ways=2, axis=-1, block=1):
    planes = [[] for _ in range(ways)]
    for position in range(x.shape[axis]):
        planes[position // block % ways].append(position)
    return [_pick([x], plane, axis) for plane in planes]


def _woven_order(length, ways, block, span):
    span = span or length or 1
    part = span // ways
    return [
        start + way * part + at + k
        for start in range(0, length, span)
        for at in range(0, part, block)
        for way in range(ways)
        for k in range(block)
    ]


def to_interleaved(x, ways=2, axis=-1, block=1, span=None):
    return [_pick([x], _woven_order(x.shape[axis], ways, block, span), axis)]


def to_planar(x, ways=2, axis=-1, block=1, span=None):
    return [_pick([x], np.argsort(_woven_order(x.shape[axis], ways, block, span)), axis)]
