"""The attention behind `ops.attention`, on [batch, length, heads, head_dim], and its gradients."""

import dataclasses
import math
from typing import Any, ClassVar, Literal

import numpy as np

from legacy_kernels.ffi.accuracy import REMAINDER_GAIN
from legacy_kernels.ffi.arguments import PLACEHOLDER, Array
from legacy_kernels.ffi.benchmark import MOST_SCORES, Case, Sizes
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.definitions.attention import attention_work
from legacy_kernels.ffi.formulas import (
    masked_softmax,
    namespace,
    nn,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import HEAD_DIMS, Random, flags_label

_LARGE_MEAN = 100

# What a bias differs by, besides query and key.
Bias = Literal["", "shared", "head", "batch", "both"]
_BIASES: tuple[Bias, ...] = ("", "both", "shared", "batch")


def reference(
    q: Array, k: Array, v: Array, bias: Array, kmask: Array, *, scale: float, is_causal: bool
) -> tuple[Array, Array]:
    """Return the output, and the base-2 log of each row's sum of exponentials."""
    weights, lse = masked_softmax(*_logits(q, k, bias, kmask, scale, is_causal))
    return (weights @ _by_head(v, q)).swapaxes(1, 2), lse


def backward_reference(
    *operands: Array, scale: float, is_causal: bool
) -> tuple[Array, Array, Array, Array | None]:
    """Return the true dq, dk, dv and dbias, for which nothing of the forward pass is needed."""
    q, k, v, bias, kmask, _out, dout, *_saved = operands
    logits, visible = _logits(q, k, bias, kmask, scale, is_causal)
    weights, _ = masked_softmax(logits, visible)
    dweights = _by_head(dout, q) @ _by_head(v, q).swapaxes(2, 3)
    mean = (weights * dweights).sum(axis=-1, keepdims=True)
    dlogits = np.where(visible, weights * (dweights - mean), 0)

    def by_group(by_head: Array) -> Array:
        batch, keys, groups, head_dim = k.shape
        grouped = by_head.reshape(batch, groups, q.shape[2] // groups, keys, head_dim)
        return np.asarray(grouped.sum(axis=2).swapaxes(1, 2))

    shared = tuple(axis for axis, extent in enumerate(bias.shape) if extent == 1)
    return (
        scale * (dlogits @ _by_head(k, q)).swapaxes(1, 2),
        by_group(scale * dlogits.swapaxes(2, 3) @ _by_head(q, q)),
        by_group(weights.swapaxes(2, 3) @ _by_head(dout, q)),
        None if bias.shape == PLACEHOLDER else dlogits.sum(axis=shared, keepdims=True),
    )


def _by_head(x: Array, q: Array) -> Array:
    """Return [B, H, S, D] in float64, with each group repeated for its heads."""
    return np.repeat(x.astype(np.float64), q.shape[2] // x.shape[2], axis=2).swapaxes(1, 2)


def _logits(
    q: Array, k: Array, bias: Array, kmask: Array, scale: float, is_causal: bool
) -> tuple[Array, Array]:
    logits = scale * _by_head(q, q) @ _by_head(k, q).swapaxes(2, 3)
    if bias.shape != PLACEHOLDER:
        logits = logits + bias.astype(np.float64)
    visible = np.ones(logits.shape, bool)
    if kmask.shape != PLACEHOLDER:
        visible &= kmask[:, None, None] != 0
    if is_causal:
        visible &= np.tri(q.shape[1], k.shape[1], dtype=np.bool_)
    return logits, visible


def plain(q: Any, k: Any, v: Any, *_: Any, scale: float, is_causal: bool) -> tuple[Any, None]:
    """With neither bias nor mask, which no benchmark has."""
    weights = nn().softmax(_plain_logits(q, k, scale, is_causal))
    return namespace(q).einsum("bgrqk,bkgd->bqgrd", weights, v).reshape(q.shape), None


def plain_backward(*operands: Any, scale: float, is_causal: bool) -> tuple[Any, ...]:
    """From the saved output and lse, since `jax.vjp` would be charged the forward pass too."""
    q, k, v, _bias, _kmask, out, dout, lse = operands
    jnp = namespace(q)
    logits = _plain_logits(q, k, scale, is_causal)
    weights = jnp.exp(logits - lse.reshape(*logits.shape[:-1], 1) * math.log(2)).astype(q.dtype)
    out, dout = _grouped(out, k), _grouped(dout, k)
    delta = jnp.einsum("bqgrd,bqgrd->bgrq", out, dout)[..., None]
    dlogits = scale * weights * (jnp.einsum("bqgrd,bkgd->bgrqk", dout, v) - delta)
    return (
        jnp.einsum("bgrqk,bkgd->bqgrd", dlogits, k).reshape(q.shape),
        jnp.einsum("bgrqk,bqgrd->bkgd", dlogits, _grouped(q, k)),
        jnp.einsum("bgrqk,bqgrd->bkgd", weights, dout),
        None,
    )


def _grouped(x: Any, k: Any) -> Any:
    return x.reshape(*x.shape[:2], k.shape[2], -1, x.shape[3])


def _plain_logits(q: Any, k: Any, scale: float, is_causal: bool) -> Any:
    jnp = namespace(q)
    logits = jnp.einsum("bqgrd,bkgd->bgrqk", _grouped(q * scale, k), k)
    if is_causal:
        return jnp.where(jnp.tri(q.shape[1], k.shape[1], dtype=bool), logits, -jnp.inf)
    return logits


@dataclasses.dataclass(frozen=True)
class DotAttention:
    """Attention on [B, S, H, D], with the lse."""

    kernel: ClassVar[str] = "dot_product_attention"
    wants_lse: ClassVar[bool] = True
    batch: int
    heads: int
    queries: int
    keys: int
    head_dim: int
    groups: int | None = None  # by default one for each head
    bias: Bias = ""
    # A fifth of the keys, the first third of the first batch row's, and all the last row's.
    masked: bool = False
    causal: bool = False
    spread: float = 1  # of the logits

    def label(self) -> str:
        heads = f"{self.heads}/{self.groups}" if self.groups else self.heads
        shape = f"B={self.batch} H={heads} S={self.queries}x{self.keys} D={self.head_dim}"
        flags = flags_label(mask=self.masked, causal=self.causal)
        return shape + f" bias:{self.bias}" * bool(self.bias) + flags

    def call(self) -> Call:
        random = Random(self)
        key_shape = (self.batch, self.keys, self.groups or self.heads, self.head_dim)
        bias_shape = (
            self.batch if self.bias in ("batch", "both") else 1,
            self.heads if self.bias in ("head", "both") else 1,
            self.queries,
            self.keys,
        )
        kmask = random.flags((self.batch, self.keys), 0.8).astype(np.uint8)
        kmask[:1, : self.keys // 3] = 0
        kmask[1:][-1:] = 0
        return dot_product_attention.bind(
            random.normal((self.batch, self.queries, self.heads, self.head_dim), self.spread),
            *(random.normal(key_shape), random.normal(key_shape)),
            random.normal(bias_shape, self.spread) if self.bias else None,
            kmask if self.masked else None,
            want=["lse"] * self.wants_lse,
            scale=self.head_dim**-0.5,
            is_causal=self.causal,
        ).filled()


class _InferenceAttention(DotAttention):
    wants_lse = False


class DotAttentionBackward(DotAttention):
    """Its gradients, from the reference's out and lse."""

    kernel: ClassVar[str] = "dot_product_attention_bwd"

    def call(self) -> Call:
        forward = super().call()
        q, k, v, bias, kmask = forward.operands.values()
        out, lse = forward.expected()
        return dot_product_attention_bwd.bind(
            *(q, k, v, bias if self.bias else None, kmask if self.masked else None),
            np.asarray(out, np.float16),
            Random(DotAttention(*dataclasses.astuple(self))).normal(q.shape),
            np.asarray(lse, np.float32),
            want=["dbias"] * bool(self.bias),
            **forward.attributes,
        ).filled()


class RefinedAttention(DotAttention):
    """With the remainder, for values whose mean is so large that gradients would need it."""

    def label(self) -> str:
        return f"{super().label()} remainder"

    def call(self) -> Call:
        call = super().call()
        call.operands["v"] += _LARGE_MEAN
        call.results.append(call.results[0])
        return call


class RefinedAttentionBackward(DotAttentionBackward):
    """Their gradients, from the reference's remainder too."""

    def label(self) -> str:
        return f"{super().label()} remainder"

    def call(self) -> Call:
        call = super().call()
        call.operands["v"] += _LARGE_MEAN
        inputs = list(call.operands.values())[:5]
        exact, _ = reference(*inputs, **call.attributes)
        call.operands["out"] = out = exact.astype(np.float16)
        call.operands["remainder"] = (REMAINDER_GAIN * (exact - out)).astype(np.float16)
        return call


def _work(a: Any, products: int) -> Work:
    whole = attention_work(a.B, a.H, a.Sq, a.Sk, a.D, products)
    seen = min(a.Sq, a.Sk)
    scores = seen * (seen + 1) // 2 + (a.Sq - seen) * a.Sk if a.is_causal else a.Sq * a.Sk
    return whole._replace(flops=2 * products * a.B * a.H * scores * a.D)


def _cases(kind: type[DotAttention], refined: type[DotAttention]) -> list[DotAttention]:
    # Each head dim has a general kernel, beside those that `attention` has.
    return [
        kind(3, 2, 43, 75, head_dim, 1 + i % 2, _BIASES[i % 4], masked=True, causal=i % 3 > 0)
        for i, head_dim in enumerate(HEAD_DIMS)
    ] + [refined(2, 2, 43, 75, 64, 1, masked=True, causal=True, spread=3)]


def _benchmarks(kind: type[DotAttention], sizes: Sizes) -> list[Case]:
    # XLA's backward pass keeps twice the scores of its forward one.
    batch = max(1, min(sizes.language_batch, MOST_SCORES // (2 * 32 * sizes.pairs)))
    length = sizes.length
    problems = {
        "ESM-2 650M": kind(batch, 20, length, length, 64),
        "causal, grouped heads": kind(batch, 32, length, length, 128, groups=8, causal=True),
    }
    return [Case(role, problem, "B", "batch", 2) for role, problem in problems.items()]


_INPUTS = "q[B,Sq,H,D] k[B,Sk,G,D] v[B,Sk,G,D] bias[Bb,Hb,Sq,Sk]? kmask:u8[B,Sk]?"
_ATTRIBUTES = {"scale": np.float32, "is_causal": bool}

dot_product_attention = define(
    "dot_product_attention",
    _INPUTS,
    "out[B,Sq,H,D] lse:f32[B,H,Sq]? remainder[B,Sq,H,D]??",
    attributes=_ATTRIBUTES,
    alias="q",
    work=lambda a: _work(a, products=2),
    reference=reference,
    plain=plain,
    example=RefinedAttention(3, 4, 21, 43, 16, 2, "both", masked=True, causal=True),
    cases=_cases(DotAttention, RefinedAttention),
    full_card_cases=[
        DotAttention(4, 20, 261, 261, 64, masked=True),
        DotAttention(2, 8, 1031, 1031, 128, groups=2, causal=True),
    ],
    benchmarks=lambda sizes: _benchmarks(_InferenceAttention, sizes),
)

dot_product_attention_bwd = define(
    "dot_product_attention_bwd",
    f"{_INPUTS} out[B,Sq,H,D] dout[B,Sq,H,D] lse:f32[B,H,Sq] remainder[B,Sq,H,D]??",
    "dq[B,Sq,H,D] dk[B,Sk,G,D] dv[B,Sk,G,D] dbias:f32[Bb,Hb,Sq,Sk]?",
    attributes=_ATTRIBUTES,
    work=lambda a: _work(a, products=5),
    reference=backward_reference,
    plain=plain_backward,
    example=RefinedAttentionBackward(3, 4, 21, 43, 16, 2, "both", masked=True, causal=True),
    cases=_cases(DotAttentionBackward, RefinedAttentionBackward),
    full_card_cases=[
        DotAttentionBackward(4, 20, 261, 261, 64, bias="shared", masked=True),
        DotAttentionBackward(2, 8, 520, 520, 128, groups=2, masked=True, causal=True),
    ],
    benchmarks=lambda sizes: _benchmarks(DotAttentionBackward, sizes),
)
