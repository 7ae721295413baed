"""The mesh axes over which an array varies, which JAX's versions spell differently."""

from collections.abc import Sequence
from typing import Any

import jax

_jax: Any = jax


def vary_like(arrays: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, type each array as varying over every mesh axis that any other does."""
    axes = frozenset[str]().union(*map(_varying_axes, jax.tree.leaves(others)))

    def vary(array: jax.Array) -> Any:
        missing = tuple(sorted(axes - _varying_axes(array), key=str))
        if not missing:
            return array
        if hasattr(jax.lax, "pcast"):
            return _jax.lax.pcast(array, missing, to="varying")
        return _jax.lax.pvary(array, missing)

    return list(jax.tree.map(vary, list(arrays)))


def _varying_axes(array: jax.Array) -> frozenset[str]:
    aval = jax.typeof(array)
    manual = getattr(aval, "manual_axis_type", None)
    return frozenset(getattr(aval, "vma", ()) if manual is None else manual.varying)
