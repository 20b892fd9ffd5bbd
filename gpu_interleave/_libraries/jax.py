"""The adapter for JAX's arrays and tracers. It runs the fallback under `jit`, which fuses it."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from .._common.types import Results, Shape
from .._moves.array_ops import ArrayOps
from .._moves.ops import Entry, Op
from .._run import checks, fallback

NAME = "JAX"


class _JaxOps(ArrayOps):
    """JAX's array operations. Its arrays have no identity or layout, so nothing needs copying."""

    def finish(self, new: jax.Array, shape: Shape) -> jax.Array:
        return new.reshape(shape)

    def copy(self, x: jax.Array, shape: Shape) -> jax.Array:
        return x.reshape(shape)

    def take(self, x: jax.Array, indices: Sequence[int], axis: int, shape: Shape) -> jax.Array:
        return jnp.take(x, np.asarray(indices), axis, mode="clip").reshape(shape)

    def zeros(self, like: jax.Array, shape: Shape) -> jax.Array:
        return jnp.zeros(shape, like.dtype)

    def full(self, like: jax.Array, shape: Shape, byte: int) -> jax.Array:
        return jnp.full(shape, byte, jnp.uint8)

    # JAX's own view of complex numbers does arithmetic, which changes NaNs.

    def to_bytes(self, x: jax.Array) -> jax.Array:
        parts = jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x[..., None]
        return parts.view(jnp.uint8)

    def from_bytes(self, new: jax.Array, dtype: Any) -> jax.Array:
        if not jnp.issubdtype(dtype, jnp.complexfloating):
            return new.view(dtype)[..., 0]
        parts = new.view(jnp.finfo(dtype).dtype)
        return jax.lax.complex(parts[..., 0], parts[..., 1])


def check(entries: Sequence[Entry]) -> None:
    """Check entries by running them. That compiles them, and writes nothing."""
    run(entries)


def run(entries: Sequence[Entry]) -> Results:
    checks.refuse_out(entries, NAME)
    # JAX itself moves uncommitted arrays, and refuses a mix of committed ones.
    checks.check_entries(entries, device_of=lambda _: None)
    return [_jitted(x.op, *_shardings(x.op, x.inputs))(*x.inputs) for x in entries]


def _shardings(
    op: Op, arrays: Sequence[jax.Array]
) -> tuple[tuple[NamedSharding, ...] | None, bool]:
    """Return the sharding of each result, or None if the inputs are not sharded.

    Also return whether the sharding is explicit, which makes it part of an array's type.
    """
    typed = [s for x in arrays if (s := jax.typeof(x).sharding).mesh.explicit_axes]
    placed = [getattr(x, "sharding", None) for x in arrays if not isinstance(x, jax.core.Tracer)]
    named = typed or [s for s in placed if isinstance(s, NamedSharding)]
    if not named:
        return None, False
    shapes = [x.shape for x in arrays]
    cuts = op.chunking(shapes).cuts
    new_axes = {cut.input_axis: cut.output_axis for cut in cuts}
    return tuple(_fit_sharding(named[0], new_axes, x) for x in op.shapes(shapes)), bool(typed)


def _fit_sharding(sharding: NamedSharding, new_axes: dict[int, int], shape: Shape) -> NamedSharding:
    """Move `sharding` to the axes' new places, and replicate along any that it does not divide."""
    spec = {}
    for axis, names in enumerate(sharding.spec):
        if axis not in new_axes and (axis >= len(shape) or axis in new_axes.values()):
            continue
        shards, new_axis = 1, new_axes.get(axis, axis)
        for name in (names,) if isinstance(names, str) else names or ():
            shards *= sharding.mesh.shape[name]
        spec[new_axis] = None if shape[new_axis] % shards else names
    return sharding.update(spec=PartitionSpec(*map(spec.get, range(max(spec, default=-1) + 1))))


# JAX keeps a jitted function's compiled code for as long as we keep the function.
@functools.lru_cache(128)
def _jitted(op: Op, shardings: tuple[NamedSharding, ...] | None, typed: bool) -> jax.stages.Wrapped:
    def values(op: Op, arrays: Iterable[jax.Array]) -> tuple[jax.Array, ...]:
        return tuple(fallback.compute(_JaxOps(jnp), op, [*arrays]))

    @jax.custom_jvp  # type: ignore[untyped-decorator]
    def bits(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        dtype = arrays[0].dtype
        if op.gives_bytes or not _is_narrow_float(dtype):
            return values(op, arrays)
        moved = values(op, (x.view(f"u{dtype.itemsize}") for x in arrays))
        return tuple([_kept_integer(x).view(dtype) for x in moved])

    bits.defjvp(lambda arrays, tangents: (bits(*arrays), values(op.on_tangents(), tangents)))

    def reorder(*arrays: jax.Array) -> jax.Array:
        # JAX would take the derivative of anything done to bits to be 0.
        dtype = arrays[0].dtype
        is_opaque = jnp.issubdtype(dtype, jnp.inexact) and not op.is_linear
        return bits(*arrays) if is_opaque or _is_narrow_float(dtype) else values(op, arrays)

    if typed:
        # Explicit sharding refuses to reshape a sharded axis, so let the compiler place this.
        return jax.jit(jax.sharding.auto_axes(reorder, out_sharding=shardings))
    return jax.jit(reorder, out_shardings=shardings)


def _kept_integer(x: jax.Array) -> jax.Array:
    """Return `x` unchanged, by arithmetic that forces XLA to treat it as an integer.

    If only moves lie between a view as integers and the view back, XLA's CPU compiler pads and
    joins the data as floats. That turns a signalling bfloat16 NaN into a quiet one. An
    `optimization_barrier` does not help, because it is removed first.
    """
    half = 4 * x.dtype.itemsize
    mixed = x ^ (x >> half)
    return mixed ^ (mixed >> half)


def _is_narrow_float(dtype: Any) -> bool:
    """Whether it is a float that XLA may widen just to move it, which loses a NaN's payload."""
    return bool(jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits in (8, 16))
