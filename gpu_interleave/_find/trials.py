"""The larger shapes on which a pattern is checked before it is trusted.

Small examples can hide a tile. A 16 by 16 tiler leaves an array of (32, 16) as it is, and on one of
(16, 32) it shows only the tile's width. Its height shows once both axes hold several tiles. So each
axis that varies between the examples is enlarged, together with each other such axis.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, count
from math import gcd, lcm, prod

from .._integers import ceil_div
from .._types import Shape
from .probing import Packer

# The sides of the tiles that a trial should reveal, in elements. The first that can be tried is.
_TILE_SIDES = 256, 128, 64, 32, 16, 8, 4, 2, 1
_TILES_IN_TRIAL = 3
# A trial may have this many elements, or as many as the largest example.
_MOST_ELEMENTS = 4 << 20


def larger_packers(examples: Sequence[Packer]) -> Iterator[Packer]:
    """Yield the function on each larger shape that it takes, with one or two axes enlarged."""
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

    Whatever divides an axis in every example divides its new length too, which no example has.
    """
    shape = []
    for axis, given in enumerate(zip(*[x.shape for x in examples])):
        tile = tile_side
        if axis == len(examples[0].shape) - 1:  # whose items may each hold several elements
            tile = ceil_div(tile_side * prod(examples[0].shape), examples[0].element_count)
        multiple = lcm(gcd(*given), tile)
        lengths = count(multiple * ceil_div(_TILES_IN_TRIAL * tile, multiple), multiple)
        shape.append(next(n for n in lengths if n not in given) if axis in axes else min(given))
    return tuple(shape)
