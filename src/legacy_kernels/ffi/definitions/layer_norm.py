"""ColabFold's layer norm, of float16 rows of any width."""

import dataclasses
from typing import ClassVar

import numpy as np

from legacy_kernels.ffi import formulas
from legacy_kernels.ffi.benchmark import Case
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    in_float64,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import EPS, Random


@dataclasses.dataclass(frozen=True)
class LayerNorm:
    """Layer norm of rows with unit spread about `mean`."""

    kernel: ClassVar[str] = "layer_norm"
    rows: int
    width: int
    mean: float = 0

    def label(self) -> str:
        return f"M={self.rows} C={self.width}" + f" mean={self.mean:g}" * (self.mean != 0)

    def call(self) -> Call:
        random = Random(self)
        x = random.normal((self.rows, self.width), mean=self.mean)
        return layer_norm.bind(x, *random.norm_parameters(self.width), eps=EPS)


layer_norm = define(
    "layer_norm",
    "x[M,C] scale:f32[C] offset:f32[C]",
    "out[M,C]",
    attributes={"eps": np.float32},
    alias="x",
    work=lambda a: Work(8 * a.M * a.C, a.C, a.M, a.C),
    uses_tensor_cores=False,
    reference=in_float64(formulas.layer_norm),
    plain=formulas.layer_norm,
    example=LayerNorm(65, 128),
    cases=[
        *(LayerNorm(261, width) for width in (64, 128)),
        LayerNorm(65, 256, mean=1000),
        LayerNorm(65, 43),
        LayerNorm(33, 261),
        *(LayerNorm(3, width) for width in (4096, 20001)),
        *(LayerNorm(2, width) for width in (10000, 32768, 40000, 40003)),
    ],
    full_card_cases=[LayerNorm(68121, 128)],
    benchmarks=lambda s: [
        Case("pair", LayerNorm(s.pairs, 128)),
        Case("MSA", LayerNorm(s.msa, 256)),
    ],
)
