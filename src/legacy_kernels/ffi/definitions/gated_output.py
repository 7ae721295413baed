"""The gate and the projection after attention (Algorithms 7, 13, 14 and 19), with the residual."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import finished, in_float64, namespace, sigmoid, unit_norm
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label


def formula(*operands: Any, eps: float, add_input: bool, has_keep: bool) -> Any:
    x, heads, wg_t, bg, wo_t, bo, keep = operands
    gates = sigmoid(unit_norm(x, eps) @ wg_t.T + bg)
    gated = gates * namespace(x).tile(heads, (len(x) // max(len(heads), 1), 1))
    return finished(gated @ wo_t.T + bo, x if add_input else None, keep if has_keep else None)


@dataclasses.dataclass(frozen=True)
class GatedOutput:
    """With a residual, the result takes the place of x."""

    kernel: ClassVar[str] = "gated_output"
    rows: int
    width: int
    residual: bool = False
    keep: bool = False
    repeats: int = 1  # of the heads

    def label(self) -> str:
        shape = f"M={self.rows} R={self.rows // self.repeats} C={self.width}"
        return shape + flags_label(residual=self.residual, keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        return gated_output.bind(
            random.activations(self.rows, self.width),
            random.normal((self.rows // self.repeats, self.width)),
            *(random.weights(self.width, self.width, 2), random.normal((self.width,))),
            *(random.weights(self.width, self.width, 2), random.normal((self.width,))),
            random.keep(self.rows) if self.keep else None,
            eps=EPS,
            add_input=self.residual,
            in_place=self.residual,
        ).filled()


gated_output = define(
    "gated_output",
    "x[M,C] heads[R,C] wgT[C,C] bg[C] woT[C,C] bo[C] keep[M]?has_keep",
    "out[M,C]",
    attributes={"eps": np.float32, "add_input": bool},
    alias="x",
    work=lambda a: Work(4 * a.M * a.C * a.C, a.C, a.M, a.C),
    reference=in_float64(formula),
    plain=formula,
    example=GatedOutput(65, 64, residual=True, keep=True),
    cases=[
        *(GatedOutput(261, width, residual=True, keep=True) for width in (64, 128)),
        *(GatedOutput(129, width, repeats=3) for width in (64, 128)),
    ],
    full_card_cases=[GatedOutput(181 * 181, 128, residual=True, keep=True)],
    benchmarks=lambda s: [Case("triangle", GatedOutput(s.pairs, 128, residual=True), "M R")],
)
