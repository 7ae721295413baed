// FlashAttention-2 (Dao 2023): out = softmax(scale * q . k + bias) . v over the live keys.
// q, out: [batch, heads, queries, head_dim] fp16. k, v: [batch, heads, keys, head_dim] fp16.
//
// A block owns a tile of queries of one head in a few batch rows, and streams their keys and values
// through two shared buffers. A warp owns a strip of those queries in all the block's batch rows,
// so it loads and widens each bias tile once for all of them. Scores, weights and the output stay
// in registers. Weights are rounded to fp16 for the second product, and the result once, or again
// after a gate.
//
// Tiles run the same loop whatever the lengths: keys past the end are not read and are masked. A
// masked key has weight 0; a row with no live key gives the mean of v. With limits, a block stops
// at its rows' last live key, and warps past the last live query only store zeros.
//
// The `General` kernel takes every AttentionForm. A causal warp stops after its last query's key,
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

template <class Arch, int HeadDim, bool AlignedBias, bool General = false>
class AttentionKernel {
 public:
  using Params = AttentionKernelParams;
  static constexpr AttentionTiling kTiling = attention_tiling<Arch>(HeadDim, General);
  static constexpr int kBatchRows = kTiling.batch_rows;
  static constexpr int kWarpQueries = kTiling.warp_queries;
  static constexpr int kBlockQueries = kTiling.warps * kWarpQueries;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kMaxThreads = kTiling.warps * kWarpSize;
  static constexpr int kMinBlocksPerSm = 8 / kTiling.warps;

 private:
  using Place = AttentionPlace<kBatchRows, kTiling.warps, kWarpQueries, General>;
  using Strips = QueryStrips<Place, HeadDim>;
  using Scores = Accumulator<Arch, kWarpQueries, kKeys>;
  using Output = Accumulator<Arch, kWarpQueries, HeadDim>;
  using Bias = BiasTile<Scores, AlignedBias, General>;
  using KeyOrder = typename Bias::KeyOrder;
  using Keys = KeyStream<kBatchRows, kKeys, HeadDim, kMaxThreads, KeyOrder, General>;
  using Softmax = OnlineSoftmax<Scores::kLaneRows>;
  using Tile = SharedTile<HeadDim>;

  // A last tile that is at most half full is staged at the start, and multiplied at half the width.
  static constexpr bool kHasTail = kTiling.half_last_tile;
  using TailScores = Accumulator<Arch, kWarpQueries, kKeys / 2>;
  using TailOrder = ColumnOrder<TailScores, 2>;
  using Tail = KeyStream<kBatchRows, kKeys / 2, HeadDim, kMaxThreads, TailOrder>;

  // Registers hold the scores of two batch rows at a time.
  static constexpr int kGroupRows = lesser(kBatchRows, 2);

  // Q comes in, and the output goes out, through the memory that holds K and V in between, unless
  // Q has to stay there.
  static constexpr bool kQueriesInRegisters = kTiling.queries_in_registers;
  static constexpr int kQueriesAt = kQueriesInRegisters ? 0 : Keys::kBytes;
  static constexpr int kMaximaAt =
      greater(Keys::kBytes, kQueriesAt + kBatchRows * kBlockQueries * Tile::kRowBytes);
  static constexpr int kMaximaBytes = Softmax::RunningMaxima::kWarpBytes;
  static constexpr int kTailAt = kMaximaAt + kBatchRows * kTiling.warps * kMaximaBytes;
  static constexpr int kRemainderAt = kTailAt + (kHasTail ? Tail::kStageBytes : 0);
  using Residual = RoundingResidual<Arch, kWarpQueries, kKeys, kMaxThreads, kRemainderAt>;
  static_assert(!General || kBatchRows == 1, "forms and remainders are kept for one batch row");
  static constexpr int kFirstLiveKeysAt = General ? Residual::kEnd : kRemainderAt;

 public:
  static constexpr int kSharedBytes = kFirstLiveKeysAt + 4 * kBatchRows;
  static_assert(kSharedBytes <= kMaxSharedBytes);

