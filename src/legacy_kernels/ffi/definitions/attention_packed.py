"""Gated self-attention along either axis of one array of projections, on attention's kernels."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.benchmark import Case, attention_case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.definitions.attention import (
    HINTS,
    attention,
    attention_work,
    key_mask,
    masked,
)
from legacy_kernels.ffi.formulas import (
    in_float64,
    namespace,
    nn,
    sigmoid,
)
from legacy_kernels.ffi.op import define
from legacy_kernels.ffi.problem import Random, flags_label

# What lies past the live positions, rounded up to this, may never have been written.
_TRIM_GRANULE = 64


@in_float64
def reference(
    p: Array, bias: Array, kmask: Array, gate_bias: Array, *, scale: float, column: bool
) -> Array:
    """Attend along the second axis of `p`, or with `column` the first, and apply any gate."""
    by_row = p.swapaxes(0, 1) if column else p
    q, k, v = by_row[:, :, :3].transpose(2, 0, 3, 1, 4)
    bias = bias if bias.ndim == 3 else np.zeros(1)
    out: Array = attention.reference(q, k, v, bias, kmask, scale=scale)[0].swapaxes(1, 2)
    if p.shape[2] == 4:
        out = out * sigmoid(by_row[:, :, 3] + gate_bias)
    return out.swapaxes(0, 1) if column else out


def trimmed_reference(
    p: Array,
    bias: Array,
    kmask: Array,
    gate_bias: Array,
    lims: Array,
    *,
    scale: float,
    column: bool,
) -> Array:
    """As `reference`, but zero in rows whose limit is 0 and from the last limit on."""
    by_row = p.swapaxes(0, 1) if column else p
    out = np.zeros(by_row[:, :, 0].shape)
    rows, end = lims[:-1] > 0, int(lims[-1])
    if end > 0:
        bias = bias[:, :end, :end] if bias.ndim == 3 else bias
        live = (by_row[rows, :end], bias, kmask[rows, :end], gate_bias)
        out[rows, :end] = reference(*live, scale=scale, column=False)
    return out.swapaxes(0, 1) if column else out


def plain(
    p: Any, bias: Any, kmask: Any, gate_bias: Any, *_: Any, scale: float, column: bool
) -> Any:
    einsum = namespace(p).einsum
    queries, keys = ("qnhd", "knhd") if column else ("nqhd", "nkhd")
    q, k, v, gate = (p[:, :, slot] for slot in range(4))
    logits = masked(einsum(f"{queries},{keys}->nhqk", q * scale, k) + bias, kmask)
    return einsum(f"nhqk,{keys}->{queries}", nn().softmax(logits), v) * sigmoid(gate + gate_bias)


@dataclasses.dataclass(frozen=True)
class PackedAttention:
    """Self-attention along the rows or the columns of one array of projections."""

    kernel: ClassVar[str] = "attention_packed"
    batch: int
    heads: int
    length: int
    head_dim: int
    gated: bool = True
    column: bool = False
    masked: bool = False
    spread: float = 1
    unbiased: bool = False

    def label(self) -> str:
        shape = f"N={self.batch} H={self.heads} S={self.length} D={self.head_dim}"
        flags = flags_label(
            gated=self.gated, column=self.column, masked=self.masked, unbiased=self.unbiased
        )
        return shape + flags + f" spread={self.spread:g}" * (self.spread != 1)

    def call(self) -> Call:
        random = Random(self)
        grid = (self.length, self.batch) if self.column else (self.batch, self.length)
        p = random.normal((*grid, 3 + self.gated, self.heads, self.head_dim))
        p[:, :, 0] *= np.float16(self.spread)
        return attention_packed.bind(
            p,
            None
            if self.unbiased
            else random.normal((self.heads, self.length, self.length), self.spread),
            key_mask(random, self.batch, self.length, self.masked),
            random.normal((self.heads, self.head_dim)),
            scale=self.head_dim**-0.5,
            column=self.column,
        ).filled()


@dataclasses.dataclass(frozen=True)
class TrimmedAttention:
    """Packed attention over `live` positions, with NaN wherever the contract allows it.

    The first batch row reaches the last live position, the others stop anywhere before, and every
    third has no key.
    """

    kernel: ClassVar[str] = "attention_packed_trim"
    batch: int
    heads: int
    length: int
    head_dim: int
    live: int
    gated: bool = True
    column: bool = False

    def label(self) -> str:
        shape = f"N={self.batch} H={self.heads} S={self.live}/{self.length} D={self.head_dim}"
        return shape + flags_label(gated=self.gated, column=self.column)

    def call(self) -> Call:
        shape = (self.batch, self.heads, self.length, self.head_dim)
        call = PackedAttention(*shape, self.gated, self.column).call()
        random = Random(self)
        limits = random.integers((self.batch,), min(1, self.live), self.live)
        limits[:1] = self.live
        limits[2::3] = 0
        remaining = limits[:, None] - np.arange(self.length)
        kmask = (remaining == 1) | (remaining > 1) & random.flags(remaining.shape, 0.8)

        p, bias = call.operands["p"], call.operands["bias"]
        by_row = p.swapaxes(0, 1) if self.column else p
        edge = -(-self.live // _TRIM_GRANULE) * _TRIM_GRANULE
        by_row[:, edge:] = by_row[limits == 0] = bias[:, edge:] = bias[:, :, edge:] = np.nan
        lims = np.append(limits, limits.max(initial=0)).astype(np.int32)
        operands = {**call.operands, "kmask": kmask.astype(np.uint8), "lims": lims}
        return dataclasses.replace(call, kernel=self.kernel, operands=operands)


class _UntrimmedAttention(PackedAttention):
    kernel: ClassVar[str] = "attention_packed_trim"

    def call(self) -> Call:
        call = dataclasses.replace(super().call(), kernel=self.kernel)
        call.operands["lims"] = np.full(self.batch + 1, self.length, np.int32)
        return call


def _case(role: str, problem: PackedAttention) -> Case:
    return attention_case(role, problem, problem.length**2, f"{'XY'[problem.column]} N N+1")


_INPUTS = "p[X,Y,G,H,D] bias[H,S,S]? kmask:u8[N,S] gate_bias[H,D]"
_SHARED = {
    "attributes": {"scale": np.float32, "column": bool, **HINTS},
    "work": lambda a: attention_work(a.N, a.H, a.S, a.S, a.D),
    "plain": plain,
}

attention_packed = define(
    "attention_packed",
    _INPUTS,
    "out[X,Y,H,D]",
    **_SHARED,
    reference=reference,
    example=PackedAttention(3, 2, 43, 16, column=True, masked=True),
    cases=[
        PackedAttention(3, 2, 43, 16, masked=True, spread=3),
        PackedAttention(3, 2, 136, 32, gated=False, column=True),
        PackedAttention(43, 8, 1, 32, column=True),
        *(PackedAttention(3, 2, n, 32, column=True, masked=True, unbiased=True) for n in (5, 150)),
        *(PackedAttention(2, 2, 21, head_dim, masked=True) for head_dim in (8, 16, 24)),
    ],
    full_card_cases=[PackedAttention(65, 4, 261, 32, column=True, masked=True)],
    benchmarks=lambda s: [
        _case("triangle", PackedAttention(s.length, 4, s.length, 32)),
        _case("template triangle", PackedAttention(s.length, 4, s.length, 16, column=True)),
    ],
)

attention_packed_trim = define(
    "attention_packed_trim",
    f"{_INPUTS} lims:i32[N+1]",
    "out[X,Y,H,D]",
    **_SHARED,
    reference=trimmed_reference,
    example=TrimmedAttention(4, 2, 75, 8, live=43),
    cases=[
        TrimmedAttention(3, 2, 136, 32, live=43),
        TrimmedAttention(5, 2, 261, 8, live=130, gated=False, column=True),
        TrimmedAttention(43, 8, 4, 32, live=3, column=True),
    ],
    full_card_cases=[TrimmedAttention(130, 8, 264, 8, live=190)],
    benchmarks=lambda s: [
        _case("MSA row", _UntrimmedAttention(s.sequences, 8, s.length, 32)),
        _case("MSA column", _UntrimmedAttention(s.length, 8, s.sequences, 32, column=True)),
    ],
)
