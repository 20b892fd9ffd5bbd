"""Choosing a schedule's loops: NumPy's at first, and compiled ones once compiling pays off."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import gcd, inf, prod

from .._common import cache
from .._common.cache import Budget
from .._moves.kinds import Exchange, Gather
from .._moves.moves import Move
from .._moves.schedules import Schedule
from . import grids, in_place, numpy_loops
from .compiled import compiler, loops, transposes
from .grids import BlockGrid, Loop
from .numpy_loops import GatherLoop
from .work_area import grids_of_bands, grids_of_panels, group_by_rows, suits_panels

# The loops of each phase.
LoopsByPhase = list[list[Loop]]

# Rough times in seconds, measured on a 2.5 GHz EPYC. These first ones are the extra time that
# NumPy's loops take, compared with compiled loops.
_PER_ASSIGNMENT = 1.5e-6
# Times are per unit, so wide units gain almost nothing.
_PER_INTEGER_UNIT, _PER_OTHER_UNIT = 0.5e-9, 4e-9
_PER_BYTE_STREAMED, _PER_BYTE_IN_PLACE = 0.03e-9, 0.05e-9
_PER_EXCHANGE, _PER_BYTE_EXCHANGED = 15e-6, 0.5e-9
# These are what compiled loops cost to prepare, in addition to `compiler.seconds_to_compile`.
_LOADING_LLVM = 0.1
_FITTING, _FITTING_PER_WAY = 150e-6, 50e-6
# A call that would gain less than this spends most of its time in Python anyway. It must never
# stall for LLVM, since it may well be in an audio callback.
_LEAST_GAIN = 10e-6

_loading_budget = Budget()


class LoopChoice:
    """Decides which loops one schedule runs on, and keeps them."""

    def __init__(self, schedule: Schedule, streaming: bool) -> None:
        self._schedule = schedule
        # Data that is touched twice should stay in the cache, so it gets no non-temporal stores.
        self._streaming = (
            streaming and not schedule.scratch and not any(x.in_place for x in schedule.moves)
        )
        self.final: LoopsByPhase | None = None  # This is set once the choice can no longer change.
        self._numpy: LoopsByPhase | None = None
        self._fitted: list[list[loops.FittedGrid]] | None = None
        self._fitting_budget = Budget()
        self._fitting_seconds = sum([_FITTING + _FITTING_PER_WAY * x.ways for x in schedule.moves])
        self._numpy_seconds = self._estimate_numpy_seconds()
        # A gather has no compiled form.
        if any(isinstance(move.kind, Gather) for move in schedule.moves):
            self.final = self._numpy = _charge([[*map(GatherLoop, schedule.moves)]])

    def _estimate_numpy_seconds(self) -> float:
        seconds = self._schedule.nbytes * _PER_BYTE_STREAMED if self._streaming else 0
        for move in self._schedule.moves:
            per_unit = _PER_INTEGER_UNIT if move.unit in (1, 2, 4, 8) else _PER_OTHER_UNIT
            assignments = move.units_at_index * move.repeat.times
            seconds += assignments * (_PER_ASSIGNMENT + prod(move.shape) * per_unit)
            if isinstance(move.kind, Exchange):
                # The first does not count, so that one small exchange stays under `_LEAST_GAIN`.
                seconds += (move.repeat.times - 1) * _PER_EXCHANGE
                seconds += move.nbytes * _PER_BYTE_EXCHANGED
            seconds += move.nbytes * _PER_BYTE_IN_PLACE if move.in_place else 0
        return seconds

    def is_settled(self, entries: int) -> bool:
        """Whether the choice is final, or can never change, for calls with this many `entries`."""
        return self.final is not None or self._numpy_seconds * entries < _LEAST_GAIN

    def choose(self, entries: int) -> LoopsByPhase:
        """Count one more call with this many `entries`, and return the loops to use for it."""
        seconds = 0 if self.is_settled(entries) else self._numpy_seconds
        # All calls count towards loading LLVM, but only this schedule's count towards fitting its
        # microtiles.
        has_llvm = _loading_budget.affords(_LOADING_LLVM, seconds)
        if self._fitting_budget.affords(self._fitting_seconds, seconds) and has_llvm:
            self._compile(seconds)
        return self.final or self.numpy_phases()

    def settle(self) -> LoopsByPhase:
        """Return the fastest loops, compiling them now whether or not that has paid off."""
        if self.final is None:
            self._compile(inf)
        return self.final or self.numpy_phases()

    def _compile(self, seconds: float) -> None:
        try:
            self.final = self._compiled_if_it_pays(seconds)
        except compiler.UnavailableError:
            self.final = self.numpy_phases()

    def numpy_phases(self) -> LoopsByPhase:
        if self._numpy is None:
            phases = self._grids(compiled=False)
            self._numpy = _charge([[*map(numpy_loops.NumPyLoop, phase)] for phase in phases])
        return self._numpy

    def _compiled_if_it_pays(self, seconds: float) -> LoopsByPhase | None:
        """Return compiled loops, or None if compiling the missing ones has not paid off yet.

        `seconds` is what this call loses without them. Schedules that lack the same loops share a
        budget.
        """
        if not compiler.is_enabled():
            raise compiler.UnavailableError
        if self._fitted is None:
            phases = self._grids(compiled=True)
            self._fitted = [
                [loops.FittedGrid(x, self._streaming) for x in phase] for phase in phases
            ]
            cache.charge(sum([x.cached_bytes() for phase in self._fitted for x in phase]))
        forms = {form for phase in self._fitted for grid in phase for form in grid.forms}
        if missing := frozenset(compiler.missing_loops(forms)):
            cost = sum(map(compiler.seconds_to_compile, missing))
            if not _compiling_budget(missing).affords(cost, seconds):
                return None
        return _charge([[*map(loops.CompiledLoop, phase)] for phase in self._fitted])

    def _grids(self, compiled: bool) -> list[list[BlockGrid]]:
        return [[*_grids_of_phase(x, compiled, self._streaming)] for x in self._schedule.phases]


def _grids_of_phase(moves: Sequence[Move], compiled: bool, streaming: bool) -> Iterator[BlockGrid]:
    if compiled:  # NumPy's loops are not limited by memory, so bands would gain them nothing.
        groups, moves = group_by_rows(moves)
        for group in groups:
            yield from grids_of_bands(group)
    for move in moves:
        for grid in _grids_of(move.once(), compiled, streaming):
            yield grids.repeat_grid(grid, move)


def _grids_of(move: Move, compiled: bool, streaming: bool) -> Iterable[BlockGrid]:
    sizes = loops.SIZES if compiled else numpy_loops.SIZES
    if move.in_place:
        return in_place.grids_in_place(move, sizes)
    if compiled and (found := transposes.grids_of_transpose(move, streaming)):
        return found
    # NumPy's assignments use panels of their own where the cache needs that. But they move
    # misaligned integers three times slower, and a panel aligns them.
    is_misaligned = move.unit in (2, 4, 8) and gcd(*chain(*move.strides)) % move.unit > 0
    takes_panels = compiled or not move.has_ways or is_misaligned
    if takes_panels and move.nbytes > sizes.panel and suits_panels(move):
        return grids_of_panels(move, sizes)
    return grids.grids_apart(move, sizes)


@cache.cached(lambda _: 1000)
def choice_for(schedule: Schedule, streaming: bool) -> LoopChoice:
    return LoopChoice(schedule, streaming)


@cache.cached(lambda _: 1000)
def _compiling_budget(forms: frozenset[compiler.Form]) -> Budget:
    return Budget()


def _charge(phases: LoopsByPhase) -> LoopsByPhase:
    cache.charge(sum([loop.cached_bytes() for phase in phases for loop in phase]))
    return phases
