// The two forms of the outer product mean over a shallow alignment: parameters and launchers.
// Both need a result that is not empty.
#pragma once

#include "platform/sizes.h"
#include "platform/types.h"
#include "projection/tiled/shape.h"

namespace lk {

using OuterChannels = Sizes<16, 32, 64, 128>;
inline constexpr int kOuterSequences = 16;
inline constexpr int kOuterRightWidth = 32;

struct OuterUpdateParams {
  ProjectionShape shape;  // depth is a multiple of 8; columns are positions x channels
  int positions;
  int channels_log2;
  const Half* x;         // [rows, depth]
  const Half* weights;   // [depth, columns]
  const float* bias;     // [channels]
  const float* norm;     // [rows, positions]
  const Half* residual;  // may be null, or out itself
  const Half* keep;      // [rows, positions], or null if all are live
  float epsilon;
  Half* out;  // [rows, columns]
};

struct OuterProductParams {
  int rows;
  int positions;
  int left_width;  // a multiple of 8
  int channels;
  const Half* left;     // [kOuterSequences, rows, left_width]
  const Half* right;    // [kOuterSequences, positions, kOuterRightWidth]
  const Half* weights;  // [channels, left_width x kOuterRightWidth]
  Half* out;            // [rows, positions, channels]
};

template <class Arch>
void launch_outer_update(const OuterUpdateParams& params, Stream stream);

template <class Arch>
void launch_outer_product(const OuterProductParams& params, Stream stream);

}  // namespace lk
