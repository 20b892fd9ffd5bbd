"""Building kernels and queueing them, on the current device."""

import functools
from collections.abc import Callable, Sequence
from ctypes import sizeof
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _cache, _nvtx
from .._plan import plans
from .._plan.plans import PlacedPlan, Plan
from .._types import HostArray, Shape
from .family import WIDEST_ACCESS
from .kernels import Kernel
from .tables import AlignedPlan, Launch, jobs_by_phase, launches
from .tuning import TUNINGS, Tuning

if TYPE_CHECKING:
    import cupy

COMPILE_OPTIONS = ("--std=c++17",)


class LoadedKernel(NamedTuple):
    function: "cupy.RawKernel"
    table_dtype: np.dtype[np.void]  # CuPy passes one record by value


class BoundLaunch(NamedTuple):
    """A launch, with the addresses filled in."""

    function: "cupy.RawKernel"
    blocks: int
    threads: int
    table: HostArray


_Prepared = list[tuple[LoadedKernel, Launch]]


class Queue:
    """The executor for one stream of the current device."""

    CAN_PICK = False

    def __init__(self, device: int, stream: "cupy.cuda.Stream") -> None:
        self.device, self.stream = device, stream

    def slab_bytes(self) -> int:
        return min(plans.SCRATCH_BYTES, tuning_of(self.device).scratch_bytes)

    def alignment(self, addresses: Sequence[int]) -> Shape:
        return tuple([address % WIDEST_ACCESS for address in addresses])

    def takes_one_pass(self, plan: Plan, addresses: Sequence[int]) -> bool:
        return any(jobs_by_phase(tuning_of(self.device), plan, *self.alignment(addresses)))

    def schedule(self, groups: Sequence[Sequence[PlacedPlan]]) -> Callable[[], None]:
        queued, tuning = [], tuning_of(self.device)
        for group in groups:
            aligned: list[Any] = [(plan, *self.alignment(addresses)) for plan, addresses in group]
            prepare = _prepare_cached if len(group) == 1 else _prepare  # a batch seldom comes again
            queued.append((prepare(tuning, self.device, *aligned), [x for _, x in group]))

        def run() -> None:
            for prepared, addresses in queued:
                self.run_bound(self.bind(prepared, *addresses))

        return run

    def prepare(self, plan: Plan, addresses: Sequence[int]) -> _Prepared:
        return _prepare_cached(
            tuning_of(self.device), self.device, (plan, *self.alignment(addresses))
        )

    def bind(self, prepared: _Prepared, *addresses_by_entry: list[int]) -> list[BoundLaunch]:
        bound = []
        for loaded, launch in prepared:
            table = b""
            for entry, bases, after_bases in launch.rows:
                addresses = addresses_by_entry[entry]
                table += launch.bases.pack(*[addresses[k] + offset for k, offset in bases])
                table += after_bases
            argument = np.frombuffer(table + launch.unused_rows, loaded.table_dtype)
            bound.append(
                BoundLaunch(loaded.function, launch.blocks, launch.kernel.threads, argument)
            )
        return bound

    def run_bound(self, bound: Sequence[BoundLaunch]) -> None:
        for function, blocks, threads, table in bound:
            function((blocks,), (threads,), (table,), stream=self.stream)


@functools.cache
def tuning_of(device: int) -> Tuning:
    import cupy

    card = cupy.cuda.Device(device)
    tuning = TUNINGS.get(int(card.compute_capability), Tuning())
    return tuning._replace(multiprocessors=card.attributes["MultiProcessorCount"])


def _prepare(tuning: Tuning, device: int, *entries: AlignedPlan) -> _Prepared:
    return [(load(x.kernel, x.capacity, device), x) for x in launches(entries, tuning)]


def _cached_bytes(prepared: _Prepared) -> int:
    return 400 + sum([800 + 4 * loaded.table_dtype.itemsize for loaded, _ in prepared])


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
