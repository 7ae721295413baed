"""The gated linear unit behind `ops.gated_projection`, and the gradients of its two sums."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.arguments import Shaped
from legacy_kernels.ffi.benchmark import Case, Sizes
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    finished,
    in_float64,
    namespace,
    sigmoid,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import Random, flags_label

ACTIVATIONS = ("sigmoid", "swish", "gelu")  # in the order of the attribute


def formula(*operands: Any, activation: int = 0, has_bias: bool, has_mask: bool) -> Any:
    """Gate one projection by the sigmoid (0), swish (1) or tanh-form GELU (2) of another."""
    gate, projection = _sums(*operands[:5], has_bias=has_bias)
    out = _activated(gate, activation)[0] * projection
    return finished(out, None, operands[5] != 0 if has_mask else None)


def backward_formula(*operands: Any, activation: int = 0, has_bias: bool, has_mask: bool) -> Any:
    """Return the gradients of the gate's sums and of the projection's, as [M, 2, N]."""
    mask, dout, *gains = operands[5:]
    gate, projection = _sums(*operands[:5], has_bias=has_bias)
    dout = dout * gains[0][:, None] if gains else dout
    value, slope = _activated(gate, activation)
    halves = (dout * projection * slope, dout * value)
    keep = mask != 0 if has_mask else None
    return namespace(gate).stack([finished(half, None, keep) for half in halves], axis=1)


def _sums(x: Any, wg: Any, wp: Any, bg: Any, bp: Any, *, has_bias: bool) -> tuple[Any, Any]:
    return (x @ wg + bg, x @ wp + bp) if has_bias else (x @ wg, x @ wp)


def _activated(gate: Any, activation: int) -> tuple[Any, Any]:
    """Return the activation and its derivative."""
    if activation == 2:
        root = math.sqrt(2 / math.pi)
        tanh = namespace(gate).tanh(root * (gate + 0.044715 * gate**3))
        slope = (1 - tanh**2) * root * (1 + 3 * 0.044715 * gate**2)
        return gate * (1 + tanh) / 2, (1 + tanh + gate * slope) / 2
    opened, shut = sigmoid(gate), sigmoid(-gate)
    if activation == 1:
        return gate * opened, opened * (1 + gate * shut)
    return opened, opened * shut


@dataclasses.dataclass(frozen=True)
class GatedUnit:
    """A gated linear unit."""

    kernel: ClassVar[str] = "gated_unit"
    rows: int
    depth: int
    columns: int
    activation: str = "sigmoid"
    bias: bool = False
    masked: bool = False

    def label(self) -> str:
        shape = f"M={self.rows} K={self.depth} N={self.columns} {self.activation}"
        return shape + flags_label(bias=self.bias, mask=self.masked)

    def call(self) -> Call:
        random = Random(self)
        spread = max(self.depth, 1) ** -0.5
        # Any byte but zero is a live row.
        mask = random.integers((self.rows,), 1, 255) * random.flags((self.rows,), 0.8)
        return gated_unit.bind(
            random.normal((self.rows, self.depth)),
            *(random.normal((self.depth, self.columns), gain * spread) for gain in (2, 1)),
            *(random.normal((self.columns,)) if self.bias else None for _ in range(2)),
            mask.astype(np.uint8) if self.masked else None,
            activation=ACTIVATIONS.index(self.activation),
        ).filled()


class GatedUnitBackward(GatedUnit):
    """The gradients of its two sums."""

    kernel: ClassVar[str] = "gated_unit_bwd"

    def call(self) -> Call:
        call = super().call()
        forward = GatedUnit(*dataclasses.astuple(self))
        call.operands["dout"] = Random(forward).normal((self.rows, self.columns))
        dsums = Shaped((self.rows, 2, self.columns), np.dtype(np.float16))
        return dataclasses.replace(call, kernel=self.kernel, results=[dsums])


class LiftedGatedUnitBackward(GatedUnitBackward):
    """The same for a subnormal cotangent, with a gain for each row."""

    def label(self) -> str:
        return f"{super().label()} gains"

    def call(self) -> Call:
        call = super().call()
        call.operands["dout"] *= 2.0**-20
        call.operands["gains"] = np.exp2(Random(self).integers((self.rows,), 16, 19), dtype="f4")
        return call


def _cases(unit: type[GatedUnit]) -> list[GatedUnit]:
    # Narrow and wide tiles, each for sizes in multiples of 8 and for any others.
    return [
        unit(261, 64, 64, "sigmoid", bias=True, masked=True),
        unit(129, 96, 136, "swish"),
        unit(65, 43, 21, "gelu", masked=True),
        unit(65, 100, 131, "gelu", bias=True),
    ]


def _benchmarks(unit: type[GatedUnit], sizes: Sizes) -> list[Case]:
    rows = sizes.language_batch * sizes.length
    return [
        Case("SwiGLU", unit(rows, 768, 2048, "swish"), most_sampled=61),
        Case("GeGLU", unit(rows, 512, 1024, "gelu"), most_sampled=61),
    ]


_INPUTS = "x[M,K] wg[K,N] wp[K,N] bg[N]?has_bias bp[N]?has_bias mask:u8[M]?has_mask"
_SHARED = {
    "attributes": {"activation": np.int64},
    "work": lambda a: Work(4 * a.M * a.K * a.N, a.K, a.M, a.N),
}

gated_unit = define(
    "gated_unit",
    _INPUTS,
    "out[M,N]",
    **_SHARED,
    reference=in_float64(formula),
    plain=formula,
    example=GatedUnit(65, 64, 72, "swish", bias=True, masked=True),
    cases=_cases(GatedUnit),
    full_card_cases=[GatedUnit(4099, 512, 1376, "swish")],
    benchmarks=lambda sizes: _benchmarks(GatedUnit, sizes),
)

gated_unit_bwd = define(
    "gated_unit_bwd",
    f"{_INPUTS} dout[M,N] gains:f32[M]??",
    "dsums[M,2,N]",
    **_SHARED,
    reference=in_float64(backward_formula),
    plain=backward_formula,
    example=LiftedGatedUnitBackward(65, 64, 72, "swish", bias=True, masked=True),
    cases=[*_cases(GatedUnitBackward), LiftedGatedUnitBackward(65, 64, 72, "swish", masked=True)],
    full_card_cases=[GatedUnitBackward(4099, 512, 1376, "gelu", bias=True, masked=True)],
    benchmarks=lambda sizes: _benchmarks(GatedUnitBackward, sizes),
)
