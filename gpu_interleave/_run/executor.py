"""What runs plans on raw addresses: the CPU, or a stream of a GPU."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from .._plan.plans import PlacedPlan, Plan


class Executor(Protocol):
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

    # The steps of running one plan, for a caller who keeps what lies between them.

    def alignment(self, addresses: Sequence[int]) -> Hashable:
        """A key of all that `prepare` and `takes_one_pass` use of the addresses."""

    def prepare(self, plan: Plan, addresses: Sequence[int]) -> Any:
        """Compile all that the plan needs, earned or not."""

    def bind(self, prepared: Any, addresses: list[int], /) -> Any:
        """Fill in the addresses. The result can be run any number of times, on any stream."""

    def run_bound(self, bound: Any, /) -> None: ...
