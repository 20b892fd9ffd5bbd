"""`mimic`, which replaces a packer by learning its pattern for each shape, and verifying it."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._common.arguments import type_of, warn
from .._common.dynamo import is_dynamo_active
from .._common.types import Shape
from .._libraries import host_bytes
from .._ops.rearrange import Bits, rearrange, repack
from .probing import Packer
from .search import find_keywords

R = TypeVar("R")

# A new pattern is first sought on small examples of two and three tiles along each axis. They use
# the largest of these tile sizes that keeps them within the limit.
_TILE_SIDES, _MOST_EXAMPLE_ITEMS = (128, 32, 8), 1 << 20
# A mimic that reaches this number of cases forgets them all, but keeps its patterns.
_MOST_CASES = 4096


def mimic(function: Callable[[Any], R], /, *, bits: Bits | None = None) -> Callable[[Any], R]:
    """Return a fast replacement for a packer: a function of one array that only moves elements.

    The first call with each shape, dtype and device finds a pattern, and proves it by calling
    `function` about ten times on arrays of that shape. Later calls run `repack` instead. Where no
    pattern does the same, `function` itself is called, and one warning gives the reason.

    Parameters
    ----------
    function : callable
        It takes one NumPy, CuPy or torch array, and returns one.
    bits : int or a pair, optional
        As for `repack`. If they narrow, each element must fit the narrower width.

    Returns
    -------
    callable
        Its result has the values, dtype, shape and device of the function's, and is contiguous.

    Examples
    --------
    >>> import numpy as np
    >>> pack = mimic(lambda codes: codes[:, 0::2] | codes[:, 1::2] << 4, bits=(8, 4))
    >>> pack(np.uint8([[1, 2, 3, 4]])).tobytes().hex(" ")
    '21 43'
    """
    if not callable(function):
        raise TypeError(f"function is {type_of(function)}; pass the packer itself")
    repack(np.empty(0, np.uint64), bits=bits)  # This raises if `bits` is invalid.
    return _Mimic(function, tuple(bits) if isinstance(bits, list) else bits)


class _Case(NamedTuple):
    """The keywords for `repack`, and the dtype and shape that the packer gives its result."""

    keywords: dict[str, Any]
    dtype: Any
    shape: Shape

    def apply(self, x: Any) -> Any:
        return repack(x, **self.keywords).reshape(-1).view(self.dtype).reshape(self.shape)


class _Mimic:
    """What `mimic` returns. Two threads may both learn a case, but either answer is right."""

    def __init__(self, function: Callable[[Any], Any], bits: Bits | None) -> None:
        self._function, self._bits = function, bits
        self._cases: dict[Any, _Case | str] = {}  # A string says why no pattern was found.
        self._patterns: list[dict[str, Any]] = []
        self._has_warned = False

    def __call__(self, x: Any) -> Any:
        if is_dynamo_active() or _must_torch_see(x):
            return self._function(x)
        try:
            host_bytes.library_name("the argument", x)
        except (TypeError, ValueError) as error:
            return self._fall_back(x, str(error))
        if not (x.ndim and x.nbytes):
            return self._function(x)
        key = type(x), x.dtype, _device_of(x), tuple(x.shape), _strides_unless_contiguous(x)
        case = self._cases.get(key)
        if case is None:
            if len(self._cases) >= _MOST_CASES:
                self._cases.clear()
            case = self._cases[key] = self._learn(x)
        return self._fall_back(x, case) if isinstance(case, str) else case.apply(x)

    def _fall_back(self, x: Any, reason: str) -> Any:
        # Call it first, since an argument that it refuses needs no warning.
        result = self._function(x)
        if not self._has_warned:
            self._has_warned = True
            warn(f"mimic calls the packer itself, which is no faster: {reason}", RuntimeWarning)
        return result

    def _learn(self, x: Any) -> _Case | str:
        """Learn and verify the case for arrays like `x`. If no pattern fits, return the reason."""
        form: list[Any] = []

        def on_like_arrays(probe: Any) -> Any:
            result = self._function(_with_memory_order(probe, x))
            form[:] = _dtype_and_shape(result, x)
            return result

        reason = "it only moves elements, but none of the patterns that were tried has its order"
        try:
            packer = Packer(on_like_arrays, x, tuple(x.shape), self._bits)
            paddings = True, *packer.padded_shapes()
            for pattern in self._candidates(x, packer):
                if isinstance(pattern, str):
                    reason = pattern
                    continue
                for keywords in [pattern, *[pattern | {"pad": pad} for pad in paddings]]:
                    if packer.agrees(keywords) and packer.has_order_of(keywords):
                        packer.verify(keywords)
                        case = _Case(keywords, *form)
                        case.apply(x)  # This raises if `repack` refuses the real dtype.
                        self._patterns += [] if pattern in self._patterns else [pattern]
                        return case
        except Exception as error:  # The function may raise anything on arrays that we made up.
            reason = f"{type(error).__name__}: {error}"
        return f"for shape {tuple(x.shape)}, {reason}"

    def _candidates(self, x: Any, packer: Packer) -> Iterator[dict[str, Any] | str]:
        """Yield patterns to try, from the cheapest to find. A string says why a search failed."""
        yield from reversed(self._patterns)
        shape, axes = tuple(x.shape), range(x.ndim)
        yield from self._found_on_examples(x, (2,) * x.ndim, (3,) * x.ndim, tuple(axes[-2:]))
        try:
            yield find_keywords([packer], self._bits)
        except ValueError as error:
            yield str(error)
        # The function may pad some axes, and need the others to be as they are.
        for padded in (*combinations(axes, 1), *combinations(axes[-4:], 2)):
            yield from self._found_on_examples(x, shape, shape, padded)

    def _found_on_examples(
        self, x: Any, first: Shape, second: Shape, tiled: Shape
    ) -> Iterator[dict[str, Any]]:
        """Look for a pattern on two made-up examples, and yield it if there is one.

        The examples have the shapes `first` and `second`, except that the axes in `tiled` have two
        and three whole tiles.
        """
        for side in _TILE_SIDES:
            shapes = [
                tuple([tiles * side if axis in tiled else n for axis, n in enumerate(shape)])
                for tiles, shape in ((2, first), (3, second))
            ]
            if prod(shapes[1]) <= _MOST_EXAMPLE_ITEMS:
                found = []
                with contextlib.suppress(Exception):  # The function may refuse these shapes.
                    packers = [Packer(self._function, x, shape, self._bits) for shape in shapes]
                    found.append(find_keywords(packers, self._bits))
                yield from found
                return


def _must_torch_see(x: Any) -> bool:
    """Whether autograd or a tracer must see the function's own operations on `x`."""
    if not hasattr(x, "requires_grad") or "torch" not in sys.modules:
        return False
    from .._libraries.torch import kinds

    return kinds.must_torch_see([x])


