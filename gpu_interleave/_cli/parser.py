"""The command line's grammar."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np

from .. import __version__
from .._addresses import opaque_dtype
from .._arguments import MAX_WAYS, read_integer
from .._ops.pair import Deinterleave, Interleave
from .._ops.patterns.operation import Rearrange, Repack
from .._ops.rearrange import repack_entry
from .._ops.regroup import ToInterleaved, ToPlanar
from .._ops.rounds import read_round
from .._ops.ways import Unweave, Weave
from .._startup import PROGRAM
from . import dtypes, values
from .results import Operation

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
    "rearrange": (
        Rearrange,
        "move the axes of one file by an einops pattern",
        "model/ 'm k -> k m' -o transposed/ --tensors '*.down_proj.weight'",
    ),
    "repack": (
        Repack,
        "do the same to packed elements, with padding and cropping",
        "awq.npy 'k (n a b) -> k (n b a)' a=2 b=4 --bits 4 -o plain.npy",
    ),
}
_WITH_ONE_INPUT_AND_OUTPUT = "to-interleaved", "to-planar", "rearrange", "repack"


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
        description="Interleave, rearrange and repack .npy, raw or safetensors files.",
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
    args, unknown = parser.parse_known_args(argv)
    # argparse takes only the lengths that come before any option.
    if "lengths" in args and all("=" in x and not x.startswith("-") for x in unknown):
        args.lengths, unknown = [*args.lengths, *unknown], []
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if "lengths" in args:
        args.lengths = _named_lengths(parser, args.lengths)
    if "output" in args:
        _check_together(parser, args)
    return args


def _check_together(parser: _Parser, args: argparse.Namespace) -> None:
    if not (args.output or args.check or args.dry_run):
        parser.error("one of the arguments -o/--output --check is required")
    if args.dry_run and not args.tensors:
        parser.error("--dry-run lists the tensors that --tensors chooses; pass that too")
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


def takes_checkpoints(args: argparse.Namespace) -> bool:
    return args.command in _WITH_ONE_INPUT_AND_OUTPUT


def offsets(args: argparse.Namespace) -> list[int | None]:
    """Of each input."""
    given: list[int | None] = args.offset or [None]
    return given if len(given) > 1 else given * len(inputs(args))


def for_items(op: Operation, args: argparse.Namespace, itemsize: int) -> Operation:
    """`operation`, for items of this size. Only `repack` needs to know."""
    if args.command != "repack":
        return op
    options = {"bits": args.bits, "bitorder": args.bitorder, "pad": args.pad, "crop": args.crop}
    example = np.empty(0, opaque_dtype(itemsize))
    entry = repack_entry(example, args.pattern, **options, fill=args.pad_fill, **args.lengths)
    return cast(Operation, entry.op)


def operation(args: argparse.Namespace) -> Operation:
    kind = _COMMANDS[args.command][0]
    if "pattern" in args:
        return kind(args.pattern, tuple(args.lengths.items()))  # type: ignore[no-any-return]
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
    command.set_defaults(second=None, rest=[], count=None, fill=None, tensors=None, dry_run=False)
    paired = name in ("interleave", "deinterleave")
    add("first", metavar="SRC0" if paired else "A" if name == "weave" else "X")
    results: dict[str, Any] = {"nargs": 1, "metavar": "OUT"}
    if paired:
        weaving = name == "interleave"
        add("second", metavar="SRC1", nargs=None if weaving else "?")
        results = {"nargs": 2, "metavar": ("DST0", "DST1") if weaving else ("EVEN", "ODD")}
    elif name == "weave":
        add("rest", metavar="B", nargs="+")
    elif name in ("rearrange", "repack"):
        add("pattern", metavar="PATTERN", help="as einops has it, in quotes: 'h w c -> c h w'")
        add(
            "lengths",
            metavar="NAME=LENGTH",
            nargs="*",
            help="of factors that the shape does not tell",
        )
    elif name == "unweave":
        results = {"nargs": "+", "metavar": ("A B", "C")}
    either = command.add_mutually_exclusive_group().add_argument
    either("-o", "--output", **results, help="the files to write")
    either("--check", **results, help="write nothing, but compare the result with these files")
    either("--o", **results, dest="output", help=argparse.SUPPRESS)  # not to be --offset or --order
    either("--c", **results, dest="check", help=argparse.SUPPRESS)  # not to be --count

    if paired:
        region = command.add_mutually_exclusive_group().add_argument
        region(
            "--valid", type=values.lengths, metavar="R,C", help="use only these rows and columns"
        )
        region(
            "--count",
            type=values.count,
            metavar="N",
            help="use only each source's first N elements",
        )
        text = "what all other cells hold, as in 0x7e00: written with -o, and checked with --check"
        add("--fill", type=values.bits, metavar="BITS", help=text)
    elif name == "repack":
        _add_repack_options(command)
    elif name != "rearrange":
        text = "elements in a turn: one number for all (default 1), or one each, as in 2,1,1"
        add("--block", type=values.block, default=1, metavar="N", help=text)
        add(
            "--order",
            type=values.numbers,
            metavar="I,J",
            help="whose turns make a round, as in 0,1,0,2",
        )
    if name.startswith("to-"):
        add("--ways", type=int, metavar="N", help="planes (default: from --block or --order, or 2)")
        add("--span", type=int, metavar="N", help="start again every N elements (default: never)")
    if name not in ("rearrange", "repack"):
        add("--axis", type=int, default=-1, metavar="N", help="the axis (default: the last)")
    if name in _WITH_ONE_INPUT_AND_OUTPUT:
        text = "X is a safetensors file or a model's folder: convert the tensors with such names"
        add("--tensors", action="append", metavar="GLOB", help=f"{text}; may be repeated")
        add("--dry-run", action="store_true", help="only list those, with their shapes")
        add("--d", type=dtypes.parse, dest="dtype", help=argparse.SUPPRESS)  # not to be --dry-run
    add(
        "--dtype",
        type=dtypes.parse,
        help="of raw inputs: uint8, int16, f32, half, bf16, s24le, ...",
    )
    add(
        "--shape", type=values.lengths, help="of raw inputs: 16,256 or 16x256; one length may be -1"
    )
    text = "a header to skip in raw inputs: one number for all, or one each, as in 44,80"
    add("--offset", type=values.offsets, metavar="BYTES", help=text)


def _add_repack_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--bits", type=int, metavar="N", help="of each element of the last axis: 1, 2, 4, 8 or 16")
    text = "little (default) or big; or one for X and one for OUT, as in big,little"
    add("--bitorder", type=values.bitorder, default="little", metavar="ORDER", help=text)
    add("--pad", action="store_true", help="lengthen axes to a multiple of their given lengths")
    text = "of each padded element: 0 (default), -1 for all ones, or up to a byte, as in 0x7f"
    add("--fill", type=values.bits, default=0, dest="pad_fill", metavar="BITS", help=text)
    add(
        "--crop",
        type=values.lengths,
        metavar="SHAPE",
        help="cut the result to this: 130,5 or 130x5",
    )


def _examples(*names: str) -> str:
    return "examples:\n" + "\n".join(f"  {PROGRAM} {name} {_COMMANDS[name][2]}" for name in names)
