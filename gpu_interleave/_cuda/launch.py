"""Building kernels and queueing them, on the current device."""

import functools
from collections.abc import Callable, Sequence
from ctypes import sizeof
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _cache, _nvtx, _signals
from .._plan import plans
from .._plan.plans import PlacedPlan, Plan
from .._types import Shape, Steps
from .family import WIDEST_ACCESS
from .kernels import Kernel
from .tables import AlignedPlan, jobs_by_phase, launches
from .tuning import TUNINGS, Tuning

if TYPE_CHECKING:
    import cupy

COMPILE_OPTIONS = ("--std=c++17",)


class LoadedKernel(NamedTuple):
    function: "cupy.RawKernel"
    table_dtype: np.dtype[np.void]  # CuPy passes one record by value


# For each launch: its function, grid, block and table's dtype, and the last four fields of its
# `Launch`. They are plain tuples, since Python unpacks those several times faster.
_Prepared = list[tuple[Any, ...]]


class Queue:
    """The executor for one stream of the current device."""

    CAN_PICK = False

    def __init__(self, device: int, stream: "cupy.cuda.Stream") -> None:
        self.device, self.stream = device, stream

    def slab_bytes(self) -> int:
        return min(plans.SCRATCH_BYTES, tuning_of(self.device).scratch_bytes)

    @staticmethod
    def alignment(addresses: Sequence[int]) -> Shape:
        return tuple([address % WIDEST_ACCESS for address in addresses])

    def takes_one_pass(self, plan: Plan, addresses: Sequence[int]) -> bool:
        return any(jobs_by_phase(tuning_of(self.device), plan, *self.alignment(addresses)))

    def schedule(self, groups: Sequence[Sequence[PlacedPlan]]) -> Callable[[], None]:
        queued = [(self._launches(group), [y for _, x in group for y in x]) for group in groups]

        def run() -> None:
            for prepared, addresses in queued:
                launch_all(prepared, addresses, self.stream)

        return run

    def prepare(self, group: Sequence[PlacedPlan], overwrites_inputs: bool, at_once: bool) -> Steps:
        prepared = self._launches(group)
        _cache.charge(_cached_bytes(prepared) if len(group) > 1 else 0)
        steps = functools.partial(launch_all, prepared)
        # A single launch cannot be left half done.
        return _signals.deferring(steps) if overwrites_inputs and len(prepared) > 1 else steps

    def _launches(self, group: Sequence[PlacedPlan]) -> _Prepared:
        aligned: list[Any] = [(plan, *self.alignment(addresses)) for plan, addresses in group]
        prepare = _prepare_cached if len(group) == 1 else _prepare  # a batch may never come again
        return prepare(tuning_of(self.device), self.device, *aligned)


def launch_all(prepared: _Prepared, addresses: list[int], stream: "cupy.cuda.Stream") -> None:
    """Fill the addresses into each launch's table, and queue it."""
    for function, grid, block, table_dtype, bases, constants, arrange, pack in prepared:
        table = pack(*arrange([addresses[k] + offset for k, offset in bases] + constants))
        function(grid, block, (np.frombuffer(table, table_dtype),), stream=stream)


@functools.cache
def tuning_of(device: int) -> Tuning:
    import cupy

    card = cupy.cuda.Device(device)
    tuning = TUNINGS.get(int(card.compute_capability), Tuning())
    return tuning._replace(multiprocessors=card.attributes["MultiProcessorCount"])


def _prepare(tuning: Tuning, device: int, *entries: AlignedPlan) -> _Prepared:
    prepared = []
    for kernel, capacity, blocks, *filling in launches(entries, tuning):
        function, table_dtype = load(kernel, capacity, device)
        prepared.append((function, (blocks,), (kernel.threads,), table_dtype, *filling))
    return prepared


def _cached_bytes(prepared: _Prepared) -> int:
    sizes = [2 * dtype.itemsize + 100 * len(bases) for _, _, _, dtype, bases, *_ in prepared]
    return 400 + 800 * len(sizes) + sum(sizes)


_prepare_cached = _cache.cached(_cached_bytes)(_prepare)


@functools.cache
def load(kernel: Kernel, capacity: int, device: int) -> LoadedKernel:
    """Compile a kernel for a table of so many jobs. `device` must be the current one."""
    import cupy

    with _nvtx.named_range("compile"):
        source, name = kernel.source(capacity), kernel.name(capacity)
        function = cupy.RawKernel(source, name, options=COMPILE_OPTIONS)
        function.compile()
    return LoadedKernel(function, np.dtype([("table", f"V{capacity * sizeof(kernel.job_struct)}")]))
