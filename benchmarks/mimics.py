"""Whole jobs for `mimic`: a model's weights through a packer, with the learning included."""

import time
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import cycle, islice
from typing import Any

import numpy as np

import gpu_interleave as gi

from .packers import load_file
from .verification import verify

# The projections in a layer of a model of about 0.5 billion weights, as (outputs, inputs).
_LAYER = [(896, 896), (128, 896), (128, 896), (896, 896), (4864, 896), (4864, 896), (896, 4864)]
_WEIGHTS = 32 * len(_LAYER)


def measure(scale: float, skipped: dict[str, str]) -> Iterator[dict[str, Any]]:
    shapes = [(max(8, int(n * scale) // 8 * 8), k) for n, k in _LAYER]
    for name, prepare in _PACKERS.items():
        try:
            torch = import_module("torch")
            packer, bits, make = prepare(torch)
        except ImportError as error:
            skipped[name] = f"{type(error).__name__}: {error}"
            continue
        torch.set_num_threads(1)
        layer = [make(*shape) for shape in shapes]
        weights = [*islice(cycle(layer), max(len(layer), int(_WEIGHTS * scale)))]
        fast = gi.mimic(packer, bits=bits)
        first_layer = _seconds(fast, weights[: len(layer)])
        seconds = {
            "ours": first_layer + _seconds(fast, weights[len(layer) :]),
            "packer": _seconds(packer, weights),
            "ours, first layer": first_layer,
            "ours, learned": _seconds(fast, weights),
        }
        for x in layer:
            verify(
                np, name, *([f(x).contiguous().view(torch.uint8).numpy()] for f in (fast, packer))
            )
        times = {key: {"seconds": float(f"{value:.4g}")} for key, value in seconds.items()}
        yield {"group": "mimic", "name": f"{name}, {len(weights)} weights", "times": times}


def _seconds(function: Callable[[Any], Any], weights: list[Any]) -> float:
    start = time.perf_counter()
    for x in weights:
        function(x)
    return time.perf_counter() - start


def _autoawq(torch: Any) -> tuple[Any, Any, Any]:
    reorder = load_file("awq", "utils/packing_utils.py").unpack_reorder_pack
    return (
        lambda x: reorder(x, x[:8], 4)[0],
        4,
        lambda n, k: torch.randint(-(2**31), 2**31, (k, n // 8), dtype=torch.int32),
    )


def _compressed_tensors(torch: Any) -> tuple[Any, Any, Any]:
    pack = load_file("compressed_tensors", "compressors/pack_quantized/helpers.py").pack_to_int32
    return (
        lambda x: pack(x - 8, 4),
        (8, 4),
        lambda n, k: torch.randint(16, (n, k), dtype=torch.int8),
    )


def _torchao(torch: Any) -> tuple[Any, Any, Any]:
    to_blocked = import_module("torchao.prototype.mx_formats.utils").to_blocked
    return to_blocked, None, lambda n, k: torch.randint(256, (n, k // 32 + 1), dtype=torch.uint8)


_PACKERS = {
    "AutoAWQ's reorder": _autoawq,
    "compressed-tensors' packer": _compressed_tensors,
    "torchao's to_blocked": _torchao,
}
