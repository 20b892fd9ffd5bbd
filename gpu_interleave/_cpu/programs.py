"""A plan's loops: NumPy's at first, and compiled ones once they have been earned (`_budget.py`)."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import gcd, inf, prod

from .. import _cache
from .._budget import Budget
from .._plan.exchanges import Exchange
from .._plan.kinds import Picks
from .._plan.moves import Move
from .._plan.plans import Plan
from . import bands, grids, in_place, numpy_loops, panels
from .compiled import compiler, loops, transposes
from .grids import BlockGrid, Loop
from .picking import PickingLoop

# The loops of each phase.
Program = list[list[Loop]]

# Rough times on a 2.5 GHz EPYC, in seconds. First, what NumPy's loops take over compiled ones:
_PER_ASSIGNMENT = 1.5e-6
_PER_INTEGER_UNIT, _PER_OTHER_UNIT = 0.5e-9, 4e-9  # so wide units gain next to nothing
_PER_BYTE_STREAMED, _PER_BYTE_IN_PLACE = 0.03e-9, 0.05e-9
_PER_EXCHANGE, _PER_BYTE_EXCHANGED = 15e-6, 0.5e-9
# And what compiled ones cost, before `compiler.seconds_to_compile`:
_LOADING_LLVM = 0.1
_FITTING, _FITTING_PER_WAY = 150e-6, 50e-6
# A call that would gain less is mostly Python anyway. It must never stall for LLVM, since it may
# well be in an audio callback.
_LEAST_GAIN = 10e-6

_loading_budget = Budget()


class LoopChoice:
    """Which loops one plan runs on."""

    def __init__(self, plan: Plan, streaming: bool) -> None:
        self._plan = plan
        # What is read or written twice is in the cache the second time, and should stay there.
        self._streaming = streaming and not plan.scratch and not any(x.in_place for x in plan.moves)
        self.final: Program | None = None  # once it can no longer change
        self._numpy: Program | None = None
        self._fitted: list[list[loops.FittedGrid]] | None = None
        self._fitting_budget = Budget()
        self._fitting_seconds = sum([_FITTING + _FITTING_PER_WAY * x.ways for x in plan.moves])
        self._numpy_seconds = self._estimate_numpy_seconds()
        if any(isinstance(move.kind, Picks) for move in plan.moves):  # which has no compiled form
            self.final = self._numpy = _charge([[*map(PickingLoop, plan.moves)]])

    def _estimate_numpy_seconds(self) -> float:
        seconds = self._plan.nbytes * _PER_BYTE_STREAMED if self._streaming else 0
        for move in self._plan.moves:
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
        """Whether the loops would stay the same, however often a call with `entries` came."""
        return self.final is not None or self._numpy_seconds * entries < _LEAST_GAIN

    def choose(self, entries: int) -> Program:
        """The program for one more call, which has so many entries."""
        seconds = 0 if self.is_settled(entries) else self._numpy_seconds
        # LLVM is earned by all calls, and fitting microtiles by those of this plan.
        has_llvm = _loading_budget.affords(_LOADING_LLVM, seconds)
        if self._fitting_budget.affords(self._fitting_seconds, seconds) and has_llvm:
            self._compile(seconds)
        return self.final or self.numpy_program()

    def settle(self) -> Program:
        """The best program, whether or not it has been earned."""
        if self.final is None:
            self._compile(inf)
        return self.final or self.numpy_program()

    def _compile(self, seconds: float) -> None:
        try:
            self.final = self._compiled_if_earned(seconds)
        except compiler.UnavailableError:
            self.final = self.numpy_program()

    def numpy_program(self) -> Program:
        if self._numpy is None:
            phases = self._grids(compiled=False)
            self._numpy = _charge([[*map(numpy_loops.NumPyLoop, phase)] for phase in phases])
        return self._numpy

    def _compiled_if_earned(self, seconds: float) -> Program | None:
        """A loop is earned by all the plans that lack it. This call loses `seconds` by that."""
        if not compiler.is_enabled():
            raise compiler.UnavailableError
        if self._fitted is None:
            phases = self._grids(compiled=True)
            self._fitted = [
                [loops.FittedGrid(x, self._streaming) for x in phase] for phase in phases
            ]
            _cache.charge(sum([x.cached_bytes() for phase in self._fitted for x in phase]))
        forms = {form for phase in self._fitted for grid in phase for form in grid.forms}
        if missing := frozenset(compiler.missing_loops(forms)):
            cost = sum(map(compiler.seconds_to_compile, missing))
            if not _compiling_budget(missing).affords(cost, seconds):
                return None
        return _charge([[*map(loops.CompiledLoop, phase)] for phase in self._fitted])

    def _grids(self, compiled: bool) -> list[list[BlockGrid]]:
        return [[*_grids_of_phase(x, compiled, self._streaming)] for x in self._plan.phases]


def _grids_of_phase(moves: Sequence[Move], compiled: bool, streaming: bool) -> Iterator[BlockGrid]:
    if compiled:  # NumPy's loops wait for themselves more than for memory
        groups, moves = bands.sort_out(moves)
        for group in groups:
            yield from bands.grids_of_bands(group)
    for move in moves:
        for grid in _grids_of(move.once(), compiled, streaming):
            yield grids.repeat_grid(grid, move)


def _grids_of(move: Move, compiled: bool, streaming: bool) -> Iterable[BlockGrid]:
    sizes = loops.SIZES if compiled else numpy_loops.SIZES
    if move.in_place:
        return in_place.grids_in_place(move, sizes)
    if compiled and (found := transposes.grids_of_transpose(move, streaming)):
        return found
    # NumPy's assignments stage a copy by themselves where the cache needs it. But they move
    # misaligned integers three times slower, and a panel aligns them.
    is_misaligned = move.unit in (2, 4, 8) and gcd(*chain(*move.strides)) % move.unit > 0
    takes_panels = compiled or not move.has_ways or is_misaligned
    if takes_panels and move.nbytes > sizes.panel and panels.suits(move):
        return panels.grids_of_panels(move, sizes)
    return grids.grids_apart(move, sizes)


@_cache.cached(lambda _: 1000)
def choice_for(plan: Plan, streaming: bool) -> LoopChoice:
    return LoopChoice(plan, streaming)


@_cache.cached(lambda _: 1000)
def _compiling_budget(forms: frozenset[compiler.Form]) -> Budget:
    return Budget()


def _charge(program: Program) -> Program:
    _cache.charge(sum([loop.cached_bytes() for phase in program for loop in phase]))
    return program
