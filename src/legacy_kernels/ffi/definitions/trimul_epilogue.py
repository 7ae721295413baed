"""The triangle multiplication (Algorithms 11 and 12) after its product."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.definitions.ln_gated_dual_proj import WIDE_TRIMUL
from legacy_kernels.ffi.formulas import (
    finished,
    in_float64,
    layer_norm,
    sigmoid,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label


def formula(
    x_cm: Any,
    x: Any,
    s_in: Any,
    o_in: Any,
    s: Any,
    o: Any,
    wo_t: Any,
    bo: Any,
    wg_t: Any,
    bg: Any,
    keep: Any,
    *,
    eps: float,
    add_input: bool,
    has_keep: bool,
) -> Any:
    """Project the normalised triangle product, gated by a projection of the normalised input."""
    projected = layer_norm(x_cm.T, s, o, eps=eps) @ wo_t.T + bo
    gate = sigmoid(layer_norm(x, s_in, o_in, eps=eps) @ wg_t.T + bg)
    return finished(projected * gate, x if add_input else None, keep if has_keep else None)


@dataclasses.dataclass(frozen=True)
class TrimulEpilogue:
    """From `channels` of the triangle product and `width` of the input, to `columns`."""

    kernel: ClassVar[str] = "trimul_epilogue"
    rows: int
    channels: int
    width: int
    columns: int
    residual: bool = False  # needs columns == width
    keep: bool = False

    def label(self) -> str:
        shape = f"M={self.rows} C={self.channels} A={self.width} O={self.columns}"
        return shape + flags_label(residual=self.residual, keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        product = 30 * random.activations(self.rows, self.channels, np.float32)
        return trimul_epilogue.bind(
            *(np.ascontiguousarray(product.T), random.activations(self.rows, self.width)),
            *(*random.norm_parameters(self.width), *random.norm_parameters(self.channels)),
            *(random.weights(self.columns, self.channels), random.normal((self.columns,))),
            *(random.weights(self.columns, self.width, 2), random.normal((self.columns,))),
            random.keep(self.rows) if self.keep else None,
            eps=EPS,
            add_input=self.residual,
            in_place=self.residual,
        ).filled()


trimul_epilogue = define(
    "trimul_epilogue",
    "x_cm:f32[C,M] x[M,A] s_in:f32[A] o_in:f32[A] s:f32[C] o:f32[C] "
    "woT[O,C] bo[O] wgT[O,A] bg[O] keep[M]?has_keep",
    "out[M,O]",
    attributes={"eps": np.float32, "add_input": bool},
    alias="x",
    work=lambda a: Work(2 * a.M * a.O * (a.C + a.A), a.C, a.M, a.O),
    reference=in_float64(formula),
    plain=formula,
    example=TrimulEpilogue(65, 128, 64, 64, residual=True, keep=True),
    cases=[
        *(
            TrimulEpilogue(rows, channels, width, width, residual=rows > 200, keep=rows > 200)
            for channels in (64, 128)
            for width in (64, 128)
            for rows in (136, 261)
        ),
        *(TrimulEpilogue(rows, size, size, size) for size in WIDE_TRIMUL for rows in (40, 43)),
    ],
    full_card_cases=[TrimulEpilogue(184 * 184, 128, 128, 128, residual=True, keep=True)],
    benchmarks=lambda s: [Case("pair", TrimulEpilogue(s.pairs, 128, 128, 128, residual=True))],
)
