"""One case against its peers: verify every contender, then time them."""

import importlib
import importlib.util
import os
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

import gpu_interleave as gi
from gpu_interleave._cuda import launch
from gpu_interleave._cuda.choose import Tuning

from . import idioms
from .cases import Case
from .timing import Work, in_turn

# One change at a time from the defaults, and then the pairs most likely to interact.
SWEEP = [
    Tuning(),
    *(Tuning(threads=threads) for threads in (128, 512, 1024)),
    *(Tuning(thread_bytes=size) for size in (16, 32, 128)),
    *(Tuning(threads=threads, thread_bytes=32) for threads in (128, 512)),
    Tuning(plane_bytes=16),
    Tuning(plane_bytes=16, woven_bytes=32),
    Tuning(streaming=True),
    Tuning(spaced_stores=True),
    Tuning(plane_bytes=16, streaming=True),
]


def optional(name: str) -> Any:
    """A peer, if it is installed. The results' versions say which were."""
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def noise(xp: Any, size: int) -> Any:
    """Bytes that repeat at a prime distance, so that no layout lines up with them."""
    period = np.random.default_rng(0).integers(0, 256, min(size, 1_000_003), np.uint8)
    return xp.asarray(np.resize(period, size))


def inputs(case: Case, pool: Any, size: int) -> list[Any]:
    rest = -prod(case.shape) * case.width
    count = max(1, size // (case.inputs * rest))
    whole = (
        128 if rest == case.width or "span" in case.options else 2 if len(case.shape) == 2 else 1
    )
    count = -(-count // whole) * whole
    each, dtype = count * rest, "V3" if case.width == 3 else f"u{case.width}"
    pitch = -(-each // 256) * 256
    stored = [pool[k * pitch : k * pitch + each].view(dtype) for k in range(case.inputs)]
    return [case.view(x.reshape(case.shape)) for x in stored]


def ours(case: Case, arrays: Sequence[Any], outs: Sequence[Any] | None = None) -> list[Any]:
    single = case.function == "weave" or case.function.startswith("to_")
    out = outs[0] if single and outs else outs
    given = [arrays] if case.function == "weave" else arrays
    result = getattr(gi, case.function)(*given, **case.options, out=out)
    return [result] if single else list(result)


def verify(xp: Any, name: str, results: Sequence[Any], expected: Sequence[Any]) -> None:
    for result, wanted in zip(results, expected, strict=True):
        got = result if type(result) is type(wanted) else xp.from_dlpack(result)
        if got.shape != wanted.shape or not xp.array_equal(got.view("u1"), wanted.view("u1")):
            raise SystemExit(f"{name}: wrong result")


def measure(xp: Any, case: Case, pool: Any, size: int, sweep: bool) -> dict[str, Any]:
    arrays = inputs(case, pool, size)
    if xp is not np and case.width == 3:  # CuPy can hold such items, but not copy them
        hosts = idioms.stacked(np, case, [xp.asnumpy(x) for x in arrays])
        expected = [xp.asarray(x.view("u1")).view("V3") for x in hosts]
    else:
        expected = idioms.stacked(xp, case, arrays)
    outs = [xp.zeros(x.nbytes, "u1").view(x.dtype).reshape(x.shape) for x in expected]
    if case.in_place:
        contenders = {"ours out": partial(ours, case, arrays, arrays)}
    elif sweep:
        contenders = {repr(t): partial(_tuned, t, case, arrays, outs) for t in SWEEP}
    else:
        contenders = _contenders(xp, case, arrays, outs)
    for name, work in contenders.items():
        for out in outs:  # or one contender could pass on the work of another
            xp.copyto(out.view("u1"), 0)
        verify(xp, f"{case.name}: {name}", work(), expected)

    moved = sum(x.nbytes for x in expected)
    if valid := case.options.get("valid"):
        moved = moved // prod(case.shape[-2:]) * prod(valid)
    del expected
    source, target = pool[:moved], xp.zeros(moved, "u1")
    contenders["copy out"] = partial(xp.copyto, target, source)
    return {
        "group": case.group,
        "name": case.name,
        "width": case.width,
        "bytes": 2 * moved,
        "times": in_turn(xp, contenders),
    }


def _contenders(xp: Any, case: Case, arrays: list[Any], outs: list[Any]) -> dict[str, Work]:
    found = {"ours": partial(ours, case, arrays), "ours out": partial(ours, case, arrays, outs)}
    if xp is np or case.width != 3:
        found["stack"] = partial(idioms.stacked, xp, case, arrays)
        found["assign out"] = partial(idioms.assigned, xp, case, arrays, outs)
    if xp is np:
        found["NumPy only"] = partial(_without_numba, case, arrays, None)
        found["NumPy only out"] = partial(_without_numba, case, arrays, outs)
        if case.group in ("aligned", "ways") and (cv2 := optional("cv2")):
            found["cv2 out"] = partial(idioms.opencv, cv2, case, arrays, outs)
    if case.group != "aligned":
        return found
    # Compilers take seconds for each case, so they get half of them.
    compilers = xp is not np and case.shape[-1] in (128, 4096)
    signed = [x.view(f"i{case.width}") for x in arrays]
    if (torch := optional("torch")) and (xp is np or torch.cuda.device_count()):
        tensors = [torch.from_dlpack(x) for x in signed]
        found["ours torch"] = partial(ours, case, tensors)
        found["torch.stack"] = partial(idioms.stacked, torch, case, tensors)
        if compilers:
            torch.compiler.reset()
            compiled = torch.compile(lambda *xs: idioms.stacked(torch, case, xs), fullgraph=True)
            found["torch.compile"] = partial(compiled, *tensors)
    if compilers and (jax := optional("jax")) and jax.default_backend() == "gpu":
        jax.config.update("jax_enable_x64", True)
        jitted = jax.jit(lambda *xs: idioms.stacked(jax.numpy, case, xs))
        found["jax.jit"] = partial(jitted, *[jax.device_put(xp.asnumpy(x)) for x in signed])
    return found


def _without_numba(case: Case, arrays: list[Any], outs: list[Any] | None) -> list[Any]:
    os.environ["GPU_INTERLEAVE_NO_NUMBA"] = "1"
    try:
        return ours(case, arrays, outs)
    finally:
        del os.environ["GPU_INTERLEAVE_NO_NUMBA"]


def _tuned(tuning: Tuning, case: Case, arrays: list[Any], outs: list[Any]) -> list[Any]:
    default, launch.TUNING = launch.TUNING, tuning
    try:
        return ours(case, arrays, outs)
    finally:
        launch.TUNING = default
