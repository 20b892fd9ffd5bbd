"""The values of options, from their text."""

import argparse
import re


def lengths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in re.split("[,xX]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 16,256 or 16x256") from None


def numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not integers with commas between") from None


def one_or_more(text: str) -> int | tuple[int, ...]:
    sizes = numbers(text)
    return sizes if len(sizes) > 1 else sizes[0]


def bitorder(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


def offsets(text: str) -> list[int]:
    return [*map(_offset, text.split(","))]


def _offset(text: str) -> int:
    if not re.fullmatch(r"[0-9]+|0x[0-9a-f]+", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of bytes, such as 44 or 0x2c")
    return int(text, 10 if text.isdecimal() else 16)


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text) or int(text) % 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not an even number of elements")
    return int(text)


def bits(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not the bits of a cell, such as 0x7e00, 255 or -1"
        ) from None
