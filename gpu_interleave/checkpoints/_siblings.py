"""Siblings: the tensors whose order must stay in step with a weight's, such as its scales.

chosen              siblings
P.weight            P.bias, P.qzeros, and all else in P; for any last part with "weight" in it
P.anything          Each vector in P, and whatever there is named as a bias, a scale or a zero
N                   N.absmax, N_scale
P.x_blocks          P.x_scales, P.x_bias
P.x_proj.weight     P.x_norm.weight
P.to_q.weight       A norm or a bias for q in P, such as P.query_layernorm.weight; likewise k and v
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from math import prod

from ._folders import as_flags, glob_for
from ._format import Tensor

_MOST_KINDS_SHOWN = 60
# A LoRA's tensors lie in modules of their own, but belong to the layer that they adapt.
_LORA = re.compile(r"(^|\.)(lora_|base_layer\.).*")
# Stacked experts keep the tensors of several layers in one module.
_FLAT_LAYER = re.compile(r"(.*_proj)(_[^.]*)?")
_BY_ROW = re.compile(r"bias|scale|zero", re.IGNORECASE)
_NORM_OR_BIAS = re.compile(r"(layer|rms)?norm|bias|(?<![a-z])[qkv]?ln(?![a-z])")


def staying(others: Iterable[Tensor], chosen: Collection[str], only_transposed: bool) -> list[str]:
    """The names, among `others`, of the siblings of chosen tensors."""
    modules, stems, layers = set(), set(), set()
    roles_in: dict[str, set[str]] = defaultdict(set)  # of the chosen layers, by the module around
    for name in chosen:
        module, _, last = name.rpartition(".")
        if module and "weight" in last:
            modules.add(module)
        if module.endswith("_proj"):
            modules.add(module.removesuffix("_proj") + "_norm")
        if "_" in last:
            stems.add(name.rpartition("_")[0])
        layers.update([module, layer := _layer_of(name)])
        around, _, own = layer.rpartition(".")
        if roles := _roles(own):
            roles_in[around] |= roles

    def is_sibling(name: str, shape: Sequence[int]) -> bool:
        module, stem = name.rpartition(".")[0], name.rpartition("_")[0]
        in_last_part = len(stem) > len(module)
        if module in modules or module in chosen or stem in chosen:
            return True
        if in_last_part and stem in stems:
            return True
        if (layer := _layer_of(name)) in layers:
            is_vector = sum([length > 1 for length in shape]) <= 1
            if is_vector or _BY_ROW.search(name[len(layer) :]):
                return True
        parts = name.split(".") if roles_in else []
        return any(
            _NORM_OR_BIAS.search(part.lower()) and _roles(part) & roles_in[".".join(parts[:k])]
            for k, part in enumerate(parts)
        )

    return [
        x.name for x in others if is_sibling(x.name, x.shape) and _has_an_order(x, only_transposed)
    ]


def _layer_of(name: str) -> str:
    """The layer that a tensor belongs to, which is usually its module.

    It is "attn.q" for "attn.q.lora_B.weight" too, and "e.up_proj" for "e.up_proj_scales".
    """
    layer, count = _LORA.subn("", name)
    if count:
        return layer
    return found[1] if (found := _FLAT_LAYER.fullmatch(name)) else name.rpartition(".")[0]


@functools.lru_cache(1024)
def _roles(part: str) -> frozenset[str]:
    """Which of q, k and v a part of a name mentions. "to_q", "wq" and "query_norm" mention q."""
    spelled = re.sub(r"(q)uer(?:y|ies)|(k)eys?|(v)alues?", r"_\1\2\3_", part.lower())
    words = re.findall(r"[a-z]+", re.sub(r"(layer|rms)?norm|bias|proj|ln", "_", spelled))
    return frozenset("".join([x for x in words if re.fullmatch(r"w?[qkv]{1,3}", x)])) - {"w"}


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
        kinds["*" + glob_for(suffix) if suffix else glob_for(name)] += 1
    globs = [*kinds][:_MOST_KINDS_SHOWN]
    listed = ", ".join([f"{x} ({kinds[x]})" for x in globs])
    more = f" and {len(kinds) - len(globs)} more kinds" if len(kinds) > len(globs) else ""
    moving, leaving = as_flags("--tensors", globs), as_flags("--leave", globs)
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
