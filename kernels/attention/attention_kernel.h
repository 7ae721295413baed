// FlashAttention-2 (Dao 2023): out = softmax(scale * q . k + bias) . v over the live keys.
// q, out: [batch, heads, queries, head_dim] fp16. k, v: [batch, heads, keys, head_dim] fp16.
//
// A block owns a tile of queries of one head in a few batch rows, and streams their keys and values
// through two shared buffers. A warp owns a strip of those queries in all the block's batch rows,
// so it loads and widens each bias tile once for all of them. Scores, weights and the output stay
// in registers. Weights are rounded to fp16 for the second product, and the result once.
//
// Tiles run the same loop whatever the lengths: keys past the end are not read and are masked. A
// masked key has weight 0; a row with no live key gives the mean of v. With limits, a block stops
// at its rows' last live key, and warps past the last live query only store zeros.
//
// The general kernel takes every AttentionForm. A causal warp stops after its last query's key,
// unless one of its queries sees no live key and so has to average them all. Only this kernel
// can give the remainder.
#pragma once

#include "attention/attention.h"
#include "attention/bias_tile.h"
#include "attention/key_mask.h"
#include "attention/key_stream.h"
#include "attention/query_strips.h"
#include "attention/rounding_residual.h"
#include "attention/softmax.h"
#include "attention/tiling.h"
#include "tile/sm70.h"
#include "tile/sm75.h"

namespace lk {

template <class Arch, int HeadDim, AttentionVariant Variant>
class AttentionKernel {
  static constexpr bool kGeneral = Variant == AttentionVariant::kGeneral;

 public:
  using Params = AttentionKernelParams;
  static constexpr AttentionTiling kTiling = attention_tiling<Arch>(HeadDim, Variant);
  static constexpr int kBatchRows = kTiling.batch_rows;
  static constexpr int kWarpQueries = kTiling.warp_queries;
  static constexpr int kBlockQueries = kTiling.warps * kWarpQueries;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kMaxThreads = kTiling.warps * kWarpSize;
  static constexpr int kMinBlocksPerSm = 8 / kTiling.warps;

 private:
  using Place = AttentionPlace<kBatchRows, kTiling.warps, kWarpQueries, kGeneral>;
  using Strips = QueryStrips<Place, HeadDim>;
  using Scores = Accumulator<Arch, kWarpQueries, kKeys>;
  using Output = Accumulator<Arch, kWarpQueries, HeadDim>;
  using Bias = BiasTile<Scores, Variant>;
  using KeyOrder = typename Bias::KeyOrder;
  using Keys = KeyStream<kBatchRows, kKeys, HeadDim, kMaxThreads, KeyOrder, kGeneral>;
  using Softmax = OnlineSoftmax<Scores::kLaneRows>;
  using Tile = SharedTile<HeadDim>;

  // Only the remainder needs it, but here a choice between two ways to add would spill.
  static constexpr bool kAlwaysFromZero = kGeneral && std::is_same_v<Arch, Sm75> && HeadDim == 64;

  // Registers hold the scores of two batch rows at a time.
  static constexpr int kGroupRows = lesser(kBatchRows, 2);

  // Q comes in, and the output goes out, through the memory that holds K and V in between. Any
  // part of Q that has to stay lies after them.
  static constexpr int kSharedDepth = kTiling.shared_query_depth;
  static constexpr int kHeldDepth = HeadDim - kSharedDepth;
  static constexpr int kStripRows = kBatchRows * kBlockQueries;
  static constexpr int kMaximaAt = greater<int>(
      Keys::kBytes + kStripRows * kSharedDepth * sizeof(Half), kStripRows* Tile::kRowBytes);
  static constexpr int kMaximaBytes = Softmax::RunningMaxima::kWarpBytes;
  static constexpr int kRemainderAt = kMaximaAt + kBatchRows * kTiling.warps * kMaximaBytes;
  using Residual = RoundingResidual<Arch, kWarpQueries, kKeys, kMaxThreads, kRemainderAt>;
  static_assert(!kGeneral || kBatchRows == 1, "forms and remainders are kept for one batch row");
  static constexpr int kFirstLiveKeysAt = kGeneral ? Residual::kEnd : kRemainderAt;

 public:
  static constexpr int kSharedBytes = kFirstLiveKeysAt + 4 * kBatchRows;
  static_assert(kSharedBytes <= kMaxSharedBytes);

  // For the queries from `begin` up to `end`, which is the last or ends a tile.
  static void enqueue(const AttentionParams& params, Stream stream, int begin, int end) {
    const int query_tiles = ceil_div(end - begin, kBlockQueries);
    const int64_t batch_tiles = ceil_div(params.shape.batch, kBatchRows);
    const LaunchPlan plan{kGeneral ? "general_attention" : "attention",
                          checked_blocks(batch_tiles * params.shape.heads * query_tiles),
                          kMaxThreads,
                          kSharedBytes,
                          kBatchRows,
                          kBlockQueries,
                          kKeys,
                          kWarpQueries};
    launch<AttentionKernel>(plan, stream,
                            {params, LogitScale::of(params.scale), begin, Divisor::of(query_tiles),
                             Divisor::of(batch_tiles)});
  }

