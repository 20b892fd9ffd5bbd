"""The names that people give to `--dtype`. Only the width matters, and what a .npy header says."""

import argparse
import re
import warnings

import numpy as np

from .._arguments import numpy_dtype_name
from .._types import DType
from .cells import ByteOrder, CellType

# NumPy counts these in bytes or characters; most who type them mean bits, as in the second name.
_TRAPS = {
    **{"u8": "uint8", "i8": "int8", "f16": "float16"},
    **{"U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64"},
    **{"S8": "int8", "S16": "int16", "S24": "s24le", "S32": "int32", "S64": "int64"},
}
# As in Rust, FFmpeg, ALSA, SigMF and safetensors. ALSA's S24_LE has four bytes, and s24le three.
_IN_BITS = re.compile(
    r"(?:pcm_|r)?(?P<kind>u|uint|s|i|int|f|fp|float|bf|bfloat)(?P<bits>8|16|24(?!_[lb])|32|64)"
    r"(?:(?:_|(?<=24)_3)?(?P<order>[lb])e)?"
)


def parse(text: str) -> CellType:
    dtype = _numpy(numpy_dtype_name(text))
    if dtype is not None and text in _TRAPS:
        named = f"a string of {dtype.itemsize} bytes" if dtype.kind in "SU" else dtype.name
        warnings.warn(
            f"--dtype {text} is {named}, as in NumPy, and not {_TRAPS[text]}; "
            f"pass {_TRAPS[text]} or {f'V{dtype.itemsize}' if dtype.kind in 'SU' else named}",
            stacklevel=1,
        )
    if dtype is not None:
        return CellType(dtype)
    name = numpy_dtype_name(text.lower())
    if cell_type := _read_width_in_bits(name):
        return cell_type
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


def _read_width_in_bits(name: str) -> CellType | None:
    if found := _IN_BITS.fullmatch(name):
        kind, size = found["kind"][0].replace("s", "i"), int(found["bits"]) // 8
        # .npy has no name for these.
        order: ByteOrder = "big" if found["order"] == "b" else "little"
        if (kind, size) == ("b", 2):
            return CellType(np.dtype("V2"), "bfloat", order)
        if size == 3 and kind in "iu":
            return CellType(np.dtype("V3"), "int" if kind == "i" else "uint", order)
        if (kind, size) == ("f", 1):
            return CellType(np.dtype("V1"))
        mark = {"l": "<", "b": ">", None: "="}[found["order"]]
        dtype = None if kind == "b" else _numpy(f"{mark}{kind}{size}")
    else:
        dtype = _numpy(name) if re.fullmatch(r"complex\d+|double|bool", name) else None
    return None if dtype is None else CellType(dtype)
