"""The command line's grammar."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .. import __version__
from .._arguments import vendor_dtype
from .._types import DType

PROGRAM = "gpu-interleave"

_SUMMARIES = {
    "interleave": "weave two files into one stream and write its halves",
    "deinterleave": "write the even and the odd positions of a stream",
    "weave": "take elements from several files in turn",
    "unweave": "deal one file out to several",
}
_EXAMPLES = {
    "interleave": "a.bin b.bin -o lo.bin hi.bin --dtype half --shape 16x256 --valid 16,200",
    "deinterleave": "iq.raw -o i.raw q.raw --dtype int16",
    "weave": "left.pcm right.pcm -o stereo.pcm --dtype V3",
    "unweave": "rgb.npy -o r.npy g.npy b.npy",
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
        epilog=_examples(*_EXAMPLES),
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="run, verify and time a batch on the GPU, or else the CPU")
    commands.add_parser("info", help="print versions and devices")
    for name, summary in _SUMMARIES.items():
        description = f"{summary.capitalize()}.\nA file is raw bytes unless its name ends in .npy."
        command = commands.add_parser(
            name, help=summary, description=description, epilog=_examples(name)
        )
        _add_arguments(command, name)
    return parser.parse_args(argv)


def _add_arguments(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    command.set_defaults(rest=[], block=1, valid=None)
    if name in ("interleave", "deinterleave"):
        weaving = name == "interleave"
        add("first", metavar="SRC0")
        add("second", metavar="SRC1", nargs=None if weaving else "?")
        names = ("DST0", "DST1") if weaving else ("EVEN", "ODD")
        add("-o", "--output", nargs=2, required=True, metavar=names)
        add("--valid", type=_lengths, metavar="R,C", help="use only these rows and columns")
    else:
        command.set_defaults(second=None)
        if name == "weave":
            add("first", metavar="A")
            add("rest", metavar="B", nargs="+")
            add("-o", "--output", nargs=1, required=True, metavar="OUT")
        else:
            add("first", metavar="X")
            add("-o", "--output", nargs="+", required=True, metavar=("A B", "C"))
        add("--block", type=int, default=1, metavar="N", help="elements in a turn (default 1)")
    add("--axis", type=int, default=-1, metavar="N", help="the axis to work on (default: the last)")
    add("--dtype", type=_dtype, help="of raw inputs: float16, half, bfloat16, int16_t, V3, ...")
    add("--shape", type=_lengths, help="of raw inputs: 16,256 or 16x256; one length may be -1")


def _examples(*names: str) -> str:
    return "examples:\n" + "\n".join(f"  {PROGRAM} {name} {_EXAMPLES[name]}" for name in names)


def _lengths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in re.split("[,xX]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 16,256 or 16x256") from None


def _dtype(text: str) -> DType:
    name = vendor_dtype(text)
    try:
        dtype = np.dtype("V2" if name == "bfloat16" else name)  # values are never read
        if dtype.itemsize and not dtype.hasobject and not dtype.shape:
            return dtype
    except (SyntaxError, TypeError, ValueError):
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a fixed-size dtype such as int16 or half")
