// The three ways to finish an outer product mean: parameters and launchers.
// All need a result that is not empty.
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

struct OuterFinishParams {
  ProjectionShape shape;  // pairs, left channels x kOuterRightWidth, and output channels
  int positions;
  const Half* x;        // [pairs / positions, left channels, positions, kOuterRightWidth]
  const Half* weights;  // [depth, columns]
  const float* gains;   // [columns], as is the next
  const float* bias;
  const float* norm;     // [pairs]
  const Half* residual;  // may be out itself
  const Half* keep;      // [pairs], or null if all are live
  float epsilon;
  Half* out;  // [pairs, columns]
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
void launch_outer_finish(const OuterFinishParams& params, Stream stream);

template <class Arch>
void launch_outer_product(const OuterProductParams& params, Stream stream);

}  // namespace lk
