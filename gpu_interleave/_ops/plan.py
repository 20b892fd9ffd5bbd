"""`plan`: a call that is prepared ahead of time, and then repeated."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .. import _replays
from .._common.arguments import read_out
from .._common.dynamo import is_dynamo_active
from .._dispatch import adopt_operands, entry_of
from .._moves.ops import Entry
from .._run.by_address import look_up
from .batch import check_function
from .ways import weave

R = TypeVar("R")


def plan(
    function: Callable[..., R], /, *arguments: Any, out: Any = None, **options: Any
) -> Callable[..., R]:
    """Prepare a call that will be repeated, such as one for each frame or audio buffer.

    It checks the example and compiles all that it needs. It writes nothing, and keeps no array.

    Parameters
    ----------
    function : one of the functions that `batch` takes
    arguments, out, options
        An example of a call of it.

    Returns
    -------
    callable
        It takes only the arrays and `out`, and does what `function` would. It is quick where
        their layouts and overlap are as in the example, and is otherwise the ordinary call. It can
        be pickled; the copy prepares itself at its first call that is like the example.

    Examples
    --------
    >>> import numpy as np
    >>> left, right, frames = np.ones(2), np.zeros(2), np.empty(4)
    >>> mix = plan(weave, [left, right], out=frames)
    >>> mix([right, left], out=frames)
    array([0., 1., 0., 1.])
    """
    return _Planned(function, arguments, out, options)


class _Planned:
    """What `plan` returns.

    Users pickle these. A pickle refers to this class, the public function and the operation's class
    by their modules and names, so those must not move.
    """

    _key: Hashable = None  # The example's key, once it has been recorded.

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        out: Any,
        options: dict[str, Any],
    ) -> None:
        check_function(function, "planned")
        example = entry_of(function, arguments, out, options)
        # The arrays are the arguments before the `/`. The caller may change a list among the rest.
        self._array_count = function.__code__.co_posonlyargcount
        bound = arguments[self._array_count :], options
        self._function, self._op = function, example.op
        self._arguments, self._options = bound if is_dynamo_active() else copy.deepcopy(bound)
        self._takes_list = function is weave or example.inputs[0] is not arguments[0]
        # It has recordings of its own, so that emptying the cache does not slow it down.
        self._recordings: _replays.Recordings = {}
        if not is_dynamo_active():  # Under Dynamo, a plan always makes the ordinary call.
            library, (adopted,) = adopt_operands([example])
            if replayer := library.check([adopted]):
                look_up(replayer.memory, [adopted])  # This raises if the example is invalid.
                self._record(adopted)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled work, which belongs to this process."""
        return {name: value for name, value in vars(self).items() if name != "_recordings"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _recordings={})

    def _record(self, entry: Entry) -> None:
        key = _replays.key_of(None, None, entry.inputs, entry.out)
        operands = *entry.inputs, *entry.out
        if _replays.record(self._recordings, key, [entry], operands, entry.op.name, at_once=True):
            self._key = key

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        if not 0 < len(arrays) <= self._array_count:
            raise TypeError(
                f"this plan of {self._op.name} was given {len(arrays)} positional argument(s); "
                "pass only the arrays, and out by name"
            )
        if not is_dynamo_active():
            inputs, outs = arrays[0] if self._takes_list else arrays, read_out(out)
            key = (
                _replays.key_of(None, None, inputs, outs) if type(inputs) in (list, tuple) else None
            )
            # An unpickled plan records its first call that is like the example.
            if not self._recordings and key is not None and key == self._key:
                self._record(
                    entry_of(self._function, (*arrays, *self._arguments), out, self._options)
                )
            if (result := _replays.replay(self._recordings, key, inputs, outs)) is not None:
                return result
        return self._function(*arrays, *self._arguments, out=out, **self._options)
