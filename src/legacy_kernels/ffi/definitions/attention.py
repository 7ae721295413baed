"""ColabFold's attention, with a bias that the batch shares, and its backward pass."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.benchmark import Case, Sizes, attention_case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    MASKED_LOGIT,
    in_float64,
    masked_softmax,
    namespace,
    nn,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import HEAD_DIMS, Random

# The clients send tile sizes, which change no value.
HINTS = {"block_q": np.int64(64), "block_k": np.int64(32)}


@in_float64
def reference(
    q: Array, k: Array, v: Array, bias: Array, kmask: Array, *, scale: float
) -> tuple[Array, Array]:
    """Return the output, and the base-2 log of each row's sum of exponentials."""
    logits = scale * (q @ k.swapaxes(-1, -2)) + bias
    weights, lse = masked_softmax(logits, (kmask != 0)[:, None, None, :])
    return weights @ v, lse


@in_float64
def backward_reference(
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    kmask: Array,
    out: Array,
    dout: Array,
    lse: Array,
    *,
    scale: float,
    want_dbias: bool = True,
) -> tuple[Array, Array, Array, Array | None]:
    """Return dq, dk, dv and dbias. They are the true gradients if `out` and `lse` are exact."""
    live = (kmask != 0)[:, None, None, :]
    logits = np.where(live, scale * (q @ k.swapaxes(-1, -2)) + bias, -np.inf)
    weights = np.exp(logits - lse[..., None] * np.log(2))
    weights[~kmask.any(axis=-1)] = 1 / k.shape[2]
    dweights = dout @ v.swapaxes(-1, -2) - (out * dout).sum(axis=-1, keepdims=True)
    dlogits = np.where(live, weights * dweights, 0)
    return (
        scale * (dlogits @ np.where(live.swapaxes(-1, -2), k, 0)),
        scale * (dlogits.swapaxes(-1, -2) @ q),
        weights.swapaxes(-1, -2) @ dout,
        dlogits.sum(axis=0) if want_dbias else None,
    )


def plain(q: Any, k: Any, v: Any, bias: Any, kmask: Any, *, scale: float) -> tuple[Any, None]:
    logits = masked((q * scale) @ k.swapaxes(2, 3) + bias, kmask)
    return nn().softmax(logits) @ v, None


def plain_backward(*operands: Any, scale: float) -> tuple[Any, ...]:
    """From the saved output and lse, since `jax.vjp` would be charged the forward pass too."""
    q, k, v, bias, kmask, out, dout, lse = operands
    logits = masked((q * scale) @ k.swapaxes(2, 3) + bias, kmask)
    weights = namespace(q).exp(logits - lse[..., None] * math.log(2)).astype(q.dtype)
    dlogits = weights * (dout @ v.swapaxes(2, 3) - (out * dout).sum(axis=-1, keepdims=True))
    dq, dk = scale * (dlogits @ k), scale * (dlogits.swapaxes(2, 3) @ q)
    return dq, dk, weights.swapaxes(2, 3) @ dout, dlogits.sum(axis=0, dtype=np.float32)


def masked(logits: Any, kmask: Any) -> Any:
    return namespace(logits).where(kmask[:, None, None] != 0, logits, MASKED_LOGIT)


def attention_work(
    batch: int, heads: int, queries: int, keys: int, head_dim: int, products: int = 2
) -> Work:
    flops = 2 * products * batch * heads * queries * keys * head_dim
    return Work(flops, head_dim, queries, keys, batch, heads)


@dataclasses.dataclass(frozen=True)
class Attention:
    """Attention in the newer client's form, with the lse."""

    kernel: ClassVar[str] = "attention"
    wants_lse: ClassVar[bool] = True
    batch: int
    heads: int
    queries: int
    keys: int
    head_dim: int
    masked: bool = False  # a fifth of the keys, and all those of the last batch row
    spread: float = 1  # of the logits; from about 3 the running maximum keeps moving

    def label(self) -> str:
        shape = f"N={self.batch} H={self.heads} Sq={self.queries} Sk={self.keys} D={self.head_dim}"
        return shape + " masked" * self.masked + f" spread={self.spread:g}" * (self.spread != 1)

    def call(self) -> Call:
        random = Random(self)
        key_shape = (self.batch, self.heads, self.keys, self.head_dim)
        kmask = key_mask(random, self.batch, self.keys, self.masked)
        return attention.bind(
            random.normal((self.batch, self.heads, self.queries, self.head_dim), self.spread),
            *(random.normal(key_shape), random.normal(key_shape)),
            random.normal((self.heads, self.queries, self.keys), self.spread),
            kmask,
            want=["lse"] * self.wants_lse,
            scale=self.head_dim**-0.5,
        )


