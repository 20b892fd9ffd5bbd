"""A model that is being edited."""

import contextlib
import json
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, MutableMapping
from operator import length_hint
from typing import Any

import numpy as np

from .._common import nvtx
from .._common.arguments import type_of
from .._common.types import Shape
from .._files import engine
from .._files.arrays import Handles
from .._files.reporting import progress_bar
from .._libraries import host_bytes
from .._moves import boxes
from .._ops.rearrange import rearrange
from ._folders import Source
from ._format import METADATA, as_entry, shown
from ._reading import Model, Stored
from ._writing import ShardWriter, Target


class EditedModel(Model, MutableMapping[str, Any]):
    """What `edit` and `create` give. A name is assigned only once, as it is written at once."""

    _TAKES_ONE_RANK = False
    _writer: ShardWriter

    def __init__(
        self, source: Source, handles: Handles, torch_device: Any, metadata: dict[str, str] | None
    ) -> None:
        super().__init__(source, handles, torch_device)
        if metadata is not None:
            self._metadata = metadata
        # The source's names that have been neither assigned nor deleted.
        self._kept = OrderedDict.fromkeys(self._tensors)
        self._process = os.getpid()
        self._lock = threading.RLock()
        # The name that is being written, or whose write failed.
        self._unfinished: str | None = None
        self._failure: BaseException | None = None

    def __setitem__(self, name: str, x: Any) -> None:
        x = np.asarray(x) if isinstance(x, np.generic) else x
        with self._own_lock():
            self._check_assignable(name)
            dtype, shape = as_entry(shown(name), x)
            with self._assigning(name):
                self._writer.begin(dtype, x.nbytes)
                self._append(x)
                self._tensors[name] = self._writer.end(name, dtype, shape)

    def stack(self, name: str, arrays: Iterable[Any]) -> None:
        """Write arrays of one shape and dtype as a new first axis, holding one at a time.

        The iterable may read and pop tensors, but not assign them.
        """
        with self._own_lock():
            self._check_assignable(name)
            with self._assigning(name):
                dtype, shape = self._append_each(shown(name), arrays)
                self._tensors[name] = self._writer.end(name, dtype, shape)

    def _append_each(self, name: str, arrays: Iterable[Any]) -> tuple[str, Shape]:
        """Write the arrays of a stack, and return its dtype and shape."""
        count, expected, first = 0, length_hint(arrays), None
        for x in arrays:
            x = np.asarray(x) if isinstance(x, np.generic) else x
            dtype, shape = as_entry(f"{name}[{count}]", x)
            if first is None:
                first = dtype, shape
                self._writer.begin(dtype, x.nbytes, expected)
            if (dtype, shape) != first:
                raise (ValueError if dtype == first[0] else TypeError)(
                    f"{name}[{count}] is {dtype} of shape {shape}, but the first is "
                    f"{first[0]} of shape {first[1]}; pass arrays of one shape and dtype"
                )
            self._append(x)
            count += 1
            del x  # Free it before the next one is made.
        if first is None:
            raise ValueError(f"there is nothing to stack as {name}; pass at least one array")
        return first[0], (count, *first[1])

    def __delitem__(self, name: str) -> None:
        self._refuse_forked()
        self._check_open()
        self._find(name)
        self._refuse_assigned(name)
        del self._tensors[name], self._kept[name]

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last tensor that was not assigned."""
        for name in reversed(self._kept):
            return name, self.pop(name)
        raise KeyError("the model has no tensor left that was not assigned")

    def clear(self) -> None:
        for name in self:
            del self[name]

    def _refuse_forked(self) -> None:
        if os.getpid() != self._process:
            raise ValueError(
                f"the edit of {self._source.path} belongs to the process that began it, and this "
                "one was forked from that; return arrays from a worker, and assign them there"
            )

    def _own_lock(self) -> "threading.RLock":
        """Return the lock for writing. A forked child is refused, since there it may be stuck."""
        self._refuse_forked()
        return self._lock

    def _check_assignable(self, name: str) -> None:
        self._check_open()
        if not isinstance(name, str):
            raise TypeError(f"the name {name!r} is {type_of(name)}; pass a string")
        if name == METADATA:
            raise ValueError(f"the format keeps the name {METADATA} for itself; pass another")
        name.encode()  # This raises for lone surrogates, which a header cannot hold.
        self._refuse_assigned(name)
        self._refuse_after_failure()
        if self._unfinished is not None:
            raise ValueError(
                f"{shown(name)} is assigned while {self._unfinished} is being stacked; "
                "assign it before or after"
            )

    def _refuse_assigned(self, name: str) -> None:
        if name in self._tensors and name not in self._kept:
            raise ValueError(
                f"{shown(name)} was assigned, and so is written already; assign each name once, "
                "when its array is final"
            )

    def _refuse_after_failure(self) -> None:
        if self._failure:
            raise ValueError(
                f"the edit has failed, as {self._unfinished} could not be written; start it again"
            ) from self._failure

    @contextlib.contextmanager
    def _assigning(self, name: str) -> Iterator[None]:
        """Remember if the block fails.

        The caller may catch that, but the model then lacks a tensor.
        """
        self._unfinished = shown(name)
        try:
            yield
        except BaseException as error:
            self._failure = error
            raise
        self._kept.pop(name, None)
        self._unfinished = None

    def _append(self, x: Any) -> None:
        """Write an array's items in C order and little-endian, a bufferful at a time."""
        shape, limit = tuple(x.shape), engine.BUFFER_BYTES // x.itemsize
        x = x.detach() if hasattr(x, "detach") else x
        with nvtx.named_range("checkpoints.write", x.nbytes):
            windows = boxes.cover(shape, boxes.trailing_box(shape, limit))
            for piece in [x] if x.nbytes <= engine.BUFFER_BYTES else (x[cut] for cut in windows):
                if not host_bytes.is_contiguous(piece):
                    piece = rearrange(piece, "... -> ...")
                raw = host_bytes.to_host(piece)
                if isinstance(x.dtype, np.dtype) and not x.dtype.isnative:
                    raw = raw.view(x.dtype).byteswap().view(np.uint8)
                self._writer.append(raw.data)

    @contextlib.contextmanager
    def _writing(self, target: Target, most_bytes: int) -> Iterator[None]:
        """Take assignments during the block, and then write all that it has not touched."""
        total = sum([x.nbytes for x in self._tensors.values()]) + target.copied_bytes
        with (
            progress_bar(total or None) as advance,
            ShardWriter(
                target, self._metadata, self._largest_header, most_bytes, advance
            ) as writer,
        ):
            self._writer = writer
            yield
            with self._own_lock():
                self._close()
                self._refuse_after_failure()
                config = self._changed_config()
                target.check_config(config)
                for name in self._kept:
                    self._keep(name, self._tensors[name])
                target.finish(writer.finish(), config, advance)

    def _keep(self, name: str, stored: Stored) -> None:
        with nvtx.named_range("checkpoints.copy", stored.nbytes):
            self._writer.begin(stored.dtype, stored.nbytes)
            self._writer.append_file(stored.as_bytes)
            self._writer.end(name, stored.dtype, stored.shape)

    def _changed_config(self) -> dict[str, Any] | None:
        # Compare them as text. Python's == would take 1 for True, and would not match NaN with NaN.
        if self._config is None or json.dumps(self._config) == json.dumps(self._stored_config()):
            return None
        return self._config
