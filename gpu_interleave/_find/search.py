"""`find_pattern`: the keywords for `repack` that do what someone else's packer does.

1. `probing.py` calls the packer, to learn which element of its input lands in each place.
2. `steps.py` reads that order as factors, each with a fixed step.
3. `joining.py` finds the one pattern that has every example's factors.
4. `trials.py` checks that pattern on larger shapes, which may reveal tiles that the examples hide.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .._ops.rearrange import Bits
from . import joining, steps
from .probing import Packer, check_examples
from .trials import larger_packers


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
    except joining.OpenQuestionError as error:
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
