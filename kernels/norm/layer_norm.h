// ColabFold's layer norm, of fp16 rows of any width: parameters and launcher. norm.h has the op
// library's, which also does this one's work at the usual widths.
#pragma once

#include "platform/launch.h"
#include "platform/types.h"

namespace lk {

// Keeps the places within a row in 32 bits.
inline constexpr int64_t kMaxNormWidth = int64_t{1} << 30;

struct LayerNormShape {
  int64_t rows;
  int width;
};

struct LayerNormParams {
  LayerNormShape shape;
  const Half* x;        // [rows, width]
  const float* scale;   // [width]
  const float* offset;  // [width]
  Half* out;            // [rows, width]
  float epsilon;
};

// Needs a shape that is not empty.
template <class Arch>
void launch_layer_norm(const LayerNormParams& params, Stream stream);

}  // namespace lk
