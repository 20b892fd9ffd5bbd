"""`find_pattern`: the keywords for `repack` that do what someone else's packer does.

1. `probing.py` calls the packer, to learn which element of its input lands in each place.
2. `steps.py` reads that order as factors, each with a fixed step.
3. `joining.py` finds the one pattern that has every example's factors.
"""

from collections.abc import Callable, Sequence
from itertools import count
from math import gcd, prod
from typing import Any

from .._ops.rearrange import Bits
from .._types import Shape
from . import joining, steps
from .probing import Packer, check_examples


def find_pattern(
    function: Callable[[Any], Any], /, *examples: Any, bits: Bits | None = None
) -> dict[str, Any]:
    """Work out what a packer does by calling it, so that `repack` can do the same.

    Parameters
    ----------
    function : callable
        It takes one array and returns one, and only moves elements.
    examples : NumPy, CuPy or torch arrays
        They give the library, dtype, device and shapes. Their values are not used. A length that
        differs between them is left to be inferred, and every other is bound. If several patterns
        fit them, the function is also tried on one larger shape.
    bits : int or a pair, optional
        As for `repack`.

    Returns
    -------
    dict
        Keywords such that ``repack(x, **found)`` has the bytes of ``function(x)``.

    Raises
    ------
    ValueError
        If no pattern does that, or the examples leave open which one.

    Examples
    --------
    >>> import numpy as np
    >>> find_pattern(np.transpose, np.empty((2, 3)), np.empty((4, 5)))
    {'pattern': 'a b -> b a'}
    """
    check_examples(examples, bits)
    packers = [Packer(function, example, tuple(example.shape), bits) for example in examples]
    try:
        return _find(packers, bits)
    except joining.OpenQuestionError as question:
        # Each pattern that fits would take this shape too, so the function may settle it.
        larger = Packer(function, examples[0], _telling_shape([x.shape for x in examples]), bits)
        try:
            return _find([*packers, larger], bits)
        except Exception as error:
            raise ValueError(str(question)) from error


def _telling_shape(shapes: Sequence[Shape]) -> Shape:
    """A shape in which each axis that varies has a factor that no example has."""

    def length(given: Shape) -> int:
        new_factor = next(n for n in count(3) if gcd(n, prod(given)) == 1)
        return given[0] if len({*given}) == 1 else gcd(*given) * new_factor

    return tuple(map(length, zip(*shapes)))


def _find(packers: Sequence[Packer], bits: Bits | None) -> dict[str, Any]:
    orders = [packer.order for packer in packers]
    bitorder = steps.find_bitorder(orders)
    readings = [steps.read(order, bitorder) for order in orders]
    options: dict[str, Any] = {} if bits is None else {"bits": bits}
    if bitorder != ("little", "little"):
        options["bitorder"] = bitorder[0] if bitorder[0] == bitorder[1] else bitorder
    try:
        found = _usable(joining.with_result_shape(readings) | options, packers)
    except ValueError:
        found = _usable(joining.flat(readings) | options, packers)
    for packer in packers:
        packer.verify(found)
    return found


def _usable(found: dict[str, Any], packers: Sequence[Packer]) -> dict[str, Any]:
    try:
        for packer in packers:
            packer.try_repack(found)
    except ValueError as error:
        raise ValueError(f"the order is {found}, which repack cannot take: {error}") from None
    return found
