"""The triangle multiplication (Algorithms 11 and 12) after a product that fits float16."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import finished, in_float64, sigmoid, unit_norm
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label


def formula(*operands: Any, eps: float, add_input: bool, has_keep: bool) -> Any:
    x, product, gains, wo_t, bo, wg_t, bg, keep = operands
    projected = unit_norm(product.T * gains, eps) @ wo_t.T + bo
    gates = sigmoid(unit_norm(x, eps) @ wg_t.T + bg)
    return finished(projected * gates, x if add_input else None, keep if has_keep else None)


@dataclasses.dataclass(frozen=True)
class TrimulUpdate:
    """The gains take the product far outside float16's range."""

    kernel: ClassVar[str] = "trimul_update"
    rows: int
    width: int
    residual: bool = False
    keep: bool = False

    def label(self) -> str:
        shape = f"M={self.rows} C={self.width}"
        return shape + flags_label(residual=self.residual, keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        return trimul_update.bind(
            random.activations(self.rows, self.width),
            np.ascontiguousarray(random.activations(self.rows, self.width).T),
            random.normal((self.width,), 3e5, 1e6, np.float32),
            *(random.weights(self.width, self.width), random.normal((self.width,))),
            *(random.weights(self.width, self.width, 2), random.normal((self.width,))),
            random.keep(self.rows) if self.keep else None,
            eps=EPS,
            add_input=self.residual,
            in_place=self.residual,
        ).filled()


trimul_update = define(
    "trimul_update",
    "x[M,C] product[C,M] gains:f32[C] woT[C,C] bo[C] wgT[C,C] bg[C] keep[M]?has_keep",
    "out[M,C]",
    attributes={"eps": np.float32, "add_input": bool},
    alias="x",
    work=lambda a: Work(4 * a.M * a.C * a.C, a.C, a.M, a.C),
    reference=in_float64(formula),
    plain=formula,
    example=TrimulUpdate(66, 64, residual=True, keep=True),
    cases=[
        *(TrimulUpdate(262, width, residual=True, keep=True) for width in (64, 128)),
        *(TrimulUpdate(136, width) for width in (64, 128)),
    ],
    full_card_cases=[TrimulUpdate(184 * 184, 128, residual=True, keep=True)],
    benchmarks=lambda s: [
        Case("pair", TrimulUpdate(s.pairs + s.pairs % 2, 128, residual=True), most_sampled=1022)
    ],
)
