"""A plan's loops: NumPy's at first, and compiled ones once they have been earned (`_budget.py`)."""

import contextlib
from math import prod

from .. import _cache
from .._budget import Budget
from .._plan.plans import Plan
from . import grids, in_place, numpy_loops, packing
from .compiled import compiler, loops
from .compiled.cells import LoopForm
from .grids import BlockGrid, Loop, Sizes

# The loops of each phase.
Program = list[list[Loop]]

# Rough times on a 2.5 GHz EPYC, in seconds. First, what NumPy's loops take over compiled ones:
_PER_ASSIGNMENT = 1.5e-6
_PER_INTEGER_UNIT, _PER_OTHER_UNIT = 0.5e-9, 4e-9  # so wide units gain next to nothing
_PER_BYTE_STREAMED, _PER_BYTE_IN_PLACE = 0.03e-9, 0.05e-9
_PER_BYTE_EXCHANGED = 0.5e-9
# And what compiled ones cost, before `compiler.seconds_to_compile`:
_LOADING_LLVM = 0.1
_FITTING, _FITTING_PER_WAY = 150e-6, 50e-6

_loading_budget = Budget()


class LoopChoice:
    """Which loops one plan runs on."""

    def __init__(self, plan: Plan, streaming: bool) -> None:
        self._plan = plan
        # What is read or written twice is in the cache the second time, and should stay there.
        self._streaming = streaming and not plan.scratch and not any(x.line for x in plan.moves)
        self.final: Program | None = None  # once it can no longer change
        self._numpy: Program | None = None
        self._fitted: list[list[loops.FittedGrid]] | None = None
        self._fitting_budget = Budget()
        self._fitting_seconds = sum([_FITTING + _FITTING_PER_WAY * x.ways for x in plan.moves])
        self._numpy_seconds = self._estimate_numpy_seconds()

    def _estimate_numpy_seconds(self) -> float:
        seconds = self._plan.nbytes * _PER_BYTE_STREAMED if self._streaming else 0
        for move in self._plan.moves:
            per_unit = _PER_INTEGER_UNIT if move.unit in (1, 2, 4, 8) else _PER_OTHER_UNIT
            seconds += move.units_at_index * (_PER_ASSIGNMENT + prod(move.shape) * per_unit)
            seconds += move.nbytes * _PER_BYTE_EXCHANGED if move.exchange else 0
            seconds += move.nbytes * _PER_BYTE_IN_PLACE if move.line else 0
        return seconds

    def choose(self) -> Program:
        """The program for one more call."""
        if compiler.is_enabled():
            with contextlib.suppress(compiler.UnavailableError):
                self.final = self._compiled_if_earned()
                return self.final or self.numpy_program()
        self.final = self.numpy_program()
        return self.final

    def numpy_program(self) -> Program:
        if self._numpy is None:
            phases = self._grids(numpy_loops.SIZES)
            self._numpy = _charge([[*map(numpy_loops.NumPyLoop, phase)] for phase in phases])
        return self._numpy

    def _compiled_if_earned(self) -> Program | None:
        """LLVM is earned by all calls, and a loop by all the plans that lack it."""
        seconds = self._numpy_seconds
        if not _loading_budget.affords(_LOADING_LLVM, seconds):
            return None
        if self._fitted is None:
            if not self._fitting_budget.affords(self._fitting_seconds, seconds):
                return None
            phases = self._grids(loops.SIZES)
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

    def _grids(self, sizes: Sizes) -> list[list[BlockGrid]]:
        phases: list[list[BlockGrid]] = []
        for moves in self._plan.phases:
            phases.append([])
            for move in moves:
                if move.line:
                    phases[-1] += in_place.grids_in_place(move, sizes)
                elif sizes.packed_block < move.nbytes and packing.suits(move):
                    phases[-1] += packing.grids_packed(move, sizes)
                else:
                    phases[-1] += grids.grids_apart(move, sizes)
        return phases


@_cache.cached(lambda _: 1000)
def choice_for(plan: Plan, streaming: bool) -> LoopChoice:
    return LoopChoice(plan, streaming)


@_cache.cached(lambda _: 1000)
def _compiling_budget(forms: frozenset[LoopForm]) -> Budget:
    return Budget()


def _charge(program: Program) -> Program:
    _cache.charge(sum([loop.cached_bytes() for phase in program for loop in phase]))
    return program
