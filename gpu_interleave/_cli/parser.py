"""The command line's grammar."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from .._arguments import MAX_WAYS, read_integer
from .._ops.axis import AxisOp
from .._ops.pair import Deinterleave, Interleave
from .._ops.regroup import ToInterleaved, ToPlanar
from .._ops.rounds import read_round
from .._ops.ways import Unweave, Weave
from .._startup import PROGRAM
from . import dtypes

# Each command's operation, summary and example.
_COMMANDS: dict[str, tuple[Any, str, str]] = {
    "interleave": (
        Interleave,
        "weave two files into one stream and write its halves",
        "a.bin b.bin --check lo.bin hi.bin --dtype half --shape 16x256 --valid 16,200",
    ),
    "deinterleave": (
        Deinterleave,
        "write the even and the odd positions of a stream",
        "- -o i.raw q.raw --dtype int16",
    ),
    "weave": (
        Weave,
        "take elements from several files in turn",
        "left.pcm right.pcm -o stereo.pcm --dtype V3",
    ),
    "unweave": (
        Unweave,
        "deal one file out to several",
        "frames.yuyv -o y.raw u.raw v.raw --dtype uint8 --order 0,1,0,2",
    ),
    "to-interleaved": (
        ToInterleaved,
        "weave the planes that lie end to end in one file: AABB to ABAB",
        "q.npy -o q.npy --axis 0 --span 128",
    ),
    "to-planar": (
        ToPlanar,
        "lay the planes of one file end to end: ABAB to AABB",
        "- -o - --dtype uint8 --ways 3 --span 6220800",
    ),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, formatter_class=argparse.RawDescriptionHelpFormatter)
        # Without this, the value in `--shape -1,256` is taken for an option.
        self._negative_number_matcher = re.compile(r"-\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog=PROGRAM,
        description="Interleave and deinterleave .npy or raw files, or check this machine.",
        epilog=_examples(*_COMMANDS),
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="verify and time real jobs on the GPU, or else the CPU")
    commands.add_parser("info", help="print versions and devices")
    for name, (_, summary, _) in _COMMANDS.items():
        description = (
            f"{summary[0].upper()}{summary[1:]}.\n"
            "A file is raw bytes unless its name ends in .npy; - is standard input or output."
        )
        command = commands.add_parser(
            name, help=summary, description=description, epilog=_examples(name)
        )
        _add_arguments(command, name)
    args = parser.parse_args(argv)
    if getattr(args, "fill", None) is not None and args.valid is None and args.count is None:
        parser.error("--fill is for the cells past --count or outside --valid; pass one of those")
    if getattr(args, "count", None) is not None and args.axis != -1:
        parser.error("--count reads each file as one row, so it takes no --axis")
    return args


def inputs(args: argparse.Namespace) -> list[str]:
    return [path for path in (args.first, args.second, *args.rest) if path is not None]


def operation(args: argparse.Namespace) -> AxisOp:
    kind = _COMMANDS[args.command][0]
    if "valid" in args:
        return kind.read(args.axis, args.valid if args.count is None else (1, args.count))  # type: ignore[no-any-return]
    if "span" in args:
        span = None if args.span is None else read_integer("span", args.span, 1)
        return kind(*read_round(None, args.axis, args.ways, args.block, args.order), span)  # type: ignore[no-any-return]
    count = max(len(inputs(args)), len(args.output or args.check))
    ways = read_integer("the number of files", count, 2, MAX_WAYS)
    return kind(*read_round(None, args.axis, ways, args.block, args.order))  # type: ignore[no-any-return]


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    command.set_defaults(second=None, rest=[], count=None, fill=None)
    paired = name in ("interleave", "deinterleave")
    add("first", metavar="SRC0" if paired else "A" if name == "weave" else "X")
    results: dict[str, Any] = {"nargs": 1, "metavar": "OUT"}
    if paired:
        weaving = name == "interleave"
        add("second", metavar="SRC1", nargs=None if weaving else "?")
        results = {"nargs": 2, "metavar": ("DST0", "DST1") if weaving else ("EVEN", "ODD")}
    elif name == "weave":
        add("rest", metavar="B", nargs="+")
    elif name == "unweave":
        results = {"nargs": "+", "metavar": ("A B", "C")}
    either = command.add_mutually_exclusive_group(required=True).add_argument
    either("-o", "--output", **results, help="the files to write")
    either("--check", **results, help="write nothing, but compare the result with these files")
    either("--o", **results, dest="output", help=argparse.SUPPRESS)  # not to be --offset or --order
    either("--c", **results, dest="check", help=argparse.SUPPRESS)  # not to be --count

    if paired:
        region = command.add_mutually_exclusive_group().add_argument
        region("--valid", type=_lengths, metavar="R,C", help="use only these rows and columns")
        region("--count", type=_count, metavar="N", help="use only each source's first N elements")
        text = "what all other cells hold, as in 0x7e00: written with -o, and checked with --check"
        add("--fill", type=_bits, metavar="BITS", help=text)
    else:
        text = "elements in a turn: one number for all (default 1), or one each, as in 2,1,1"
        add("--block", type=_block, default=1, metavar="N", help=text)
        add("--order", type=_numbers, metavar="I,J", help="whose turns make a round, as in 0,1,0,2")
    if name.startswith("to-"):
        add("--ways", type=int, metavar="N", help="planes (default: from --block or --order, or 2)")
        add("--span", type=int, metavar="N", help="start again every N elements (default: never)")
    add("--axis", type=int, default=-1, metavar="N", help="the axis to work on (default: the last)")
    add(
        "--dtype",
        type=dtypes.parse,
        help="of raw inputs: uint8, int16, f32, half, bf16, s24le, ...",
    )
    add("--shape", type=_lengths, help="of raw inputs: 16,256 or 16x256; one length may be -1")
    add("--offset", type=_offset, metavar="BYTES", help="a header to skip in each raw input")


def _examples(*names: str) -> str:
    return "examples:\n" + "\n".join(f"  {PROGRAM} {name} {_COMMANDS[name][2]}" for name in names)


def _lengths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in re.split("[,xX]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 16,256 or 16x256") from None


def _numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not integers with commas between") from None


def _block(text: str) -> int | tuple[int, ...]:
    numbers = _numbers(text)
    return numbers if len(numbers) > 1 else numbers[0]


def _offset(text: str) -> int:
    if not re.fullmatch(r"[0-9]+|0x[0-9a-f]+", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of bytes, such as 44 or 0x2c")
    return int(text, 10 if text.isdecimal() else 16)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text) or int(text) % 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not an even number of elements")
    return int(text)


def _bits(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not the bits of a cell, such as 0x7e00, 255 or -1"
        ) from None
