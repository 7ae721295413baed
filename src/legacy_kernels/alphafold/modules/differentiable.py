"""The kernels that have backward passes, as JAX functions with no gradient for their weights."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.modules.base import NORM_EPSILON, Linear, flat, half

_NORM: dict[str, Any] = {"eps": NORM_EPSILON, "centred": True}
_SIGMOID = 0


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def unit_norm(target: ffi.Target, x: Array) -> Array:
    out, _ = ffi.norm(target, flat(x)[None], None, None, None, **_NORM)
    return jnp.reshape(out, x.shape)


def _unit_norm_backward(target: ffi.Target, x: Array, gradient: Array) -> tuple[Array]:
    dx, *_ = ffi.norm_bwd(target, flat(x)[None], flat(gradient)[None], None, None, **_NORM)
    return (dx.reshape(x.shape),)


unit_norm.defvjp(lambda target, x: (unit_norm(target, x), x), _unit_norm_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def attention(target: ffi.Target, heads: list[Array], bias: Array | None, mask: Array) -> Array:
    """`heads` are the queries, keys and values, each [lines, positions, heads, head dim]."""
    return _attention_forward(target, heads, bias, mask)[0]


def _attention_forward(
    target: ffi.Target, heads: list[Array], bias: Array | None, mask: Array
) -> tuple[Array, Any]:
    settings = {"scale": heads[0].shape[-1] ** -0.5, "is_causal": False}
    want = ["lse", "remainder"]
    out, *others = ffi.dot_product_attention(target, *heads, bias, mask, want=want, **settings)
    return out, (heads, bias, mask, out, others)


def _attention_backward(target: ffi.Target, residuals: Any, gradient: Array) -> tuple[Any, ...]:
    heads, bias, mask, out, others = residuals
    *of_heads, of_bias = ffi.dot_product_attention_bwd(
        target,
        *(*heads, bias, mask, out, gradient, *others),
        want=["dbias"] * (bias is not None),
        scale=heads[0].shape[-1] ** -0.5,
        is_causal=False,
    )
    return of_heads, None if bias is None else half(of_bias), None


attention.defvjp(_attention_forward, _attention_backward)


def gated(target: ffi.Target, x: Array, gate: Linear, projection: Linear, keep: Array) -> Array:
    """Return sigmoid(gate(x)) * projection(x) for x of [positions, channels], or 0 if not kept."""
    arrays = [half(x) for x in (gate.matrix(), projection.matrix(), gate.bias, projection.bias)]
    return _gated(target, x, (*arrays, keep.astype(jnp.uint8)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _gated(target: ffi.Target, x: Array, others: tuple[Array, ...]) -> Array:
    return ffi.gated_unit(target, x, *others, activation=_SIGMOID)[0]  # type: ignore[no-any-return]


def _gated_backward(target: ffi.Target, residuals: Any, gradient: Array) -> tuple[Array, None]:
    x, others = residuals
    (of_sums,) = ffi.gated_unit_bwd(target, x, *others, gradient, None, activation=_SIGMOID)
    return jnp.matmul(of_sums.reshape(len(x), -1), jnp.hstack(others[:2]).T), None


_gated.defvjp(lambda target, *operands: (_gated(target, *operands), operands), _gated_backward)
