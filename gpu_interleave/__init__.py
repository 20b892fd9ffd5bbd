"""Interleave and deinterleave arrays where they are: with CUDA kernels, or on the CPU."""

from . import ascend
from ._api import (
    deinterleave,
    deinterleave_batch,
    interleave,
    interleave_batch,
    to_interleaved,
    to_planar,
    unweave,
    weave,
)
from ._namespace import get_namespace

__version__ = "0.1.0"

__all__ = [
    "ascend",
    "deinterleave",
    "deinterleave_batch",
    "get_namespace",
    "interleave",
    "interleave_batch",
    "to_interleaved",
    "to_planar",
    "unweave",
    "weave",
]
