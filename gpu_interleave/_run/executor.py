"""What runs plans on raw addresses: the CPU, or a stream of a GPU."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from .._plan.plans import PlacedPlan, Plan
from .._types import Steps


class Executor(Protocol):
    @property
    def device(self) -> int | None:
        """The number of its GPU, or None for the CPU."""

    CAN_PICK: bool  # whether it takes moves of the kind `Picks`

    def slab_bytes(self) -> int:
        """The most scratch that work in place should use at a time."""

    def takes_one_pass(self, plan: Plan, addresses: Sequence[int]) -> bool:
        """Whether it can run this plan, which works in place with no scratch."""

    def schedule(self, groups: Sequence[Sequence[PlacedPlan]]) -> Callable[[], None]:
        """Choose and compile all that the plans need, and return a function that runs them.

        Nothing is written until that is called. It runs the groups in order; and in each, every
        plan's first phase before any second one.
        """

    def alignment(self, addresses: Sequence[int]) -> Hashable:
        """A key of all that `prepare` and `takes_one_pass` use of the addresses."""

    def prepare(self, group: Sequence[PlacedPlan], overwrites_inputs: bool, at_once: bool) -> Steps:
        """Return steps that run these plans together, on any addresses that are aligned alike.

        Steps that overwrite their inputs cannot be stopped by a signal once they have begun to.
        With `at_once`, all that the plans could use is compiled now, even before that pays off.
        """
