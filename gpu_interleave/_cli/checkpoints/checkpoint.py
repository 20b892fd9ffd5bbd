"""The command: choose the tensors, check them all, and only then write the files."""

import argparse
import functools
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from ... import _nvtx
from .. import headers, parser, replace, streams
from ..convert import progress_bar
from ..file_array import Advance, FileArray
from ..files import Files, is_npy
from ..outputs import OutputFile
from . import folders, shards
from .conversion import Conversion, copy, write_bytes

_NAMES_SHOWN = 5
_BYTE = np.dtype(np.uint8)


class _Output(NamedTuple):
    path: str
    nbytes: int
    write: Callable[[FileArray, Advance], None]


def run(args: argparse.Namespace) -> int:
    source, target = args.first, args.output[0] if args.output else None
    is_folder = os.path.isdir(source)
    names = folders.list_files(source) if is_folder else []
    paths = (
        [os.path.normpath(os.path.join(source, name)) for name in names] if is_folder else [source]
    )
    shard_paths = [path for path in paths if folders.is_shard(path) or not is_folder]
    if not shard_paths:
        raise ValueError(f"{source}: holds no .safetensors file")
    with Files(len(paths)) as files:
        conversions = _check_conversions(args, [shards.read(path, files) for path in shard_paths])
        outputs = []
        if target and is_folder:
            outputs = _folder_outputs(source, target, dict(zip(paths, names)), conversions, files)
        elif target:
            _check_file_name(target)
            outputs = [_Output(target, conversions[source].nbytes, conversions[source].write)]
        if others := [name for name in names if folders.has_other_weights(name)]:
            _warn(f"weights in other formats are not converted: {_some(others)}")
        if args.dry_run:
            _list_changes(conversions.values())
        else:
            _write(outputs, args.command.replace("-", "_"), files)
    moved = sum([len(x.changes) for x in conversions.values()])
    total = sum([len(x.tensors) for x in conversions.values()])
    print(f"{'Would move' if args.dry_run else 'Moved'} {moved} of {total} tensors.")
    return 0


def _check_conversions(
    args: argparse.Namespace, found: Sequence[shards.Shard]
) -> dict[str, Conversion]:
    """By each shard's path."""
    names = [tensor.name for shard in found for tensor in shard.tensors]
    chosen = set()
    for glob in args.tensors:
        if not (matches := [name for name in names if fnmatchcase(name, glob)]):
            raise ValueError(
                f"--tensors {glob!r} matches none of {args.first}'s names: {_some(names)}"
            )
        chosen.update(matches)
    op_for = functools.cache(functools.partial(parser.for_items, parser.operation(args), args))
    conversions = {shard.whole.name: Conversion(shard, chosen, op_for) for shard in found}
    _warn_of_siblings(names, chosen)
    return conversions


def _warn_of_siblings(names: Sequence[str], chosen: Collection[str]) -> None:
    """Those of `x.weight` are `x.bias` and the like, `x.weight.absmax` and `x.weight_scale`."""
    split = [name.rpartition(".") for name in chosen]
    prefixes = {prefix for prefix, _, last in split if prefix and "weight" in last}
    staying = []
    for name in names:
        prefix = name.rpartition(".")[0]
        if name not in chosen and (
            prefix in prefixes or prefix in chosen or name.rpartition("_")[0] in chosen
        ):
            staying.append(name)
    if staying:
        _warn(f"their weights move, but these stay, so see if they must move too: {_some(staying)}")


def _check_file_name(path: str) -> None:
    is_other_format = is_npy(path) or (
        headers.container_by_name(path) and not folders.is_shard(path)
    )
    if is_other_format or streams.is_output_stream(path):
        raise ValueError(f"{path}: cannot take the output of --tensors; name a .safetensors file")


def _folder_outputs(
    source: str,
    target: str,
    names: dict[str, str],
    conversions: dict[str, Conversion],
    files: Files,
) -> list[_Output]:
    """`names` has each input file's name within the folder. In place, only changes are written."""
    in_place = os.path.exists(target) and os.path.samefile(source, target)
    if not in_place:
        folders.check_output(target)
    growth, outputs = {path: x.growth() for path, x in conversions.items()}, []
    for path, name in names.items():
        new_path, conversion = os.path.join(target, name), conversions.get(path)
        index = folders.updated_index(path, growth) if folders.is_index(path) else None
        if conversion and conversion.changes:
            outputs.append(_Output(new_path, conversion.nbytes, conversion.write))
        elif index:
            outputs.append(_Output(new_path, len(index), functools.partial(write_bytes, index)))
        elif not in_place:
            whole = shards.open_bytes(path, files)
            outputs.append(_Output(new_path, whole.nbytes, functools.partial(copy, whole)))
    return outputs


def _write(outputs: Sequence[_Output], name: str, inputs: Files) -> None:
    def fill(temporaries: Sequence[str]) -> None:
        for output, temporary in zip(outputs, temporaries):
            with Files(1) as files:
                sink = OutputFile(output.path, temporary, _BYTE, files, is_raw=True)
                output.write(sink.next_portion((output.nbytes,)), progress.update)
        inputs.close()  # Windows will not replace an open file

    paths, total = [x.path for x in outputs], sum([x.nbytes for x in outputs])
    with (
        progress_bar(total) as progress,
        _nvtx.named_range(name, 2 * total),
        folders.making_folders(paths),
    ):
        # The Hub's cache is links to blobs that other revisions share, which must not change.
        replace.replace(paths, fill, through_links=False)


def _list_changes(conversions: Collection[Conversion]) -> None:
    for conversion in conversions:
        for old, new in zip(conversion.shard.tensors, conversion.tensors):
            if old.name in conversion.changes:
                print(f"{old.name}: {old.dtype} {[*old.shape]} -> {[*new.shape]}")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
