"""Scaled dot-product attention."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike, DTypeLike

from legacy_kernels import ffi
from legacy_kernels.ops import arguments
from legacy_kernels.ops.calls import differentiable, launch
from legacy_kernels.ops.compatibility import broadcast_leading
from legacy_kernels.ops.dispatch import Implementation, choose

_OP = "attention"
_LOGIT_AXES = "[batch, heads, queries, keys]"
_QUERY_AXES = "... _ heads _"
_LSE_AXES = "... heads _"

# The handlers' limits.
_HEAD_DIMS = (8, 16, 24, 32, 48, 64, 96, 128)
_LONGEST = 2**24
_MOST_HEADS = 2**20
_LARGEST_SCALE = 1e20


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | Array | None = None,
    is_causal: bool = False,
    implementation: Implementation = None,
    dropout_rng: Array | None = None,
    dropout_rate: float = 0.0,
    broadcast_dropout: bool = True,
    deterministic: bool = False,
    dtype: DTypeLike | None = None,
    precision: jax.lax.PrecisionLike = None,
    module: None = None,
) -> Array:
    """Return softmax(scale * query . key + bias) . value, as `jax.nn.dot_product_attention` does.

    A query that can see no key averages all the values. Reverse-mode gradients reach query, key,
    value and bias. `vmap` makes one launch, unless each element's batch shares a bias of its own.

    Args:
        query: [batch, queries, heads, head_dim], with any number of batch axes or none.
        key, value: [batch, keys, groups, head_dim]. Adjacent query heads share a group.
        bias: broadcasts to [batch, heads, queries, keys].
        mask: True to attend, or in floating point above 0, and broadcasts likewise. One that
            depends on the head or the query joins the bias.
        scale: head_dim ** -0.5 by default.
        is_causal: whether query i sees only keys up to i.
        implementation: "kernel", "xla", or None for the kernel where it is supported.
        dropout_rng, dropout_rate, broadcast_dropout, deterministic, dtype, precision: as in Flax's
            `dot_product_attention`, for which this can stand in. Dropout takes the plain path.
        module: Flax passes one to store the attention weights, which are never formed.

    Raises:
        ValueError: an argument is malformed.
        NotImplementedError: "kernel" was asked for and cannot run.
    """
    q, k, v = _checked(query, key, value, dtype)
    *batch, queries, heads, head_dim = q.shape
    logits = (*batch, heads, queries, k.shape[-3])
    if bias is not None:
        bias = arguments.floating_array(_OP, "bias", bias)
        bias = arguments.with_rank_of(_OP, "bias", bias, logits, _LOGIT_AXES)
    if mask is not None:
        if hasattr(mask, "dtype") and jnp.issubdtype(mask.dtype, jnp.floating):
            mask, v = _from_floating(mask, v)
        mask = arguments.boolean(_OP, "mask", mask)
        mask = arguments.with_rank_of(_OP, "mask", mask, logits, _LOGIT_AXES)
    if module is not None:
        raise ValueError(f"{_OP}: module is given, expected None: there are no weights to sow")
    if not isinstance(is_causal, bool | np.bool_):
        raise ValueError(f"{_OP}: is_causal is {is_causal!r}, expected a Python bool")
    factor = head_dim**-0.5 if scale is None else _checked_scale(scale)
    dropout = None if deterministic else _Dropout.of(dropout_rng, dropout_rate, broadcast_dropout)

    obstacle = "the kernel has no dropout" if dropout else _obstacle(q, k, bias, factor)
    target = choose(_OP, implementation, query, obstacle)
    if is_causal and (target is None or _depends_on_query(mask)):
        visible = jnp.expand_dims(jnp.tri(queries, logits[-1], dtype=bool), range(len(logits) - 2))
        mask, is_causal = visible if mask is None else mask & visible, False
    if target is None:
        return _named(_plain(q, k, v, bias, mask, factor, dropout, precision))

    if mask is not None and _depends_on_query(mask):
        q, bias, mask = *_mask_as_bias(q, bias, mask), None
    if bias is not None and math.prod(bias.shape[:-3]) != 1:
        bias = broadcast_leading(bias, tuple(batch), q)
    if mask is not None:
        mask = jnp.broadcast_to(mask[..., 0, 0, :], k.shape[:-2])
    signature = f"{_input_axes(k, bias)} -> {_QUERY_AXES}"
    settings: dict[str, Any] = {"target": target, "scale": factor, "is_causal": bool(is_causal)}
    out: Array = differentiable(_forward, _backward, signature, q, k, v, bias, mask, **settings)[0]
    return out


class _Dropout(NamedTuple):
    key: Array
    rate: float
    is_shared: bool  # by the batch and the heads

    @classmethod
    def of(cls, key: Array | None, rate: Any, is_shared: bool) -> "_Dropout | None":
        if not 0 <= (rate := arguments.real_number(_OP, "dropout_rate", rate)) < 1:
            raise ValueError(f"{_OP}: dropout_rate is {rate}, expected 0 to below 1")
        if rate and key is None:
            raise ValueError(f"{_OP}: dropout_rng is None, expected a key for dropout_rate {rate}")
        return None if key is None or not rate else cls(key, rate, is_shared)

    def applied(self, weights: Array) -> Array:
        shape = (1,) * (weights.ndim - 2) + weights.shape[-2:] if self.is_shared else weights.shape
        survives = jax.random.bernoulli(self.key, 1 - self.rate, shape)
        return jnp.where(survives, weights / (1 - self.rate), 0)


def _checked(query: Any, key: Any, value: Any, dtype: Any) -> tuple[Array, Array, Array]:
    q = arguments.floating_array(_OP, "query", query)
    k = arguments.floating_array(_OP, "key", key)
    v = arguments.floating_array(_OP, "value", value)
    if dtype is not None:
        q, k, v = (arguments.floating_array(_OP, "dtype", x.astype(dtype)) for x in (q, k, v))
    if q.ndim < 3 or 0 in q.shape[-2:]:
        expected = "[batch, queries, heads, head_dim], with at least one head and one channel"
        arguments.refuse_shape(_OP, "query", q, expected)
    *batch, _, heads, head_dim = q.shape
    if k.ndim != q.ndim or (*k.shape[:-3], k.shape[-1]) != (*batch, head_dim):
        expected = ", ".join(map(str, (*batch, "keys", "groups", head_dim)))
        arguments.refuse_shape(_OP, "key", k, f"[{expected}], with the query's batch and head_dim")
    if k.shape[-3] == 0:
        arguments.refuse_shape(_OP, "key", k, "at least one key")
    if k.shape[-2] == 0 or heads % k.shape[-2]:
        arguments.refuse_shape(_OP, "key", k, f"a number of heads that divides the query's {heads}")
    if v.shape != k.shape:
        arguments.refuse_shape(_OP, "value", v, f"the key's, {list(k.shape)}")
    for name, array in (("key", k), ("value", v)):
        if array.dtype != q.dtype:
            raise ValueError(
                f"{_OP}: {name} has dtype {array.dtype}, expected the query's, {q.dtype}"
            )
    return q, k, v


def _checked_scale(scale: Any) -> float | Array:
    if isinstance(scale, jax.core.Tracer):
        if scale.shape == ():
            return jnp.asarray(scale)
    elif isinstance(scale, numbers.Real | np.generic | np.ndarray | Array):
        number = np.asarray(scale)
        if number.shape == () and number.dtype.kind in "iufV" and math.isfinite(float(number)):
            return float(number)
    raise ValueError(f"{_OP}: scale is {scale!r}, expected one finite number")


def _from_floating(mask: Any, v: Array) -> tuple[Array, Array]:
    """A negative entry means that the mask is an additive one, which would be read inside out."""
    if isinstance(mask, jax.core.Tracer):
        return mask > 0, v * jax.lax.sqrt(1 - 2 * (mask < 0).any().astype(v.dtype))  # 1 or NaN
    if (least := np.min(np.asarray(mask, np.float32), initial=0)) < 0:
        raise ValueError(
            f"{_OP}: mask holds {least}, expected 0 or more; an additive one is a bias"
        )
    return jnp.asarray(mask) > 0, v


def _depends_on_query(mask: Array | None) -> bool:
    return mask is not None and mask.shape[-3:-1] != (1, 1)


def _mask_as_bias(q: Array, bias: Array | None, mask: Array) -> tuple[Array, Array]:
    """A query that sees no key gets logits of zero, and so averages the values."""
    sees = mask.any(axis=-1, keepdims=True)
    bias = jnp.where(mask, 0 if bias is None else bias, jnp.where(sees, -jnp.inf, 0))
    return jnp.where(sees.swapaxes(-3, -2), q, 0), bias.astype(q.dtype)


def _named(array: Array) -> Array:
    """Let a policy of `jax.checkpoint` save an array by the op's name."""
    return checkpoint_name(array, _OP)  # type: ignore[no-any-return]


