"""Siblings: the tensors whose order must stay in step with a weight's, such as its scales.

chosen              siblings
P.weight            P.bias, P.qzeros, and all else in P; for any last part with "weight" in it
N                   N.absmax, N_scale
P.x_blocks          P.x_scales, P.x_bias
P.q_proj.weight     P.q_norm.weight
"""

import glob
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from math import prod

from ._format import Tensor, shown

_MOST_KINDS_SHOWN = 60


def staying(others: Iterable[Tensor], chosen: Collection[str], only_transposed: bool) -> list[str]:
    """The names, among `others`, of the siblings of chosen tensors."""
    modules, stems = set(), set()
    for name in chosen:
        module, _, last = name.rpartition(".")
        if module and "weight" in last:
            modules.add(module)
        if module.endswith("_proj"):
            modules.add(module.removesuffix("_proj") + "_norm")
        if "_" in last:
            stems.add(name.rpartition("_")[0])

    def is_sibling(name: str) -> bool:
        module, stem = name.rpartition(".")[0], name.rpartition("_")[0]
        in_last_part = len(stem) > len(module)
        return (
            module in modules
            or module in chosen
            or stem in chosen
            or (in_last_part and stem in stems)
        )

    return [x.name for x in others if is_sibling(x.name) and _has_an_order(x, only_transposed)]


def _has_an_order(tensor: Tensor, only_transposed: bool) -> bool:
    """Whether it could be out of step. A transposition keeps the order along each axis."""
    module, _, last = tensor.name.rpartition(".")
    is_bias_or_norm = (
        last.rpartition("_")[2] == "bias" or "norm" in module.rpartition(".")[2] + last
    )
    is_along_one_axis = len(tensor.shape) == 1 and is_bias_or_norm
    return prod(tensor.shape) > 1 and not (only_transposed and is_along_one_axis)


def refusal(siblings: Sequence[str], names: Iterable[str]) -> ValueError:
    """List the siblings by kind, with globs that match none of the model's other `names`."""
    taken = {suffix for name in {*names} - {*siblings} for suffix in _suffixes(name)}
    kinds: Counter[str] = Counter()
    for name in siblings:
        suffix = next((x for x in _suffixes(name) if x not in taken), None)
        kinds["*" + glob.escape(suffix) if suffix else glob.escape(name)] += 1
    globs = [*kinds][:_MOST_KINDS_SHOWN]
    listed = ", ".join([f"{shown(x)} ({kinds[x]})" for x in globs])
    more = f" and {len(kinds) - len(globs)} more kinds" if len(kinds) > len(globs) else ""
    moving, leaving = (
        " ".join([f"{flag} {shlex.quote(shown(x))}" for x in globs])
        for flag in ("--tensors", "--leave")
    )
    return ValueError(
        f"the chosen tensors have siblings that would stay behind, out of step with them: "
        f"{listed}{more}. To move them in the same way, add {moving} ; to keep them as they are, "
        f"or for a command of their own, add {leaving}"
    )


def _suffixes(name: str) -> Iterator[str]:
    """Yield a name's suffixes from the shortest: ".bias", ".q_proj.bias", and so on."""
    end = len(name)
    while (end := name.rfind(".", 0, end)) >= 0:
        yield name[end:]
