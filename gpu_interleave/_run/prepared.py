"""Prepared calls: all that is known of a call from its operands' layouts, dtype and device."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Generic

from .. import _cache
from .._budget import Budget
from .._layouts import Layout
from .._plan import plans
from .._plan.ops import Entry, Op
from .._plan.overlap import Footprint, Overlap
from .._plan.plans import Plan
from .._plan.primitives import Primitives
from .._types import A, Shape
from . import checks
from .executor import Executor

# An array's (shape, strides, dtype, device), in its library's own terms. A plain tuple, because
# every call makes one for each operand.
Description = tuple[Any, Shape, Any, Hashable]

# Rough times on a 2.5 GHz EPYC, in seconds. They put the first plan at about 1.4 MiB.
_FORMULA_PER_OPERAND, _FORMULA_PER_BYTE = 1e-6, 0.2e-9
_FORMULA_PER_STEP = 2e-6
_FEW_OPERANDS, _PLAN_PER_FURTHER_OPERAND = 17, 3e-6
_PLANNING, _PLANNING_PER_OPERAND = 250e-6, 15e-6
# A formula makes temporaries, so a larger call is planned however many arrays it has.
_MOST_FORMULA_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Memory(Generic[A]):
    """How to reach one library's memory."""

    describe: Callable[[A], Description]
    layout: Callable[[Description], Layout]
    address: Callable[[A], int]
    # (shape, like, whether of uint8 rather than of that dtype): C-contiguous, on that device
    empty: Callable[[Shape, A, bool], A]
    scratch: Callable[[int, A], A]  # (bytes, like): on that device
    # For small calls, if the library's own operations can move such an array as cheaply.
    primitives: Callable[[Description], Primitives | None]


class PreparedCall:
    """One entry that has passed the checks, without its addresses. Plans are made when needed."""

    _footprint: Footprint | None

    def __init__(
        self, memory: Memory[Any], op: Op, input_count: int, operands: Sequence[Description]
    ) -> None:
        self.op, self.input_count = op, input_count
        if len(operands) <= _FEW_OPERANDS:
            layouts, self._distinct_count = [*map(memory.layout, operands)], len(operands)
        else:  # the arrays of a long list are mostly alike, and can share a layout
            distinct = {x: memory.layout(x) for x in {*operands}}
            layouts, self._distinct_count = [*map(distinct.__getitem__, operands)], len(distinct)
        self.layouts = layouts
        shapes, _, itemsizes = zip(*layouts)
        _, _, dtypes, devices = zip(*operands)
        self.device = devices[0]
        if getattr(dtypes[0], "hasobject", False):
            checks.refuse_references(dtypes[0], op.input_name.format(0))
        self.new_shapes = checks.check_operands(
            op, input_count, shapes, dtypes, devices, itemsizes[-1]
        )
        self.gives_bytes = gives_bytes = op.gives_bytes

        count = input_count + len(self.new_shapes)
        written = sum(map(prod, self.new_shapes)) * (1 if gives_bytes else itemsizes[0])
        nbytes = max(prod(shapes[0]) * itemsizes[0] * input_count, written) * op.formula_passes
        self.primitives = memory.primitives(operands[0]) if nbytes <= _MOST_FORMULA_BYTES else None
        if len(operands) > 1 and not memory.primitives(operands[-1]):
            self.primitives = None
        few = min(count, _FEW_OPERANDS)
        # What a plan would save on each call. With many small arrays, that is less than nothing.
        self.formula_seconds = (
            few * _FORMULA_PER_OPERAND
            + op.formula_steps * _FORMULA_PER_STEP
            + nbytes * _FORMULA_PER_BYTE
            - (count - few) * _PLAN_PER_FURTHER_OPERAND
        )
        self.planning_seconds = _PLANNING + count * _PLANNING_PER_OPERAND
        self._budget, self._footprint = Budget(), None
        self._plans: dict[Hashable, Plan | None] = {}

    def cached_bytes(self) -> int:
        """A generous guess at the memory that this object and its key hold, plans aside."""
        shapes = len(self.layouts) + len(self.new_shapes) + self._distinct_count
        return 900 + shapes * (200 + 75 * len(self.layouts[0].shape)) + self.op.cached_bytes()

    @property
    def lasting_primitives(self) -> Primitives | None:
        """What runs this call by its formula, if a plan would never be quicker than that."""
        return self.primitives if self.formula_seconds <= 0 else None

    def formula_primitives(self) -> Primitives | None:
        """What runs this call by its formula; or None, if the call has earned a plan."""
        if self.primitives and not self._budget.affords(
            self.planning_seconds, self.formula_seconds
        ):
            return self.primitives
        return None

    def footprint(self) -> Footprint:
        if self._footprint is None:
            self._footprint = Footprint.of(self.op, self.layouts, self.input_count)
        return self._footprint

    def plan_new(self, executor: Executor) -> Plan:
        return self._plans.get("new") or self._keep(
            "new", plans.plan_new(self.op, self.layouts, executor.CAN_PICK)
        )

    def plan_into(self, executor: Executor, overlap: Overlap, addresses: Sequence[int]) -> Plan:
        """The plan that fills `out`: in one pass, if it is in place and the executor can."""
        call = self.op, self.layouts, self.input_count, overlap
        slab_bytes = 0
        if overlap.in_place:
            if overlap not in self._plans:
                plan = plans.plan_one_pass(*call, executor.CAN_PICK)
                self._plans[overlap] = plan and self._keep(overlap, plan)
            if (plan := self._plans[overlap]) and executor.takes_one_pass(plan, addresses):
                return plan
            slab_bytes = executor.slab_bytes()
        key = overlap, slab_bytes
        return self._plans.get(key) or self._keep(
            key, plans.plan_into(*call, slab_bytes, executor.CAN_PICK)
        )

    def _keep(self, key: Hashable, plan: Plan) -> Plan:
        _cache.charge(plan.cached_bytes())
        self._plans[key] = plan
        return plan


@_cache.cached(PreparedCall.cached_bytes)
def _prepare(memory: Memory[Any], op: Op, input_count: int, *operands: Description) -> PreparedCall:
    return PreparedCall(memory, op, input_count, operands)


def look_up(memory: Memory[Any], entries: Sequence[Entry]) -> list[PreparedCall]:
    """The prepared call of each entry; or a refusal."""
    calls: list[PreparedCall] = []
    describe = memory.describe
    for entry in entries:
        op, inputs, out, _ = entry
        try:
            call = _prepare(memory, op, len(inputs), *map(describe, inputs), *map(describe, out))
        except (TypeError, ValueError) as error:
            raise checks.entry_error(entry, error) from None
        if calls:
            checks.check_same_device(entry, call.device, calls[0].device)
        calls.append(call)
    return calls
