"""Seeded random calls of each op, from its definition. `Call.expected` answers them in float64."""

from legacy_kernels.ffi import OPS, Call
from legacy_kernels.ffi.definitions.attention import Attention, AttentionBackward
from legacy_kernels.ffi.definitions.attention_packed import PackedAttention, TrimmedAttention
from legacy_kernels.ffi.definitions.column_summary import ColumnSummary
from legacy_kernels.ffi.definitions.dot_product_attention import (
    DotAttention,
    DotAttentionBackward,
    RefinedAttention,
    RefinedAttentionBackward,
)
from legacy_kernels.ffi.definitions.gated_dual_proj import GatedDualProj
from legacy_kernels.ffi.definitions.gated_output import GatedOutput
from legacy_kernels.ffi.definitions.gated_unit import (
    ACTIVATIONS,
    GatedUnit,
    GatedUnitBackward,
    LiftedGatedUnitBackward,
)
from legacy_kernels.ffi.definitions.layer_norm import LayerNorm
from legacy_kernels.ffi.definitions.ln_gated_dual_proj import WIDE_TRIMUL, LnGatedDualProj
from legacy_kernels.ffi.definitions.ln_linear import LnLinear, OpmFactors
from legacy_kernels.ffi.definitions.ln_projection import LnProjection
from legacy_kernels.ffi.definitions.norm import Norm, NormBackward
from legacy_kernels.ffi.definitions.opm_finish import OpmFinish
from legacy_kernels.ffi.definitions.opm_outer import OpmOuter
from legacy_kernels.ffi.definitions.opm_update import OPM_FEATURES, OpmUpdate
from legacy_kernels.ffi.definitions.output_projection import OutputProjection
from legacy_kernels.ffi.definitions.rope import Rope
from legacy_kernels.ffi.definitions.transition import ProjectedTransition, Transition
from legacy_kernels.ffi.definitions.trimul_epilogue import TrimulEpilogue
from legacy_kernels.ffi.definitions.trimul_update import TrimulUpdate
from legacy_kernels.ffi.problem import DTYPES, EPS, HEAD_DIMS, Problem, Random

__all__ = [
    "ACTIVATIONS",
    "CASES",
    "DTYPES",
    "EPS",
    "FULL_CARD_CASES",
    "HEAD_DIMS",
    "OPM_FEATURES",
    "OPS",
    "WIDE_TRIMUL",
    "Attention",
    "AttentionBackward",
    "Call",
    "ColumnSummary",
    "DotAttention",
    "DotAttentionBackward",
    "GatedDualProj",
    "GatedOutput",
    "GatedUnit",
    "GatedUnitBackward",
    "LayerNorm",
    "LiftedGatedUnitBackward",
    "LnGatedDualProj",
    "LnLinear",
    "LnProjection",
    "Norm",
    "NormBackward",
    "OpmFactors",
    "OpmFinish",
    "OpmOuter",
    "OpmUpdate",
    "OutputProjection",
    "PackedAttention",
    "Problem",
    "ProjectedTransition",
    "Random",
    "RefinedAttention",
    "RefinedAttentionBackward",
    "Rope",
    "Transition",
    "TrimmedAttention",
    "TrimulEpilogue",
    "TrimulUpdate",
]

CASES = tuple(case for op in OPS.values() for case in op.cases)
FULL_CARD_CASES = tuple(case for op in OPS.values() for case in op.full_card_cases)
