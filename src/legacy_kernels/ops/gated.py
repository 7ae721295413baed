"""The gated dual projection: GLU, SwiGLU and GeGLU."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from legacy_kernels import ffi
from legacy_kernels.ops import arguments
from legacy_kernels.ops.calls import differentiable, launch
from legacy_kernels.ops.compatibility import explicit_sharding, reshard
from legacy_kernels.ops.dispatch import Implementation, choose

Activation = Callable[[Array], Array]
Pair = ArrayLike | Sequence[ArrayLike]

_OP = "gated_projection"
_NAMED: dict[str, Activation] = {
    "sigmoid": jax.nn.sigmoid,
    "swish": jax.nn.silu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
}
# In the order of the handlers' `activation` attribute.
_FUSED = (jax.nn.sigmoid, jax.nn.silu, jax.nn.gelu)
_WIDEST = 2**29
# From here on the products outweigh the traffic that fusing saves. Estimated for a T4.
_CUBLAS_DEPTH = 768
# Low enough that products of up to 500,000 do not overflow their gradients.
_LIFTED_LOG2 = -3

_INPUT_AXES = "... _, _ columns, _ columns, columns, columns, ..."


def gated_projection(
    x: ArrayLike,
    weights: Pair,
    biases: Pair | None = None,
    mask: ArrayLike | None = None,
    *,
    activation: str | Activation = "sigmoid",
    implementation: Implementation = None,
) -> Array:
    """Return activation(x . gate + gate_bias) * (x . projection + projection_bias), in x's dtype.

    Reverse-mode gradients reach x, weights and biases. `vmap` makes one launch, unless it maps
    weights or biases.

    Args:
        x: [..., depth].
        weights: (gate, projection), each [depth, columns], or one array [depth, 2, columns].
        biases: (gate, projection), each [columns], or one array [2, columns].
        mask: boolean, and broadcasts to x's leading axes. Rows where it is False give zeros.
        activation: "sigmoid", "swish" or "silu" for SwiGLU, "gelu" for GeGLU in its tanh form, or
            a function. The kernel takes `jax.nn.sigmoid`, `jax.nn.silu` and `jax.nn.gelu`.
        implementation: "kernel", "xla", or None for the kernel at depths below 768.

    Raises:
        ValueError: an argument is malformed.
        NotImplementedError: "kernel" was asked for and cannot run.
    """
    rows = arguments.floating_array(_OP, "x", x)
    if rows.ndim == 0:
        arguments.refuse_shape(_OP, "x", rows, "[..., depth]")
    wg, wp = _pair("weights", weights, rows.shape[-1:], None)
    bg, bp = (None, None) if biases is None else _pair("biases", biases, (), wg.shape[1])
    if mask is not None:
        mask = arguments.boolean(_OP, "mask", mask)
        mask = arguments.with_rank_of(_OP, "mask", mask, rows.shape[:-1], "x's leading axes")
    function = _NAMED.get(activation) if isinstance(activation, str) else activation
    if not callable(function):
        names = ", ".join(map(repr, _NAMED))
        raise ValueError(f"{_OP}: activation is {activation!r}, expected {names} or a function")

    obstacle = _obstacle(rows, wg, bg, function)
    if not obstacle and implementation is None and len(wg) >= _CUBLAS_DEPTH:
        obstacle = f"the depth is {len(wg)}, and cuBLAS is faster from {_CUBLAS_DEPTH} on"
    target = choose(_OP, implementation, x, obstacle)
    if target is None:
        out = function(_linear(rows, wg, bg)) * _linear(rows, wp, bp)
        return (out if mask is None else jnp.where(mask[..., None], out, 0)).astype(rows.dtype)

    if mask is not None:
        mask = jnp.broadcast_to(mask, rows.shape[:-1])
    results: tuple[Array] = differentiable(
        _forward,
        _backward,
        f"{_INPUT_AXES} -> ... columns",
        *(rows, wg, wp, bg, bp, mask),
        target=target,
        activation=_FUSED.index(function),
    )
    return results[0]


def _pair(
    name: str, given: Pair, leading: tuple[int, ...], columns: int | None
) -> tuple[Array, Array]:
    def text(*middle: int) -> str:
        extents = (*leading, *middle, "columns" if columns is None else columns)
        return f"[{', '.join(map(str, extents))}]"

    def fits(array: Array, *middle: int) -> bool:
        shape = array.shape
        return bool(shape) and shape[:-1] == (*leading, *middle) and columns in (None, shape[-1])

    if not isinstance(given, tuple | list):
        both = arguments.floating_array(_OP, name, given)
        if not fits(both, 2):
            arguments.refuse_shape(_OP, name, both, f"{text(2)}, or a pair of {text()}")
        return both[..., 0, :], both[..., 1, :]
    if len(given) != 2:
        raise ValueError(f"{_OP}: {name} has length {len(given)}, expected (gate, projection)")
    gate, projection = (arguments.floating_array(_OP, f"{name}[{i}]", given[i]) for i in range(2))
    if not fits(gate):
        arguments.refuse_shape(_OP, f"{name}[0]", gate, text())
    if projection.shape != gate.shape:
        arguments.refuse_shape(_OP, f"{name}[1]", projection, f"the gate's, {list(gate.shape)}")
    if projection.dtype != gate.dtype:
        raise ValueError(
            f"{_OP}: {name}[1] has dtype {projection.dtype}, expected the gate's, {gate.dtype}"
        )
    return gate, projection


def _obstacle(x: Array, weights: Array, bias: Array | None, activation: Activation) -> str | None:
    if activation not in _FUSED:
        return f"activation is {activation!r}, and the kernel has only sigmoid, silu and gelu"
    if symbolic := arguments.shape_obstacle(x=x, weights=weights):
        return symbolic
    if max(weights.shape) > _WIDEST:
        return f"weights are {list(weights.shape)}, and the kernel takes at most {_WIDEST} each way"
    return arguments.dtype_obstacle(x=x, weights=weights, biases=bias)


def _linear(x: Array, weights: Array, bias: Array | None) -> Array:
    with jax.numpy_dtype_promotion("standard"):
        wide = jnp.result_type(x, weights, jnp.float32)
        sums = jnp.matmul(x, weights, preferred_element_type=wide)
    return sums if bias is None else sums + jnp.expand_dims(bias, range(x.ndim - 1)).astype(wide)


def _forward(*inputs: Any, wanted: Sequence[bool], **settings: Any) -> tuple[Any, Any]:
    return launch(_forward_shard, f"{_INPUT_AXES} -> ... columns", *inputs, **settings), inputs


def _backward(
    inputs: Any, cotangents: Sequence[Array], wanted: Sequence[bool], **settings: Any
) -> list[Array | None]:
    (dout,) = cotangents
    gain = _gain_for(dout, mask=inputs[-1])
    gains = jnp.broadcast_to(gain, dout.shape[:-1])
    signature = f"{_INPUT_AXES}, ... columns, ... -> ... _ columns"
    (dsums,) = launch(_backward_shard, signature, *inputs, dout, gains, **settings)
    # Apart from the kernel, which vmap can fold even where each element has sums of its own.
    dx, dweights, dbiases = launch(
        _linear_gradients,
        "... _ columns, ... _, _ columns, _ columns -> ... _, _ _ columns, _ columns",
        *(dsums, *inputs[:3]),
        wanted=(wanted[0], any(wanted[1:3]), any(wanted[3:5])),
    )
    halves = [
        None if both is None else both[..., half, :]
        for both in (dweights, dbiases)
        for half in range(2)
    ]
    return [None if x is None else (x / gain).astype(jnp.float16) for x in (dx, *halves, None)]


def _gain_for(dout: Array, mask: Array | None) -> Array:
    """Return the power of two that lifts a small cotangent to just under 2**_LIFTED_LOG2.

    The gradients of the two products are rounded to float16, and would be subnormal without it.
    """
    peaks = jnp.max(jnp.abs(dout), axis=-1, initial=0, where=jnp.isfinite(dout))
    live = None if mask is None else reshard(mask, explicit_sharding(peaks))
    largest = jnp.max(peaks, initial=0, where=live).astype(jnp.float32)
    shift = jnp.maximum(_LIFTED_LOG2 - jnp.frexp(largest)[1], 0)
    return jnp.left_shift(1, shift).astype(jnp.float32)


def _linear_gradients(
    dsums: Array, x: Array, wg: Array, wp: Array, *, wanted: Sequence[bool]
) -> list[Array | None]:
    """They still hold the gain, with which they may lie outside float16's range."""
    wide, weights = jnp.float32, jnp.stack([wg, wp], axis=1)
    return [
        jnp.einsum("mhn,khn->mk", dsums, weights, preferred_element_type=wide)
        if wanted[0]
        else None,
        jnp.einsum("mk,mhn->khn", x, dsums, preferred_element_type=wide) if wanted[1] else None,
        dsums.sum(axis=0, dtype=wide) if wanted[2] else None,
    ]


def _forward_shard(*operands: Any, target: ffi.Target, activation: int) -> list[Array]:
    return ffi.gated_unit(target, *_with_byte_mask(operands), activation=activation)


def _backward_shard(*operands: Any, target: ffi.Target, activation: int) -> list[Array]:
    return ffi.gated_unit_bwd(target, *_with_byte_mask(operands), activation=activation)


def _with_byte_mask(operands: Sequence[Any]) -> list[Any]:
    x, wg, wp, bg, bp, mask, *backward_only = operands
    return [x, wg, wp, bg, bp, None if mask is None else mask.astype(jnp.uint8), *backward_only]
