"""Checks of the ops' arrays, masks, shapes and settings."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np


def floating_array(op: str, name: str, value: Any) -> jax.Array:
    """Return an argument as a JAX array, or raise ValueError unless it is a floating-point one."""
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        raise ValueError(f"{op}: {name} is a {type(value).__name__}, expected an array")
    if not jnp.issubdtype(value.dtype, jnp.floating):
        raise ValueError(f"{op}: {name} has dtype {value.dtype}, expected a floating-point one")
    return jnp.asarray(value)


def real_number(op: str, name: str, value: Any) -> float:
    """Return a setting as a float, or raise ValueError unless it is a number known when tracing."""
    is_scalar = not isinstance(value, jax.core.Tracer | bool) and np.ndim(value) == 0
    if not is_scalar or np.asarray(value).dtype.kind not in "iuf":
        raise ValueError(f"{op}: {name} is {value!r}, expected a number that is not traced")
    return float(value)


def boolean(op: str, name: str, value: Any) -> jax.Array:
    if not isinstance(value, jax.Array | np.ndarray | np.generic):
        raise ValueError(f"{op}: {name} is a {type(value).__name__}, expected an array")
    array = jnp.asarray(value)
    if array.dtype != jnp.bool_:
        raise ValueError(f"{op}: {name} has dtype {array.dtype}, expected bool")
    return array


def with_rank_of(
    op: str, name: str, array: jax.Array, shape: tuple[int, ...], axes: str
) -> jax.Array:
    """Check that an array broadcasts to `shape`, and give it leading axes of 1 to match."""
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if len(padded) > len(shape) or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        refuse_shape(op, name, array, f"one that broadcasts to {list(shape)}, as {axes}")
    return array.reshape(padded)


def refuse_shape(op: str, name: str, array: jax.Array, expected: str) -> NoReturn:
    raise ValueError(f"{op}: {name} has shape {list(array.shape)}, expected {expected}")


def shape_obstacle(**arrays: jax.Array | None) -> str | None:
    """Say which array has a symbolic shape, if any does. A kernel's launch is planned from it."""
    for name, array in arrays.items():
        if array is not None and not all(isinstance(extent, int) for extent in array.shape):
            return f"{name} has the symbolic shape {list(array.shape)}"
    return None


def dtype_obstacle(**arrays: jax.Array | None) -> str | None:
    """Say which array keeps a float16 kernel from running, if any does."""
    for name, array in arrays.items():
        if array is not None and array.dtype != jnp.float16:
            return f"{name} is {array.dtype}, and the kernel takes only float16"
    return None