  static LaunchPlan plan(const AttentionShape& shape) {
    const int64_t blocks =
        ceil_div(shape.batch, kBatchRows) * shape.heads * ceil_div(shape.queries, kBlockQueries);
    return {General ? "general_attention" : "attention",
            checked_blocks(blocks),
            kMaxThreads,
            kSharedBytes,
            kBatchRows,
            kBlockQueries,
            kKeys,
            kWarpQueries,
            kHasTail ? kKeys / 2 : 0};
  }

  static void enqueue(const AttentionParams& params, Stream stream) {
    launch<AttentionKernel>(plan(params.shape), stream,
                            {params, LogitScale::of(params.scale),
                             unsigned(ceil_div(params.shape.queries, kBlockQueries)),
                             unsigned(ceil_div(params.shape.batch, kBatchRows))});
  }

  static LK_DEVICE void run(const Params& params) {
    const Place place(params);
    AttentionKernel kernel(params, place);
    if (place.keys > 0) kernel.attend(place);
    // Worked out afresh, because the loop has no registers to keep it in.
    const Place same_place(params);
    if constexpr (kHasTail) kernel.attend_to_tail(same_place);
    kernel.store_results(same_place);
  }

 private:
  // The keys before any tail. Limits do not move it, so trimming leaves the bits as they were.
  LK_DEVICE int loop_keys(const Place& place) const {
    const int keys = params_.shape.keys;
    const bool has_tail = kHasTail && keys > kKeys && unsigned(keys - 1) % kKeys < kKeys / 2;
    return has_tail ? lesser(place.keys, keys & -kKeys) : place.keys;
  }

  LK_DEVICE AttentionKernel(const Params& params, const Place& place)
      : params_(params),
        keys_(params, place.batch(Keys::copied_row()),
              General ? params.form.key_head(place.head) : place.head,
              key_limit(params, place.batch(Keys::copied_row()))),
        bias_(params,
              General ? params.form.bias_matrix(params.shape, place.first_batch, place.head)
                      : place.head,
              place.first_query),
        first_query_(place.first_query) {}

  LK_DEVICE bool is_causal() const { return General && params_.form.causal; }
  LK_DEVICE bool has_remainder() const { return General && params_.remainder.data != nullptr; }

  // Where the keys end for `count` queries.
  LK_DEVICE int end_of_keys(const Place& place, int first_query, int count,
                            int first_live_key) const {
    const bool stops = is_causal() && first_live_key <= first_query;
    return stops ? lesser(first_query + count, place.keys) : loop_keys(place);
  }

