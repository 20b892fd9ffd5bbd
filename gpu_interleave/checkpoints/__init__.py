"""A safetensors model as a mapping from names to arrays.

Fusing, splitting, renaming and dropping tensors are then plain Python.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from .._common import nvtx
from .._common.arguments import read_integer, type_of
from .._files.arrays import Handles
from ._editing import EditedModel
from ._folders import Source
from ._format import F4
from ._reading import Model
from ._writing import open_target

__all__ = ["F4", "EditedModel", "Model", "create", "edit", "read"]

_Framework = Literal["numpy", "np", "torch", "pt"]


@contextlib.contextmanager
def read(
    source: str | os.PathLike[str], *, framework: _Framework = "numpy", device: Any = None
) -> Iterator[Model]:
    """Open a model for the length of a `with` block. Only its headers are read.

    Parameters
    ----------
    source : path
        A safetensors file, an index of shards, or a folder. A folder means its
        ``model.safetensors`` or that name's index, or else its only set of weights.
    framework : {"numpy", "torch"}
        Or "np" or "pt", as safetensors spells them.
    device : torch.device, str or int, optional
        Where torch's tensors go. By default that is the CPU.

    Yields
    ------
    Mapping
        From each name to a read-only NumPy array over the file, which stays valid after the block;
        or to a new torch tensor. Its `config` is the dict in the ``config.json`` beside the
        weights, and its `metadata` is their ``__metadata__``.
    """
    torch_device = _read_device(framework, device)
    found = Source.find(os.fspath(source))
    with Handles(len(found.shards)) as handles:
        with nvtx.named_range("checkpoints.open"):
            model = Model(found, handles, torch_device)
        handles.callback(model._close)
        yield model


@contextlib.contextmanager
def edit(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    max_shard_bytes: int = 5 * 10**9,
    leave: Iterable[str] = (),
    metadata: Mapping[str, str] | None = None,
    framework: _Framework = "numpy",
    device: Any = None,
) -> Iterator[EditedModel]:
    """Write a changed copy of a model. It appears whole when the `with` block ends, or not at all.

    Parameters
    ----------
    source : path
        As for `read`. It is never written.
    target : path
        A new or an empty folder; or, if the source is one file, a ``.safetensors`` file.
    max_shard_bytes : int
        The most data in a shard, unless one tensor has more.
    leave : globs
        Other sets of weights in the source's folder to copy as they are. The rest are left out.
    metadata : mapping of str to str, optional
        The ``__metadata__`` of every shard. By default it is the source's.
    framework, device
        As for `read`.

    Yields
    ------
    MutableMapping
        An assigned array is written at once, and what is not touched is kept. Its `config` is
        written back if it changes, and `stack` writes many arrays as one.
    """
    globs = [leave] if isinstance(leave, str) else [*leave]
    torch_device, found = _read_device(framework, device), Source.find(os.fspath(source))
    yield from _write(found, os.fspath(target), max_shard_bytes, metadata, globs, torch_device)


@contextlib.contextmanager
def create(
    target: str | os.PathLike[str],
    *,
    max_shard_bytes: int = 5 * 10**9,
    metadata: Mapping[str, str] | None = None,
) -> Iterator[EditedModel]:
    """Write a new model: `edit` with no source. It too appears whole, or not at all.

    Parameters
    ----------
    target : path
        A new or an empty folder, or a ``.safetensors`` file.
    max_shard_bytes : int
        As for `edit`.
    metadata : mapping of str to str, optional
        The ``__metadata__`` of every shard. By default it is ``{"format": "pt"}``.

    Yields
    ------
    MutableMapping
        As from `edit`, but with no tensors and an empty `config`.
    """
    path, metadata = os.fspath(target), {"format": "pt"} if metadata is None else metadata
    yield from _write(Source.empty(path), path, max_shard_bytes, metadata, [], None)


def _write(
    source: Source,
    target: str,
    max_shard_bytes: int,
    metadata: Mapping[str, str] | None,
    leave: list[str],
    torch_device: Any,
) -> Iterator[EditedModel]:
    most_bytes = read_integer("max_shard_bytes", max_shard_bytes, 1)
    new_metadata = None if metadata is None else _read_metadata(metadata)
    with Handles(len(source.shards)) as handles:
        with nvtx.named_range("checkpoints.open"):
            model = EditedModel(source, handles, torch_device, new_metadata)
        handles.callback(model._close)
        with open_target(source, target, leave) as place, model._writing(place, most_bytes):
            yield model


def _read_metadata(metadata: object) -> dict[str, str]:
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is {type_of(metadata)}; pass a mapping of strings to strings")
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(
                f"metadata maps {key!r}, {type_of(key)}, to {type_of(value)}; the format holds "
                "only strings, so convert with str or json.dumps"
            )
        (key + value).encode()  # This raises for lone surrogates, which a header cannot hold.
    return dict(metadata)


def _read_device(framework: object, device: Any) -> Any:
    """Return the device for torch's tensors, or None if the model gives NumPy arrays."""
    if framework in ("torch", "pt"):
        import torch

        # Making a tensor raises an error for a missing device now, before any work is done.
        return torch.empty(0, device="cpu" if device is None else device).device
    if framework not in ("numpy", "np"):
        raise ValueError(f"framework={framework!r} is unknown; pass 'numpy' or 'torch'")
    if device is not None:
        raise ValueError(f"device={device!r} is only for torch's tensors; pass framework='torch'")
    return None
