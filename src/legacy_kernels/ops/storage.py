"""The dtypes that kernels store, and operands in them."""

from typing import Any

import jax
import jax.numpy as jnp

_KERNEL_DTYPES = ("float16", "bfloat16", "float32")


def dtype_obstacle(name: str, array: jax.Array) -> str | None:
    if array.dtype.name in _KERNEL_DTYPES:
        return None
    return f"{name} has dtype {array.dtype}, and the kernels take float16, bfloat16 and float32"


def widened(array: jax.Array) -> jax.Array:
    return array.astype(jnp.float64 if array.dtype == jnp.float64 else jnp.float32)


def coefficients(array: jax.Array, dtype: Any) -> jax.Array:
    """Kernels read parameters and tables in float32, or in the dtype of their rows."""
    return array if array.dtype == dtype else array.astype(jnp.float32)
