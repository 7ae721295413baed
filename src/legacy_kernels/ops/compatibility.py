"""Reads and sets the shardings in arrays' types, which JAX's versions spell differently."""

from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

_jax: Any = jax


def explicit_sharding(array: jax.Array) -> NamedSharding | None:
    """Return the sharding in an array's type, if its mesh has explicit axes."""
    sharding: NamedSharding = jax.typeof(array).sharding
    return sharding if axes_of_type(sharding.mesh, AxisType.Explicit) else None


def axes_of_type(mesh: Any, *types: AxisType) -> set[str]:
    pairs = zip(mesh.axis_names, mesh.axis_types or (), strict=False)
    return {name for name, own in pairs if own in types}


def can_split_one_axis(mesh: Any, over: tuple[str, ...]) -> bool:
    """JAX 0.6 refuses to split an array's axis over mesh axes of different types."""
    try:
        NamedSharding(mesh, PartitionSpec(over))
    except ValueError:
        return False
    return True


def reshard(array: jax.Array, sharding: NamedSharding | None) -> jax.Array:
    """Give an array an explicit sharding, unless that is None."""
    if sharding is None or jax.typeof(array).sharding == sharding:
        return array
    if hasattr(jax.sharding, "reshard"):
        return _jax.sharding.reshard(array, sharding)  # type: ignore[no-any-return]
    from jax.experimental import shard  # type: ignore[attr-defined]

    return shard.reshard(array, sharding)  # type: ignore[no-any-return]


def broadcast_leading(x: jax.Array, leading: tuple[int, ...], like: Any) -> jax.Array:
    """Broadcast the first axes of `x` to `leading`, sharded as those of `like` are.

    On an explicit mesh a plain broadcast is replicated, and its whole gradient would be gathered.
    """
    shape = (*leading, *x.shape[len(leading) :])
    if shape == x.shape or (sharding := explicit_sharding(like)) is None:
        return jax.numpy.broadcast_to(x, shape)
    own = _entries(explicit_sharding(x), x.ndim)
    taken = {name for entry in own for name in mesh_axes(entry)}
    for axis, entry in enumerate(_entries(sharding, like.ndim)[: len(leading)]):
        if x.shape[axis] != shape[axis] and not taken.intersection(mesh_axes(entry)):
            own[axis] = entry
    wanted = NamedSharding(sharding.mesh, PartitionSpec(*own))
    return jax.lax.broadcast_in_dim(x, shape, range(x.ndim), out_sharding=wanted)


def _entries(sharding: Any, rank: int) -> list[Any]:
    spec = tuple(getattr(sharding, "spec", ()))
    return [*spec, *[None] * (rank - len(spec))]


def mesh_axes(entry: Any) -> tuple[str, ...]:
    """Return the mesh axes that one entry of a PartitionSpec names."""
    return (entry,) if isinstance(entry, str) else tuple(entry or ())
