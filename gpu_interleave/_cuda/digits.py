"""The steps that kernels_cuda/digits.cuh takes to reorder the bits in a thread's registers."""

from collections.abc import Collection, Hashable, Sequence

from .._types import Shape

WORD_DIGITS = 5


def steps(
    loaded: Sequence[Hashable], wanted: Sequence[Hashable], inverted: Collection[Hashable]
) -> Shape:
    """The steps that turn one order of digits into another, lowest first. Any names will do."""
    order = [*loaded]
    found = [0x11 * place for place, digit in enumerate(order) if digit in inverted]
    for place, digit in enumerate(wanted):
        if (other := order.index(digit)) != place:
            order[place], order[other] = digit, order[place]
            found.append(0x10 * place + other)
    return tuple(found)
