"""The last product of the outer product mean (Algorithm 10), at any depth, a strip at a time."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import finished, in_float64, namespace
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import Random, flags_label


def formula(*operands: Any, eps: float, first_row: int, has_keep: bool) -> Any:
    outer, w, gains, bias, norm, residual, keep = operands
    arrays, rows = namespace(outer), slice(first_row, first_row + len(outer))
    sums = arrays.tensordot(outer, w.reshape(outer.shape[1], 32, len(bias)), ((1, 3), (0, 1)))
    update = (sums * gains + bias) / (eps + norm[rows, :, None])
    strip = finished(update, residual[rows], keep.reshape(norm.shape)[rows] if has_keep else None)
    return arrays.concatenate(
        [residual[: rows.start], strip.astype(residual.dtype), residual[rows.stop :]]
    )


@dataclasses.dataclass(frozen=True)
class OpmFinish:
    """A strip of `rows` x `columns` pairs, with `margin` more rows of the pair on either side."""

    kernel: ClassVar[str] = "opm_finish"
    rows: int
    columns: int
    channels: int
    features: int
    keep: bool = False
    margin: int = 0

    def label(self) -> str:
        rows = f"B={self.rows} R={self.rows + 2 * self.margin}"
        shape = f"{rows} D={self.columns} C={self.channels} F={self.features}"
        return shape + flags_label(keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        pairs = (self.rows + 2 * self.margin, self.columns)
        return opm_finish.bind(
            random.normal((self.rows, self.channels, self.columns, 32)),
            np.ascontiguousarray(random.weights(self.features, 32 * self.channels).T),
            *(random.normal((self.features,), 0.5, mean, np.float32) for mean in (2, 0)),
            random.integers(pairs, 1, 4).astype(np.float32),
            random.normal((*pairs, self.features)),
            random.keep(pairs[0] * pairs[1]) if self.keep else None,
            eps=1e-3,
            first_row=self.margin,
            in_place=True,
        ).filled()


opm_finish = define(
    "opm_finish",
    "outer[B,C,D,32] w[C*32,F] gains:f32[F] bias:f32[F] norm:f32[R,D] residual[R,D,F] "
    "keep[R*D]?has_keep",
    "out[R,D,F]",
    attributes={"eps": np.float32, "first_row": np.int64},
    alias="residual",
    work=lambda a: Work(2 * a.B * a.D * a.C * 32 * a.F, a.F, a.B * a.D, a.F),
    reference=in_float64(formula),
    plain=formula,
    example=OpmFinish(9, 5, 3, 16, keep=True),
    cases=[OpmFinish(7, 43, 32, 128, keep=True, margin=3), OpmFinish(21, 9, 1, 136)],
    full_card_cases=[OpmFinish(66, 264, 32, 128, keep=True, margin=66)],
    benchmarks=lambda s: [
        Case("pair", OpmFinish(s.length, s.length, 32, 128), "B R", most_sampled=5)
    ],
)
