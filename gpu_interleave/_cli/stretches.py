"""With a stream at either end, the inputs go by stretches of axis 0, each a job of its own."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

from .._plan.ops import Op
from .._types import Shape
from . import pieces, streams
from .files import STREAM, Files
from .stored import Stored, naming

Source = Stored | streams.Input


def result_shapes(op: Op, inputs: Sequence[Stored]) -> list[Shape]:
    names = [x.name for x in inputs]
    with naming(", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])):
        return op.result_shapes([x.shape for x in inputs])


def cut(
    op: Op, sources: Sequence[Source], files: Files, flowing: bool
) -> tuple[Iterable[Sequence[Stored]], int | None]:
    """The inputs of each stretch, and the bytes of all if that is known.

    There is only one unless the work is `flowing` and can be cut. A stream then waits on disk.
    """
    periods = _periods(op, sources) if flowing else None
    for stream in (x for x in sources if isinstance(x, streams.Input)):
        for x in sources:
            if isinstance(x, Stored) and len(x.shape) != len(stream.shape):
                raise ValueError(f"{x.name}: has shape {x.shape}; give - as many axes with --shape")
        if periods and stream.shape[0] < 0:
            return _led(stream, sources, periods), None
    inputs = [x if isinstance(x, Stored) else x.whole(files) for x in sources]
    result_shapes(op, inputs)  # a refusal comes before any output
    total = sum([x.nbytes for x in inputs])
    return _known(inputs, periods) if periods and total else [inputs], total


def _periods(op: Op, sources: Sequence[Source]) -> Sequence[int] | None:
    """The lengths on axis 0 at whose common multiples the inputs can be cut."""
    rank = len(sources[0].shape)
    if any(not x.shape or (isinstance(x, Stored) and x.fortran) for x in sources):
        return None
    if op.axis not in (0, -rank):
        return None if op.valid and rank == 2 else [1] * len(sources)
    periods = op.periods([0] * len(sources))  # 0 stands for the whole axis
    return periods if all(periods) else None


def _known(inputs: Sequence[Stored], periods: Sequence[int]) -> Iterator[Sequence[Stored]]:
    size = sum([n * prod(x.shape[1:]) for x, n in zip(inputs, periods)]) * inputs[0].dtype.itemsize
    count = max(1, min([x.shape[0] // n for x, n in zip(inputs, periods)]))
    step = max(1, pieces.PIECE_BYTES // size)
    for start in range(0, count, step):
        last = start + step >= count  # which also has what is left of a round
        yield [
            x.along(0, start * n, None if last else (start + step) * n)
            for x, n in zip(inputs, periods)
        ]


def _led(
    stream: streams.Input, sources: Sequence[Source], periods: Sequence[int]
) -> Iterator[Sequence[Stored]]:
    """The files keep step with the stream."""
    period, start = periods[sources.index(stream)], 0
    others = [(x, n) for x, n in zip(sources, periods) if isinstance(x, Stored)]
    for stretch in stream.stretches(period):
        stop = start + stretch.shape[0] // period
        for x, n in others:
            if x.shape[0] < stop * n:
                raise ValueError(f"{STREAM}: is longer than {x.name}; pass as many rounds in each")
        yield [
            x.along(0, start * n, stop * n) if isinstance(x, Stored) else stretch
            for x, n in zip(sources, periods)
        ]
        start = stop
    for x, n in others:
        if x.shape[0] > start * n:
            raise ValueError(f"{STREAM}: ends before {x.name} does; pass as many rounds in each")
