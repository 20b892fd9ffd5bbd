"""The squares family: which moves suit it, seen as axes between a source and a target."""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

from .._plan import members
from .._plan.exchanges import BYTE_DIGITS, Exchange
from .._plan.kinds import Copy
from .._plan.moves import Move, View
from .._plan.padding import End, PaddedCopy
from .._types import Shape
from . import digits, square_job
from .dealing import SOURCE, TARGET, Axis, Deal, Digit, Geometry, deal
from .digits import WORD_DIGITS
from .family import VECTOR_BYTES, Family, PlacedMove
from .kernels import Job, Kernel

_NO_EXCHANGE = Exchange(tuple(range(BYTE_DIGITS)))
# An axis whose stride is less than this lies along a run, and any other leads from row to row.
_LEAST_PITCH = 64
# Simulator: runs of up to so many bytes, if no power of two, leave so many lanes idle that a tile
# is faster.
_SHORT_RUN_BYTES = 32
# Simulator: with fewer of a padded copy's lanes at work than this, its separate moves are faster.
_LEAST_BUSY_SHARE = 0.7
# Simulator: threads on a multiprocessor, so 64 registers each; or 80, if 32 are loaded into.
_RESIDENT, _RESIDENT_WITH_MANY_LOADS = 1024, 768
# Threads that lie further apart than this need a kernel with 64-bit offsets.
_MOST_INT_BYTES = (1 << 31) - 1


