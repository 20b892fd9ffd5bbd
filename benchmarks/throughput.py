"""One case against its peers: verify every contender, then time them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpu_interleave as gi
from gpu_interleave import _replays
from gpu_interleave._common import cache
from gpu_interleave._common.layouts import round_up
from gpu_interleave._cpu import executor
from gpu_interleave._cpu.choose import choice_for
from gpu_interleave._cuda import launch

from . import idioms
from .cases import Case
from .packers import load_file
from .timing import Work, in_turn
from .verification import recording_failure, verify

# Changes to the card's own tuning: one at a time, and then the pairs most likely to interact.
_CHANGES = [
    {},
    *({"threads": threads} for threads in (128, 512)),
    *({"thread_bytes": size} for size in (16, 32, 64)),
    {"plane_bytes": 16},
    {"plane_bytes": 16, "woven_bytes": 32},
    *({"tile_threads": t, "tile_resident": 1024} for t in (128, 256)),
    *({"slices": slices} for slices in (8, 32)),
    {"held": 2},
    {"held_of_bytes": 4, "tile_resident": 576},
    *({"square_threads": t, "square_bytes": n} for t, n in ((128, 64), (256, 128), (512, 64))),
    *({"square_rows": rows} for rows in (128, 256)),
    *({"cycle_threads": t, "cycle_items": i} for t in (256, 1024) for i in (4, 8)),
    *({"scratch_bytes": mib << 20} for mib in (8, 32)),
]
SWEEP = {
    ", ".join(f"{key}={value}" for key, value in change.items()) or "defaults": change
    for change in _CHANGES
}


def noise(xp: Any, size: int) -> Any:
    """Bytes that repeat at a prime distance, so that no layout lines up with them."""
    period = np.random.default_rng(0).integers(0, 256, min(size, 1_000_003), np.uint8)
    return xp.asarray(np.resize(period, size))


def inputs(case: Case, pool: Any, size: int) -> list[Any]:
    rest = -prod(case.shape) * case.width
    count = max(1, size // (case.inputs * rest))
    spans = "span" in case.options and case.options.get("axis") == 0
    whole = 128 if rest == case.width or spans else 2 if len(case.shape) == 2 else 1
    count = round_up(count, max(whole, case.multiple))
    each, dtype = count * rest, "V3" if case.width == 3 else f"u{case.width}"
    pitch = round_up(each, 256)
    stored = [pool[k * pitch : k * pitch + each].view(dtype) for k in range(case.inputs)]
    return [case.view(x.reshape(case.shape)) for x in stored]


def ours(case: Case, arrays: Sequence[Any], outs: Sequence[Any] | None = None) -> list[Any]:
    single = case.function in ("weave", "rearrange", "repack") or case.function.startswith("to_")
    out = outs[0] if single and outs else outs
    given = [arrays] if case.function == "weave" else arrays
    result = getattr(gi, case.function)(*given, **case.options, out=out)
    return [result] if single else list(result)


def measure(
    xp: Any, case: Case, pool: Any, size: int, sweep: bool, skipped: dict[str, str]
) -> dict[str, Any]:
    """Time one case. A peer that cannot run goes into `skipped`, with the reason."""
    arrays = inputs(case, pool, size)
    if xp is not np and case.width == 3:  # CuPy can hold such items, but not copy them
        hosts = idioms.stacked(np, case, [xp.asnumpy(x) for x in arrays])
        expected = [xp.asarray(x.view("u1")).view("V3") for x in hosts]
    else:
        expected = idioms.stacked(xp, case, arrays)
    if case.in_place:  # with the same gaps as the inputs
        outs = inputs(case, xp.zeros(pool.size, "u1"), size)
    else:
        outs = [xp.zeros(x.nbytes, "u1").view(x.dtype).reshape(x.shape) for x in expected]
    sources = outs if case.in_place else arrays

    def checked(name: str, work: Work) -> Work:
        for index, out in enumerate(outs):  # or one contender could pass on the work of another
            xp.copyto(out.view("u1"), arrays[index].view("u1") if case.in_place else 0)
        verify(xp, f"{case.title}: {name}", work(), expected)
        return work

    if sweep:
        works = {name: partial(_tuned, t, case, sources, outs) for name, t in SWEEP.items()}
    elif case.in_place:
        works = {"ours out": partial(ours, case, sources, outs)}
        if xp is np:
            works["NumPy only out"] = partial(numpy_only, works["ours out"])
        elif case.width != 3:
            works["stack"] = partial(idioms.stacked, xp, case, arrays)
    else:
        works = _in_namespace(xp, case, arrays, outs)
    contenders = {}
    for name, work in works.items():
        with recording_failure(f"{case.title}: {name}"):
            contenders[name] = checked(name, work)
    for name, make in ({} if sweep else _peers(xp, case, arrays, outs)).items():
        try:
            contenders[name] = checked(name, make())
        except Exception as error:
            skipped[name] = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            print(f"Skipping {name}: {skipped[name]}", flush=True)

    if case.group == "orders" and not sweep:
        plain = replace(case, options={"axis": case.options.get("axis", -1)})
        into = outs if case.in_place else ours(plain, arrays)
        contenders["two ways out"] = partial(ours, plain, sources, into)

    moved = sum(x.nbytes for x in expected)
    if valid := case.options.get("valid"):
        moved = moved // prod(case.shape[-2:]) * prod(valid)
    if case.group.startswith("widths"):  # a copy that reads and writes as much in all
        moved = (moved + arrays[0].nbytes) // 2
    expected.clear()
    source, target = pool[:moved], xp.zeros(moved, "u1")
    contenders["copy out"] = partial(xp.copyto, target, source)
    row = {"group": case.group, "name": case.name, "width": case.width, "bytes": 2 * moved}
    if xp is not np:
        row["in_l2"] = moved * (1 if case.in_place else 2) <= gpu_memory(xp)[1]
    return row | {"times": in_turn(xp, contenders)}


def gpu_memory(xp: Any) -> tuple[int, int]:
    """The bytes that are free, and those of the L2 cache."""
    device = xp.cuda.Device()
    return device.mem_info[0], device.attributes["L2CacheSize"]


def _in_namespace(xp: Any, case: Case, arrays: list[Any], outs: list[Any]) -> dict[str, Work]:
    found = {"ours": partial(ours, case, arrays), "ours out": partial(ours, case, arrays, outs)}
    if xp is np or case.width != 3:
        found["stack"] = partial(idioms.stacked, xp, case, arrays)
    if "stack" in found and case.group != "orders" and case.function != "repack":
        found["assign out"] = partial(idioms.assigned, xp, case, arrays, outs)
    if xp is np and not case.size:
        found["NumPy only"] = partial(numpy_only, found["ours"])
        found["NumPy only out"] = partial(numpy_only, found["ours out"])
    return found


def _peers(
    xp: Any, case: Case, arrays: list[Any], outs: list[Any]
) -> dict[str, Callable[[], Work]]:
    """Contenders from other libraries, each yet to be made, since any may fail to load."""

    def signed(chosen: list[Any] = arrays) -> list[Any]:
        return [x.view(f"i{case.width}") for x in chosen]

    def tensors(chosen: list[Any] = arrays) -> list[Any]:
        torch = import_module("torch")
        if not torch.cuda.is_available():
            raise RuntimeError("this torch has no CUDA, or needs a newer driver")
        return [torch.from_dlpack(x) for x in signed(chosen)]

    def ours_on_tensors() -> Work:
        if not case.in_place:
            return partial(ours, case, tensors())
        in_place = tensors(outs)
        return partial(ours, case, in_place, in_place)

    def compiled() -> Work:
        torch = import_module("torch")
        torch.compiler.reset()
        function = torch.compile(lambda *xs: idioms.stacked(torch, case, xs), fullgraph=True)
        return partial(function, *tensors())

    def jitted() -> Work:
        jax = import_module("jax")
        if jax.default_backend() != "gpu":
            raise RuntimeError("this JAX has no CUDA")
        jax.config.update("jax_enable_x64", True)
        function = jax.jit(lambda *xs: idioms.stacked(jax.numpy, case, xs))
        return partial(function, *[jax.device_put(xp.asnumpy(x)) for x in signed()])

    def copied() -> Work:
        torch = import_module("torch")
        torch.set_num_threads(1)
        x, out = (torch.from_numpy(y.view(f"i{case.width}")) for y in (*arrays, *outs))
        source = idioms.permuted(case, x)
        target = out.view(source.shape)
        return lambda: [target.copy_(source).view(out.shape)]

    def autoawq() -> Work:
        torch, packer = import_module("torch"), load_file("awq", "utils/packing_utils.py")
        torch.set_num_threads(1)
        (x,) = map(torch.from_numpy, signed()) if xp is np else tensors()
        return lambda: [packer.unpack_reorder_pack(x, x[:1], 4)[0]]

    def compressed_tensors() -> Work:
        """It holds each code less 8, in int8. Only after unpacking is the offset timed."""
        torch = import_module("torch")
        torch.set_num_threads(1)
        helpers = load_file("compressed_tensors", "compressors/pack_quantized/helpers.py")
        if case.options["bits"][0] == 4:
            words, shape = torch.from_numpy(arrays[0].view("i4")), outs[0].shape
            return lambda: [helpers.unpack_from_int32(words, 4, shape).add_(8)]
        codes = torch.from_numpy((arrays[0] & 15).astype("i1") - 8)
        return lambda: [helpers.pack_to_int32(codes, 4).view(torch.uint8)]

    if case.group == "widths" and xp is np:
        return {"compressed-tensors": compressed_tensors}
    if case.group == "AutoAWQ":
        return {"AutoAWQ": autoawq}
    if xp is np:  # where the other peers have layouts of their own
        return {"torch out": copied} if case.group == "patterns" else {}
    has_pattern = "pattern" in case.options
    if not (case.headline or has_pattern or case.group == "aligned"):
        return {}
    found: dict[str, Callable[[], Work]] = {
        "ours torch": ours_on_tensors,
        "torch.stack": lambda: partial(idioms.stacked, import_module("torch"), case, tensors()),
    }
    if case.headline or has_pattern:  # compilers take seconds for each case
        found["torch.compile"] = compiled
    if case.headline and case.group == "aligned":
        found["jax.jit"] = jitted
    return found


_recordings: dict[str, Any] = defaultdict(cache.table)


def as_variant(name: str, work: Work) -> Any:
    """Call `work` with recordings of its own, so that it replays no other contender's choices."""
    usual, _replays.RECORDINGS = _replays.RECORDINGS, _recordings[name]
    try:
        return work()
    finally:
        _replays.RECORDINGS = usual


def numpy_only(work: Work) -> Any:
    """As without the `cpu` extra, though the same plans have compiled loops too."""

    def numpy_loops(*key: Any) -> Any:
        return SimpleNamespace(final=choice_for(*key).numpy_phases(), is_settled=bool)

    executor.choice_for = numpy_loops
    try:
        return as_variant("NumPy only", work)
    finally:
        executor.choice_for = choice_for


def _tuned(change: dict[str, int], case: Case, arrays: list[Any], outs: list[Any]) -> list[Any]:
    tuning_of = launch.tuning_of
    launch.tuning_of = lambda device: tuning_of(device)._replace(**change)
    try:
        return as_variant(str(change), partial(ours, case, arrays, outs))
    finally:
        launch.tuning_of = tuning_of