  static LK_DEVICE void run(const Params& params) {
    const Place place(params);
    AttentionKernel kernel(params, place);
    if (place.keys > 0) kernel.attend(place);
    // Worked out afresh, because the loop has no registers to keep it in.
    kernel.store_results(Place(params));
  }

 private:
  LK_DEVICE AttentionKernel(const Params& params, const Place& place)
      : params_(params),
        keys_(params, place.batch(Keys::copied_row()),
              kGeneral ? params.form.key_head(place.head) : place.head,
              key_limit(params, place.batch(Keys::copied_row()))),
        bias_(params,
              kGeneral ? params.form.bias_matrix(params.shape, place.first_batch, place.head)
                       : place.head,
              place.first_query),
        first_query_(place.first_query) {}

  LK_DEVICE bool is_causal() const { return kGeneral && params_.form.causal; }
  LK_DEVICE bool has_remainder() const { return kGeneral && params_.remainder.data != nullptr; }

  // Where the keys end for `count` queries.
  LK_DEVICE int end_of_keys(const Place& place, int first_query, int count,
                            int first_live_key) const {
    const bool stops = is_causal() && first_live_key <= first_query;
    return stops ? lesser(first_query + count, place.keys) : place.keys;
  }

  LK_DEVICE void attend(const Place& place) {
    keys_.fetch();
    bias_.fetch(0);
    const auto rest_of_queries = load_queries(place);
    LK_UNROLL
    for (int b = 0; b < kBatchRows; ++b) {
      softmax_[b].begin(maxima(b));
      outputs_[b] = {};
    }
    if (has_remainder()) Residual::begin();
    const int first_live = keys_.first_live_key(place.keys);
    if (Keys::is_row_leader()) store_shared(kFirstLiveKeysAt + 4 * Keys::copied_row(), first_live);
    sync_block();  // K and V overwrite the queries
    if constexpr (kSharedDepth > 0) Arch::store(rest_of_queries, shared_queries());
    SharedAddress stage = 0;
    keys_.commit(stage);
    sync_block();  // all warps read what each copied

    // Warps past the last query only help to copy.
    const bool has_queries = place.live_queries > 0;
    const int block_end = end_of_keys(place, place.block_query, kBlockQueries, first_live);
    const int warp_end =
        has_queries ? end_of_keys(place, place.first_query, kWarpQueries, first_live) : 0;
    int first_key = 0;
    LK_NO_UNROLL
    do {
      keys_.fetch();
      if (kGeneral ? first_key < warp_end : has_queries) attend_to_tile(first_key, stage);
      stage = Keys::other(stage);
      keys_.commit(stage);
      sync_block();  // publishes this stage, and frees the other for the next copy or the output
      first_key += kKeys;
    } while (first_key < block_end);
  }

  LK_DEVICE void attend_to_tile(int first_key, SharedAddress stage) {
    const Scores bias = bias_.widened(first_key, params_.logit_scale.bias_factor);
    const float factor = params_.logit_scale.log2_factor;
    const auto live_keys = Keys::live_keys(stage);
    const bool meets_diagonal = is_causal() && first_key + kKeys > first_query_;
    LK_UNROLL
    for (int group = 0; group < kBatchRows; group += kGroupRows) {
      Scores scores[kGroupRows];
      bool unusual = false;
      LK_UNROLL
      for (int b = group; b < group + kGroupRows; ++b) {
        scores[b - group] = bias;
        Arch::multiply_add_transposed(scores[b - group], queries_[b],
                                      Keys::keys(stage, b).from(0, kSharedDepth));
        if constexpr (kSharedDepth > 0)
          add_rest_of_queries(scores[b - group], Keys::keys(stage, b));
        unusual |= softmax_[b].needs_rescale(scores[b - group], factor);
        unusual |= live_keys.of_row[b] != ~0u || meets_diagonal;
      }

      // One branch for all that is rare, so that the code on either side of it is long enough for
      // the compiler to overlap tensor work with the softmax.
      if (any_lane(unusual)) {
        LK_UNROLL
        for (int b = group; b < group + kGroupRows; ++b) {
          if (is_causal()) {
            if (any_lane(live_keys.of_row[b] != ~0u || meets_diagonal)) {
              mask_causal_scores<KeyOrder>(
                  scores[b - group], live_keys.of_row[b], first_query_ - first_key,
                  first_live_key(b) - first_query_, params_.shape.keys - first_key);
            }
          } else if (any_lane(live_keys.of_row[b] != ~0u)) {
            mask_scores<KeyOrder>(scores[b - group], live_keys.of_row[b],
                                  is_keyless(b) ? params_.shape.keys - first_key : 0);
          }
          softmax_[b].rescale(scores[b - group], outputs_[b], factor, maxima(b),
                              [&](int r, float shrink) {
                                if (has_remainder()) Residual::rescale(r, shrink);
                              });
        }
      }

      LK_UNROLL
      for (int b = group; b < group + kGroupRows; ++b) {
        softmax_[b].exponentiate(scores[b - group], factor);
        const auto weights = Arch::to_operand(scores[b - group], typename Softmax::PackWeights{});
        if (kAlwaysFromZero || has_remainder()) {
          add_from_zero(outputs_[b], weights, Keys::values(stage, b));
          if (has_remainder()) Residual::add(weights);
        } else {
          Arch::multiply_add(outputs_[b], weights, Keys::values(stage, b));
        }
        // Not sooner: it needs the registers that some scores have just given up.
        if (b == kBatchRows - kGroupRows) bias_.fetch(first_key + kKeys);
      }
    }
  }

