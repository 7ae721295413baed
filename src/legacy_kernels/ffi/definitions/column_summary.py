"""What global column attention (Algorithm 19) needs of the extra MSA: its sums, keys and values."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import finished, in_float64, unit_norm
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label


def formula(x: Any, mask: Any, w_t: Any, b: Any, *, eps: float) -> tuple[Any, Any, Any]:
    live = mask != 0
    normed = finished(unit_norm(x, eps).swapaxes(0, 1), None, live)
    both = finished(normed @ w_t.T + b, None, live)
    wide = np.promote_types(x.dtype, np.float32)
    return normed.sum(axis=1, dtype=wide), both[..., :8], both[..., 8:]


@dataclasses.dataclass(frozen=True)
class ColumnSummary:
    """An extra MSA of `rows` sequences. Where it is masked it holds NaN."""

    kernel: ClassVar[str] = "column_summary"
    rows: int
    columns: int
    masked: bool = False

    def label(self) -> str:
        return f"S={self.rows} L={self.columns}" + flags_label(masked=self.masked)

    def call(self) -> Call:
        random = Random(self)
        x = random.activations(self.columns * self.rows, 64).reshape(self.columns, self.rows, 64)
        mask = random.keep(self.columns * self.rows).reshape(x.shape[:2]) > 0
        mask |= not self.masked
        x[~mask] = np.nan
        return column_summary.bind(
            *(np.ascontiguousarray(x.swapaxes(0, 1)), mask.astype(np.uint8)),
            *(random.weights(16, 64), random.normal((16,))),
            eps=EPS,
        )


column_summary = define(
    "column_summary",
    "x[S,L,64] mask:u8[L,S] wT[16,64] b[16]",
    "total:f32[L,64] keys[L,S,8] values[L,S,8]",
    attributes={"eps": np.float32},
    work=lambda a: Work(2 * a.S * a.L * 64 * 16, 64, a.S, 16, a.L),
    reference=in_float64(formula),
    plain=formula,
    example=ColumnSummary(43, 3, masked=True),
    cases=[ColumnSummary(1, 9), ColumnSummary(401, 3, masked=True)],
    full_card_cases=[ColumnSummary(1031, 261, masked=True)],
    benchmarks=lambda s: [
        Case("extra MSA", ColumnSummary(s.extra_sequences, s.length), "L", "columns", 13)
    ],
)
