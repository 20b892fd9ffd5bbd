"""`pad`: the lengths to which the input's axes grow."""

from operator import index

from ..._layouts import replace_axis
from ..._types import Shape
from .factors import Factors, apply_pattern
from .reading import Lengths, read_pattern


def apply(
    pattern: str, given: Lengths, shape: Shape, pad: bool | tuple[int | None, ...]
) -> Factors:
    """The factors of the padded input; or a refusal."""
    if isinstance(pad, tuple):
        return apply_pattern(pattern, given, _padded_to(pad, shape), any(n is None for n in pad))
    factors = apply_pattern(pattern, given, shape, pad)
    if pad:
        _refuse_two_meanings(pattern, given, shape, factors)
    return factors


def _padded_to(pad: tuple[int | None, ...], shape: Shape) -> Shape:
    padded = tuple([n if to is None or to == -1 else to for to, n in zip(pad, shape)])
    if len(pad) != len(shape) or any(to < n for to, n in zip(padded, shape)):
        raise ValueError(
            f"pad={pad} does not hold x, of shape {tuple([index(n) for n in shape])} in elements; "
            "pass as many lengths, each as great or -1"
        )
    return padded


def _refuse_two_meanings(pattern: str, given: Lengths, shape: Shape, factors: Factors) -> None:
    """Refuse to pad `(two n i)`: it may be one axis with pads at its end, or two padded halves."""
    recipe = read_pattern(pattern, tuple(dict(given)), len(shape))
    assert recipe is not None
    padded = factors.shape(factors.inputs)
    for axis, group in enumerate(factors.inputs):
        if len(group) < 2 or not recipe[0][group[0]]:  # an inferred factor has no name
            continue
        name, parts = recipe[0][group[0]], factors.lengths[group[0]]
        if parts > 1 and shape[axis] < padded[axis] and shape[axis] % parts == 0:
            parts, lengths = index(parts), tuple([index(n) for n in shape])
            split = replace_axis(lengths, axis, parts, lengths[axis] // parts)
            raise ValueError(
                f"pad=True could mean two things on axis {axis} of x, which {name}={parts} "
                f"divides. To pad once, at the end, pass pad={tuple([index(n) for n in padded])} "
                f"(--pad-to on the command line). To pad each of the {parts} parts, reshape x to "
                f"{split} in elements, and make {name} an axis of its own in the pattern"
            )
