"""A safetensors model as a mapping from names to arrays.

Fusing, splitting, renaming and dropping tensors are then plain Python.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator

from .. import _nvtx
from .._arguments import read_integer
from .._files.handles import Handles
from ._dtypes import F4
from ._editing import EditedModel
from ._reading import Model
from ._source import Source
from ._target import open_target

__all__ = ["F4", "EditedModel", "Model", "edit", "read"]


@contextlib.contextmanager
def read(source: str | os.PathLike[str]) -> Iterator[Model]:
    """Open a model for the length of a `with` block. Only its headers are read.

    Parameters
    ----------
    source : path
        A safetensors file, an index of shards, or a folder. A folder means its
        ``model.safetensors`` or that name's index, or else its only set of weights.

    Yields
    ------
    Mapping
        From each name to a read-only NumPy array over the file, which stays valid after the block.
        Its `config` is the dict in the ``config.json`` beside the weights.
    """
    found = Source.find(os.fspath(source))
    with Handles(len(found.shards)) as handles:
        with _nvtx.named_range("checkpoints.open"):
            model = Model(found, handles)
        handles.callback(model._close)
        yield model


@contextlib.contextmanager
def edit(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    max_shard_bytes: int = 5 * 10**9,
    leave: Iterable[str] = (),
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

    Yields
    ------
    MutableMapping
        An assigned array is written at once, and what is not touched is kept. Its `config` is
        written back if it changes, and `stack` writes many arrays as one.
    """
    most_bytes = read_integer("max_shard_bytes", max_shard_bytes, 1)
    globs = [leave] if isinstance(leave, str) else [*leave]
    found = Source.find(os.fspath(source))
    with Handles(len(found.shards)) as handles:
        with _nvtx.named_range("checkpoints.open"):
            model = EditedModel(found, handles)
        handles.callback(model._close)
        with (
            open_target(found, os.fspath(target), globs) as place,
            model._writing(place, most_bytes),
        ):
            yield model