  // Returns the part that is to stay in shared memory.
  LK_DEVICE auto load_queries(const Place& place) {
    Strips strips(place);
    strips.load(params_.query, warp_tile(0));
    strips.apply_sign(warp_tile(0), params_.logit_scale);
    sync_warp();  // other lanes read what each wrote
    LK_UNROLL
    for (int b = 0; b < kBatchRows; ++b)
      Arch::load(queries_[b], warp_tile(b).from(0, kSharedDepth));
    OperandA<Arch, kWarpQueries, greater(kSharedDepth, kChunkElements)> rest = {};
    if constexpr (kSharedDepth > 0) Arch::load(rest, warp_tile(0));
    return rest;
  }

  static LK_DEVICE void add_rest_of_queries(Scores& scores, Tile keys) {
    OperandA<Arch, kWarpQueries, kSharedDepth> rest;
    Arch::load(rest, shared_queries());
    Arch::multiply_add_transposed(scores, rest, keys);
  }

  // No lane holds eight adjacent channels, so gates and results go by way of shared memory.
  LK_DEVICE void store_results(const Place& place) {
    if (place.queries <= 0) return;
    Strips strips(place);
    Gate<Output> gate;
    if (params_.gate.data) {
      strips.load(params_.gate, warp_tile(0));
      gate.load_bias(params_.gate_bias + place.head * HeadDim);
      sync_warp();  // other lanes read what each wrote
    }
    // The rows take turns in the first one's registers, so that one copy of the code serves all.
    LK_NO_UNROLL
    for (int b = 0; b < kBatchRows; ++b) {
      if (place.is_live(b)) finish_row(place, b, gate);
      LK_UNROLL
      for (int later = 1; later < kBatchRows; ++later) {
        outputs_[later - 1] = outputs_[later];
        softmax_[later - 1] = softmax_[later];
      }
    }
    sync_warp();  // other lanes read what each wrote
    strips.store(params_.out, warp_tile(0));
    if (!has_remainder()) return;

    Residual::replace(outputs_[0], softmax_[0]);
    sync_warp();  // all lanes have read the results
    Arch::store(Arch::to_operand(outputs_[0]), warp_tile(0));
    sync_warp();  // other lanes read what each wrote
    strips.store(params_.remainder, warp_tile(0));
  }

  LK_DEVICE void finish_row(const Place& place, int b, const Gate<Output>& gate) {
    float lse_log2[Softmax::kRows];
    softmax_[0].normalise(outputs_[0], lse_log2);
    if (params_.gate.data) gate.apply(outputs_[0], warp_tile(b));
    Arch::store(Arch::to_operand(outputs_[0]), warp_tile(b));

    if (params_.lse_log2 == nullptr) return;
    Softmax::to_lse_log2(lse_log2, params_.logit_scale.log2_factor, maxima(b));
    const AttentionShape& shape = params_.shape;
    float* strip = params_.lse_log2 + (place.batch(b) * shape.heads + place.head) * shape.queries +
                   place.first_query;
    const int blind_rows = is_causal() || is_keyless(b) ? first_live_key(b) - place.first_query : 0;
    Scores::deal_rows(lse_log2, [&](bool has_row, int row, float lse) {
      store_global_if(has_row && row < place.queries, strip + row,
                      lse + (row < blind_rows ? kMaskedLogit * kLog2E : 0));
    });
  }

  static LK_DEVICE int first_live_key(int b) { return load_shared<int>(kFirstLiveKeysAt + 4 * b); }
  static LK_DEVICE bool is_keyless(int b) { return first_live_key(b) == kNoKey; }
  static LK_DEVICE typename Softmax::RunningMaxima maxima(int b) {
    return {SharedAddress(kMaximaAt + (warp_index() * kBatchRows + b) * kMaximaBytes)};
  }
  static LK_DEVICE Tile warp_tile(int b) {
    return Tile{0}.from((warp_index() * kBatchRows + b) * kWarpQueries);
  }
  static LK_DEVICE auto shared_queries() {
    return SharedTile<kSharedDepth>{Keys::kBytes}.from(warp_index() * kWarpQueries);
  }

  const Params& params_;
  Keys keys_;
  Bias bias_;
  const int first_query_;
  OperandA<Arch, kWarpQueries, kHeldDepth> queries_[kBatchRows];
  Softmax softmax_[kBatchRows];
  Output outputs_[kBatchRows];
};

}  // namespace lk
