"""The file commands: read the inputs, and write or check the results, a portion at a time."""

import argparse
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tqdm import tqdm

from .. import _nvtx
from .._ops.axis import AxisOp
from .._plan.masks import filled_corner
from .._types import DType, HostArray
from . import check, parser, pieces, portions, replace, streams
from .file_array import FileArray
from .files import STREAM, Files, Raw, is_npy
from .outputs import OutputFile
from .portions import Source


def run(args: argparse.Namespace) -> int:
    op, paths = parser.operation(args), parser.inputs(args)
    outputs, dumps = args.output or [], args.check or []
    if (paths + dumps).count(STREAM) > 1 or outputs.count(STREAM) > 1:
        raise ValueError("-: is named twice; only one file can be a stream in each direction")
    raw, named = Raw(args.dtype, args.shape, args.offset), [x for x in outputs if x != STREAM]
    with Files(len(paths + outputs + dumps)) as files:
        sources: list[Source] = [
            streams.Input(raw) if x == STREAM else files.read(x, raw) for x in paths
        ]
        _check_description(paths, sources, raw)
        replace.targets(named)  # before a stream is used up
        flowing = STREAM in paths + outputs and not dumps
        cut, total = portions.split(op, sources, files, flowing)
        progress = tqdm(total=total, unit="B", unit_scale=True, disable=None, delay=1)
        with progress, _nvtx.named_range(op.name, 2 * (total or 0)):
            job = _Job(op, sources[0].dtype, cut, files, progress.update)
            if not dumps:
                replace.replace(named, partial(job.write, outputs))
                return 0
            verdict, status = job.check(dumps, raw.offset)
    print(verdict)
    return status


@dataclass
class _Job:
    op: AxisOp
    dtype: DType
    cut: Iterable[Sequence[FileArray]]
    files: Files
    advance: Callable[[int], object]

    def write(self, outputs: Sequence[str], temporaries: Sequence[str]) -> None:
        paths = iter(temporaries)
        sinks = [
            streams.Output(self.dtype)
            if x == STREAM
            else OutputFile(x, next(paths), self.dtype, self.files)
            for x in outputs
        ]
        for inputs in self.cut:
            shapes = portions.result_shapes(self.op, inputs)
            with contextlib.ExitStack() as stack:
                targets = [stack.enter_context(x.portion(n)) for x, n in zip(sinks, shapes)]
                for window, result in self._results(inputs, targets):
                    window.write(result)
        self.files.close()  # Windows will not rename an open file

    def check(self, paths: Sequence[str], offset: int | None) -> tuple[str, int]:
        (inputs,) = self.cut
        region, shapes = (
            filled_corner(self.op, len(inputs)),
            portions.result_shapes(self.op, inputs),
        )
        dumps = [
            check.dump(x, self.files, self.dtype, n, offset, region) for x, n in zip(paths, shapes)
        ]
        return check.compare(self._results(inputs, dumps), dumps, region)

    def _results(
        self, inputs: Sequence[FileArray], targets: Sequence[FileArray]
    ) -> Iterator[tuple[FileArray, HostArray]]:
        for window, result in pieces.results(self.op, inputs, targets):
            yield window, result
            self.advance(result.nbytes)


def _check_description(paths: Sequence[str], sources: Sequence[Source], raw: Raw) -> None:
    first = sources[0]
    for path, x in zip(paths, sources):
        if x.dtype != first.dtype:
            raise TypeError(
                f"{path}: holds {x.dtype}, but {paths[0]} holds {first.dtype}; convert one"
            )
    # With no raw input to describe, the options may only repeat the header.
    shape = raw.shape or first.shape
    if all(map(is_npy, paths)) and (
        raw.offset
        or (raw.dtype is not None and raw.dtype != first.dtype)
        or len(shape) != len(first.shape)
        or any(given not in (-1, length) for given, length in zip(shape, first.shape))
    ):
        raise ValueError(
            f"{paths[0]}: its header says {first.dtype} of shape {first.shape}; "
            "leave off --dtype, --shape and --offset, which describe raw inputs"
        )
