"""ColabFold's gated dual projection."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    in_float64,
    sigmoid,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import Random


def formula(x: Any, wp: Any, bp: Any, wg: Any, bg: Any, mask: Any, *, activation: int = 0) -> Any:
    """Gate one projection by the sigmoid (0) or swish (1) of another."""
    gate = x @ wg + bg
    return mask[:, None] * (x @ wp + bp) * (gate * sigmoid(gate) if activation else sigmoid(gate))


@dataclasses.dataclass(frozen=True)
class GatedDualProj:
    """The gated projection: sigmoid in the older client's form, swish in the newer's."""

    kernel: ClassVar[str] = "gated_dual_proj"
    sigmoid: ClassVar[int | None] = None
    rows: int
    depth: int
    columns: int
    swish: bool = False

    def label(self) -> str:
        return f"M={self.rows} K={self.depth} N={self.columns}" + " swish" * self.swish

    def call(self) -> Call:
        random = Random(self)
        spread = max(self.depth, 1) ** -0.5
        return gated_dual_proj.bind(
            random.normal((self.rows, self.depth)),
            *(random.normal((self.depth, self.columns), spread), random.normal((self.columns,))),
            random.normal((self.depth, self.columns), 2 * spread),
            random.normal((self.columns,)),
            # The mask is a plain factor, so not only 0 and 1.
            random.normal((self.rows,), mean=1) * random.flags((self.rows,), 0.9),
            activation=1 if self.swish else self.sigmoid,
        )


class _NewerProjection(GatedDualProj):
    sigmoid = 0  # PyPI 0.7.0 insists on the attribute.


gated_dual_proj = define(
    "gated_dual_proj",
    "x[M,K] wp[K,N] bp[N] wg[K,N] bg[N] mask[M]",
    "out[M,N]",
    attributes={"activation": np.int64},
    work=lambda a: Work(4 * a.M * a.K * a.N, a.K, a.M, a.N),
    reference=in_float64(formula),
    plain=formula,
    example=GatedDualProj(65, 64, 72),
    cases=[
        *(GatedDualProj(261, width, width) for width in (128, 64)),
        GatedDualProj(65, 256, 264, swish=True),
        GatedDualProj(65, 43, 21),
        GatedDualProj(129, 100, 131, swish=True),
    ],
    full_card_cases=[GatedDualProj(68121, width, width) for width in (128, 64)],
    benchmarks=lambda s: [
        Case("pair", _NewerProjection(s.pairs, 128, 128)),
        Case("template", _NewerProjection(s.pairs, 64, 64)),
    ],
)
