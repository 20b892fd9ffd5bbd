"""What `--tensors` and `--leave` choose in a model, and what would then be wrong with it."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from . import _siblings
from ._folders import matches_file, some
from ._format import Shard, Tensor
from ._sets import WeightSet


class Choice(NamedTuple):
    chosen: dict[str, set[str]]  # the tensors that change, in each shard that has any
    left_tensors: set[str]
    left_files: set[str]


def choose(
    shards: Mapping[str, Shard],
    files: Sequence[str],
    sets: Sequence[WeightSet],
    tensors: Sequence[str],
    leave: Sequence[str],
) -> Choice:
    """Apply the globs, or refuse one that matches nothing. `shards` is by name in the folder."""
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
    """The other copies of weights that change, which a loader might take in their place."""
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
        for name in _siblings.staying(tensors, chosen[subfolder], only_transposed)
    ]
    if staying:
        raise _siblings.refusal(staying, [x.name for y in shards.values() for x in y.tensors])
