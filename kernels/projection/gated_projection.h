// The gated dual projection: parameters and launcher.
#pragma once

#include "platform/launch.h"
#include "platform/types.h"
#include "projection/tiled/shape.h"

namespace lk {

// The values are those of the `activation` attribute.
enum class Activation { kSigmoid = 0, kSwish = 1 };

struct Linear {
  const Half* weights;  // [depth, columns]
  const Half* bias;     // [columns]
};

struct GatedProjectionParams {
  ProjectionShape shape;
  const Half* x;  // [rows, depth]
  Linear projection;
  Linear gate;
  const Half* mask;  // [rows]
  Half* out;         // [rows, columns]
  Activation activation;
};

// Needs rows and columns; the depth may be zero.
template <class Arch>
void launch_gated_projection(const GatedProjectionParams& params, Stream stream);

}  // namespace lk
