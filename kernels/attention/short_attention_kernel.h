// Attention over at most eight keys, as in AlphaFold's attention over templates (one query, four
// keys) and over a single sequence. The maths and the edges are those of attention_kernel.h.
//
// Such a call is a few multiplications for each byte read, and would fill 1/1024 of a tensor-core
// block. Here a few adjacent lanes own a query, with eight channels each. All loads are issued
// before any is needed, so a launch costs one trip to memory. Only the result is rounded to fp16.
#pragma once

#include "attention/attention.h"
#include "attention/gate_and_limits.h"
#include "tile/chunk.h"
#include "tile/row_sum.h"

namespace lk {

struct ShortAttentionParams : AttentionParams {
  int lanes_per_query;  // a power of two
};

template <class Arch>
struct ShortAttentionKernel {
  using Params = ShortAttentionParams;
  static constexpr int kMaxKeys = 8;
  static constexpr int kMaxThreads = 128;
  static constexpr int kMinBlocksPerSm = 4;

  static LK_DEVICE void run(const Params& params) {
    const AttentionShape& shape = params.shape;
    const unsigned lanes = params.lanes_per_query;
    const uint64_t row = uint64_t(block_index()) * (kMaxThreads / lanes) + thread_index() / lanes;
    const int channel = thread_index() % lanes * kChunkElements;
    const int query = row % shape.queries;
    const int64_t head = row / shape.queries % shape.heads;
    const int64_t batch = row / shape.queries / shape.heads;
    // Idle lanes stay for the shuffles, and add zeros.
    const bool has_row = batch < shape.batch;
    const bool has_channels = has_row && channel < shape.head_dim;
    const int key_count = query < query_limit(params) ? key_limit(params, batch, has_row) : 0;
    const bool gated = params.gate.data != nullptr;

    const auto load_channels = [&](const HeadTensor<const Half>& tensor, int position,
                                   bool exists) {
      return load_global_if(has_channels && exists,
                            as_chunk(tensor.at(batch, head, position) + channel));
    };
    const Half* bias_row = params.bias + (head * shape.queries + query) * shape.keys;
    const uint8_t* mask_row = params.key_mask + batch * shape.keys;
    const Chunk query_chunk = load_channels(params.query, query, key_count > 0);
    const Chunk gate = load_channels(params.gate, query, gated && key_count > 0);
    const Chunk gate_bias = load_global_if(
        has_channels && gated, as_chunk(params.gate_bias + head * shape.head_dim + channel));
    Chunk keys[kMaxKeys];
    Chunk values[kMaxKeys];
    Half biases[kMaxKeys];
    uint32_t live[kMaxKeys];
    LK_UNROLL
    for (int j = 0; j < kMaxKeys; ++j) {
      keys[j] = load_channels(params.key, j, j < key_count);
      values[j] = load_channels(params.value, j, j < key_count);
      biases[j] = load_global_if(params.bias && has_row && j < shape.keys, bias_row + j);
      live[j] = load_byte_if(has_row && j < shape.keys, mask_row + j);
    }

    bool keyless = true;
    LK_UNROLL
    for (int j = 0; j < kMaxKeys; ++j) keyless &= live[j] == 0;

    float logits[kMaxKeys] = {};
    float maximum = -kInfinity;
    LK_UNROLL
    for (int j = 0; j < kMaxKeys; ++j) {
      if (j >= shape.keys) break;
      const float logit =
          fmaf(dot_over_lanes(query_chunk, keys[j], lanes), params.scale, to_float(biases[j]));
      logits[j] = live[j] ? logit : keyless ? kMaskedLogit : -kInfinity;
      maximum = fmaxf(maximum, logits[j]);
    }

    float total = 0;
    float sums[kChunkElements] = {};
    LK_UNROLL
    for (int j = 0; j < kMaxKeys; ++j) {
      if (j >= shape.keys) break;
      const float weight = fast_exp2((logits[j] - maximum) * kLog2E);
      total += weight;
      float value[kChunkElements];
      widen(values[j], value);
      LK_UNROLL
      for (int i = 0; i < kChunkElements; ++i) sums[i] = fmaf(weight, value[i], sums[i]);
    }

    const float inverse = fast_reciprocal(total);
    LK_UNROLL
    for (float& sum : sums) sum *= inverse;
    if (gated) apply_gate(sums, gate, gate_bias);
    store_global_if(has_channels, as_chunk(params.out.at(batch, head, query) + channel),
                    select(key_count > 0, narrow(sums), {}));
    if (params.lse_log2 != nullptr) {
      store_global_if(has_row && channel == 0, params.lse_log2 + row,
                      fmaf(maximum, kLog2E, fast_log2(total)));
    }
  }
};

}  // namespace lk
