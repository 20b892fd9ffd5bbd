"""The squares family: which moves suit it, seen as axes between a source and a target."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from .._plan import members
from .._plan.exchanges import BYTE_DIGITS, Exchange
from .._plan.moves import Move, View
from . import digits, square_job
from .dealing import SOURCE, TARGET, Axis, Deal, Digit, Geometry, deal
from .digits import WORD_DIGITS
from .family import VECTOR_BYTES, Family, PlacedMove
from .kernels import Job, Kernel

_NO_EXCHANGE = Exchange(tuple(range(BYTE_DIGITS)))
# Simulator: a shorter run that is no power of two leaves so many lanes idle that a tile is faster.
_LONG_RUN_BYTES = 64
# Simulator: threads on a multiprocessor, so 64 registers each; or 80, if 32 are loaded into.
_RESIDENT, _RESIDENT_WITH_MANY_LOADS = 1024, 768


class Squares(NamedTuple):
    sources: Sequence[View]
    targets: Sequence[View]
    deal: Deal

    def highest_count(self, move: Move) -> int:
        """A step's offset, or the number of a block."""
        stride, in_tile = self.deal.geometry.stride, self.deal.digits
        reaches = [sum([abs(stride(x, side)) for x in in_tile]) for side in (SOURCE, TARGET)]
        return max(*reaches, prod(self.deal.tiles_along))

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        _, loading, storing = self.deal
        exchange = placed.move.exchange or _NO_EXCHANGE
        inverted = [Digit(k) for k in exchange.sources if exchange.inverted >> k & 1]
        steps = digits.steps(loading.held, self.deal.reordered, inverted)
        views: tuple[View, ...] = (*self.sources, *self.targets)
        if len(views) == 3:
            views = self.sources[0], self.sources[-1], self.targets[0], self.targets[-1]
        job = square_job.pack(self.deal, len(views))

        threads, words = 1 << len(loading.threads), 1 << (len(loading.held) - WORD_DIGITS)
        load, store = loading.access_bytes, storing.access_bytes
        shared = self.deal.passes_through_shared
        parameters = ", ".join(map(str, (threads, words, load, store, 1 if shared else 0, *steps)))
        # A load of less than a word still takes a register of its own.
        loaded_registers = 4 * words // min(4, load)
        resident = _RESIDENT if loaded_registers < 32 else _RESIDENT_WITH_MANY_LOADS
        kernel = Kernel(
            label=(
                f"squares_load{load}_store{store}{'_shared' if shared else ''}"
                f"_steps{bytes(steps).hex()}_held{4 * words}_views{len(views)}_rank{len(job.axis)}"
            ),
            files=files,
            function=f"move_squares<{parameters}>",
            job_struct=type(job),
            threads=threads,
            resident_blocks=max(1, resident // threads),
        )
        yield Job(kernel, views, prod(self.deal.tiles_along), bytes(job))


def _fit(placed: PlacedMove) -> Squares | None:
    move = placed.move
    if move.exchange:
        copy, *others = members.copies(move, move.planes, move.woven)
        if others:  # whose members are in different arrays, or unevenly spaced
            return None
    else:
        copy = move = move.fold()
        if not _is_narrow_transposition(placed._replace(move=move)):
            return None
    sides = copy.sources, copy.targets
    if any(len({(x.strides, x.step) for x in side}) > 1 or len(side) > 2 for side in sides):
        return None
    dealt = deal(_geometry(placed._replace(move=move), copy), placed.tuning)
    return dealt and Squares(*sides, dealt)


def _geometry(placed: PlacedMove, copy: Move) -> Geometry:
    """`copy` is the move with an exchange's members as further axes, past the move's own."""
    move, sides = placed.move, (copy.sources, copy.targets)
    source, target, rank = copy.sources[0], copy.targets[0], len(move.shape)

    # First an axis for each digit of the exchange, numbered as its source has them. On each side
    # a digit either lies inside a byte, or picks a member and so has a stride.
    order = (move.exchange or _NO_EXCHANGE).sources
    source_strides = dict(enumerate(source.strides[rank:], BYTE_DIGITS))
    target_strides = dict(zip(order[BYTE_DIGITS:], target.strides[rank:]))
    axes = [
        Axis(2, (source_strides.get(k, 0), target_strides.get(k, 0))) for k in range(len(order))
    ]
    in_byte = [*map(Digit, range(BYTE_DIGITS))], [*map(Digit, order[:BYTE_DIGITS])]
    axes.append(Axis(move.unit, (1, 1)))
    for k, length in enumerate(move.shape):
        axes.append(Axis(length, (source.strides[k], target.strides[k]), is_whole=k in move.line))
    # Ways and parts each pick the view on one side, and are a step on the other.
    view_axes = []
    for side, strides in zip(sides, ((0, target.step), (source.step, 0))):
        view_axes.append(len(axes) if len(side) > 1 else None)
        axes.append(Axis(len(side), strides, is_whole=True))
    axes.append(Axis(1, (0, 0)))  # takes the digits that a small move leaves over
    alignments = tuple([placed.alignment(side, axes=0, steps=False) for side in sides])
    return Geometry(axes, in_byte, alignments, view_axes)


def _is_narrow_transposition(placed: PlacedMove) -> bool:
    move = placed.move
    if move.unit > 2 or move.line or not move.is_transposing:
        return False
    # Simulator: the tile gathers pairs of bytes as fast, so long as its vectors are whole.
    pitches = [n for view in move.views for n in view.strides if abs(n) >= _LONG_RUN_BYTES]
    if move.unit == 2 and all(pitch % VECTOR_BYTES == 0 for pitch in pitches):
        return False
    runs = [
        length * move.unit
        for view in (move.sources[0], move.targets[0])
        for length, stride in zip(move.shape, view.strides)
        if abs(stride) < _LONG_RUN_BYTES
    ]
    return all(run >= _LONG_RUN_BYTES or run.bit_count() == 1 for run in runs)


SQUARES = Family(("digits.cuh", "squares.cu"), _fit, in_place=True, exchanges=True)
