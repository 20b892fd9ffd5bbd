"""What is timed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

Shape = tuple[int, ...]
BOTH = ("interleave", "deinterleave")
# Of input, on a GPU that has room for it.
GPU_CASE_BYTES = 512 << 20

# One of each kind. They are timed first, so that a run cut short has them, and beside compilers.
HEADLINES = (
    "aligned: interleave, 2-byte, rows of 4096",
    "in place: to_interleaved, gate and up",
    "misaligned: interleave, 1-byte, rows of 66",
    "ways: weave, 3 ways, 1-byte",
    "many ways: unweave, 6 ways, 2-byte",
    "transposed: interleave, 2-byte x.T",
    "in place: to_interleaved, rotary heads of 64",
    "patterns: rearrange, HWC to CHW",
    "patterns: rearrange, patches of 14",
    "patterns: rearrange, fp8 transposed",
    "repack: repack, AWQ to GPTQ",
    "repack: repack, fp4 transposed",
    "repack: repack, padded scales",
    "repack in words: repack, AWQ's order",
    "orders: unweave, YUYV",
    "jobs: to_interleaved, gate and up",
    "aligned: deinterleave, 2-byte, rows of 4096",
    "ways: unweave, 4 ways, 1-byte",
    "neighbours: to_planar, 1-byte heads of 44, in place",
)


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
    multiple: int = 1  # of which the -1 in `shape` is one

    @property
    def name(self) -> str:
        return f"{self.function}, {self.label}"

    @property
    def title(self) -> str:
        """Unlike a name, no two cases share one."""
        return f"{self.group}: {self.name}"

    @property
    def headline(self) -> bool:
        return self.title in HEADLINES

    @property
    def is_swept(self) -> bool:
        """Whether the sweep tries each tuning on it."""
        return self.group != "sizes" and (self.group != "aligned" or self.headline)


def _rope(q: Any) -> Any:
    return q.swapaxes(1, 2)[..., 128:]


def _transposed(x: Any) -> Any:
    return x.T


def all_cases() -> list[Case]:
    cases = [
        *_patterns(),
        *_repacks(),
        *_widths(),
        *_aligned(),
        *_ways(),
        *_misaligned(),
        *_others(),
        *_jobs(),
        *_in_place(),
        *_orders(),
        *_sizes(),
    ]
    by_title = {case.title: case for case in cases}
    return [by_title[title] for title in HEADLINES] + [x for x in cases if not x.headline]


def cpu_cases() -> Iterator[Case]:
    """What a vector loop finds awkward, beyond the cases that a GPU runs too."""
    for ways, width in ((5, 1), (7, 4), (11, 1), (13, 2), (16, 1), (2, 3), (6, 3), (16, 3)):
        yield from _woven("narrow", ways, width, 1024)
    for function, (width, row) in product(
        BOTH, ((1, 2), (1, 6), (2, 14), (4, 18), (2, 66), (4, 66))
    ):
        yield Case("narrow", f"{width}-byte, rows of {row}", function, 2, width, (-1, row))
    yield Case("long lines", "one row", "to_planar", 1, 2, (-1,), in_place=True)
    nibbles = {"pattern": "e m k -> e k m", "bits": 4}
    scales = {"pattern": "(m a r) (k c) -> (m k r a c)", "a": 4, "r": 32, "c": 4, "pad": True}
    for label, shape, options in (
        ("fp4, rows of 1 KiB", (-1, 1024), nibbles | {"pattern": "m k -> k m"}),
        ("fp4 experts of 320x448", (-1, 320, 224), nibbles),
        ("block scales in rows of 90", (-1, 90), scales),
    ):
        yield Case(
            "packed transposes", label, "repack", 1, 1, shape, options, size=32 << 20, multiple=16
        )


def _aligned() -> Iterator[Case]:
    for function, width, row in product(BOTH, (1, 2, 4, 8), (16, 128, 4096, None)):
        label = f"{width}-byte, " + (f"rows of {row}" if row else "one row")
        shape = (-1, row) if row else (-1,)
        yield Case("aligned", label, function, 2, width, shape)


def _woven(group: str, ways: int, width: int, row: int = 4096) -> Iterator[Case]:
    label = f"{ways} ways, {width}-byte" + ("" if row == 4096 else f", rows of {row}")
    yield Case(group, label, "weave", ways, width, (-1, row))
    yield Case(group, label, "unweave", 1, width, (-1, row * ways), {"ways": ways})


def _ways() -> Iterator[Case]:
    for ways, width in product((3, 4), (1, 2, 4)):
        yield from _woven("ways", ways, width)
    for ways, width in ((6, 2), (8, 1), (16, 4)):
        yield from _woven("many ways", ways, width)
    for function in ("to_interleaved", "to_planar"):
        yield Case("many ways", "64 ways, 2-byte", function, 1, 2, (-1, 65536), {"ways": 64})


def _misaligned() -> Iterator[Case]:
    for function in BOTH:
        for width, row in ((1, 66), (1, 200), (2, 24)):
            yield Case("misaligned", f"{width}-byte, rows of {row}", function, 2, width, (-1, row))
        label = "2-byte, x[:, 1:4097]"
        yield Case("misaligned", label, function, 2, 2, (-1, 4098), {}, lambda x: x[:, 1:-1])


def _others() -> Iterator[Case]:
    """Transposed sources; and neighbours of the other kinds, which no kernel was tuned on."""
    for function, width in product(BOTH, (1, 2, 4)):
        yield Case(
            "transposed", f"{width}-byte x.T", function, 2, width, (-1, 4096), {}, _transposed
        )
    for ways, width, row in ((5, 1, 1001), (7, 4, 333), (12, 3, 4096), (3, 3, 1000)):
        yield from _woven("neighbours", ways, width, row)
    for function in BOTH:
        for width, row in ((1, 30), (3, 50), (4, 1002)):
            yield Case("neighbours", f"{width}-byte, rows of {row}", function, 2, width, (-1, row))
        label = "2-byte, rows of 250 padded to 256"
        yield Case("neighbours", label, function, 2, 2, (-1, 256), {}, lambda x: x[:, :250])
        label = "2-byte x.T, rows of 1001"
        yield Case("neighbours", label, function, 2, 2, (-1, 1001), {}, _transposed)
    for label, width, shape, options in (
        ("heads of 80", 2, (-1, 2560), {"span": 80}),
        ("1-byte heads of 44", 1, (-1, 1408), {"span": 44}),
        ("heads of 96 on axis 0", 2, (-1, 96, 1000), {"axis": 1}),
        ("heads of 96 on axis 0, odd rows", 2, (-1, 96, 1001), {"axis": 1}),
    ):
        label += ", in place"
        yield Case("neighbours", label, "to_planar", 1, width, shape, options, in_place=True)


_EXPERTS, _HEADS = (-1, 5760, 2880), {"axis": 0, "span": 128}


def _jobs() -> Iterator[Case]:
    for width, tile, columns in ((2, (16, 256), 200), (4, (64, 64), 56), (1, (32, 256), 66)):
        label = f"{width}-byte {tile[0]}x{tile[1]} tiles, {columns} valid"
        valid = {"valid": (tile[0], columns)}
        yield Case("jobs", label, "interleave", 2, width, (-1, *tile), valid)
    rows, blocks = {"axis": 1}, {"axis": 1, "block": 32}
    yield from (
        Case("jobs", "gate and up", "to_interleaved", 1, 2, _EXPERTS, rows),
        Case("jobs", "gate and up, fp8, blocks of 32", "to_interleaved", 1, 1, _EXPERTS, blocks),
        Case("jobs", "rotary weights", "to_interleaved", 1, 2, (-1, 4096), _HEADS),
        Case("jobs", "rotary activations", "to_planar", 1, 2, (-1, 64, 128, 192), {}, _rope),
        Case("jobs", "RGB frames", "unweave", 1, 1, (-1, 1080, 3 * 1920), {"ways": 3}),
        Case("jobs", "NV12 chroma", "deinterleave", 1, 1, (-1, 2048), {}, lambda x: x[:, :1920]),
        Case("jobs", "I/Q samples", "deinterleave", 1, 2, (-1,)),
        Case("jobs", "24-bit stereo", "weave", 2, 3, (-1,)),
        Case("jobs", "16-bit, 6 channels", "weave", 6, 2, (-1,)),
        Case("jobs", "scan on axis 0", "weave", 2, 4, (-1, 64), {"axis": 0}),
    )


def _patterns() -> Iterator[Case]:
    for label, width, shape, pattern, lengths in (
        ("HWC to CHW", 1, (-1, 1080, 1920, 3), "b h w c -> b c h w", {}),
        ("CHW to HWC", 1, (-1, 3, 1080, 1920), "b c h w -> b h w c", {}),
        ("channels last", 2, (-1, 64, 56, 56), "b c h w -> b h w c", {}),
        ("pixel unshuffle", 1, (-1, 1080, 1920), "c (h i) (w j) -> (c i j) h w", {"i": 2, "j": 2}),
        (
            "patches of 14",
            2,
            (-1, 3, 224, 224),
            "b c (h p) (w q) -> b (h w) (c p q)",
            {"p": 14, "q": 14},
        ),
        ("heads before tokens", 2, (-1, 1024, 32, 128), "b s h d -> b h s d", {}),
        ("block scales", 1, (-1, 128, 448), "m (a r) (k c) -> (m k r a c)", {"a": 4, "c": 4}),
        ("fp8 transposed", 1, (-1, 7168), "m k -> k m", {}),
        ("fused q, k and v", 2, (-1, 384, 4096), "h (qkv d) c -> (qkv h d) c", {"qkv": 3}),
        ("13 bands to planes", 1, (-1, 1600, 13), "h w c -> c h w", {}),
        ("31 bands from planes", 1, (-1, 31, 512, 512), "b c h w -> b h w c", {}),
        ("fp8 experts transposed", 1, (-1, 320, 448), "e m k -> e k m", {}),
        ("bytes with odd sides transposed", 1, (-1, 1365, 767), "e m k -> e k m", {}),
        ("channels first", 2, (-1, 56, 56, 64), "b h w c -> b c h w", {}),
    ):
        options = {"pattern": pattern, **lengths}
        yield Case(
            "patterns",
            label,
            "rearrange",
            1,
            width,
            shape,
            options,
            multiple=64 if len(shape) == 2 else 1,
        )


def _repacks() -> Iterator[Case]:
    def case(label: str, width: int, shape: Shape, pattern: str, **options: Any) -> Case:
        options = {"pattern": pattern, "bits": 4, **options}
        return Case(
            "repack",
            label,
            "repack",
            1,
            width,
            shape,
            options,
            multiple=16 if len(shape) < 3 else 1,
        )

    awq, marlin = {"a": 2, "b": 4}, {"r": 2, "j": 4, "h": 2, "c": 8, "t": 4, "i": 2}
    awq_order = case("AWQ's order", 4, (-1, 512), "k (n a b) -> k (n b a)", **awq)
    for within in (
        awq_order,
        replace(awq_order, label="AWQ's order, in place", in_place=True),
        case("nibble swap", 1, (-1, 2048), "m k -> m k", bitorder=("big", "little")),
        case("halves to pairs", 1, (-1, 2048), "m (g two d) -> m (g d two)", two=2, d=16),
    ):
        yield replace(within, group="repack in words")
    to_gptq = case("AWQ to GPTQ", 4, (-1, 512), "(k i) (n a b) -> k (n b a i)", i=8, **awq)
    tiles = {"bits": None, "pad": True}
    yield from (
        to_gptq,
        replace(to_gptq, group="AutoAWQ", label="AWQ to GPTQ, 4096 by 4096", size=8 << 20),
        case("compressed-tensors to AWQ", 4, (-1, 512), "(n b a) k -> k (n a b)", **awq),
        case("GPTQ to Marlin", 4, (-1, 4096), "(k r) (n j h c t i) -> k (n c t j i h r)", **marlin),
        case("fp4 transposed", 1, (-1, 3584), "m k -> k m"),
        case("fp4 experts transposed", 1, (-1, 2880, 1440), "e m k -> e k m"),
        case("four 2-bit channels", 1, (-1,), "(n c) -> c n", bits=2, c=4),
        replace(
            case(
                "padded scales",
                1,
                (-1, 90),
                "(m a r) (k c) -> (m k r a c)",
                a=4,
                r=32,
                c=4,
                **tiles,
            ),
            multiple=130,
        ),
        case("fractal layout", 2, (-1, 4100), "(m i) (n j) -> n m i j", i=16, j=16, **tiles),
    )
    for label, scale_bytes in (("Q4_0 in place", 2), ("MXFP4 in place", 1)):
        blocks = case(label, 1, (-1, 16 + scale_bytes), "g (d two) -> g (two d)", two=2)
        yield replace(blocks, view=lambda x: x[:, -16:], in_place=True)


def _widths() -> Iterator[Case]:
    for bits, width in (((4, 8), 1), ((8, 4), 1), ((32, 4), 4)):
        for group, pattern in (("widths", "m k -> m k"), ("widths, transposed", "m k -> k m")):
            label, options = f"bits={bits}, {pattern}", {"pattern": pattern, "bits": bits}
            yield Case(group, label, "repack", 1, width, (-1, 4096), options, multiple=16)


def _in_place() -> Iterator[Case]:
    for label, function, inputs, shape, options in (
        ("gate and up", "to_interleaved", 1, _EXPERTS, {"axis": 1}),
        ("rotary weights", "to_planar", 1, (-1, 4096), _HEADS),
        ("rotary heads of 64", "to_interleaved", 1, (-1, 4096), {"span": 64}),
        ("rows of 256", "interleave", 2, (-1, 256), {}),
        ("rows of 4096", "interleave", 2, (-1, 4096), {}),
    ):
        yield Case("in place", label, function, inputs, 2, shape, options, in_place=True)
    label = "rows of 65536"
    yield Case("long lines", label, "to_planar", 1, 2, (-1, 65536), in_place=True)
    label = "one gate and up weight of 8192 columns"
    yield Case("long lines", label, "to_planar", 1, 2, (-1, 8192), {"axis": 0}, in_place=True)


def _orders() -> Iterator[Case]:
    """Each is also timed against the plain two-way call on the same array."""
    swapped, heads = {"axis": 1, "order": (1, 0)}, {"axis": 1, "block": (512, 128, 128)}
    yuyv = {"order": (0, 1, 0, 2)}
    yield from (
        Case("orders", "q, k and v", "unweave", 1, 2, (-1, 6144, 2048), heads),
        Case("orders", "swapped halves", "to_interleaved", 1, 2, _EXPERTS, swapped),
        Case(
            "orders",
            "swapped halves, in place",
            "to_interleaved",
            1,
            2,
            _EXPERTS,
            swapped,
            in_place=True,
        ),
        Case("orders", "YUYV", "unweave", 1, 1, (-1, 3840), yuyv),
        Case("orders", "YUYV", "to_interleaved", 1, 1, (-1, 3840), yuyv),
    )


def _sizes() -> Iterator[Case]:
    for size in (4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20, 1280 << 20):
        label = f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB"
        yield Case("sizes", label, "interleave", 2, 2, (-1, 256), size=size)
