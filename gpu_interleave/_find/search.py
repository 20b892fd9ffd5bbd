"""`find_pattern`: the keywords for `repack` that do what someone else's packer does.

1. `probing.py` calls the packer, to learn which element of its input lands in each place.
2. `inference.py` reads that order as factors, and finds one pattern that fits every example.
3. The pattern is then checked on larger shapes, which may reveal tiles that the examples hide.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, count
from math import gcd, lcm, prod
from typing import Any

from .._common.layouts import ceil_div
from .._common.types import Shape
from .._ops.rearrange import Bits
from . import inference
from .inference import find_bitorder, read_factors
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
        differs between them is left to be inferred, and every other is bound. The function is
        also called on larger shapes, to check the pattern along the axes that differ.
    bits : int or a pair, optional
        As for `repack`.

    Returns
    -------
    dict
        Keywords such that ``repack(x, **found)`` has the bytes of ``function(x)``.

    Raises
    ------
    ValueError
        If no pattern does that, or the examples are too small to show which one.

    Examples
    --------
    >>> import numpy as np
    >>> find_pattern(np.transpose, np.empty((2, 3)), np.empty((4, 5)))
    {'pattern': 'a b -> b a'}
    """
    check_examples(examples, bits)
    packers = [Packer(function, example, tuple(example.shape), bits) for example in examples]
    question = None
    try:
        found = find_keywords(packers, bits)
    except inference.OpenQuestionError as error:
        question = str(error)
    trials = [*larger_packers(packers)]
    if question is None and all(trial.agrees(found) for trial in trials):
        return found
    try:
        return find_keywords([*packers, *trials], bits)
    except ValueError as error:
        raise ValueError(
            question
            or f"the examples are too small to show the pattern: {found} does what the function "
            f"does for them, but not for {', '.join([str(x.shape) for x in trials])}, and no other "
            "fits all. Pass larger examples, with two or more whole tiles along every axis"
        ) from error


def find_keywords(packers: Sequence[Packer], bits: Bits | None) -> dict[str, Any]:
    """The keywords for `repack` that do what the function does on each packer's shape."""
    orders = [packer.order for packer in packers]
    bitorder = find_bitorder(orders)
    readings = [read_factors(order, bitorder) for order in orders]
    options: dict[str, Any] = {} if bits is None else {"bits": bits}
    if bitorder != ("little", "little"):
        options["bitorder"] = bitorder[0] if bitorder[0] == bitorder[1] else bitorder
    try:
        found = _usable(inference.pattern_with_shape(readings) | options, packers)
    except ValueError:
        found = _usable(inference.flat_pattern(readings) | options, packers)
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


# --- The larger shapes on which a pattern is checked before it is trusted -------------------------
#
# Small examples can hide a tile. A 16 by 16 tiler leaves an array of (32, 16) as it is, and on one
# of (16, 32) it shows only the tile's width. Its height shows once both axes hold several tiles. So
# each axis that varies between the examples is enlarged, together with each other such axis.

# The tile sizes, in elements, that a trial should reveal. We use the largest that fits the limit
# below, and that the function accepts.
_TILE_SIDES = 256, 128, 64, 32, 16, 8, 4, 2, 1
_TILES_IN_TRIAL = 3
# A trial may have this many elements, or as many as the largest example.
_MOST_ELEMENTS = 4 << 20


def larger_packers(examples: Sequence[Packer]) -> Iterator[Packer]:
    """Yield packers for larger shapes that the function accepts, with one or two axes enlarged."""
    lengths_by_axis = zip(*[x.shape for x in examples])
    varying = [axis for axis, lengths in enumerate(lengths_by_axis) if len({*lengths}) > 1]
    most_elements = max(_MOST_ELEMENTS, *[x.element_count for x in examples])
    fully_tried: set[int] = set()
    for axes in (*combinations(varying, 2), *combinations(varying, 1)):
        if len(axes) == 1 and axes[0] in fully_tried:
            continue
        for shape in dict.fromkeys([_enlarged(examples, axes, side) for side in _TILE_SIDES]):
            packer = examples[0].with_shape(shape)
            if packer.element_count <= most_elements and packer.is_accepted():
                if shape == _enlarged(examples, axes, _TILE_SIDES[0]):
                    fully_tried.update(axes)
                yield packer
                break


def _enlarged(examples: Sequence[Packer], axes: Sequence[int], tile_side: int) -> Shape:
    """A shape with several whole tiles along `axes`, and the examples' least lengths elsewhere.

    The new length of an axis is one that no example has. Any number that divides that axis in every
    example divides the new length too.
    """
    shape = []
    for axis, given in enumerate(zip(*[x.shape for x in examples])):
        tile = tile_side
        # An item of the last axis may hold several elements.
        if axis == len(examples[0].shape) - 1:
            tile = ceil_div(tile_side * prod(examples[0].shape), examples[0].element_count)
        multiple = lcm(gcd(*given), tile)
        lengths = count(multiple * ceil_div(_TILES_IN_TRIAL * tile, multiple), multiple)
        shape.append(next(n for n in lengths if n not in given) if axis in axes else min(given))
    return tuple(shape)
