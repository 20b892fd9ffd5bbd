"""Parsing the command line."""

import argparse
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import __version__
from .._common.arguments import numpy_dtype_name
from .._common.types import DType
from .._files.items import ByteOrder, ItemType

PROGRAM = "gpu-interleave"


class _Help(NamedTuple):
    summary: str
    example: str


_COMMANDS = {
    "interleave": _Help(
        "weave two files into one stream and write its halves",
        "a.bin b.bin --check lo.bin hi.bin --dtype half --shape 16x256 --valid 16,200",
    ),
    "deinterleave": _Help(
        "write the even and the odd positions of a stream",
        "- -o i.raw q.raw --dtype int16",
    ),
    "weave": _Help(
        "take elements from several files in turn",
        "left.pcm right.pcm -o stereo.pcm --dtype V3",
    ),
    "unweave": _Help(
        "deal one file out to several",
        "frames.yuyv -o y.raw u.raw v.raw --dtype uint8 --order 0,1,0,2",
    ),
    "to-interleaved": _Help(
        "weave the planes that lie end to end in one file: AABB to ABAB",
        "q.npy -o q.npy --axis 0 --span 128",
    ),
    "to-planar": _Help(
        "lay the planes of one file end to end: ABAB to AABB",
        "- -o - --dtype uint8 --ways 3 --span 6220800",
    ),
    "rearrange": _Help(
        "move the axes of one file by an einops pattern",
        "model/ 'm k -> k m' -o transposed/ --tensors '*.down_proj.weight'",
    ),
    "repack": _Help(
        "do the same to packed elements, with padding and cropping",
        "awq.npy 'k (n a b) -> k (n b a)' a=2 b=4 --bits 4 -o plain.npy",
    ),
}
TAKING_CHECKPOINTS = "to-interleaved", "to-planar", "rearrange", "repack"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


class _Once(argparse.Action):
    """Stores a value. argparse's own action would let a second one overrule the first."""

    is_given = False

    def __call__(
        self, parser: argparse.ArgumentParser, args: object, value: object, option: Any = None
    ) -> None:
        if self.is_given:
            raise argparse.ArgumentError(self, "is given more than once; pass it once")
        self.is_given = True
        setattr(args, self.dest, value)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog=PROGRAM,
        description="Interleave, rearrange and repack .npy, raw or safetensors files.",
        epilog=_examples(*_COMMANDS),
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="verify and time real jobs on the GPU, or else the CPU")
    commands.add_parser("info", help="print versions and devices")
    for name, (summary, _) in _COMMANDS.items():
        description = (
            f"{summary[0].upper()}{summary[1:]}.\n"
            "A file is raw bytes unless its name ends in .npy; - is standard input or output."
        )
        command = commands.add_parser(
            name, help=summary, description=description, epilog=_examples(name)
        )
        _add_arguments(command, name)
    args, unknown = parser.parse_known_args(_with_negative_values_attached(argv))
    # argparse takes an optional pattern, and lengths, only where they come before any option.
    if args.command == "repack" and args.pattern is None:
        args.pattern = unknown.pop(0) if unknown and "->" in unknown[0] else "... -> ..."
    if "lengths" in args and all("=" in x and not x.startswith("-") for x in unknown):
        args.lengths, unknown = [*args.lengths, *unknown], []
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if "lengths" in args:
        args.lengths = _named_lengths(parser, args.lengths)
    if "output" in args:
        _check_together(parser, args)
    return args