  LK_DEVICE void attend(const Place& place) {
    keys_.fetch();
    bias_.fetch(0);
    if constexpr (kHasTail) {
      const int64_t batch = place.batch(Keys::copied_row());
      Tail tail(params_, batch, place.head,
                loop_keys(place) < place.keys ? key_limit(params_, batch) : 0);
      tail.skip(loop_keys(place));
      tail.fetch();
      load_queries(place);
      tail.commit(kTailAt);
    } else {
      load_queries(place);
    }
    LK_UNROLL
    for (int b = 0; b < kBatchRows; ++b) softmax_[b].begin(maxima(b));
    if (has_remainder()) Residual::begin();
    const int first_live = keys_.first_live_key(place.keys);
    if (Keys::is_row_leader()) store_shared(kFirstLiveKeysAt + 4 * Keys::copied_row(), first_live);
    sync_block();  // K and V overwrite the queries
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
      if (General ? first_key < warp_end : has_queries) {
        // Not sooner: it needs the registers that some scores have just given up.
        const auto fetch_bias = [&] { bias_.fetch(first_key + kKeys); };
        attend_to_tile<Keys, KeyOrder>(bias_.widened(first_key, params_.logit_scale.bias_factor),
                                       first_key, stage, fetch_bias);
      }
      stage = Keys::other(stage);
      keys_.commit(stage);
      sync_block();  // publishes this stage, and frees the other for the next copy or the output
      first_key += kKeys;
    } while (first_key < block_end);
  }

  LK_DEVICE void attend_to_tail(const Place& place) {
    if (loop_keys(place) == place.keys || place.live_queries <= 0) return;
    auto bias =
        narrow_bias_tile<TailScores>(params_, place.head, place.first_query, loop_keys(place));
    bias.for_each([&](float& value, int, int) { value *= params_.logit_scale.bias_factor; });
    attend_to_tile<Tail, TailOrder>(bias, loop_keys(place), kTailAt, [] {});
  }

  template <class Stream, class Order, class TileScores, class Prefetch>
  LK_DEVICE void attend_to_tile(const TileScores& bias, int first_key, SharedAddress stage,
                                Prefetch prefetch) {
    const float factor = params_.logit_scale.log2_factor;
    const auto live_keys = Stream::live_keys(stage);
    const bool meets_diagonal = is_causal() && first_key + kKeys > first_query_;
    LK_UNROLL
    for (int group = 0; group < kBatchRows; group += kGroupRows) {
      TileScores scores[kGroupRows];
      bool unusual = false;
      LK_UNROLL
      for (int b = group; b < group + kGroupRows; ++b) {
        if constexpr (!kQueriesInRegisters) Arch::load(queries_[b], warp_tile(b));
        scores[b - group] = bias;
        Arch::multiply_add_transposed(scores[b - group], queries_[b], Stream::keys(stage, b));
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
              mask_causal_scores<Order>(scores[b - group], live_keys.of_row[b],
                                        first_query_ - first_key, first_live_key(b) - first_query_,
                                        params_.shape.keys - first_key);
            }
          } else if (any_lane(live_keys.of_row[b] != ~0u)) {
            mask_scores<Order>(scores[b - group], live_keys.of_row[b],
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
        if constexpr (General) {
          add_from_zero(outputs_[b], weights, Stream::values(stage, b));
        } else {
          Arch::multiply_add(outputs_[b], weights, Stream::values(stage, b));
        }
        if (b == kBatchRows - kGroupRows) prefetch();
        if constexpr (General) {
          if (has_remainder()) Residual::add(weights);
        }
      }
    }
  }

  LK_DEVICE void load_queries(const Place& place) {
    Strips(params_.query, place).commit_as_queries(warp_tile(0), params_.logit_scale);
    sync_warp();  // other lanes read what each wrote
    if constexpr (kQueriesInRegisters) {
      LK_UNROLL
      for (int b = 0; b < kBatchRows; ++b) Arch::load(queries_[b], warp_tile(b));
    }
  }

  // No lane holds eight adjacent channels, so the output goes by way of shared memory.
  LK_DEVICE void store_results(const Place& place) {
    if (place.queries <= 0) return;
    const Strips gates(params_.gate, place);
    LK_UNROLL
    for (int b = 0; b < kBatchRows; ++b) {
      if (place.live_rows[b] > 0) finish_row(place, b);
    }
    sync_warp();  // other lanes read what each wrote
    gates.store_gated(params_, warp_tile(0));
    if (!has_remainder()) return;

    Residual::replace(outputs_[0], softmax_[0]);
    sync_warp();  // all lanes have read the results
    Arch::store(Arch::to_operand(outputs_[0]), warp_tile(0));
    sync_warp();  // other lanes read what each wrote
    gates.store(params_.remainder, warp_tile(0));
  }

  LK_DEVICE void finish_row(const Place& place, int b) {
    float lse_log2[Softmax::kRows];
    softmax_[b].normalise(outputs_[b], lse_log2, params_.logit_scale.log2_factor, maxima(b));
    Arch::store(Arch::to_operand(outputs_[b]), warp_tile(b));

    if (params_.lse_log2 == nullptr) return;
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
    return Tile{kQueriesAt}.from((warp_index() * kBatchRows + b) * kWarpQueries);
  }

  const Params& params_;
  Keys keys_;
  Bias bias_;
  const int first_query_;
  OperandA<Arch, kWarpQueries, HeadDim> queries_[kBatchRows];
  Softmax softmax_[kBatchRows];
  Output outputs_[kBatchRows] = {};
};

}  // namespace lk