class _InferenceAttention(Attention):
    wants_lse = False


@dataclasses.dataclass(frozen=True)
class AttentionBackward:
    """The gradients of the `Attention` with the same fields, from the reference's out and lse."""

    kernel: ClassVar[str] = "attention_bwd"
    batch: int
    heads: int
    queries: int
    keys: int
    head_dim: int
    masked: bool = False
    spread: float = 1

    def forward(self) -> Attention:
        return Attention(*dataclasses.astuple(self))

    def label(self) -> str:
        return self.forward().label()

    def call(self) -> Call:
        forward = self.forward().call()
        out, lse = forward.expected()
        dout = Random(self).normal(forward.results[0].shape)
        return attention_bwd.bind(
            *(*forward.operands.values(), np.asarray(out, np.float16), dout),
            np.asarray(lse, np.float32),
            want=["dbias"],
            scale=forward.attributes["scale"],
        )


def key_mask(random: Random, batch: int, keys: int, masked: bool) -> Array:
    kmask = random.flags((batch, keys), 0.8 if masked else 1).astype(np.uint8)
    if masked and batch > 1:
        kmask[-1] = 0
    return kmask


def _benchmarks(sizes: Sizes) -> list[Case]:
    length, sequences = sizes.length, sizes.sequences
    shapes = {
        "triangle": (length, 4, length, length, 32),
        "extra MSA row": (sizes.extra_sequences, 8, length, length, 8),
        "MSA row": (sequences, 8, length, length, 32),
        "MSA column": (length, 8, sequences, sequences, 32),
        "template pointwise": (min(128, sizes.pairs), 4, 1, 4, 16),
    }
    return [
        attention_case(role, _InferenceAttention(*shape), shape[2] * shape[3])
        for role, shape in shapes.items()
    ]


_INPUTS = "q[N,H,Sq,D] k[N,H,Sk,D] v[N,H,Sk,D] bias[H,Sq,Sk] kmask:u8[N,Sk]"

attention = define(
    "attention",
    _INPUTS,
    "out[N,H,Sq,D] lse:f32[N,H,Sq]?want_lse",
    attributes={"scale": np.float32, **HINTS},
    alias="q",
    work=lambda a: attention_work(a.N, a.H, a.Sq, a.Sk, a.D),
    reference=reference,
    plain=plain,
    example=Attention(3, 2, 43, 43, 32, masked=True),
    cases=[
        # Each head dim has a kernel for bias rows on 16-byte boundaries and one for any others.
        *(Attention(2, 1, 64, 96, head_dim) for head_dim in HEAD_DIMS),
        *(Attention(3, 2, 43, 75, head_dim, masked=True, spread=3) for head_dim in HEAD_DIMS),
        Attention(3, 2, 261, 261, 32),
        Attention(5, 1, 261, 261, 8, masked=True),
        Attention(128, 4, 1, 4, 16, masked=True),
        Attention(43, 8, 1, 1, 32),
    ],
    full_card_cases=[
        Attention(65, 4, 261, 261, 32, masked=True, spread=3),
        Attention(16, 8, 512, 512, 32),
        Attention(66, 8, 261, 261, 8, masked=True),
    ],
    benchmarks=_benchmarks,
)

attention_bwd = define(
    "attention_bwd",
    f"{_INPUTS} out[N,H,Sq,D] dout[N,H,Sq,D] lse:f32[N,H,Sq]",
    "dq[N,H,Sq,D] dk[N,H,Sk,D] dv[N,H,Sk,D] dbias:f32[H,Sq,Sk]?want_dbias",
    attributes={"scale": np.float32},
    work=lambda a: attention_work(a.N, a.H, a.Sq, a.Sk, a.D, products=5),
    reference=backward_reference,
    plain=plain_backward,
    example=AttentionBackward(2, 3, 21, 43, 16, masked=True),
    cases=[
        *(AttentionBackward(2, 1, 40, 72, head_dim) for head_dim in HEAD_DIMS),
        *(AttentionBackward(3, 1, 43, 75, each, masked=True, spread=3) for each in HEAD_DIMS),
        AttentionBackward(9, 4, 1, 4, 16, masked=True),
    ],
    full_card_cases=[AttentionBackward(33, 4, 261, 261, 32, masked=True, spread=3)],
    benchmarks=lambda s: [
        attention_case("triangle", AttentionBackward(s.length, 4, s.length, s.length, 32), s.pairs)
    ],
)
