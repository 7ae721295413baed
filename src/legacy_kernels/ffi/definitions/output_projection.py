"""The projection after attention, with its residual."""

import dataclasses
from typing import Any, ClassVar

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    finished,
    in_float64,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import Random, flags_label


def formula(
    x: Any,
    w_t: Any,
    b: Any,
    residual: Any,
    keep: Any,
    *,
    has_residual: bool,
    has_keep: bool,
) -> Any:
    """Project, and add the bias and any residual."""
    return finished(x @ w_t.T + b, residual if has_residual else None, keep if has_keep else None)


@dataclasses.dataclass(frozen=True)
class OutputProjection:
    """A projection with a bias. With a residual, the result takes its place."""

    kernel: ClassVar[str] = "output_projection"
    rows: int
    depth: int
    columns: int
    residual: bool = False
    keep: bool = False

    def label(self) -> str:
        shape = f"M={self.rows} K={self.depth} N={self.columns}"
        return shape + flags_label(residual=self.residual, keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        return output_projection.bind(
            random.normal((self.rows, self.depth)),
            *(random.weights(self.columns, self.depth), random.normal((self.columns,))),
            random.normal((self.rows, self.columns)) if self.residual else None,
            random.keep(self.rows) if self.keep else None,
            in_place=self.residual,
        ).filled()


output_projection = define(
    "output_projection",
    "x[M,K] wT[N,K] b[N] residual[M,N]?has_residual keep[M]?has_keep",
    "out[M,N]",
    alias="residual",
    work=lambda a: Work(2 * a.M * a.K * a.N, a.K, a.M, a.N),
    reference=in_float64(formula),
    plain=formula,
    example=OutputProjection(65, 128, 64, residual=True, keep=True),
    cases=[
        *(OutputProjection(136, depth, 128) for depth in (64, 128)),
        *(OutputProjection(261, depth, 64, residual=True, keep=True) for depth in (64, 128)),
        OutputProjection(261, 256, 256, residual=True, keep=True),
    ],
    full_card_cases=[OutputProjection(181 * 181, 128, 128, residual=True)],
    benchmarks=lambda s: [
        Case("triangle", OutputProjection(s.pairs, 128, 128, residual=True)),
        Case("MSA", OutputProjection(s.msa, 256, 256, residual=True)),
    ],
)
