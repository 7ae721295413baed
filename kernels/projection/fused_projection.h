// Projections of rows with a norm before them or a gate or residual after: parameters and
// launchers. Each launcher needs at least one row, and throws InvalidArgument for a width that has
// no kernel.
#pragma once

#include "platform/launch.h"
#include "platform/sizes.h"
#include "platform/types.h"

namespace lk {

// Keeps row numbers in 32 bits, when doubled for bytes and a few grids past the end too.
inline constexpr int64_t kMaxFusedRows = int64_t{1} << 29;
inline constexpr int64_t kMaxFusedChannels = 1 << 20;

// The input widths that have kernels. The wide ones serve the triangle multiplication alone.
using NarrowWidths = Sizes<64, 128>;
using WideWidths = Sizes<256, 320, 448>;
using EvoformerWidths = Sizes<64, 128, 256>;

inline constexpr int kMaxBiasHeads = 32;
inline constexpr int kHiddenBlock = 64;  // the last axis of a transition's second weights

// A row is live if its keep is above 0. Others are not read, and their result is the residual or 0.
struct KeptRows {
  int count;
  const Half* keep;  // [count], or null if all are live
};

struct Norm {
  const float* scale;
  const float* offset;
  float epsilon;
};

struct TransposedLinear {
  const Half* weights;  // [channels, width]
  const Half* bias;     // [channels]
};

struct LnGatedProjectionParams {
  KeptRows rows;  // keep is also a factor
  int width;
  int channels;  // of both halves; a multiple of 64
  const Half* x;
  Norm norm;
  TransposedLinear projection;
  TransposedLinear gate;
  Half* left;  // [channels / 2, rows], as is the next
  Half* right;
};

struct TrimulEpilogueParams {
  KeptRows rows;
  int product_width;
  int width;
  int channels;          // a multiple of 32
  const float* product;  // [product_width, rows]
  Norm product_norm;
  TransposedLinear projection;
  const Half* x;
  Norm norm;
  TransposedLinear gate;
  const Half* residual;  // x or null
  Half* out;
};

struct LnProjectionParams {
  KeptRows rows;
  int width;
  int channels;  // a multiple of 64, or 0
  int heads;
  const Half* x;
  Norm norm;
  const Half* weights;       // [channels, width]
  const Half* head_weights;  // [heads, width]
  Half* out;                 // [rows, channels]
  Half* head_out;            // [heads, rows]
};

struct OutputProjectionParams {
  KeptRows rows;
  int width;
  int channels;  // a multiple of 32
  const Half* x;
  TransposedLinear projection;
  const Half* residual;  // may be null, or out itself
  Half* out;
};

inline constexpr int kGateBlock = 16;

struct TransitionParams {
  KeptRows rows;
  int width;
  int hidden;  // a multiple of kHiddenBlock
  const Half* x;
  Norm norm;
  TransposedLinear expand;
  TransposedLinear contract;  // its weights are [hidden / kHiddenBlock, width, kHiddenBlock]
  bool add_input;
  Half* out;  // may be x itself
  // If there are heads, x + heads . transpose(their weights) + their bias takes the place of x.
  const Half* heads = nullptr;  // [rows, width]
  TransposedLinear heads_projection = {};
  // Then there are no biases, and expand's weights are [hidden / kGateBlock, 2, kGateBlock, width].
  bool is_gated = false;
};

template <class Arch>
void launch_ln_gated_projection(const LnGatedProjectionParams& params, Stream stream);

template <class Arch>
void launch_trimul_epilogue(const TrimulEpilogueParams& params, Stream stream);

template <class Arch>
void launch_ln_projection(const LnProjectionParams& params, Stream stream);

template <class Arch>
void launch_output_projection(const OutputProjectionParams& params, Stream stream);

template <class Arch>
void launch_transition(const TransitionParams& params, Stream stream);

}  // namespace lk
