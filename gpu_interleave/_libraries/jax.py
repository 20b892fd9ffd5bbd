"""JAX arrays and tracers: the formulas under `jit`, which fuses them."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from .._plan import pieces
from .._plan.ops import Entry, Op
from .._plan.primitives import Primitives
from .._run import by_formula, checks
from .._types import Results, Shape

NAME = "JAX"


class _Primitives(Primitives):
    """JAX's values have no identity or layout, so there is nothing to copy."""

    def finish(self, new: jax.Array, shape: Shape) -> jax.Array:
        return new.reshape(shape)

    def copy(self, x: jax.Array, shape: Shape) -> jax.Array:
        return x.reshape(shape)

    def take(self, x: jax.Array, indices: Sequence[int], axis: int, shape: Shape) -> jax.Array:
        return jnp.take(x, np.asarray(indices), axis, mode="clip").reshape(shape)

    def pad(self, region: jax.Array, tile: jax.Array) -> jax.Array:
        # A mask, because XLA's CPU code for padding turns a signalling bfloat16 NaN quiet,
        # even through the integer view that `_jitted` takes.
        rows, columns = region.shape[-2:]
        height, width = tile.shape[-2:]
        top = jnp.concat([region, tile[..., :rows, columns:]], axis=-1)
        whole = jnp.concat([top, tile[..., rows:, :]], axis=-2)
        inside = (jnp.arange(height) < rows)[:, None] & (jnp.arange(width) < columns)
        return jax.lax.select(jnp.broadcast_to(inside, tile.shape), whole, jnp.zeros_like(whole))


def run(entries: Sequence[Entry]) -> Results:
    checks.refuse_out(entries, NAME)
    # JAX itself moves uncommitted arrays, and refuses a mix of committed ones.
    checks.check_entries(entries, device_of=lambda _: None)
    return [_jitted(x.op, *_shardings(x.op, x.inputs))(*x.inputs) for x in entries]


def _shardings(
    op: Op, arrays: Sequence[jax.Array]
) -> tuple[tuple[NamedSharding, ...] | None, bool]:
    """Each result's sharding, if the inputs have one to keep, and whether it is in their type."""
    typed = [s for x in arrays if (s := jax.typeof(x).sharding).mesh.explicit_axes]
    placed = [getattr(x, "sharding", None) for x in arrays if not isinstance(x, jax.core.Tracer)]
    named = typed or [s for s in placed if isinstance(s, NamedSharding)]
    if not named:
        return None, False
    shapes = [x.shape for x in arrays]
    cuts = pieces.whole_section(op, shapes).cuts
    new_axes = {cut.input_axis: cut.output_axis for cut in cuts}
    return tuple(_fit_sharding(named[0], new_axes, x) for x in op.shapes(shapes)), bool(typed)


def _fit_sharding(sharding: NamedSharding, new_axes: dict[int, int], shape: Shape) -> NamedSharding:
    """`sharding` on the axes' new places, but replicated along any that it no longer divides."""
    spec = {}
    for axis, names in enumerate(sharding.spec):
        if axis not in new_axes and (axis >= len(shape) or axis in new_axes.values()):
            continue
        shards, new_axis = 1, new_axes.get(axis, axis)
        for name in (names,) if isinstance(names, str) else names or ():
            shards *= sharding.mesh.shape[name]
        spec[new_axis] = None if shape[new_axis] % shards else names
    return sharding.update(spec=PartitionSpec(*map(spec.get, range(max(spec, default=-1) + 1))))


# JAX keeps the compiled code of each for as long as we keep the function.
@functools.lru_cache(128)
def _jitted(op: Op, shardings: tuple[NamedSharding, ...] | None, typed: bool) -> jax.stages.Wrapped:
    def values(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(by_formula.compute(_Primitives(jnp), op, arrays))

    @jax.custom_jvp  # type: ignore[untyped-decorator]
    def bits(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        dtype = arrays[0].dtype
        return tuple(x.view(dtype) for x in values(*(x.view(f"u{dtype.itemsize}") for x in arrays)))

    bits.defjvp(lambda arrays, tangents: (bits(*arrays), values(*tangents)))

    def reorder(*arrays: jax.Array) -> jax.Array:
        # XLA may widen narrow floats just to move them, which loses the payloads of NaNs.
        dtype = arrays[0].dtype
        narrow = jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits in (8, 16)
        return (bits if narrow else values)(*arrays)

    if typed:
        # Explicit sharding refuses to reshape a sharded axis, so let the compiler place this.
        return jax.jit(jax.sharding.auto_axes(reorder, out_sharding=shardings))
    return jax.jit(reorder, out_shardings=shardings)
