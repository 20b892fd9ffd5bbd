"""The names that people give to `--dtype`. Only the width matters, and what a .npy header says."""

import argparse
import re

import numpy as np

from .._arguments import numpy_dtype_name
from .._files.items import ByteOrder, ItemType
from .._types import DType

# NumPy counts these in bytes or characters, but most who type them mean bits. Each has a name for
# both readings.
_TRAPS = {
    **{"u8": ("uint8", "uint64"), "i8": ("int8", "int64")},
    **{"f8": ("fp8", "float64"), "f16": ("float16", "float128")},
    **{f"U{n}": (f"uint{n}", f"V{4 * n}") for n in (8, 16, 32, 64)},
    **{f"S{n}": (f"int{n}", f"V{n}") for n in (8, 16, 32, 64)},
    "S24": ("s24le", "V24"),
}
# As in Rust, FFmpeg, ALSA, SigMF and safetensors. ALSA's S24_LE has four bytes, and s24le three.
_IN_BITS = re.compile(
    r"(?:pcm_|r)?(?P<kind>u|uint|s|i|int|f|fp|float|bf|bfloat)(?P<bits>8|16|24(?!_[lb])|32|64)"
    r"(?:(?:_|(?<=24)_3)?(?P<order>[lb])e)?"
)


def parse(text: str) -> ItemType:
    if readings := _TRAPS.get(numpy_dtype_name(text)):
        in_bits, as_numpy = readings
        raise argparse.ArgumentTypeError(
            f"{text!r} is {in_bits} if it counts bits, but {as_numpy} to NumPy, which does not; "
            f"pass {in_bits} or {as_numpy}"
        )
    if (dtype := _numpy(numpy_dtype_name(text))) is not None:
        return ItemType(dtype)
    name = numpy_dtype_name(text.lower())
    if item_type := _read_width_in_bits(name):
        return item_type
    if name.startswith("c") and (component := _read_width_in_bits(name[1:])):
        one = component.dtype.name if component.dtype.isnative else component.dtype.str
        raise argparse.ArgumentTypeError(
            f"{text!r} is a pair of I and Q; pass the type of one component, "
            f"{name[1:] if component.kind else one}, to split or weave them "
            f"(or V{2 * component.dtype.itemsize}, to move whole pairs)"
        )
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a fixed-size dtype; pass one such as uint8, int16, float32, bf16, "
        "s24le, or V12 for any 12 bytes"
    )


def _numpy(name: str) -> DType | None:
    if name == "bfloat16":  # which NumPy knows only if ml_dtypes is loaded
        return None
    try:
        dtype = np.dtype(name)
    except (SyntaxError, TypeError, ValueError):
        return None
    return dtype if dtype.itemsize and not dtype.hasobject and not dtype.shape else None


def _read_width_in_bits(name: str) -> ItemType | None:
    if found := _IN_BITS.fullmatch(name):
        kind, size = found["kind"][0].replace("s", "i"), int(found["bits"]) // 8
        # .npy has no name for these.
        order: ByteOrder = "big" if found["order"] == "b" else "little"
        if (kind, size) == ("b", 2):
            return ItemType(np.dtype("V2"), "bfloat", order)
        if size == 3 and kind in "iu":
            return ItemType(np.dtype("V3"), "int" if kind == "i" else "uint", order)
        if (kind, size) == ("f", 1):
            return ItemType(np.dtype("V1"))
        mark = {"l": "<", "b": ">", None: "="}[found["order"]]
        dtype = None if kind == "b" else _numpy(f"{mark}{kind}{size}")
    else:
        dtype = _numpy(name) if re.fullmatch(r"complex\d+|double|bool", name) else None
    return None if dtype is None else ItemType(dtype)
