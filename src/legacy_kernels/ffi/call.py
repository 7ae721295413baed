"""The one place that makes an FFI call."""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from legacy_kernels.ffi.op import Bound, Shaped
from legacy_kernels.ffi.varying import vary_like


def call(name: str, bound: Bound) -> list[jax.Array]:
    """Call the FFI target `name`. Under `vmap` it runs once for each element."""
    handler = jax.ffi.ffi_call(
        name,
        [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in bound.results],
        input_output_aliases=bound.aliases,
    )

    # From jax 0.11.1 on, XLA's GPU compiler folds a slice before a call, or an update after it,
    # into an offset in the whole array. The handler would get unaligned or overlapping buffers.
    # The barriers prevent that and launch nothing. They must lie inside the loop of a `vmap`.
    def between_barriers(*operands: jax.Array) -> list[jax.Array]:
        results = handler(*jax.lax.optimization_barrier(operands), **bound.attributes)
        return vary_like(jax.lax.optimization_barrier(results), operands)

    operands = [jnp.zeros(*each) if isinstance(each, Shaped) else each for each in bound.operands]
    return list(sequential_vmap(between_barriers)(*vary_like(operands, operands)))