class Squares(NamedTuple):
    sources: Sequence[View]
    targets: Sequence[View]
    deal: Deal
    fill: int = 0  # each byte of a pad

    def highest_count(self, move: Move) -> int:
        return prod(self.deal.tiles_along)

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        geometry, loading, storing = self.deal
        views: tuple[View, ...] = (*self.sources, *self.targets)
        if len(views) == 3:
            views = self.sources[0], self.sources[-1], self.targets[0], self.targets[-1]
        job = square_job.pack(self.deal, len(views), self.fill)

        threads, words = 1 << len(loading.threads), 1 << (len(loading.held) - WORD_DIGITS)
        load, store = map(
            geometry.access_bytes, (loading.access_digits, storing.access_digits), (SOURCE, TARGET)
        )
        loaded, stored = (words << count for count in geometry.spare)
        early, late = _steps(self.deal, _exchange_of(placed.move))
        sides = [
            f"Accesses<{access}, {registers}, Reordering<{', '.join(map(str, steps))}>>"
            for access, registers, steps in ((load, loaded, early), (store, stored, late))
        ]
        shared, is_far = self.deal.passes_through_shared, _thread_reach(self.deal) > _MOST_INT_BYTES
        offset_type = "i64" if is_far else "int"
        parameters = ", ".join(map(str, (threads, words, *sides, int(shared), offset_type)))
        # A load of less than a word still takes a register of its own.
        loaded_registers = max(4 * loaded // min(4, load), stored)
        resident = _RESIDENT if loaded_registers < 32 else _RESIDENT_WITH_MANY_LOADS
        held = 4 * words if loaded == stored else f"{4 * loaded}to{4 * stored}"
        kernel = Kernel(
            label=(
                f"squares_load{load}_store{store}{'_shared' if shared else ''}"
                f"_steps{bytes(early + late).hex()}_held{held}{'_far' if is_far else ''}"
                f"_views{len(views)}_rank{len(job.axis)}"
            ),
            files=files,
            function=f"move_squares<{parameters}>",
            job_struct=type(job),
            threads=threads,
            resident_blocks=max(1, resident // threads),
        )
        yield Job(kernel, views, prod(self.deal.tiles_along), bytes(job))


def _thread_reach(dealt: Deal) -> int:
    """The greatest distance in bytes between the first accesses of two threads of a block."""
    sides = (SOURCE, dealt.loading), (TARGET, dealt.storing)
    stride = dealt.geometry.stride
    return max([sum([abs(stride(digit, side)) for digit in x.threads]) for side, x in sides])


def _exchange_of(move: Move) -> Exchange:
    return move.kind if isinstance(move.kind, Exchange) else _NO_EXCHANGE


def _steps(dealt: Deal, exchange: Exchange) -> tuple[Shape, Shape]:
    """The steps that a thread takes in its registers: after it loads, and before it stores."""
    dropped, zeros = ([f"spare {k}" for k in range(count)] for count in dealt.geometry.spare)
    # Spare digits lie just above those that number the bits which an element keeps.
    own = min(exchange.dropped) if dropped else [*exchange.sources, None].index(None)
    inverted = [Digit(k) for k in exchange.permutation if exchange.inverted >> k & 1]
    loaded, stored = dealt.loading.held, dealt.storing.held
    return (
        digits.steps(
            [*loaded[:own], *dropped, *loaded[own:]], [*dealt.reordered, *dropped], inverted
        ),
        digits.steps([*stored, *zeros], [*stored[:own], *zeros, *stored[own:]], inverted=()),
    )


def _fit(placed: PlacedMove) -> Squares | None:
    move = placed.move
    sides: tuple[Sequence[View], Sequence[View]]
    if move.has_ways:
        move = move.fold()
        if not _is_narrow_transposition(move):
            return None
        sides = move.sources, move.targets
    elif (source := members.joined(move.sources)) and (target := members.joined(move.targets)):
        sides = [source], [target]
    else:  # an exchange whose members are in different arrays, or unevenly spaced
        return None
    if any(len({(x.strides, x.step) for x in side}) > 1 or len(side) > 2 for side in sides):
        return None
    dealt = deal(_geometry(placed._replace(move=move), sides), placed.tuning)
    return dealt and Squares(sides[SOURCE], sides[TARGET], dealt)


def fit_padded(placed: PlacedMove, copy: PaddedCopy) -> Squares | None:
    """Squares for a padded copy, unless they would leave too many lanes idle."""
    geometry = _geometry(placed, (copy.move.sources, copy.move.targets))
    axes, ends = [*geometry.axes], []
    for weights, length in copy.ends:
        # The move's own axes come after those of a byte's digits and of the unit.
        by_axis = {k: n for k, n in enumerate(weights, BYTE_DIGITS + 1) if n}
        # The kernel looks for pads only in the last tile along one axis. So a tile holds all of
        # each inner factor, and of the outermost too if the pads reach past its last index.
        for k, weight in by_axis.items():
            if weight < max(by_axis.values()) or weight * (axes[k].length - 1) >= length:
                axes[k] = axes[k]._replace(is_whole=True)
        ends.append(End(tuple([by_axis.get(k, 0) for k in range(len(axes))]), length))
    dealt = deal(geometry._replace(axes=axes, ends=ends), placed.tuning)
    if dealt is None or dealt.busy_share < _LEAST_BUSY_SHARE or not square_job.fields_fit(dealt):
        return None
    return Squares(copy.move.sources, copy.move.targets, dealt, copy.fill)


def _geometry(placed: PlacedMove, sides: Sequence[Sequence[View]]) -> Geometry:
    """The move's axes as digits. In `sides`, each view's last axes are an exchange's members."""
    move, exchange = placed.move, _exchange_of(placed.move)
    source, target, rank = sides[SOURCE][0], sides[TARGET][0], len(move.shape)

    # First an axis for each digit of the exchange, numbered as its source has them. On each side
    # a digit either lies inside a byte, or picks a member and so has a stride.
    order = exchange.sources
    source_strides = dict(enumerate(source.strides[rank:], BYTE_DIGITS))
    target_strides = dict(zip(order[BYTE_DIGITS:], target.strides[rank:]))
    axes = [
        Axis(2 if k in order else 1, (source_strides.get(k, 0), target_strides.get(k, 0)))
        for k in range(BYTE_DIGITS + len(source_strides))
    ]
    in_byte = (
        [Digit(k) for k in range(BYTE_DIGITS) if k in order],
        [Digit(k) for k in order[:BYTE_DIGITS] if k is not None],
    )
    # A wide element is loaded whole, if it is aligned, though only its first byte is kept.
    element_bytes = gcd(exchange.readable_bytes, placed.alignment(sides[SOURCE]))
    spare = len(exchange.dropped) + element_bytes.bit_length() - 1, order.count(None)
    axes.append(Axis(move.unit, (1, 1)))
    for k, length in enumerate(move.shape):
        strides = source.strides[k], target.strides[k]
        axes.append(Axis(length, strides, is_whole=move.in_place and k in move.line))
    # Ways and parts each pick the view on one side, and are a step on the other.
    view_axes = []
    for side, strides in zip(sides, ((0, target.step), (source.step, 0))):
        view_axes.append(len(axes) if len(side) > 1 else None)
        axes.append(Axis(len(side), strides, is_whole=True))
    axes.append(Axis(1, (0, 0)))  # takes the digits that a small move leaves over
    alignments = tuple([placed.alignment(side, axes=0, steps=False) for side in sides])
    return Geometry(axes, in_byte, alignments, view_axes, spare=spare)


def _is_narrow_transposition(move: Move) -> bool:
    if move.unit > 2 or move.in_place or not move.is_transposing:
        return False
    # Simulator: the tile gathers pairs of bytes as fast, so long as its vectors are whole.
    pitches = [n for view in move.views for n in view.strides if abs(n) >= _LEAST_PITCH]
    if move.unit == 2 and all(pitch % VECTOR_BYTES == 0 for pitch in pitches):
        return False
    runs = [
        length * move.unit
        for view in (move.sources[0], move.targets[0])
        for length, stride in zip(move.shape, view.strides)
        if abs(stride) < _LEAST_PITCH
    ]
    return all(run > _SHORT_RUN_BYTES or run.bit_count() == 1 for run in runs)


SQUARES = Family(("digits.cuh", "squares.cu"), _fit, kinds=(Copy, Exchange), in_place=True)
