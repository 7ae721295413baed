// Attention forward in all its forms: parameters and launcher. The backward pass shares the types.
#pragma once

#include "platform/launch.h"
#include "platform/sizes.h"
#include "platform/types.h"

namespace lk {

using HeadDims = Sizes<8, 16, 24, 32, 48, 64, 96, 128>;

// Keeps the offsets within one tile of the bias in 32 bits.
inline constexpr int64_t kMaxSequenceLength = int64_t{1} << 24;

struct AttentionShape {
  int64_t batch;
  int64_t heads;
  int queries;
  int keys;
  int head_dim;
};

// [batch, head, position, head_dim] in any order of the first three axes. Strides are in elements
// and multiples of 8; the head dimension is contiguous.
template <class Element>
struct HeadTensor {
  LK_HOST_DEVICE Element* at(int64_t batch, int64_t head, int position = 0) const {
    return data + batch * batch_stride + head * head_stride + int64_t{position} * position_stride;
  }

  Element* data;
  int64_t batch_stride;
  int64_t head_stride;
  int position_stride;
};

// How a call departs from AlphaFold's form, which these defaults describe. One that does, or that
// has no key mask, runs on the general kernels, whose blocks take one batch row.
struct AttentionForm {
  LK_HOST_DEVICE int key_head(int head) const { return unsigned(head) / unsigned(group); }

  // Which matrix [queries, keys] of the bias a batch row and head use, and how many there are.
  LK_HOST_DEVICE int64_t bias_matrix(const AttentionShape& shape, int64_t batch, int head) const {
    return (bias_per_batch ? batch : 0) * (bias_per_head ? shape.heads : 1) +
           (bias_per_head ? head : 0);
  }
  LK_HOST_DEVICE int64_t bias_matrices(const AttentionShape& shape) const {
    return (bias_per_batch ? shape.batch : 1) * (bias_per_head ? shape.heads : 1);
  }

  int group = 1;        // adjacent query heads that share one head of K and V
  bool causal = false;  // query i sees the keys up to i. If none is live, it averages all of V
  bool bias_per_batch = false;
  bool bias_per_head = true;
};

template <class Params>
bool has_alphafolds_form(const Params& params) {
  const AttentionForm& form = params.form;
  return form.group == 1 && !form.causal && !form.bias_per_batch && form.bias_per_head &&
         params.key_mask != nullptr;
}

template <class Params>
bool is_general(const Params& params) {
  return !has_alphafolds_form(params) || params.bias == nullptr;
}

struct AttentionParams {
  AttentionShape shape;
  HeadTensor<const Half> query;
  HeadTensor<const Half> key;
  HeadTensor<const Half> value;
  HeadTensor<Half> out;
  const Half* bias;         // [heads, queries, keys], dense; may be null
  const uint8_t* key_mask;  // [batch, keys], dense; not 0 for a live key
  float* lse_log2;          // [batch, heads, queries], dense; may be null
  float scale;
  // If there is a gate, the result is multiplied by sigmoid(gate + gate_bias).
  HeadTensor<const Half> gate = {};
  const Half* gate_bias = nullptr;  // [heads, head_dim]
  // [batch + 1], or null. Keys of batch row n from limits[n] on count as masked, and are not read.
  // The result is zero where that leaves none, and at queries from limits[batch] on.
  const int32_t* limits = nullptr;
  AttentionForm form = {};
  // What out lacks, times kRemainderGain: see rounding_residual.h. Only without a gate and limits.
  HeadTensor<Half> remainder = {};
};

// Keeps the remainder of a small result normal, and that of the largest finite.
inline constexpr float kRemainderGain = 256;

// The logit of every key in a row that has no live one.
inline constexpr float kMaskedLogit = -10000;

// Needs a shape that is not empty, with one of the HeadDims, and throws InvalidArgument if its grid
// is too large.
template <class Arch>
void launch_attention(const AttentionParams& params, Stream stream);

// The part of it for the general kernels, which are a translation unit of their own.
template <class Arch>
void launch_general_attention(const AttentionParams& params, Stream stream);

}  // namespace lk
