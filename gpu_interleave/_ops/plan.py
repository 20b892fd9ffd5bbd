"""A call that is prepared once, and then repeated."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from .._arguments import read_out
from .._dispatch import adopt_operands, entry_of
from .._dynamo import is_dynamo_active
from .._plan.ops import Entry
from .._run import profile
from .._run.planned import PlannedEntry
from .._run.prepared import Description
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
        self._function, self._op, self._input_count = function, example.op, len(example.inputs)
        self._arguments, self._options = bound if is_dynamo_active() else copy.deepcopy(bound)
        self._takes_list = function is weave or example.inputs[0] is not arguments[0]
        self._planned: PlannedEntry | None = None
        self._layouts: list[Description] | None = None  # the example's, if it is run by address
        if not is_dynamo_active():  # under which it is only ever the ordinary call
            self._prepare(example)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled work, which belongs to this process."""
        return vars(self) | {"_planned": None}

    def _prepare(self, entry: Entry) -> None:
        """Check an entry, and plan it; unless this is a copy, and the example had other layouts."""
        library, (entry,) = adopt_operands([entry])
        if route := library.check([entry]):
            layouts = [route.memory.describe(x) for x in (*entry.inputs, *entry.out)]
            if self._layouts in (None, layouts):
                self._planned, self._layouts = PlannedEntry(route, entry), layouts

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        if not 0 < len(arrays) <= self._array_count:
            raise TypeError(
                f"this plan of {self._op.name} was given {len(arrays)} positional argument(s); "
                "pass only the arrays, and out by name"
            )
        if self._layouts and not is_dynamo_active():
            inputs = arrays[0] if self._takes_list else arrays
            if type(inputs) in (list, tuple):
                entry = Entry(self._op, inputs, read_out(out))
                if self._planned is None and len(inputs) == self._input_count:
                    self._prepare(entry)
                if self._planned and self._planned.is_like_example(entry):
                    for results in profile.run_in_range(self._planned.run, [entry], self._op.name):
                        return self._op.as_returned(results)
        return self._function(*arrays, *self._arguments, out=out, **self._options)