def _device_of(x: Any) -> Hashable:
    return x.device if hasattr(x, "detach") or isinstance(x, np.ndarray) else x.data.device_id  # type: ignore[no-any-return]


def _strides_unless_contiguous(x: Any) -> Shape | None:
    if host_bytes.is_contiguous(x):
        return None
    return tuple(x.stride() if hasattr(x, "detach") else x.strides)


def _with_memory_order(probe: Any, x: Any) -> Any:
    """A copy of `probe` whose axes lie in memory as those of `x` do, since a packer may care."""
    if host_bytes.is_contiguous(x):
        return probe
    library = sys.modules["torch"] if hasattr(x, "detach") else np
    return rearrange(probe, "... -> ...", out=library.empty_like(x))


def _dtype_and_shape(result: Any, x: Any) -> tuple[Any, Shape]:
    """The dtype and shape of the function's result for `x`. Raises if `repack` cannot match."""
    library = host_bytes.library_name("the result", result)
    if library != host_bytes.library_name("x", x) or _device_of(result) != _device_of(x):
        raise TypeError("the result is in another library, or on another device, than the argument")
    if isinstance(result, np.ndarray) and type(result) is not np.ndarray:
        raise TypeError(f"the result is {type_of(result)}, and not a plain array")
    return result.dtype, tuple(result.shape)
