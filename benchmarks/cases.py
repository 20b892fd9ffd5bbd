"""What is timed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

Shape = tuple[int, ...]
BOTH = ("interleave", "deinterleave")


@dataclass(frozen=True)
class Case:
    group: str
    label: str
    function: str
    inputs: int
    width: int  # bytes in an item
    shape: Shape  # of each input's storage; -1 is as long as makes `size` bytes in all
    options: dict[str, Any] = field(default_factory=dict)
    view: Callable[[Any], Any] = lambda x: x
    size: int | None = None
    in_place: bool = False

    @property
    def name(self) -> str:
        return f"{self.function}, {self.label}"


def _rope(q: Any) -> Any:
    return q.swapaxes(1, 2)[..., 128:]


def all_cases() -> list[Case]:
    cases = []
    for function, width, row in product(BOTH, (1, 2, 4, 8), (16, 128, 4096, None)):
        label = f"{width}-byte, " + (f"rows of {row}" if row else "one row")
        cases.append(Case("aligned", label, function, 2, width, (-1, row) if row else (-1,)))
    for ways, width in product((3, 4), (1, 2, 4)):
        label = f"{ways} ways, {width}-byte"
        cases.append(Case("ways", label, "weave", ways, width, (-1, 4096)))
        cases.append(Case("ways", label, "unweave", 1, width, (-1, 4096 * ways), {"ways": ways}))
    for function in BOTH:
        for width, row in ((1, 66), (1, 200), (2, 24)):
            label = f"{width}-byte, rows of {row}"
            cases.append(Case("misaligned", label, function, 2, width, (-1, row)))
        label = "2-byte, x[:, 1:4097]"
        cases.append(
            Case("misaligned", label, function, 2, 2, (-1, 4098), {}, lambda x: x[:, 1:-1])
        )
    for width, tile, columns in ((2, (16, 256), 200), (4, (64, 64), 56), (1, (32, 256), 66)):
        label = f"{width}-byte {tile[0]}x{tile[1]} tiles, {columns} valid"
        valid = {"valid": (tile[0], columns)}
        cases.append(Case("jobs", label, "interleave", 2, width, (-1, *tile), valid))
    experts, heads = (-1, 5760, 2880), {"axis": 0, "span": 128}
    rows, blocks = {"axis": 1}, {"axis": 1, "block": 32}
    cases += [
        Case("jobs", "gate and up", "to_interleaved", 1, 2, experts, rows),
        Case("jobs", "gate and up, fp8, blocks of 32", "to_interleaved", 1, 1, experts, blocks),
        Case("jobs", "rotary weights", "to_interleaved", 1, 2, (-1, 4096), heads),
        Case("jobs", "rotary activations", "to_planar", 1, 2, (-1, 64, 128, 192), {}, _rope),
        Case("jobs", "RGB frames", "unweave", 1, 1, (-1, 1080, 3 * 1920), {"ways": 3}),
        Case("jobs", "NV12 chroma", "deinterleave", 1, 1, (-1, 2048), {}, lambda x: x[:, :1920]),
        Case("jobs", "I/Q samples", "deinterleave", 1, 2, (-1,)),
        Case("jobs", "24-bit stereo", "weave", 2, 3, (-1,)),
        Case("jobs", "16-bit, 6 channels", "weave", 6, 2, (-1,)),
        Case("jobs", "scan on axis 0", "weave", 2, 4, (-1, 64), {"axis": 0}),
        Case("in place", "gate and up", "to_interleaved", 1, 2, experts, rows, in_place=True),
        Case("in place", "rotary weights", "to_planar", 1, 2, (-1, 4096), heads, in_place=True),
        Case("in place", "rows of 4096", "interleave", 2, 2, (-1, 4096), in_place=True),
    ]
    for size in (4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20, 1280 << 20):
        label = f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB"
        cases.append(Case("sizes", label, "interleave", 2, 2, (-1, 256), size=size))
    return cases
