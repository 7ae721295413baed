// What the calling warp of the attention kernel owns.
//
// Query tiles advance first, then batch rows, then heads: blocks in flight together share K and V,
// and one head's bias stays in L2 while the whole batch goes by.
#pragma once

#include "attention/gate_and_limits.h"
#include "attention/logit_scale.h"
#include "platform/divisor.h"

namespace lk {

struct AttentionKernelParams : AttentionParams {
  LogitScale logit_scale;
  int first_query;  // of the launch
  Divisor query_tiles;
  Divisor batch_tiles;
};

template <int BatchRows, int Warps, int WarpQueries, bool General>
struct AttentionPlace {
  static constexpr int kBatchRows = BatchRows;
  static constexpr int kWarpQueries = WarpQueries;

  LK_DEVICE explicit AttentionPlace(const AttentionKernelParams& params) {
    const unsigned block = block_index();
    const unsigned batch_and_head = params.query_tiles.divide(block);
    head = params.batch_tiles.divide(batch_and_head);
    first_batch = int64_t{batch_and_head - head * params.batch_tiles.value} * BatchRows;
    batch_rows = lesser<int64_t>(params.shape.batch - first_batch, BatchRows);
    unsigned tile = block - batch_and_head * params.query_tiles.value;
    // The longest causal blocks go first, so that short ones fill the last wave.
    if (General && params.form.causal) tile = params.query_tiles.value - 1 - tile;
    block_query = params.first_query + tile * Warps * WarpQueries;
    first_query = block_query + warp_uniform(warp_index()) * WarpQueries;
    queries = params.shape.queries - first_query;

    const int query_end = query_limit(params);
    live_queries = query_end - first_query;
    keys = live_bits = 0;
    LK_UNROLL
    for (int b = 0; b < BatchRows; ++b) {
      const int limit = key_limit(params, batch(b));
      live_bits |= (limit > 0 && b < batch_rows && live_queries > 0) << b;
      if (block_query < query_end) keys = greater(keys, limit);
    }
  }

  // Rows past the batch's end repeat its last, and are not stored.
  LK_DEVICE int64_t batch(int b) const { return first_batch + lesser(b, batch_rows - 1); }

  // Whether a batch row has anything to compute.
  LK_DEVICE bool is_live(int b) const { return live_bits >> b & 1; }

  int head;
  int64_t first_batch;
  int batch_rows;
  int block_query;
  int first_query;
  int queries;       // from there to the end
  int live_queries;  // and to their limit
  int live_bits;
  int keys;  // that the block goes through
};

}  // namespace lk
