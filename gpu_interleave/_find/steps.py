"""Reading an order of elements as factors.

The innermost factor is the step between the first two elements, for as long as that step holds.
Every so many elements then give the next one. For AWQ's word:

    0 2 4 6 1 3 5 7     4 elements, 2 apart
    0       1           2 elements, 1 apart
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .._types import HostArray, Shape
from .probing import Order

BitOrders = tuple[str, str]
_BIT_ORDERS = ("little", "little"), ("big", "big"), ("big", "little"), ("little", "big")


class Factor(NamedTuple):
    length: int
    step: int  # in the input


class Reading(NamedTuple):
    """One example's order."""

    factors: list[Factor]  # in the result's order, innermost first. Neighbours never join up
    shape: Shape
    result_shape: Shape | None


def find_bitorder(orders: Sequence[Order]) -> BitOrders:
    """The first under which every example's first element stays first, as under any pattern."""
    for bitorder in _BIT_ORDERS:
        starts = [x._replace(sources=x.sources[: x.in_byte[1]]) for x in orders]
        if all(_recounted(start, bitorder)[0] == 0 for start in starts):
            return bitorder
    return _BIT_ORDERS[0]


def _recounted(order: Order, bitorder: BitOrders) -> HostArray:
    """The order's sources, with the elements of each byte counted from the ends that are named."""
    sources, (in_input_byte, in_result_byte) = order.sources, order.in_byte
    if bitorder[0] == "big":
        sources = sources ^ (in_input_byte - 1)
    if bitorder[1] == "big":
        sources = sources.reshape(-1, in_result_byte)[:, ::-1].reshape(-1)
    return sources


def read(order: Order, bitorder: BitOrders) -> Reading:
    """Take the factors off from the innermost, or refuse an order that has none."""
    sources, factors = _recounted(order, bitorder), list[Factor]()

    def refusal(place: int) -> ValueError:
        inner = prod([factor.length for factor in factors])
        return ValueError(
            f"the order has no fixed steps, so it is no pattern: that first shows at element "
            f"{place * inner} of the result for shape {order.shape} in elements, which is element "
            f"{sources[place]} of the input"
        )

    if sources[0] != 0:
        raise refusal(0)
    while len(sources) > 1:
        step = int(sources[1])
        keeps_step = np.diff(sources) == step
        length = len(sources) if keeps_step.all() else int(np.argmin(keeps_step)) + 1
        keeps_step[length - 1 :: length] = True  # where the next factor takes over
        if not keeps_step.all():
            raise refusal(int(np.argmin(keeps_step)) + 1)
        if len(sources) % length:
            raise refusal(len(sources) - 1)
        sources, factors = sources[::length], [*factors, Factor(length, step)]
    return Reading(factors, order.shape, order.result_shape)
