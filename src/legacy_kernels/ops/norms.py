"""Layer norm and RMS norm over the last axis.

Below the public functions, x is [*groups, *rows, width] and a parameter is [*groups, width], or has
extents of 1 if the groups share it. There are no group axes until `vmap` adds them.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from legacy_kernels import ffi
from legacy_kernels.ops import arguments, storage
from legacy_kernels.ops.calls import differentiable, launch
from legacy_kernels.ops.dispatch import Implementation, choose

MAX_WIDTH = 16384

# The backward kernel runs a block on each multiprocessor, and no card has many more than this.
_MOST_PARTIAL_SUMS = 144


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None,
    offset: ArrayLike | None,
    *,
    epsilon: float = 1e-5,
    implementation: Implementation = None,
) -> Array:
    """Return `(x - mean) * rsqrt(variance + epsilon) * scale + offset`, over the last axis.

    Arithmetic is float32, and the result has the dtype of `x`. Reverse-mode gradients reach every
    array. `vmap` over any of them is one launch.

    Args:
        x: [..., width]. The kernel takes float16, bfloat16 and float32, and widths up to 16,384.
        scale: [width] in any floating-point dtype, or None for ones.
        offset: the same, or None for zeros.
        implementation: "kernel", "xla", or None for the kernel where it is supported.

    Raises:
        ValueError: an argument is malformed.
        NotImplementedError: "kernel" was asked for and cannot run.
    """
    return _norm("layer_norm", x, None, scale, offset, epsilon, implementation)[0]


@overload
def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None,
    *,
    epsilon: float = ...,
    residual: None = None,
    implementation: Implementation = None,
) -> Array: ...


@overload
def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None,
    *,
    epsilon: float = ...,
    residual: ArrayLike,
    implementation: Implementation = None,
) -> tuple[Array, Array]: ...


def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None,
    *,
    epsilon: float = 1e-6,
    residual: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Array | tuple[Array, Array]:
    """Return `x * rsqrt(mean(x**2) + epsilon) * scale`, over the last axis.

    With a `residual`, of the shape and dtype of `x`, normalise `x + residual` and return
    `(normalised, x + residual)`. All else is as in `layer_norm`.
    """
    out, total = _norm("rms_norm", x, residual, scale, None, epsilon, implementation)
    return out if total is None else (out, total)


def _norm(
    op: str,
    given: Any,
    residual: Any,
    scale: Any,
    offset: Any,
    epsilon: float,
    implementation: Implementation,
) -> tuple[Array, Array | None]:
    x = arguments.floating_array(op, "x", given)
    if x.ndim == 0:
        raise ValueError(f"{op}: x has shape (), expected [..., width]")
    width = x.shape[-1]
    residual = _optional(op, "residual", residual, x.shape, "that of x")
    if residual is not None and residual.dtype != x.dtype:
        raise ValueError(f"{op}: residual has dtype {residual.dtype}, expected x's {x.dtype}")
    scale = _optional(op, "scale", scale, (width,), "the width of x")
    offset = _optional(op, "offset", offset, (width,), "the width of x")
    epsilon = arguments.real_number(op, "epsilon", epsilon)
    if not 0 <= epsilon <= float(np.finfo(np.float32).max):
        raise ValueError(f"{op}: epsilon is {epsilon}, expected a finite number, zero or more")

    obstacle = arguments.shape_obstacle(x=x) or storage.dtype_obstacle("x", x)
    if not obstacle and width > MAX_WIDTH:
        obstacle = f"x has width {width}, and the kernels take at most {MAX_WIDTH}"
    target = choose(op, implementation, given, obstacle)
    centred = op == "layer_norm"
    if target is None:
        return _plain(x, residual, scale, offset, epsilon, centred)
    rows = " ".join(["...", *(f"row{axis}" for axis in range(x.ndim - 1)), "_"])
    out, total = differentiable(
        _forward,
        _backward,
        _FORWARD.format(rows),
        *(x, residual, scale, offset),
        rows=rows,
        target=target,
        epsilon=epsilon,
        centred=centred,
    )
    return out, total


def _optional(op: str, name: str, value: Any, shape: tuple[int, ...], meaning: str) -> Array | None:
    if value is None:
        return None
    array = arguments.floating_array(op, name, value)
    if array.shape != shape:
        raise ValueError(f"{op}: {name} has shape {array.shape}, expected {shape}, {meaning}")
    return array


def _plain(
    x: Array,
    residual: Array | None,
    scale: Array | None,
    offset: Array | None,
    epsilon: float,
    centred: bool,
) -> tuple[Array, Array | None]:
    out, total = storage.widened(x), None
    if residual is not None:
        # The kernel normalises the sum as it is stored. XLA may drop a pair of casts, but not this.
        bits = np.finfo(out.dtype).nexp, jnp.finfo(x.dtype).nmant  # type: ignore[no-untyped-call]
        out = jax.lax.reduce_precision(out + storage.widened(residual), *bits)
        total = out.astype(x.dtype)
    if centred:
        out -= out.mean(-1, keepdims=True)
        out -= out.mean(-1, keepdims=True)  # The first mean's rounding error.
    out *= jax.lax.rsqrt(jnp.square(out).mean(-1, keepdims=True) + epsilon)
    if scale is not None:
        out *= jax.lax.broadcast_to_rank(scale.astype(out.dtype), x.ndim)
    if offset is not None:
        out += jax.lax.broadcast_to_rank(offset.astype(out.dtype), x.ndim)
    return out.astype(x.dtype), total


_FORWARD = "{0}, {0}, ...? _, ...? _ -> {0}, {0}"
_BACKWARD = "{0}, {0}, {0}, ...? _ -> {0}, ...? _, ...? _"


def _forward(
    *operands: Any, wanted: Sequence[bool], rows: str, **settings: Any
) -> tuple[Sequence[Any], Any]:
    x, _, scale, offset = operands
    out, total = launch(_forward_kernel, _FORWARD.format(rows), *operands, **settings)
    return (out, total), (x if total is None else total, scale, offset)


def _backward(
    saved: Any, cotangents: Sequence[Any], wanted: Sequence[bool], rows: str, **settings: Any
) -> Sequence[Any]:
    x, scale, offset = saved
    dout, dsum = cotangents
    if dout is None:
        return dsum, dsum, None, None

    # The parameter gradients take their group axes from the kernel's scale.
    factor = scale
    if wanted[3]:
        factor = jnp.ones_like(offset) if scale is None else jnp.broadcast_arrays(scale, offset)[0]
    signature = _BACKWARD.format(rows)
    dx, dscale, doffset = launch(
        _backward_kernel, signature, x, dout, dsum, factor, wanted=tuple(wanted[2:]), **settings
    )
    return dx, dx, _gradient_of(scale, dscale), _gradient_of(offset, doffset)


def _gradient_of(parameter: Array, sums: Array | None) -> Array | None:
    if sums is None:
        return None
    shared = [axis for axis in range(sums.ndim) if sums.shape[axis] != parameter.shape[axis]]
    return sums.sum(shared, keepdims=True).astype(parameter.dtype)


def _forward_kernel(
    x: Array,
    residual: Array | None,
    scale: Array | None,
    offset: Array | None,
    *,
    target: ffi.Target,
    epsilon: float,
    centred: bool,
) -> Sequence[Array | None]:
    out, total = ffi.norm(
        target,
        *(_grouped(each, len(x)) for each in (x, residual)),
        *(_parameter(each, x.dtype) for each in (scale, offset)),
        want=() if residual is None else ("sum",),
        eps=epsilon,
        centred=centred,
    )
    return out.reshape(x.shape), None if residual is None else total.reshape(x.shape)


def _backward_kernel(
    x: Array,
    dout: Array,
    dsum: Array | None,
    scale: Array | None,
    *,
    wanted: tuple[bool, bool],
    target: ffi.Target,
    epsilon: float,
    centred: bool,
) -> Sequence[Array | None]:
    groups = 1 if scale is None else len(scale)
    count = math.prod(x.shape[:-1]) // max(groups, 1)
    gradients = list(itertools.compress(("dscale", "doffset"), wanted))
    dx, dscale, doffset, _ = ffi.norm_bwd(
        target,
        *(_grouped(each, groups) for each in (x, dout, dsum)),
        _parameter(scale, x.dtype),
        want=[*gradients, "partials"] if gradients else (),
        extents={"P": max(1, min(count, _MOST_PARTIAL_SUMS // max(groups, 1))), "V": sum(wanted)},
        eps=epsilon,
        centred=centred,
    )
    return dx.reshape(x.shape), dscale, doffset


def _grouped(array: Array | None, groups: int) -> Array | None:
    if array is None:
        return None
    return array.reshape(groups, math.prod(array.shape[:-1]) // max(groups, 1), array.shape[-1])


def _parameter(array: Array | None, dtype: Any) -> Array | None:
    return None if array is None else storage.coefficients(array, dtype)
