"""The last product of the outer product mean (Algorithm 10), for a shallow MSA."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    finished,
    in_float64,
    namespace,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import Random, flags_label

OPM_FEATURES = (16, 32, 64, 128)


def formula(
    lhs: Any,
    t: Any,
    bias: Any,
    norm: Any,
    residual: Any,
    keep: Any,
    *,
    eps: float,
    has_residual: bool,
    has_keep: bool,
) -> Any:
    """Contract `lhs` with `t`, add the bias, and divide by each pair's norm."""
    update = (namespace(t).tensordot(lhs, t, 1) + bias) / (eps + norm[..., None])
    out = finished(update, residual if has_residual else None, keep if has_keep else None)
    return out.astype(t.dtype)


@dataclasses.dataclass(frozen=True)
class OpmUpdate:
    """The last product of the outer product mean, for `rows` x `columns` pairs."""

    kernel: ClassVar[str] = "opm_update"
    rows: int
    columns: int
    depth: int
    features: int
    residual: bool = False
    keep: bool = False

    def label(self) -> str:
        shape = f"B={self.rows} D={self.columns} K={self.depth} F={self.features}"
        return shape + flags_label(residual=self.residual, keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        pairs = (self.rows, self.columns)
        return opm_update.bind(
            random.weights(self.rows, self.depth, 2),
            random.normal((self.depth, self.columns, self.features)),
            random.normal((self.features,), dtype=np.float32),
            random.integers(pairs, 1, 4).astype(np.float32),
            random.normal((*pairs, self.features)) if self.residual else None,
            random.keep(self.rows * self.columns) if self.keep else None,
            eps=1e-3,
            in_place=self.residual,
        ).filled()


opm_update = define(
    "opm_update",
    "lhs[B,K] t[K,D,F] bias:f32[F] norm:f32[B,D] residual[B,D,F]?has_residual keep[B*D]?has_keep",
    "out[B,D,F]",
    attributes={"eps": np.float32},
    alias="residual",
    work=lambda a: Work(2 * a.B * a.K * a.D * a.F, a.F, a.B, a.D * a.F),
    reference=in_float64(formula),
    plain=formula,
    example=OpmUpdate(9, 5, 32, 16, residual=True, keep=True),
    cases=[
        *(OpmUpdate(43, 21, 96, features, residual=True, keep=True) for features in OPM_FEATURES),
        OpmUpdate(136, 8, 32, 128),
    ],
    full_card_cases=[OpmUpdate(264, 264, 32, 128, residual=True)],
    benchmarks=lambda s: [
        Case("one sequence", OpmUpdate(s.length, s.length, 32, 128, True), "B", most_sampled=13)
    ],
)
