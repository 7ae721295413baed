"""Runs a function on each device's shard, where XLA would gather the whole arrays for it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import (
    ArrayMapping,
    CompoundFactor,
    SdyShardingRule,
    custom_partitioning,
)
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from legacy_kernels.ffi.varying import vary_like
from legacy_kernels.ops.compatibility import (
    axes_of_type,
    can_split_one_axis,
    explicit_sharding,
    mesh_axes,
    reshard,
)
from legacy_kernels.ops.signature import WHOLE, Axes

Function = Callable[..., list[jax.Array]]


def sharded(
    function: Function,
    operands: Sequence[jax.Array],
    operand_axes: Sequence[Axes],
    result_axes: Sequence[Axes],
) -> list[jax.Array]:
    """Return `function(*operands)`, split along whichever named axes the operands are."""
    shardings = [explicit_sharding(x) for x in operands]
    mesh = next((each.mesh for each in shardings if each), jax.sharding.get_abstract_mesh())
    free_axes = axes_of_type(mesh, AxisType.Auto, AxisType.Explicit)
    if not free_axes or axes_of_type(mesh, AxisType.Auto) == set(mesh.axis_names):
        return _partitioned(function, operands, operand_axes, result_axes)

    # Explicit shardings are known while tracing, and the results' types have to state theirs.
    split = _Split(mesh, operands, shardings, operand_axes)
    wanted = split.shardings(operand_axes)
    # Those along automatic axes are not, and custom_partitioning aborts within shard_map.
    split.assume([name for name in mesh.axis_names if name in axes_of_type(mesh, AxisType.Auto)])
    on_shards: Function = jax.shard_map(
        split.summing(function, result_axes),
        mesh=mesh,
        in_specs=tuple(sharding.spec for sharding in split.shardings(operand_axes)),
        out_specs=[sharding.spec for sharding in split.shardings(result_axes)],
        axis_names=free_axes if axes_of_type(mesh, AxisType.Manual) else set(),  # none means all
        check_vma=False,
    )
    placed = operands if not any(shardings) else map(reshard, operands, wanted)
    try:
        results = on_shards(*placed)
    except ValueError:
        # From JAX 0.12, shard_map refuses to run within a vmap that has taken every mesh axis.
        # The element is whole then, and the vmap rule splits the batch.
        if any(entry for sharding in wanted for entry in sharding.spec):
            raise
        results = function(*operands)
    return vary_like(results, operands)


def shapes_of(arrays: Any) -> Any:
    """Return the arrays' shapes and dtypes, as if none were sharded."""
    # The oldest JAX insists that an array's type names the explicit mesh in force.
    mesh = jax.sharding.get_abstract_mesh()
    whole = NamedSharding(mesh, PartitionSpec()) if axes_of_type(mesh, AxisType.Explicit) else None
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=whole), arrays)


class _Split:
    """The mesh axes that each named axis is split over. The first operand to say decides."""

    def __init__(
        self, mesh: Any, arrays: Sequence[Any], shardings: Sequence[Any], axes: Sequence[Axes]
    ) -> None:
        self._mesh = mesh
        self._over: dict[str, tuple[str, ...]] = {}
        self._extents = _common_extents(arrays, axes)
        for sharding, names in zip(shardings, axes, strict=True):
            for name, entry in zip(names, getattr(sharding, "spec", ()), strict=False):
                over = mesh_axes(entry)
                taken = {axis for each in self._over.values() for axis in each}
                if name == WHOLE or name in self._over or not over or taken.intersection(over):
                    continue
                if self._divides(name, over):
                    self._over[name] = over

    def assume(self, unknown: Sequence[str]) -> None:
        """Give each of these mesh axes to the first named axis that it divides: a batch axis."""
        for axis in unknown:
            for name in self._extents:
                over = (*self._over.get(name, ()), axis)
                is_allowed = name != WHOLE and can_split_one_axis(self._mesh, over)
                if is_allowed and self._divides(name, over):
                    self._over[name] = over
                    break

    def _divides(self, name: str, over: Sequence[str]) -> bool:
        shards: int = math.prod(self._mesh.shape[axis] for axis in over)
        return self._extents[name] % shards == 0

    def shardings(self, axes: Sequence[Axes]) -> list[NamedSharding]:
        return [NamedSharding(self._mesh, PartitionSpec(*map(self._over.get, a))) for a in axes]

    def summing(self, function: Function, result_axes: Sequence[Axes]) -> Function:
        """Make a function of shards add up each result over the split axes that it lacks."""

        def total(x: jax.Array, names: Axes) -> jax.Array:
            over = tuple(a for name, each in self._over.items() if name not in names for a in each)
            return jax.lax.psum(x.astype(jnp.float32), over).astype(x.dtype) if over else x

        return lambda *shards: list(map(total, function(*shards), result_axes))


def _partitioned(
    function: Function,
    operands: Sequence[jax.Array],
    operand_axes: Sequence[Axes],
    result_axes: Sequence[Axes],
) -> list[jax.Array]:
    def split_of(mesh: Any, shapes: Sequence[Any]) -> _Split:
        return _Split(mesh, shapes, [shape.sharding for shape in shapes], operand_axes)

    def infer(mesh: Any, shapes: Sequence[Any], _: object) -> list[NamedSharding]:
        return split_of(mesh, shapes).shardings(result_axes)

    def partition(mesh: Any, shapes: Sequence[Any], _: object) -> tuple[Any, ...]:
        split = split_of(mesh, shapes)
        on_shards = split.summing(function, result_axes)
        return mesh, on_shards, split.shardings(result_axes), tuple(split.shardings(operand_axes))

    results = jax.eval_shape(function, *shapes_of(operands))
    rule = _shardy_rule([*operands, *results], [*operand_axes, *result_axes], len(operands))
    # It takes no function with constants, which `ensure_compile_time_eval` makes and `jit` hides.
    call = custom_partitioning(lambda *operands: jax.jit(function)(*operands))
    # Shardy reads the rule, and GSPMD calls `infer`.
    call.def_partition(partition, infer, sharding_rule=rule)
    return list(call(*operands))


def _shardy_rule(arrays: Sequence[Any], axes: Sequence[Axes], operands: int) -> SdyShardingRule:
    extents = _common_extents(arrays, axes)
    sizes: dict[str, Any] = {}

    def factors(name: str, extent: int, own: str) -> Any:
        if name == WHOLE or extents[name] <= 1:
            return own
        if extent == extents[name]:
            return name
        sizes[own] = extent // extents[name]
        return CompoundFactor(name, own)

    terms = tuple(
        ArrayMapping(*(factors(name, x.shape[j], f"own{i}_{j}") for j, name in enumerate(names)))
        for i, (x, names) in enumerate(zip(arrays, axes, strict=True))
    )
    # Not a string, since JAX 0.6 cannot give the factors of one their sizes.
    return SdyShardingRule(terms[:operands], terms[operands:], **sizes)


def _common_extents(arrays: Sequence[Any], axes: Sequence[Axes]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for x, names in zip(arrays, axes, strict=True):
        for name, extent in zip(names, x.shape, strict=True):
            extents[name] = math.gcd(extents.get(name, 0), extent)
    return extents
