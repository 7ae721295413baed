"""The norm and the projections before attention (Algorithms 7, 13 and 14)."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    finished,
    in_float64,
    layer_norm,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label


def formula(
    x: Any,
    s: Any,
    o: Any,
    w_t: Any,
    wb_t: Any,
    keep: Any,
    *,
    eps: float,
    n: int,
    heads: int,
    has_keep: bool,
) -> tuple[Any, Any]:
    """Normalise, and return one projection row-major and another channel-major."""
    normed = finished(layer_norm(x, s, o, eps=eps), None, keep if has_keep else None)
    return normed @ w_t.T if n else None, wb_t @ normed.T if heads else None


@dataclasses.dataclass(frozen=True)
class LnProjection:
    """A norm, then `columns` projections by row and `heads` by channel. Either may be 0."""

    kernel: ClassVar[str] = "ln_projection"
    rows: int
    depth: int
    columns: int
    heads: int
    keep: bool = False

    def label(self) -> str:
        shape = f"M={self.rows} K={self.depth} n={self.columns} heads={self.heads}"
        return shape + flags_label(keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        return ln_projection.bind(
            *(random.activations(self.rows, self.depth), *random.norm_parameters(self.depth)),
            random.weights(self.columns, self.depth) if self.columns else None,
            random.weights(self.heads, self.depth) if self.heads else None,
            random.keep(self.rows) if self.keep else None,
            want=["p"] * bool(self.columns) + ["bias"] * bool(self.heads),
            eps=EPS,
        ).filled()


ln_projection = define(
    "ln_projection",
    "x[M,K] s:f32[K] o:f32[K] wT[n,K]? wbT[heads,K]? keep[M]?has_keep",
    "p[M,n]? bias[heads,M]?",
    attributes={"eps": np.float32, "n": np.int64, "heads": np.int64},
    work=lambda a: Work(2 * a.M * a.K * (a.n + a.heads), a.K, a.M, a.n),
    reference=in_float64(formula),
    plain=formula,
    example=LnProjection(65, 64, 128, 4, keep=True),
    cases=[
        *(LnProjection(136, depth, 4 * depth, 4) for depth in (64, 128)),
        *(LnProjection(261, depth, 256, 4, keep=True) for depth in (64, 128)),
        LnProjection(261, 128, 0, 8, keep=True),
        LnProjection(261, 64, 256, 0),
    ],
    full_card_cases=[LnProjection(184 * 184, 128, 512, 4)],
    benchmarks=lambda s: [
        Case("triangle", LnProjection(s.pairs, 128, 512, 4)),
        Case("MSA row bias", LnProjection(s.pairs, 128, 0, 8)),
    ],
)
