"""The triangle multiplication (Algorithms 11 and 12) up to its product."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    in_float64,
    layer_norm,
    namespace,
    sigmoid,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label

WIDE_TRIMUL = (256, 320, 448)


def formula(
    x: Any,
    s: Any,
    o: Any,
    wp_t: Any,
    bp: Any,
    wg_t: Any,
    bg: Any,
    mask: Any,
    *,
    eps: float,
) -> tuple[Any, Any]:
    """Normalise, gate one projection by another, and return its two halves channel-major."""
    y = layer_norm(x, s, o, eps=eps).T
    gated = mask * (wp_t @ y + bp[:, None]) * sigmoid(wg_t @ y + bg[:, None])
    left, right = namespace(x).split(namespace(x).where(mask > 0, gated, 0), 2)
    return left, right


@dataclasses.dataclass(frozen=True)
class LnGatedDualProj:
    """A norm and a gated projection to `columns`, of which each result gets half."""

    kernel: ClassVar[str] = "ln_gated_dual_proj"
    rows: int
    depth: int
    columns: int
    keep: bool = False  # whether the mask has dead rows

    def label(self) -> str:
        return f"M={self.rows} K={self.depth} P={self.columns}" + flags_label(keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        return ln_gated_dual_proj.bind(
            *(random.activations(self.rows, self.depth), *random.norm_parameters(self.depth)),
            *(random.weights(self.columns, self.depth), random.normal((self.columns,))),
            *(random.weights(self.columns, self.depth, 2), random.normal((self.columns,))),
            random.keep(self.rows) if self.keep else np.ones(self.rows, np.float16),
            eps=EPS,
        )


ln_gated_dual_proj = define(
    "ln_gated_dual_proj",
    "x[M,K] s:f32[K] o:f32[K] wpT[P,K] bp[P] wgT[P,K] bg[P] mask[M]",
    "left[P/2,M] right[P/2,M]",
    attributes={"eps": np.float32},
    work=lambda a: Work(4 * a.M * a.K * a.P, a.K, a.M, a.P),
    reference=in_float64(formula),
    plain=formula,
    example=LnGatedDualProj(65, 64, 128, keep=True),
    cases=[
        # Channel-major arrays have one path for rows in multiples of 8 and one for any others.
        *(LnGatedDualProj(m, k, 2 * k, keep=m > 200) for k in (64, 128) for m in (136, 261)),
        *(LnGatedDualProj(rows, depth, 2 * depth) for depth in WIDE_TRIMUL for rows in (40, 43)),
    ],
    full_card_cases=[LnGatedDualProj(181 * 181, 128, 256, keep=True)],
    benchmarks=lambda s: [Case("pair", LnGatedDualProj(s.pairs, 128, 256))],
)
