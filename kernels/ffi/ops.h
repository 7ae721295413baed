// The ops behind the FFI symbols. docs/ffi.md gives their contract.
//
// `check`, defined under checks/, tests everything about a call and gives the launcher's
// parameters, or nothing if the result is empty.
#pragma once

#include <optional>

#include "attention/attention.h"
#include "attention/backward/backward.h"
#include "ffi/call.h"
#include "norm/layer_norm.h"
#include "norm/norm.h"
#include "projection/evoformer.h"
#include "projection/fused_projection.h"
#include "projection/gated_projection.h"
#include "projection/gated_unit.h"
#include "projection/outer_product.h"
#include "rope/rope.h"

namespace lk::ffi {

#define LK_DECLARE_OP(Op, name, Params, launcher)         \
  struct Op {                                             \
    static constexpr char kName[] = name;                 \
    static std::optional<Params> check(const Call& call); \
    template <class Arch>                                 \
    static constexpr auto launch = launcher<Arch>;        \
  }

LK_DECLARE_OP(Attention, "attention", AttentionParams, launch_attention);
LK_DECLARE_OP(AttentionBackward, "attention_bwd", AttentionBackwardParams,
              launch_attention_backward);
LK_DECLARE_OP(PackedAttention, "attention_packed", AttentionParams, launch_attention);
LK_DECLARE_OP(TrimmedAttention, "attention_packed_trim", AttentionParams, launch_attention);
LK_DECLARE_OP(LayerNorm, "layer_norm", LayerNormParams, launch_layer_norm);
LK_DECLARE_OP(GatedProjection, "gated_dual_proj", GatedProjectionParams, launch_gated_projection);
LK_DECLARE_OP(GatedUnit, "gated_unit", GatedUnitParams, launch_gated_unit);
LK_DECLARE_OP(GatedUnitBackward, "gated_unit_bwd", GatedUnitParams, launch_gated_unit_backward);
LK_DECLARE_OP(LnGatedProjection, "ln_gated_dual_proj", LnGatedProjectionParams,
              launch_ln_gated_projection);
LK_DECLARE_OP(TrimulEpilogue, "trimul_epilogue", TrimulEpilogueParams, launch_trimul_epilogue);
LK_DECLARE_OP(LnProjection, "ln_projection", LnProjectionParams, launch_ln_projection);
LK_DECLARE_OP(OutputProjection, "output_projection", OutputProjectionParams,
              launch_output_projection);
LK_DECLARE_OP(Transition, "transition", TransitionParams, launch_transition);
LK_DECLARE_OP(OuterUpdate, "opm_update", OuterUpdateParams, launch_outer_update);
LK_DECLARE_OP(OuterProduct, "opm_outer", OuterProductParams, launch_outer_product);
LK_DECLARE_OP(DotProductAttention, "dot_product_attention", AttentionParams, launch_attention);
LK_DECLARE_OP(DotProductAttentionBackward, "dot_product_attention_bwd", AttentionBackwardParams,
              launch_attention_backward);
LK_DECLARE_OP(NormForward, "norm", NormParams, launch_norm);
LK_DECLARE_OP(NormBackward, "norm_bwd", NormBackwardParams, launch_norm_backward);
LK_DECLARE_OP(Rope, "rope", RopeParams, launch_rope);
LK_DECLARE_OP(LnLinear, "ln_linear", LnLinearParams, launch_ln_linear);
LK_DECLARE_OP(GatedOutput, "gated_output", GatedOutputParams, launch_gated_output);
LK_DECLARE_OP(ProjectedTransition, "projected_transition", TransitionParams, launch_transition);
LK_DECLARE_OP(GatedTransition, "gated_transition", TransitionParams, launch_transition);
LK_DECLARE_OP(TrimulUpdate, "trimul_update", TrimulUpdateParams, launch_trimul_update);
LK_DECLARE_OP(OuterFactors, "opm_factors", LnLinearParams, launch_ln_linear);
LK_DECLARE_OP(OuterFinish, "opm_finish", OuterFinishParams, launch_outer_finish);
LK_DECLARE_OP(ColumnSummary, "column_summary", ColumnSummaryParams, launch_column_summary);

// ROW(op, its symbol on Volta, its symbol on Turing and later)
#define LK_FOR_EACH_OP(ROW)                                                        \
  ROW(Attention, VoltaWmma, VoltaMma)                                              \
  ROW(AttentionBackward, VoltaWmmaBwd, VoltaMmaBwd)                                \
  ROW(PackedAttention, VoltaWmmaPacked, VoltaMmaPacked)                            \
  ROW(TrimmedAttention, VoltaWmmaPackedTrim, VoltaMmaPackedTrim)                   \
  ROW(LayerNorm, VoltaLayerNorm, VoltaLayerNorm)                                   \
  ROW(GatedProjection, VoltaGdpWmma, VoltaGdp)                                     \
  ROW(GatedUnit, VoltaGluWmma, VoltaGlu)                                           \
  ROW(GatedUnitBackward, VoltaGluBwdWmma, VoltaGluBwd)                             \
  ROW(LnGatedProjection, VoltaLnGdpWmma, VoltaLnGdp)                               \
  ROW(TrimulEpilogue, VoltaTrimulEpilogueWmma, VoltaTrimulEpilogue)                \
  ROW(LnProjection, VoltaLnProjWmma, VoltaLnProj)                                  \
  ROW(OutputProjection, VoltaOutProjWmma, VoltaOutProj)                            \
  ROW(Transition, VoltaTransitionWmma, VoltaTransition)                            \
  ROW(OuterUpdate, VoltaOpmUpdateWmma, VoltaOpmUpdate)                             \
  ROW(OuterProduct, VoltaOpmOuterWmma, VoltaOpmOuter)                              \
  ROW(DotProductAttention, VoltaDotAttentionWmma, VoltaDotAttention)               \
  ROW(DotProductAttentionBackward, VoltaDotAttentionBwdWmma, VoltaDotAttentionBwd) \
  ROW(NormForward, VoltaNormWmma, VoltaNorm)                                       \
  ROW(NormBackward, VoltaNormBwdWmma, VoltaNormBwd)                                \
  ROW(Rope, VoltaRopeWmma, VoltaRope)                                              \
  ROW(LnLinear, VoltaLnLinearWmma, VoltaLnLinear)                                  \
  ROW(GatedOutput, VoltaGatedOutWmma, VoltaGatedOut)                               \
  ROW(ProjectedTransition, VoltaProjTransitionWmma, VoltaProjTransition)           \
  ROW(GatedTransition, VoltaGatedTransitionWmma, VoltaGatedTransition)             \
  ROW(TrimulUpdate, VoltaTrimulUpdateWmma, VoltaTrimulUpdate)                      \
  ROW(OuterFactors, VoltaOpmFactorsWmma, VoltaOpmFactors)                          \
  ROW(OuterFinish, VoltaOpmFinishWmma, VoltaOpmFinish)                             \
  ROW(ColumnSummary, VoltaColumnSummaryWmma, VoltaColumnSummary)

}  // namespace lk::ffi
