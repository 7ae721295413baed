"""The outer product of sixteen sequences, and its projection (Algorithm 10)."""

import dataclasses
from typing import Any, ClassVar

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.definitions.opm_update import OPM_FEATURES
from legacy_kernels.ffi.formulas import (
    in_float64,
    namespace,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import Random

_SEQUENCES = 16
_RIGHT_CHANNELS = 32


def formula(left: Any, right: Any, w_t: Any) -> Any:
    """Project the outer products of `left` and `right`, summed over their first axis."""
    tensordot = namespace(left).tensordot
    weights = w_t.reshape(len(w_t), left.shape[2], right.shape[2])
    # Taking the weights first is less than half the arithmetic of the kernel's order.
    weighted = tensordot(right, weights, (2, 2))  # [16, D, F, C]
    return tensordot(left, weighted, ((0, 2), (0, 3)))


@dataclasses.dataclass(frozen=True)
class OpmOuter:
    """The projected outer product of sixteen sequences, for `rows` x `columns` pairs."""

    kernel: ClassVar[str] = "opm_outer"
    rows: int
    columns: int
    channels: int
    features: int

    def label(self) -> str:
        return f"B={self.rows} D={self.columns} C={self.channels} F={self.features}"

    def call(self) -> Call:
        random = Random(self)
        return opm_outer.bind(
            random.normal((_SEQUENCES, self.rows, self.channels)),
            random.normal((_SEQUENCES, self.columns, _RIGHT_CHANNELS)),
            random.weights(self.features, self.channels * _RIGHT_CHANNELS),
        )


opm_outer = define(
    "opm_outer",
    "left[16,B,C] right[16,D,32] wT[F,C*32]",
    "out[B,D,F]",
    work=lambda a: Work(2 * a.B * a.D * a.C * 32 * (16 + a.F), a.F, a.B, a.F, batch=a.D),
    reference=in_float64(formula),
    plain=formula,
    example=OpmOuter(9, 4, 16, 32),
    cases=[OpmOuter(43, 12, 32, features) for features in OPM_FEATURES],
    full_card_cases=[OpmOuter(264, 264, 32, 128)],
    benchmarks=lambda s: [
        Case("16 sequences", OpmOuter(s.length, s.length, 32, 128), "B", most_sampled=13)
    ],
)
