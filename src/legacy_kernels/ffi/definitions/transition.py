"""The MSA's and the pair's transition (Algorithms 9 and 15)."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    finished,
    in_float64,
    layer_norm,
    namespace,
    sigmoid,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random, flags_label

# Hidden units in each slab of the second weights.
_SLAB = 64
# In the gated form's first weights, so many rows of the gate alternate with as many of the values.
GATE_ROWS = 16


def formula(
    x: Any,
    s: Any,
    o: Any,
    w1_t: Any,
    b1: Any,
    w2_t: Any,
    b2: Any,
    keep: Any,
    *,
    eps: float,
    add_input: bool,
    has_keep: bool,
) -> Any:
    """Normalise, and apply two layers with a ReLU between. `w2_t` is in slabs of hidden units."""
    hidden = namespace(x).maximum(layer_norm(x, s, o, eps=eps) @ w1_t.T + b1, 0)
    update = hidden @ w2_t.swapaxes(1, 2).reshape(w1_t.shape) + b2
    return finished(update, x if add_input else None, keep if has_keep else None)


def projected_formula(x: Any, *others: Any, eps: float, has_keep: bool) -> Any:
    *own, keep, heads, wo_t, bo = others
    x = finished(heads @ wo_t.T + bo, x, keep if has_keep else None)
    return formula(*(x, *own, keep), eps=eps, add_input=True, has_keep=has_keep)


def gated_formula(
    x: Any,
    s: Any,
    o: Any,
    w1_t: Any,
    w2_t: Any,
    keep: Any,
    *,
    eps: float,
    add_input: bool,
    has_keep: bool,
) -> Any:
    y, width = layer_norm(x, s, o, eps=eps), x.shape[1]
    runs = w1_t.reshape(-1, 2, GATE_ROWS, width)
    gate, values = (y @ runs[:, side].reshape(-1, width).T for side in (0, 1))
    update = (gate * sigmoid(gate) * values) @ w2_t.swapaxes(1, 2).reshape(-1, width)
    return finished(update, x if add_input else None, keep if has_keep else None)


@dataclasses.dataclass(frozen=True)
class Transition:
    """A norm and a two-layer perceptron. With a residual, the result takes the place of x."""

    kernel: ClassVar[str] = "transition"
    rows: int
    width: int
    hidden: int
    residual: bool = False
    keep: bool = False

    def label(self) -> str:
        shape = f"M={self.rows} C={self.width} H={self.hidden}"
        return shape + flags_label(residual=self.residual, keep=self.keep)

    def call(self) -> Call:
        random = Random(self)
        slabs = (self.hidden // _SLAB, self.width, _SLAB)
        return transition.bind(
            *(random.activations(self.rows, self.width), *random.norm_parameters(self.width)),
            *(random.weights(self.hidden, self.width), random.normal((self.hidden,))),
            *(random.normal(slabs, max(self.hidden, 1) ** -0.5), random.normal((self.width,))),
            random.keep(self.rows) if self.keep else None,
            eps=EPS,
            add_input=self.residual,
            in_place=self.residual,
        ).filled()


@dataclasses.dataclass(frozen=True)
class ProjectedTransition(Transition):
    """The same after attention's output projection, and always with the residual."""

    kernel: ClassVar[str] = "projected_transition"
    residual: bool = True

    def call(self) -> Call:
        *operands, keep = super().call().operands.values()
        random = Random(Transition(*dataclasses.astuple(self)))
        return projected_transition.bind(
            *(*operands, keep if self.keep else None, random.normal((self.rows, self.width))),
            *(random.weights(self.width, self.width), random.normal((self.width,))),
            eps=EPS,
            in_place=True,
        ).filled()


@dataclasses.dataclass(frozen=True)
class GatedTransition(Transition):
    """The same with a SwiGLU, and no biases."""

    kernel: ClassVar[str] = "gated_transition"

    def call(self) -> Call:
        x, s, o, _, _, w2_t, _, keep = super().call().operands.values()
        w1_t = Random(self).weights(2 * self.hidden, self.width).reshape(-1, 2 * _SLAB, self.width)
        return gated_transition.bind(
            *(x, s, o, w1_t, w2_t, keep if self.keep else None),
            eps=EPS,
            add_input=self.residual,
            in_place=self.residual,
        ).filled()


_INPUTS = "x[M,C] s:f32[C] o:f32[C] w1T[H,C] b1[H] w2T[H/64,C,64] b2[C] keep[M]?has_keep"

transition = define(
    "transition",
    _INPUTS,
    "out[M,C]",
    attributes={"eps": np.float32, "add_input": bool},
    alias="x",
    work=lambda a: Work(4 * a.M * a.C * a.H, a.C, a.M, a.C),
    reference=in_float64(formula),
    plain=formula,
    example=Transition(65, 64, 128, residual=True, keep=True),
    cases=[
        *(Transition(43, width, 4 * width) for width in (64, 128, 256)),
        *(Transition(261, width, 256, residual=True, keep=True) for width in (64, 128, 256)),
        Transition(5201, 256, 64, residual=True, keep=True),  # enough rows for the tall tile
    ],
    full_card_cases=[
        Transition(181 * 181, 128, 512, residual=True, keep=True),
        Transition(128 * 184, 256, 1024, residual=True),
    ],
    benchmarks=lambda s: [
        Case("MSA", Transition(s.msa, 256, 1024, residual=True)),
        Case("pair", Transition(s.pairs, 128, 512, residual=True)),
    ],
)

projected_transition = define(
    "projected_transition",
    f"{_INPUTS} heads[M,C] woT[C,C] bo[C]",
    "out[M,C]",
    attributes={"eps": np.float32},
    alias="x",
    work=lambda a: Work(2 * a.M * a.C * (2 * a.H + a.C), a.C, a.M, a.C),
    reference=in_float64(projected_formula),
    plain=projected_formula,
    example=ProjectedTransition(65, 64, 128, keep=True),
    cases=[
        *(ProjectedTransition(261, width, 128, keep=True) for width in (64, 128, 256)),
        ProjectedTransition(5201, 256, 64, keep=True),
    ],
    full_card_cases=[ProjectedTransition(181 * 181, 128, 512, keep=True)],
    benchmarks=lambda s: [
        Case("MSA", ProjectedTransition(s.msa, 256, 1024)),
        Case("pair", ProjectedTransition(s.pairs, 128, 512)),
    ],
)

gated_transition = define(
    "gated_transition",
    "x[M,C] s:f32[C] o:f32[C] w1T[B,128,C] w2T[B,C,64] keep[M]?has_keep",
    "out[M,C]",
    attributes={"eps": np.float32, "add_input": bool},
    alias="x",
    work=lambda a: Work(6 * a.M * a.C * a.B * _SLAB, a.C, a.M, a.C),
    reference=in_float64(gated_formula),
    plain=gated_formula,
    example=GatedTransition(65, 64, 128, residual=True, keep=True),
    cases=[
        *(GatedTransition(43, width, 4 * width) for width in (64, 128)),
        *(GatedTransition(261, width, 192, residual=True, keep=True) for width in (64, 128)),
    ],
    full_card_cases=[GatedTransition(181 * 181, 128, 512, residual=True, keep=True)],
    benchmarks=lambda s: [Case("pair", GatedTransition(s.pairs, 128, 512, residual=True))],
)
