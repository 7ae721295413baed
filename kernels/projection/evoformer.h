// The projections that only the fused Evoformer calls: parameters and launchers. Their norms have
// no scale or offset, which the caller folds into the weights. Each launcher needs at least one
// row.
#pragma once

#include "projection/fused_projection.h"

namespace lk {

using MsaWidths = Sizes<64, 256>;
inline constexpr int kOuterSide = 32;  // the channels of each of the outer product's factors
inline constexpr int kGlobalHeadDim = 8;
inline constexpr int kExtraMsaWidth = 64;

struct LnLinearParams {
  KeptRows rows;
  int width;
  int channels;  // a multiple of 32
  float epsilon;
  const Half* x;
  TransposedLinear linear;
  Half* out;
  Half* second;  // if not null, it gets the second half of the channels, and out the first
  bool relu = false;
};

struct GatedOutputParams {
  KeptRows rows;
  int channels;
  int head_rows;  // row m takes the heads of row m % head_rows
  float epsilon;
  const Half* x;
  const Half* heads;
  TransposedLinear gate;
  TransposedLinear projection;
  const Half* residual;  // x or null
  Half* out;
};

struct TrimulUpdateParams {
  KeptRows rows;  // an even number
  int channels;
  float epsilon;
  const Half* product;  // [channels, rows]
  const float* gains;   // [channels]
  const Half* x;
  TransposedLinear projection;
  TransposedLinear gate;
  const Half* residual;  // x or null
  Half* out;
};

struct ColumnSummaryParams {
  int rows;
  int columns;
  float epsilon;
  const Half* x;            // [rows, columns, kExtraMsaWidth]
  const uint8_t* mask;      // [columns, rows]
  TransposedLinear linear;  // to the key, then the value
  float* total;             // [columns, kExtraMsaWidth]
  Half* keys;               // [columns, rows, kGlobalHeadDim], as is the next
  Half* values;
};

template <class Arch>
void launch_ln_linear(const LnLinearParams& params, Stream stream);

template <class Arch>
void launch_gated_output(const GatedOutputParams& params, Stream stream);

template <class Arch>
void launch_trimul_update(const TrimulUpdateParams& params, Stream stream);

template <class Arch>
void launch_column_summary(const ColumnSummaryParams& params, Stream stream);

}  // namespace lk
