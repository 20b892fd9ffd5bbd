"""Which tensors `--tensors` and `--leave` choose, and the check that no sibling is left behind."""

import fnmatch
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from ._folders import WeightSet, as_flags, glob_for, matches_file, some
from ._format import Shard, Tensor


class Choice(NamedTuple):
    # The names of the tensors that change, for each shard that has any.
    chosen: dict[str, set[str]]
    left_tensors: set[str]
    left_files: set[str]


def choose(
    shards: Mapping[str, Shard],
    files: Sequence[str],
    sets: Sequence[WeightSet],
    tensors: Sequence[str],
    leave: Sequence[str],
) -> Choice:
    """Apply the globs, and refuse one that matches nothing. The keys of `shards` are file names."""
    names = [tensor.name for shard in shards.values() for tensor in shard.tensors]
    matched, left_tensors, left_files = set[str](), set[str](), set[str]()
    for glob in tensors:
        if not (found := _matching(glob, names)):
            raise ValueError(f"--tensors {glob!r} matches none of the names: {some(names)}")
        matched.update(found)
    for glob in leave:
        found, found_files = _matching(glob, names), [x for x in files if matches_file(glob, x)]
        if not (found or found_files):
            raise ValueError(
                f"--leave {glob!r} matches none of the tensors ({some(names)}), "
                f"and none of the files ({some(files)})"
            )
        left_tensors.update(found)
        left_files.update(found_files)
    for index in [x for weights in sets for x in weights.indexes if x.name in left_files]:
        left_files.update(index.shards)
    moving = matched - left_tensors
    chosen = {
        name: own
        for name, shard in shards.items()
        if name not in left_files and (own := moving.intersection(shard.header))
    }
    return Choice(chosen, left_tensors, left_files)


def _matching(glob: str, names: Sequence[str]) -> list[str]:
    return [*filter(re.compile(fnmatch.translate(glob)).match, names)]


def unchanged_sets(sets: Sequence[WeightSet], choice: Choice) -> list[WeightSet]:
    """Find other copies of the changed weights, which a loader might read instead of them."""
    changing = {os.path.dirname(name) for name in choice.chosen}

    def is_unchanged(weights: WeightSet) -> bool:
        named = [*weights.files, *[name for index in weights.indexes for name in index.shards]]
        return not any(name in choice.chosen or name in choice.left_files for name in named)

    return [x for x in sets if x.subfolder in changing and is_unchanged(x)]


def check_siblings(shards: Mapping[str, Shard], choice: Choice, only_transposed: bool) -> None:
    """Refuse siblings that are neither chosen nor left. Each subfolder is a model of its own."""
    chosen: dict[str, set[str]] = defaultdict(set)
    others: dict[str, list[Tensor]] = defaultdict(list)
    for name, shard in shards.items():
        own: Collection[str] = choice.chosen.get(name, ())
        chosen[os.path.dirname(name)].update(own)
        if name not in choice.left_files:
            others[os.path.dirname(name)] += [
                x for x in shard.tensors if x.name not in own and x.name not in choice.left_tensors
            ]
    staying = [
        name
        for subfolder, tensors in others.items()
        if tensors
        for name in _staying_siblings(tensors, chosen[subfolder], only_transposed)
    ]
    if staying:
        raise _sibling_error(staying, [x.name for y in shards.values() for x in y.tensors])


# --- Siblings -------------------------------------------------------------------------------------
#
# A weight's siblings are the tensors whose order must stay in step with it, such as its scales.
# Here P is a module, and N is a tensor's name.
#
# chosen              siblings
# P.weight            P.bias, P.qzeros, and all else in P; for any last part with "weight" in it
# P.anything          Each vector in P, and whatever there is named as a bias, a scale or a zero
# N                   N.absmax, N_scale
# P.x_blocks          P.x_scales, P.x_bias
# P.x_proj.weight     P.x_norm.weight
# P.to_q.weight       A norm or a bias for q in P, such as P.q_layernorm.weight; likewise k and v

_MOST_KINDS_SHOWN = 60
# A LoRA's tensors lie in modules of their own, but belong to the layer that they adapt.
_LORA = re.compile(r"(^|\.)(lora_|base_layer\.).*")
# Stacked experts keep the tensors of several layers in one module.
_FLAT_LAYER = re.compile(r"(.*_proj)(_[^.]*)?")
_BY_ROW = re.compile(r"bias|scale|zero", re.IGNORECASE)
_NORM_OR_BIAS = re.compile(r"(layer|rms)?norm|bias|(?<![a-z])[qkv]?ln(?![a-z])")


def _staying_siblings(
    others: Iterable[Tensor], chosen: Collection[str], only_transposed: bool
) -> list[str]:
    """The names of the tensors in `others` that are siblings of a `chosen` tensor."""
    modules, stems, layers = set(), set(), set()
    # For each module, which of q, k and v its chosen layers are.
    roles_in: dict[str, set[str]] = defaultdict(set)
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
    """Whether a tensor could get out of step with a weight that moves.

    A single element cannot. Nor can a 1-D bias or norm under a transpose, which keeps the order
    along each axis.
    """
    module, _, last = tensor.name.rpartition(".")
    is_bias_or_norm = (
        last.rpartition("_")[2] == "bias" or "norm" in module.rpartition(".")[2] + last
    )
    is_along_one_axis = len(tensor.shape) == 1 and is_bias_or_norm
    return prod(tensor.shape) > 1 and not (only_transposed and is_along_one_axis)


def _sibling_error(siblings: Sequence[str], names: Iterable[str]) -> ValueError:
    """The error for siblings that would stay behind, with globs that match no other of `names`."""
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