def _with_negative_values_attached(argv: Sequence[str]) -> list[str]:
    """Spell `--shape -1,256` as `--shape=-1,256`. argparse would take the value for an option."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"--[\w-]+", words[-1]) and re.match(r"-\d+\D", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _check_together(parser: _Parser, args: argparse.Namespace) -> None:
    if not (args.output or args.check or args.dry_run):
        parser.error("one of the arguments -o/--output --check is required")
    if args.dry_run and not args.tensors:
        parser.error("--dry-run lists the tensors that --tensors chooses; pass that too")
    if args.leave and not args.tensors:
        parser.error("--leave makes exceptions to --tensors; pass that too")
    if args.tensors and (args.check or args.dtype or args.shape or args.offset):
        parser.error("--tensors takes no --check, --dtype, --shape or --offset")
    if args.offset and len(args.offset) not in (1, len(inputs(args))):
        parser.error("--offset takes one count of bytes for all inputs, or one for each")
    if args.fill is not None and args.valid is None and args.count is None:
        parser.error("--fill is for the cells past --count or outside --valid; pass one of those")
    if args.count is not None and args.axis != -1:
        parser.error("--count reads each file as one row, so it takes no --axis")


def _named_lengths(parser: _Parser, given: Sequence[str]) -> dict[str, int]:
    lengths = {}
    for text in given:
        name, _, length = text.partition("=")
        if not (name.isidentifier() and length.isdecimal()) or name in lengths:
            parser.error(f"{text!r} is not a new NAME=LENGTH, such as h=8; quote the whole pattern")
        lengths[name] = int(length)
    return lengths


def inputs(args: argparse.Namespace) -> list[str]:
    return [path for path in (args.first, args.second, *args.rest) if path is not None]


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    command.set_defaults(second=None, rest=[], count=None, fill=None)
    command.set_defaults(tensors=None, leave=None, dry_run=False)
    _add_files(command, name)
    add = partial(command.add_argument, action=_Once)
    if name in ("interleave", "deinterleave"):
        _add_region_options(command)
    elif name == "repack":
        _add_repack_options(command)
    elif name != "rearrange":
        text = "elements in a turn: one number for all (default 1), or one each, as in 2,1,1"
        add("--block", type=_parse_one_or_more, default=1, metavar="N", help=text)
        text = "whose turns make a round, as in 0,1,0,2"
        add("--order", type=_parse_numbers, metavar="I,J", help=text)
    if name.startswith("to-"):
        add("--ways", type=int, metavar="N", help="planes (default: from --block or --order, or 2)")
        add("--span", type=int, metavar="N", help="start again every N elements (default: never)")
    if name not in ("rearrange", "repack"):
        add("--axis", type=int, default=-1, metavar="N", help="the axis (default: the last)")
    if name in TAKING_CHECKPOINTS:
        _add_checkpoint_options(command)
    text = "of raw inputs: uint8, int16, f32, half, bf16, s24le, ..."
    add("--dtype", type=_parse_dtype, help=text)
    text = "of raw inputs: 16,256 or 16x256; one length may be -1"
    add("--shape", type=_parse_lengths, help=text)
    text = "a header to skip in raw inputs: one number for all, or one each, as in 44,80"
    add("--offset", type=_parse_offsets, metavar="BYTES", help=text)


def _add_files(command: argparse.ArgumentParser, name: str) -> None:
    """Add the inputs, with any pattern that follows them, and the outputs."""
    add, paired = command.add_argument, name in ("interleave", "deinterleave")
    add("first", metavar="SRC0" if paired else "A" if name == "weave" else "X")
    results: dict[str, Any] = {"nargs": 1, "metavar": "OUT"}
    if paired:
        weaving = name == "interleave"
        add("second", metavar="SRC1", nargs=None if weaving else "?")
        results = {"nargs": 2, "metavar": ("DST0", "DST1") if weaving else ("EVEN", "ODD")}
    elif name == "weave":
        add("rest", metavar="B", nargs="+")
    elif name in ("rearrange", "repack"):
        text = "as einops has it, in quotes: 'h w c -> c h w'"
        add("pattern", metavar="PATTERN", nargs="?" if name == "repack" else None, help=text)
        text = "of factors that the shape does not tell"
        add("lengths", metavar="NAME=LENGTH", nargs="*", help=text)
    elif name == "unweave":
        results = {"nargs": "+", "metavar": ("A B", "C")}
    either = partial(command.add_mutually_exclusive_group().add_argument, action=_Once, **results)
    either("-o", "--output", help="the files to write")
    either("--check", help="write nothing, but compare the result with these files")


def _add_region_options(command: argparse.ArgumentParser) -> None:
    either = partial(command.add_mutually_exclusive_group().add_argument, action=_Once)
    either("--valid", type=_parse_lengths, metavar="R,C", help="use only these rows and columns")
    text = "use only each source's first N elements"
    either("--count", type=_parse_count, metavar="N", help=text)
    text = "what all other cells hold, as in 0x7e00: written with -o, and checked with --check"
    command.add_argument("--fill", action=_Once, type=_parse_bits, metavar="BITS", help=text)


def _add_repack_options(command: argparse.ArgumentParser) -> None:
    add = partial(command.add_argument, action=_Once)
    text = "of each element of the last axis: 1, 2, 4, 8 or 16; or of X's and OUT's, as in 4,8"
    add("--bits", type=_parse_one_or_more, metavar="N", help=text)
    text = "little (default) or big; or one for X and one for OUT, as in big,little"
    add("--bitorder", type=_parse_bitorder, default="little", metavar="ORDER", help=text)
    either = command.add_mutually_exclusive_group().add_argument
    text = "lengthen axes to a multiple of their given lengths"
    either("--pad", action="store_true", help=text)
    text = "lengthen X to this, in elements: 128,-1 keeps the last axis"
    either("--pad-to", action=_Once, type=_parse_lengths, metavar="SHAPE", help=text)
    text = "of each padded element: 0 (default), -1 for all ones, or up to a byte, as in 0x7f"
    add("--fill", type=_parse_bits, default=0, dest="pad_fill", metavar="BITS", help=text)
    text = "cut the result to this: 130,5 or 130x5"
    add("--crop", type=_parse_lengths, metavar="SHAPE", help=text)


def _add_checkpoint_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    text = "X is a safetensors file or a model's folder: convert the tensors with such names"
    add("--tensors", action="append", metavar="GLOB", help=f"{text}; may be repeated")
    text = "tensors or files that are meant to stay as they are; may be repeated"
    add("--leave", action="append", metavar="GLOB", help=text)
    add("--dry-run", action="store_true", help="only list what would change, and check it")


def _examples(*names: str) -> str:
    return "examples:\n" + "\n".join(
        f"  {PROGRAM} {name} {_COMMANDS[name].example}" for name in names
    )


# --- The values of options ------------------------------------------------------------------------


def _parse_lengths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in re.split("[,xX]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 16,256 or 16x256") from None


def _parse_numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not integers with commas between") from None


def _parse_one_or_more(text: str) -> int | tuple[int, ...]:
    sizes = _parse_numbers(text)
    return sizes if len(sizes) > 1 else sizes[0]


def _parse_bitorder(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


def _parse_offsets(text: str) -> list[int]:
    return [*map(_offset, text.split(","))]


def _offset(text: str) -> int:
    if not re.fullmatch(r"[0-9]+|0x[0-9a-f]+", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of bytes, such as 44 or 0x2c")
    return int(text, 10 if text.isdecimal() else 16)


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text) or int(text) % 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not an even number of elements")
    return int(text)


def _parse_bits(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not the bits of a cell, such as 0x7e00, 255 or -1"
        ) from None


# --- The names that `--dtype` takes ---------------------------------------------------------------
#
# Only an item's width affects the data. The rest matters for a .npy header, and for showing values.

# In these names NumPy counts bytes or characters, but most people mean bits. So they are refused,
# and each maps to an unambiguous name for both readings.
_TRAPS = {
    **{"u8": ("uint8", "uint64"), "i8": ("int8", "int64")},
    **{"f8": ("fp8", "float64"), "f16": ("float16", "float128")},
    **{f"U{n}": (f"uint{n}", f"V{4 * n}") for n in (8, 16, 32, 64)},
    **{f"S{n}": (f"int{n}", f"V{n}") for n in (8, 16, 32, 64)},
    "S24": ("s24le", "V24"),
}
# Names with a width in bits, as in Rust, FFmpeg, ALSA, SigMF and safetensors. ALSA's S24_LE is
# excluded, because it has four bytes, while s24le has three.
_IN_BITS = re.compile(
    r"(?:pcm_|r)?(?P<kind>u|uint|s|i|int|f|fp|float|bf|bfloat)(?P<bits>8|16|24(?!_[lb])|32|64)"
    r"(?:(?:_|(?<=24)_3)?(?P<order>[lb])e)?"
)


def _parse_dtype(text: str) -> ItemType:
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
    if name == "bfloat16":  # NumPy knows this name only if ml_dtypes happens to be loaded.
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
