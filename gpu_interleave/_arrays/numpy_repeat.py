"""Repeated calls on NumPy arrays, where below some 100 KB Python's time is all that a user sees.

Each function gives None to decline; the general path then does the work, or words the refusal.
"""

from collections.abc import Sequence
from typing import Any

from numpy import empty, ndarray

from .._cpu import executor
from .._plan.ops import Entry, Op
from .._plan.overlap import pairs, plain
from .._plan.plans import Plan
from .._types import Groups, HostArray
from .._views import address
from . import numpy_quick, untraced
from .repeat import Known, recall


@untraced
def one(op: Op, arrays: Sequence[Any], out: Sequence[Any]) -> Sequence[HostArray] | None:
    addresses: list[int] = []
    if not (known := _recalled(op, arrays, out, addresses)):
        return None
    plan: Plan | None = known.plan
    if not out:
        out = _allocated(known, arrays, addresses)
    elif overlaps := plain([known.reach], [addresses]):
        plan = known.in_place if overlaps[0].under else plan
    elif not _interlocked(known, addresses):
        return None
    if not plan:
        return None
    if program := executor.run_one(plan, addresses):
        numpy_quick.keep(known, program, addresses)
    return out


@untraced
def many(entries: Sequence[Entry]) -> Groups | None:
    """A batch whose entries all have `out`, or none has."""
    return _many_into(entries) if entries[0].out else _many_new(entries)


def _many_new(entries: Sequence[Entry]) -> Groups | None:
    results, wave = [], []
    for op, arrays, out in entries:
        addresses: list[int] = []
        if out or not (known := _recalled(op, arrays, out, addresses)):
            return None
        results.append(_allocated(known, arrays, addresses))
        # Whatever is kept until the end, the garbage collector goes through again and again.
        if known.plan.nbytes < executor.SHARED_BYTES:
            executor.run_one(known.plan, addresses)
        else:
            wave.append((known.plan, addresses))
    executor.run([wave])
    return results


def _many_into(entries: Sequence[Entry]) -> Groups | None:
    found, places = [], []
    for op, arrays, out in entries:
        addresses: list[int] = []
        if not out or not (known := _recalled(op, arrays, out, addresses)):
            return None
        found.append(known)
        places.append(addresses)
    if not (overlaps := plain([known.reach for known in found], places)):
        return None
    wave = []
    for known, overlap, addresses in zip(found, overlaps, places):
        if not (plan := known.in_place if overlap.under else known.plan):
            return None
        wave.append((plan, addresses))
    executor.run([wave])
    return [entry.out for entry in entries]


def _recalled(
    op: Op, arrays: Sequence[Any], out: Sequence[Any], addresses: list[int]
) -> Known | None:
    """Also adds the operands to `addresses`."""
    key: list[Any] = []
    for x in (*arrays, *out):
        if type(x) is not ndarray:
            return None
        key += x.shape, x.strides, x.dtype, None
        addresses.append(address(x))
    for x in out:
        if not x.flags.writeable:
            return None
    return recall(op, len(arrays), *key)


def _interlocked(known: Known, addresses: Sequence[int]) -> bool:
    """Whether operands whose spans cross, as windows into one buffer do, still lie apart."""
    few = known.reach and len(addresses) <= numpy_quick.MOST_OPERANDS
    return bool(few and pairs(known.inputs, known.layouts, addresses))


def _allocated(known: Known, arrays: Sequence[Any], addresses: list[int]) -> list[HostArray]:
    made, dtype = [], arrays[0].dtype
    for shape in known.plan.shapes:
        made.append(x := empty(shape, dtype))
        addresses.append(address(x))
    return made
