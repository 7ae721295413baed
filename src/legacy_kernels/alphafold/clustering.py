"""Clusters a monomer's MSA without the client's int8 product, which cuBLAS refuses on a T4."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

_COUNTED_LETTERS = 21  # The amino acids and the unknown one. Gaps and masked positions never agree.
_ROWS_AT_ONCE = 4096


# Tuning Triton's products would take longer than all the clustering.
@functools.partial(jax.jit, compiler_options={"xla_gpu_enable_triton_gemm": False})
def nearest_clusters(centres: Array, centre_mask: Array, rows: Array, row_mask: Array) -> Array:
    """Return the first centre that agrees with each row most often. The counts are exact."""

    def encoded(letters: Array, mask: Array) -> Array:
        return jax.nn.one_hot(jnp.where(mask > 0, letters, -1), _COUNTED_LETTERS, dtype=jnp.float16)

    def nearest(row: tuple[Array, Array]) -> Array:
        counts = jnp.tensordot(all_centres, encoded(*row), preferred_element_type=jnp.float32)
        return jnp.argmax(counts).astype(jnp.int32)

    all_centres = encoded(centres, centre_mask)
    return jax.lax.map(nearest, (rows, row_mask), batch_size=_ROWS_AT_ONCE)  # type: ignore[no-any-return]
