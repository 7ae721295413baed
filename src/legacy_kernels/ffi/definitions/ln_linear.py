"""The norm and projections before the MSA's attention and outer product (Algorithms 7, 8, 10)."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import finished, in_float64, namespace, unit_norm
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label

_WIDTHS = (64, 256)


def formula(*operands: Any, eps: float, has_keep: bool, relu: bool = False) -> Any:
    x, w_t, b, keep = operands
    out = unit_norm(x, eps) @ w_t.T + b
    return finished(namespace(x).maximum(out, 0) if relu else out, None, keep if has_keep else None)


def factors_formula(*operands: Any, eps: float, has_keep: bool) -> tuple[Any, Any]:
    both = formula(*operands, eps=eps, has_keep=has_keep)
    return both[:, :32], both[:, 32:]


@dataclasses.dataclass(frozen=True)
class LnLinear:
    """A norm with no parameters, and a linear layer."""

    kernel: ClassVar[str] = "ln_linear"
    rows: int
    depth: int
    columns: int = 64
    keep: bool = False
    relu: bool = False

    def label(self) -> str:
        return f"M={self.rows} K={self.depth} N={self.columns}" + flags_label(
            keep=self.keep, relu=self.relu
        )

    def call(self) -> Call:
        random = Random(self)
        operands = (
            random.activations(self.rows, self.depth),
            *(random.weights(self.columns, self.depth), random.normal((self.columns,))),
            random.keep(self.rows) if self.keep else None,
        )
        if self.kernel == "opm_factors":
            return opm_factors.bind(*operands, eps=EPS).filled()
        return ln_linear.bind(*operands, eps=EPS, relu=self.relu).filled()


class OpmFactors(LnLinear):
    """The same, split into the outer product's two factors."""

    kernel: ClassVar[str] = "opm_factors"


ln_linear = define(
    "ln_linear",
    "x[M,K] wT[N,K] b[N] keep[M]?has_keep",
    "out[M,N]",
    attributes={"eps": np.float32, "relu": False},
    work=lambda a: Work(2 * a.M * a.K * a.N, a.K, a.M, a.N),
    reference=in_float64(formula),
    plain=formula,
    example=LnLinear(65, 64, 96, keep=True),
    cases=[
        LnLinear(261, 64, 192, keep=True),
        LnLinear(43, 256, 1024, relu=True),
        LnLinear(261, 256, 288, keep=True),
    ],
    full_card_cases=[LnLinear(128 * 181, 256, 1024, keep=True)],
    benchmarks=lambda s: [
        Case("MSA", LnLinear(s.msa, 256, 1024)),
        Case("extra MSA", LnLinear(s.extra_sequences * s.length, 64, 192)),
    ],
)

opm_factors = define(
    "opm_factors",
    "x[M,K] wT[64,K] b[64] keep[M]?has_keep",
    "left[M,32] right[M,32]",
    attributes={"eps": np.float32},
    work=lambda a: Work(2 * a.M * a.K * 64, a.K, a.M, 64),
    reference=in_float64(factors_formula),
    plain=factors_formula,
    example=OpmFactors(65, 64, keep=True),
    cases=[OpmFactors(261, width, keep=True) for width in _WIDTHS],
    full_card_cases=[OpmFactors(128 * 181, width, keep=True) for width in _WIDTHS],
    benchmarks=lambda s: [Case("MSA", OpmFactors(s.msa, 256))],
)
