"""The one place that makes an FFI call."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from legacy_kernels.ffi.arguments import Shaped
from legacy_kernels.ffi.varying import vary_like


def custom_call(
    target: str,
    results: Sequence[Shaped],
    attributes: Mapping[str, Any],
    aliases: dict[int, int],
    *operands: Any,
) -> list[jax.Array]:
    """Call an FFI target, once for each element of a `vmap`. A `Shaped` operand is zeros."""
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in results]
    handler = jax.ffi.ffi_call(target, shapes, input_output_aliases=aliases)

    # From jax 0.11.1 on, XLA's GPU compiler folds a slice before a call, or an update after it,
    # into an offset in the whole array. The handler would get unaligned or overlapping buffers.
    # The barriers prevent that and launch nothing. They must lie inside the loop of a `vmap`.
    def between_barriers(*arrays: jax.Array) -> list[jax.Array]:
        found = handler(*jax.lax.optimization_barrier(arrays), **attributes)
        return vary_like(jax.lax.optimization_barrier(found), arrays)

    arrays = [jnp.zeros(x.shape, x.dtype) if isinstance(x, Shaped) else x for x in operands]
    return list(sequential_vmap(between_barriers)(*vary_like(arrays, arrays)))
