"""The operation that unpacks, pads, rearranges, crops and packs an array, all in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, lcm, prod
from operator import index

from ..._common.layouts import Layout
from ..._common.types import Array, Shape
from ..._moves.array_ops import ArrayOps, along
from ..._moves.moves import Move, PaddedCopy
from ..._moves.ops import Chunking, Cut, Op
from .factors import Factors, Lengths, read_pattern
from .lowering import packed_moves, padded_copy, plain_moves
from .packing import PackedRow, Packing
from .padding import CallShapes, are_whole_bytes, find_regions, padded_factors


@dataclass(unsafe_hash=True)
class Rearrange(Op):
    name = "rearrange"

    pattern: str
    lengths: Lengths
    takes_list: bool = False  # Whether the input is a list, which is the pattern's first axis.
    # If set, the result is a list of this length. The backward pass of a list needs that.
    list_length: int | None = None
    # Only `repack` sets the remaining fields.
    bits: int | tuple[int, int] | None = None  # A pair has the input's width and the result's.
    itemsize: int = 0  # The input's item size. It is set only if `bits` or `fill` needs it.
    bitorder: tuple[str, str] = ("little", "little")
    # If this is a shape, -1 keeps an axis as it is, and None rounds it up as True would.
    pad: bool | tuple[int | None, ...] = False
    fill: int = 0  # The value of each byte of padding.
    crop: tuple[int | None, ...] | None = None  # None for an axis keeps all of it.

    @property
    def input_name(self) -> str:
        return "x[{}]" if self.takes_list else "x"

    @property
    def tuple_length(self) -> int | None:
        return self.list_length

    @property
    def is_linear(self) -> bool:
        return not (self.bits or self.fill)

    @property
    def gives_bytes(self) -> bool:
        return isinstance(self.bits, tuple)

    @property
    def fallback_passes(self) -> int:
        return 64 // packing.kept_bits if (packing := self._packing) else 1

    @property
    def element_bits(self) -> int | None:
        return self.bits[0] if isinstance(self.bits, tuple) else self.bits

    @property
    def _packing(self) -> Packing | None:
        if not self.bits:
            return None
        source, target = self.bits if isinstance(self.bits, tuple) else (self.bits, self.bits)
        return Packing(
            PackedRow(source, self.itemsize, self.bitorder[0]),
            PackedRow(target, 1 if self.gives_bytes else self.itemsize, self.bitorder[1]),
        )

    def on_tangents(self) -> Op:
        if self.bits:
            raise ValueError(
                f"bits={self.bits} moves parts of values, which have no gradient, but x needs one; "
                "detach x, or view it as integers"
            )
        return replace(self, fill=0)

    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        for number, shape in enumerate(inputs):
            if shape != inputs[0]:
                raise ValueError(
                    f"x[{number}] has shape {shape} but x[0] has shape {inputs[0]}; "
                    "pass arrays of one shape"
                )
        if self.itemsize > 1 and self.fill and not self.bits:
            raise ValueError(
                f"fill={self.fill} does not fit an element; pass 0, or -1 for all ones"
            )
        call = self._call_shapes(inputs)
        shape = call.cropped
        if packing := self._packing:
            shape = packing.target.count_items(shape)
            packing.check_factors(call.factors, self.pattern)
            if self.pad or self.crop is not None:
                self._check_whole_bytes(call, packing)
        return [shape[1:]] * self.list_length if self.list_length else [shape]

    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        call = self._call_shapes([x.shape for x in inputs])
        if 0 in call.cropped or not outputs[0].itemsize:
            return []
        if packing := self._packing:
            return packed_moves(packing, call, inputs, outputs, self.fill)
        return plain_moves(call, inputs, outputs, self.fill)

    def lower_to_padded_copy(
        self, inputs: Sequence[Layout], outputs: Sequence[Layout]
    ) -> PaddedCopy | None:
        if not self.pad or self.bits or self.takes_list or self.list_length:
            return None
        factors, unpadded, cropped = self._call_shapes([inputs[0].shape])
        is_padded = unpadded != factors.shape(factors.inputs)
        if not (is_padded and inputs[0].nbytes) or cropped != factors.shape(factors.outputs):
            return None
        return padded_copy(factors, inputs[0], outputs[0], self.fill)

    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        x, packing = arrays[0], self._packing
        shapes = [tuple(x.shape)] * len(arrays)
        factors, _, cropped = self._call_shapes(shapes)
        if self.takes_list:
            x = xp.stack(arrays, 0, (len(arrays), *shapes[0]))
        element = packing.element_shape if packing else ()
        if packing:
            x = packing.unpack(xp, x)
        if self.pad:
            fill = self.fill % (1 << packing.target.bits) if packing else self.fill
            padded = factors.shape(factors.inputs)
            for axis in self._paddable_axes(len(padded)):
                x = xp.extend(x, axis, padded[axis], fill)

        order = [factor for group in factors.outputs for factor in group]
        x = xp.reshape(x, (*factors.lengths, *element))
        x = xp.permute(x, (*order, *range(len(order), len(order) + len(element))))
        if self.crop is not None or self.list_length:
            x = xp.reshape(x, (*factors.shape(factors.outputs), *element))
            for axis, length in enumerate(cropped):
                x = along(x, axis, slice(0, length))
        if packing:
            items = packing.target.count_items(cropped)
            x = packing.pack(xp, x, items)
            return [xp.finish(x, items) if self.gives_bytes else xp.from_bytes(x, arrays[0].dtype)]
        if self.list_length:
            return [xp.copy(along(x, 0, k), cropped[1:]) for k in range(self.list_length)]
        return [xp.copy(x, cropped)]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        """The operation that undoes this one. It pads what this crops, and crops what this pads."""
        factors, unpadded, _ = self._call_shapes(inputs)
        return type(self)(
            *Factors(factors.lengths, factors.outputs, factors.inputs).spell(),
            takes_list=bool(self.list_length),
            list_length=len(inputs) if self.takes_list else None,
            pad=False if self.crop is None else factors.shape(factors.outputs),
            crop=unpadded if self.pad else None,
        )

    def chunking(self, inputs: Sequence[Shape]) -> Chunking:
        """Cut along each factor that is outermost in an axis of both the input and the result."""
        factors, unpadded, cropped = self._call_shapes(inputs)
        if 0 in factors.lengths or 0 in cropped or self.list_length:
            return Chunking(self, len(inputs), [])
        padded, uncropped = factors.shape(factors.inputs), factors.shape(factors.outputs)
        # With padding, a chunk of a merged factor could not be padded alone.
        if padded == unpadded:
            factors = factors.join_neighbours()
        output_axes = {group[0]: axis for axis, group in enumerate(factors.outputs) if group}
        cuts, cut_factors, crop = [], [], [*(self.crop or ())]
        pad: list[int | None] = [*padded]
        for axis, group in [*enumerate(factors.inputs)][self.takes_list :]:
            output_axis = output_axes.get(group[0]) if group else None
            if output_axis is None or cropped[output_axis] < uncropped[output_axis]:
                continue
            periods = factors.shape([group[1:], factors.outputs[output_axis][1:]])
            # The padding would extend past the last chunk.
            if padded[axis] - unpadded[axis] >= periods[0]:
                continue
            are_last = axis == len(padded) - 1, output_axis == len(cropped) - 1
            period, output_period = self._in_items(periods, are_last)
            cuts.append(
                Cut(axis - self.takes_list, output_axis, (period,) * len(inputs), (output_period,))
            )
            cut_factors.append(group[0])
            pad[axis] = None
            if crop:
                crop[output_axis] = None
        pattern, lengths = factors.spell(cut_factors)
        op = replace(self, pattern=pattern, lengths=lengths, crop=tuple(crop) or None)
        return Chunking(replace(op, pad=tuple(pad)) if self.pad else op, len(inputs), cuts)

    def stream_chunking(self, inputs: Sequence[Shape]) -> Chunking | None:
        shape = inputs[0]
        if self.pad or self.crop or -1 in shape[1:]:
            return None
        if shape[0] < 0:
            if not (rows := self._example_row_count(len(shape))):
                return None
            shape = rows, *shape[1:]
        try:
            self.shapes([shape])
        except ValueError:  # The error is raised later, when it can show the input's real shape.
            return None
        return self.chunking([shape])

    def _example_row_count(self, rank: int) -> int | None:
        """A length for axis 0 that can stand in for the unknown length of a stream.

        Under "(n a) k -> n (k a)" the length only decides n, so any multiple of `a` gives the same
        chunking. Return None if the inferred factor is not the outermost one, as in "(a n) k".
        """
        given = dict(self.lengths)
        if not (recipe := read_pattern(self.pattern, tuple(given), rank)):
            return None
        names = [recipe[0][factor] for factor in recipe[1][0]]
        names = [name for name in names if given.get(name) != 1]
        if not names or names[0]:  # the inferred factor has no name
            return None
        # Two periods, each of whole items however narrow the elements are.
        return 2 * 8 * max(1, self.itemsize) * prod([given[name] for name in names[1:]])

    def is_pure_transpose(self, rank: int) -> bool:
        recipe = read_pattern(self.pattern, tuple(dict(self.lengths)), rank)
        if not recipe or self.pad or self.crop or self.bitorder[0] != self.bitorder[1]:
            return False
        _, inputs, outputs = recipe
        return {tuple(group) for group in inputs if group} == {tuple(x) for x in outputs if x}

    def _in_items(self, periods: Shape, are_last: Sequence[bool]) -> Shape:
        """Lengthen an input's and an output's period until both are whole items, and count those.

        `periods` is in elements. `are_last` says for each side whether this is its last axis, which
        is the packed one.
        """
        rows = [x if last else None for x, last in zip(self._packing or (None, None), are_last)]
        sizes = [row.least_elements if row else 1 for row in rows]
        times = lcm(*[size // gcd(size, period) for size, period in zip(sizes, periods)])
        return tuple(
            [
                row.count_items((n * times,))[0] if row else n * times
                for row, n in zip(rows, periods)
            ]
        )

    def _call_shapes(self, inputs: Sequence[Shape]) -> CallShapes:
        packing = self._packing
        shape = packing.source.count_elements(inputs[0]) if packing else inputs[0]
        if self.takes_list:
            shape = len(inputs), *shape
        factors = padded_factors(self.pattern, self.lengths, shape, self.pad)
        if self.takes_list and (needed := factors.shape(factors.inputs)[0]) != len(inputs):
            raise ValueError(
                f"pad={self.pad} would need {index(needed)} arrays, but x is a list of "
                f"{len(inputs)}; add the missing arrays, or stack the list first"
            )
        return CallShapes(factors, shape, self._crop(factors.shape(factors.outputs)))

    def _crop(self, shape: Shape) -> Shape:
        if self.crop is None:
            return shape
        cropped = tuple([n if limit is None else limit for limit, n in zip(self.crop, shape)])
        if len(self.crop) != len(shape) or any(limit > n for limit, n in zip(cropped, shape)):
            raise ValueError(
                f"crop={tuple(self.crop)} does not lie within the result, of shape "
                f"{tuple([index(n) for n in shape])}; pass as many lengths, and none greater"
            )
        return cropped

    def _paddable_axes(self, rank: int) -> list[int]:
        """The axes that `pad` could lengthen for some shape, so that one trace serves all."""
        if isinstance(self.pad, tuple):
            return [axis for axis, length in enumerate(self.pad) if length != -1]
        recipe = read_pattern(self.pattern, tuple(dict(self.lengths)), rank)
        assert recipe is not None
        names, groups, _ = recipe
        return [axis for axis, group in enumerate(groups) if any(names[k] for k in group)]

    def _check_whole_bytes(self, call: CallShapes, packing: Packing) -> None:
        """Refuse a pad or a crop that would split a byte of the input or of the result."""
        if packing.kept_bits >= 8 or 0 in call.cropped:
            return
        factors, index_bits = packing.split_index_bits(call.factors)
        in_bytes = index_bits.source + index_bits.target
        limits = ("crop", factors.outputs, call.cropped), ("pad", factors.inputs, call.unpadded)
        for option, groups, shape in limits:
            for axis, group in enumerate(groups):
                inner = [k for k, factor in enumerate(group) if factor in in_bytes]
                multiple = factors.shape([group[inner[0] :]])[0] if inner else 1
                if shape[axis] % multiple == 0:
                    continue
                # The split bytes may still be removed by a crop or a pad on another axis.
                copied, _ = find_regions(factors, call.unpadded, call.cropped)
                if not are_whole_bytes(copied, in_bytes):
                    given = f"pad={self.pad}" if option == "pad" else f"crop={self.crop}"
                    raise ValueError(
                        f"{given} would mix kept elements of bits={self.bits} with others in one "
                        f"byte, as axis {axis} of {'x' if option == 'pad' else 'the result'} ends "
                        f"after {index(shape[axis])}; make that a multiple of {index(multiple)}"
                    )


class Repack(Rearrange):
    name = "repack"
