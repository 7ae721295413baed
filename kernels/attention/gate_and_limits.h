// What the packed forms add to attention: a gate on the result, and limits on keys and queries.
#pragma once

#include "attention/attention.h"
#include "tile/chunk.h"
#include "tile/fragments.h"
#include "tile/shared_tile.h"

namespace lk {

// How many keys of a batch row there are to read. No limit, however wrong, leads outside a row.
LK_DEVICE int key_limit(const AttentionParams& params, int64_t batch, bool exists = true) {
  const int limit = load_global_if(params.limits && exists, params.limits + batch);
  return params.limits ? greater(lesser(limit, params.shape.keys), 0) : params.shape.keys;
}

LK_DEVICE int query_limit(const AttentionParams& params) {
  return params.limits ? key_limit(params, params.shape.batch) : params.shape.queries;
}

LK_DEVICE void apply_gate(float* values, const Chunk& gate, const Chunk& gate_bias) {
  float own[kChunkElements];
  float bias[kChunkElements];
  widen(gate, own);
  widen(gate_bias, bias);
  LK_UNROLL
  for (int i = 0; i < kChunkElements; ++i) values[i] *= sigmoid(own[i] + bias[i]);
}

// The same on a warp's results, before they are rounded.
template <class Output>
class Gate {
 public:
  LK_DEVICE void load_bias(const Half* bias) {
    LK_UNROLL
    for (int c = 0; c < Output::kLaneColumns; c += 2) {
      bias_[c / 2] = load_pair<true>(bias + Output::column(c), 2);
    }
  }

  template <class Arch, int Rows, int Columns>
  LK_DEVICE void apply(Accumulator<Arch, Rows, Columns>& output, SharedTile<Columns> tile) const {
    constexpr int kPart = Columns % 32 == 0 ? 32 : 8;  // keeps wide heads within their registers
    LK_UNROLL
    for (int i = 0; i < Columns / kPart; ++i) {
      OperandA<Arch, Rows, kPart> halves;
      Arch::load(halves, tile.from(0, i * kPart));
      auto logits = Arch::to_accumulator(halves);
      logits.for_each([&](float logit, int r, int c) {
        c += i * logits.kLaneColumns;
        const FloatPair bias = widen(bias_[c / 2]);
        const float exponent = fmaf(logit, -kLog2E, -kLog2E * (c % 2 ? bias.second : bias.first));
        output.value[r][c] *= fast_reciprocal(1 + fast_exp2(exponent));
      });
    }
    sync_warp();  // the results overwrite the gates
  }

 private:
  HalfPair bias_[Output::kLaneColumns / 2] = {};
};

}  // namespace lk