def _obstacle(q: Array, k: Array, bias: Array | None, scale: float | Array) -> str | None:
    if symbolic := arguments.shape_obstacle(query=q, key=k):
        return symbolic
    if not isinstance(scale, float):
        return "scale is traced, and the kernel needs a constant, such as head_dim ** -0.5"
    for name, size, most in (
        ("head_dim", q.shape[-1], _HEAD_DIMS[-1]),
        ("the number of heads", q.shape[-2], _MOST_HEADS),
        ("the length", max(q.shape[-3], k.shape[-3]), _LONGEST),
        ("the magnitude of scale", abs(scale), _LARGEST_SCALE),
    ):
        if size > most:
            return f"{name} is {size}, and the kernel takes at most {most}"
    return arguments.dtype_obstacle(query=q, bias=bias)


def _plain(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    mask: Array | None,
    scale: float | Array,
    dropout: _Dropout | None,
    precision: jax.lax.PrecisionLike,
) -> Array:
    *batch, queries, heads, _ = q.shape
    keys, groups = k.shape[-3:-1]
    wide = jnp.float64 if q.dtype == jnp.float64 else jnp.float32
    grouped = q.reshape(*batch, queries, groups, heads // groups, q.shape[-1])
    scores = jnp.einsum(
        "...qgrd,...kgd->...grqk", grouped, k, precision=precision, preferred_element_type=wide
    )
    logits = scores.reshape(*batch, heads, queries, keys) * jnp.asarray(scale, wide)
    if bias is not None:
        logits += bias.astype(wide)
    if mask is not None:
        # Finite, for `jax.debug_infs`. A query that sees nothing then weighs every key alike.
        logits = jnp.where(mask, logits, 0.7 * float(np.finfo(wide).min))
    weights = jax.nn.softmax(logits)
    weights = (dropout.applied(weights) if dropout else weights).reshape(scores.shape)
    # Not rounded to the values' dtype, in which the weights of many keys would be subnormal.
    out = jnp.einsum("...grqk,...kgd->...qgrd", weights, v.astype(wide), precision=precision)
    return out.reshape(q.shape).astype(q.dtype)


# A single head serves every shard of the query's heads.
def _key_axes(k: Array) -> str:
    return "... _ _ _" if k.shape[-2] == 1 else _QUERY_AXES


def _bias_axes(bias: Array | None) -> str:
    return "...? _ _ _" if bias is None or bias.shape[-3] == 1 else "...? heads _ _"


def _input_axes(k: Array, bias: Array | None) -> str:
    return f"{_QUERY_AXES}, {_key_axes(k)}, {_key_axes(k)}, {_bias_axes(bias)}, ... _"


def _forward(*inputs: Any, wanted: Sequence[bool], **settings: Any) -> tuple[list[Array], Any]:
    _, k, _, bias, _ = inputs
    signature = f"{_input_axes(k, bias)} -> {_QUERY_AXES}, {_LSE_AXES}, {_QUERY_AXES}"
    results = launch(_forward_shard, signature, *inputs, for_backward=any(wanted), **settings)
    out, *kept = jax.tree.map(_named, results)
    return [out], (inputs, out, kept)


def _backward(
    saved: Any, cotangents: Sequence[Array], wanted: Sequence[bool], **settings: Any
) -> list[Array | None]:
    inputs, out, kept = saved
    _, k, _, bias, _ = inputs
    signature = (
        f"{_input_axes(k, bias)}, {_QUERY_AXES}, {_QUERY_AXES}, {_LSE_AXES}, {_QUERY_AXES}"
        f" -> {_QUERY_AXES}, {_key_axes(k)}, {_key_axes(k)}, {_bias_axes(bias)}"
    )
    operands = (*inputs, out, *cotangents, *kept)
    dq, dk, dv, dbias = launch(
        _backward_shard, signature, *operands, want_dbias=wanted[3], **settings
    )
    return [dq, dk, dv, None if dbias is None else dbias.astype(bias.dtype), None]


def _forward_shard(
    *inputs: Any, for_backward: bool, target: ffi.Target, scale: float, is_causal: bool
) -> list[Array | None]:
    out, lse, remainder = ffi.dot_product_attention(
        target,
        *_handler_inputs(*inputs),
        want=("lse", "remainder") if for_backward else (),
        scale=scale,
        is_causal=is_causal,
    )
    # The remainder stays padded, as only the backward kernel reads it.
    return [out[..., : inputs[0].shape[-1]], lse, remainder]


def _backward_shard(
    *arrays: Any, want_dbias: bool, target: ffi.Target, scale: float, is_causal: bool
) -> list[Array | None]:
    q, k, v, bias, mask, out, dout, lse, remainder = arrays
    *gradients, dbias = ffi.dot_product_attention_bwd(
        target,
        *_handler_inputs(q, k, v, bias, mask),
        *(_padded(out), _padded(dout), lse, remainder),
        want=("dbias",) if want_dbias else (),
        scale=scale,
        is_causal=is_causal,
    )
    if want_dbias:
        dbias = dbias.sum([axis for axis in (2, 3) if bias.shape[axis] == 1], keepdims=True)
    return [*(each[..., : q.shape[-1]] for each in gradients), dbias]


def _handler_inputs(
    q: Array, k: Array, v: Array, bias: Array | None, mask: Array | None
) -> list[Array | None]:
    if bias is not None:
        bias = jnp.broadcast_to(bias, (*bias.shape[:2], q.shape[1], k.shape[1]))
    return [*map(_padded, (q, k, v)), bias, None if mask is None else mask.astype(jnp.uint8)]


def _padded(x: Array) -> Array:
    extra = next(size for size in _HEAD_DIMS if size >= x.shape[-1]) - x.shape[-1]
    return jnp.pad(x, [(0, 0)] * 3 + [(0, extra)]) if extra else x
