"""The layer norm and the RMS norm of `legacy_kernels.ops`, in three dtypes, and their gradients."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.benchmark import Case, Sizes
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    namespace,
    standardise,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import DTYPES, EPS, Random, flags_label

_PARTIAL_SUMS = 144


def formula(x: Any, residual: Any, scale: Any, offset: Any, *, eps: float, centred: bool) -> Any:
    total = _wide(x) + _or_else(residual, 0)
    # The contract normalises the sum as it is stored.
    standard = standardise(_wide(total.astype(x.dtype)), eps, centred)
    out = standard * _or_else(scale, 1) + _or_else(offset, 0)
    return _stored(out, x), None if residual.ndim == 1 else _stored(total, x)


def backward_formula(x: Any, dout: Any, dsum: Any, scale: Any, *, eps: float, centred: bool) -> Any:
    dout, deviations = _wide(dout), _wide(x) - centred * _wide(x).mean(-1, keepdims=True)
    factor = ((deviations * deviations).mean(-1, keepdims=True) + eps) ** -0.5
    standard, dstandard = deviations * factor, dout * _or_else(scale, 1)
    dx = dstandard - standard * (dstandard * standard).mean(-1, keepdims=True)
    dx = factor * (dx - centred * dstandard.mean(-1, keepdims=True)) + _or_else(dsum, 0)
    return _stored(dx, x), (dout * standard).sum(1), dout.sum(1), None


def _wide(array: Any) -> Any:
    return array.astype(np.float64 if namespace(array) is np else np.float32)


def _stored(result: Any, like: Any) -> Any:
    """The reference's results are not rounded."""
    return result if namespace(result) is np else result.astype(like.dtype)


def _or_else(array: Any, absent: float) -> Any:
    """Return rows or a parameter as [groups, rows or 1, width]."""
    return absent if array.ndim == 1 else _wide(array if array.ndim == 3 else array[:, None])


@dataclasses.dataclass(frozen=True)
class Norm:
    """Layer norm, or RMS norm without an offset. Each group has parameters of its own."""

    kernel: ClassVar[str] = "norm"
    rows: int
    width: int
    dtype: str = "fp16"
    rms: bool = False
    residual: bool = False
    groups: int = 1
    narrow_parameters: bool = False  # of the rows' dtype, and not float32
    mean: float = 0

    def label(self) -> str:
        shape = f"G={self.groups} " * (self.groups != 1) + f"M={self.rows} C={self.width}"
        flags = flags_label(residual=self.residual, narrow=self.narrow_parameters)
        mean = f" mean={self.mean:g}" * (self.mean != 0)
        return f"{'rms' if self.rms else 'layer'} {shape} {self.dtype}{flags}{mean}"

    def call(self) -> Call:
        random = Random(self)
        return norm.bind(
            *(self._rows(random, self.mean), self._rows(random) if self.residual else None),
            *(self._parameter(random, 1), None if self.rms else self._parameter(random, 0)),
            want=["sum"] * self.residual,
            eps=EPS,
            centred=not self.rms,
        ).filled()

    def _rows(self, random: Random, mean: float = 0) -> Array:
        rows = random.activations(self.groups * self.rows, self.width, np.float64) + mean
        return rows.reshape(self.groups, self.rows, self.width).astype(DTYPES[self.dtype])

    def _parameter(self, random: Random, mean: float) -> Array:
        dtype = DTYPES[self.dtype if self.narrow_parameters else "fp32"]
        return random.normal((self.groups, self.width), 0.5, mean, dtype)


@dataclasses.dataclass(frozen=True)
class NormBackward(Norm):
    """The gradients of `Norm`. With a residual, the sum has a cotangent too."""

    kernel: ClassVar[str] = "norm_bwd"
    frozen: bool = False  # no parameter gradients

    def label(self) -> str:
        return super().label() + flags_label(frozen=self.frozen)

    def call(self) -> Call:
        random = Random(self)
        gradients = [] if self.frozen else ["dscale"] if self.rms else ["dscale", "doffset"]
        return norm_bwd.bind(
            *(self._rows(random, self.mean), self._rows(random)),
            *(self._rows(random) if self.residual else None, self._parameter(random, 1)),
            want=gradients and [*gradients, "partials"],
            extents={"P": _PARTIAL_SUMS, "V": len(gradients)},
            eps=EPS,
            centred=not self.rms,
        ).filled()


def _benchmarks(kind: type[Norm], sizes: Sizes) -> list[Case]:
    rows = sizes.language_batch * sizes.length
    return [
        Case("layer_norm, ESM-2 650M", kind(rows, 1280), most_sampled=61),
        Case(
            "rms_norm with a residual", kind(rows, 4096, rms=True, residual=True), most_sampled=61
        ),
    ]


_SHARED = {"attributes": {"eps": np.float32, "centred": bool}, "uses_tensor_cores": False}

# Each kernel has a path for aligned rows and another.
norm = define(
    "norm",
    "x:T[G,M,C] residual:T[G,M,C]? scale:T[Gs,C]? offset:T[Go,C]?",
    "out:T[G,M,C] sum:T[G,M,C]?",
    **_SHARED,
    work=lambda a: Work(8 * a.G * a.M * a.C, a.C, a.M, a.C, a.G),
    reference=formula,
    plain=formula,
    example=Norm(21, 72, residual=True, groups=3),
    cases=[
        problem
        for dtype in DTYPES
        for problem in (
            Norm(43, 320, dtype, narrow_parameters=True),
            Norm(7, 1027, dtype, rms=True, residual=True),
            Norm(2, 16384, dtype, rms=True, residual=True),
            Norm(2, 8195, dtype),
        )
    ],
    full_card_cases=[Norm(8191, 1280), Norm(2047, 4096, "bf16", rms=True, residual=True)],
    benchmarks=lambda sizes: _benchmarks(Norm, sizes),
)

norm_bwd = define(
    "norm_bwd",
    "x:T[G,M,C] dout:T[G,M,C] dsum:T[G,M,C]? scale:T[Gs,C]?",
    "dx:T[G,M,C] dscale:f32[G,C]? doffset:f32[G,C]? partials:f32[G,P,V,C]?",
    **_SHARED,
    work=lambda a: Work(12 * a.G * a.M * a.C, a.C, a.M, a.C, a.G),
    reference=backward_formula,
    plain=backward_formula,
    example=NormBackward(21, 72, residual=True, groups=3),
    cases=[
        *(
            problem
            for dtype in DTYPES
            for problem in (
                NormBackward(131, 320, dtype),
                NormBackward(7, 1027, dtype, rms=True, residual=True),
                NormBackward(2, 16384, dtype, residual=True),
                NormBackward(2, 8195, dtype, rms=True),
            )
        ),
        NormBackward(2, 12288, "fp32", residual=True),
        NormBackward(2, 8195, "fp32"),
    ],
    full_card_cases=[
        NormBackward(8191, 1280),
        NormBackward(701, 12288, "bf16", rms=True, residual=True),
    ],
    benchmarks=lambda sizes: _benchmarks(NormBackward, sizes),
)
