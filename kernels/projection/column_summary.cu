// What global column attention (Algorithm 19) needs of the extra MSA, from one read of it:
// y = norm(x), total[l] = the sum of y[s, l] over s, and keys, values = y . transpose(w) + b.
// x: [rows, columns, 64] fp16. total is fp32. A masked position is not read, and counts as zeros.
//
// A block owns a column, and its warps stream strips of 32 rows with no barrier between them. Each
// prefetches its next strip, normalises this one in registers, and multiplies it on the tensor
// cores. The sums are added up in a fixed order.
#include "projection/evoformer.h"
#include "projection/weight_stationary/row_input.h"
#include "tile/generation.h"
#include "tile/sm70.h"
#include "tile/sm75.h"
#include "tile/tile_copy.h"

namespace lk {

template <class Arch>
class ColumnSummaryKernel {
  static constexpr int kWarps = 4;
  static constexpr int kWidth = kExtraMsaWidth;
  using Sums = Accumulator<Arch, 32, 2 * kGlobalHeadDim>;
  using Tile = SharedTile<kWidth>;
  using Projected = SharedTile<Sums::kColumns>;

  // A RowShare of one warp. Eight lanes load a whole row of 128 bytes.
  struct Share : RowShare<Sums::kRows, kWidth, kWarpSize, 8> {
    static LK_DEVICE int row(int pass) { return pass * Share::kRowStep + lane_index() / 8; }
  };

 public:
  using Params = ColumnSummaryParams;
  static constexpr int kMaxThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocksPerSm = 3;
  static constexpr int kBlockRows = kWarps * Sums::kRows;
  static constexpr int kStripRows = Sums::kRows;
  static constexpr int kSharedBytes = (kBlockRows + Sums::kColumns) * Tile::kRowBytes;

  static LK_DEVICE void run(const Params& params) {
    TileCopy<Sums::kColumns, kWidth, kMaxThreads> weights(thread_index());
    weights.template fetch<true>(params.linear.weights, kWidth, Sums::kColumns);
    weights.commit(weights_tile());
    sync_block();  // publishes the weights

    float bias[Sums::kLaneColumns];
    LK_UNROLL
    for (int c = 0; c < Sums::kLaneColumns; ++c)
      bias[c] = to_float(load_global_if(true, params.linear.bias + Sums::column(c)));

    // A masked row is not loaded, so the mask runs a strip further ahead than the rows do.
    int first_row = warp_uniform(warp_index()) * kStripRows;
    uint32_t live = ballot(fetch_mask(params, first_row));
    uint32_t next_mask = fetch_mask(params, first_row + kBlockRows);
    HalfRows<Share> rows;
    fetch(rows, params, first_row, live);
    float total[kChunkElements] = {};
    LK_NO_UNROLL
    for (; first_row < params.rows; first_row += kBlockRows) {
      if (live != 0) {
        for_each_standardised(rows, params.epsilon, [&](int pass, int, const float* values) {
          Share::store(own_tile(), pass, 0, narrow(values), Share::row(0));
          LK_UNROLL
          for (int j = 0; j < kChunkElements; ++j)
            total[j] += live >> Share::row(pass) & 1 ? values[j] : 0;
        });
      }
      const uint32_t next_live = ballot(next_mask);
      fetch(rows, params, first_row + kBlockRows, next_live);
      next_mask = fetch_mask(params, first_row + 2 * kBlockRows);
      sync_warp();  // other lanes read what each wrote
      project(params, first_row, live, bias);
      live = next_live;
    }
    store_total(params, total);
  }

 private:
  static LK_DEVICE Tile own_tile() { return Tile{0}.moved_down(warp_index() * kStripRows); }
  static LK_DEVICE Tile weights_tile() { return Tile{0}.from(kBlockRows); }

  static LK_DEVICE int64_t own_position(const Params& params, int first_row) {
    return int64_t{block_index()} * params.rows + first_row + lane_index();
  }

  static LK_DEVICE uint32_t fetch_mask(const Params& params, int first_row) {
    return load_byte_if(first_row + lane_index() < params.rows,
                        params.mask + own_position(params, first_row));
  }

  static LK_DEVICE void fetch(HalfRows<Share>& rows, const Params& params, int first_row,
                              uint32_t live) {
    const Half* column = rows_below(params.x, block_index(), kWidth);
    rows.gather(live, [&](int row) {
      return rows_below(column, first_row + row, params.columns * kWidth);
    });
  }

  static LK_DEVICE void project(const Params& params, int first_row, uint32_t live,
                                const float (&bias)[Sums::kLaneColumns]) {
    Chunk key = {}, value = {};
    if (live != 0) {
      OperandA<Arch, Sums::kRows, kWidth> norm;
      Arch::load(norm, own_tile());
      Sums sums;
      sums.for_each([&](float& sum, int, int c) { sum = bias[c]; });
      Arch::multiply_add_transposed(sums, norm, weights_tile());
      const Projected scratch = Projected{0}.moved(warp_index() * kStripRows * Tile::kRowBytes);
      sync_warp();  // the results overwrite the norm
      Arch::store(Arch::to_operand(sums), scratch);
      sync_warp();  // a lane takes a whole row
      const bool is_live = live >> lane_index() & 1;
      key = select(is_live, load_shared<Chunk>(scratch.cursor(lane_index()).at(0, 0)), {});
      value = select(is_live, load_shared<Chunk>(scratch.cursor(lane_index()).at(0, 1)), {});
      sync_warp();  // the next norm overwrites them
    }
    const bool exists = first_row + lane_index() < params.rows;
    store_global_if(exists, as_chunk(params.keys) + own_position(params, first_row), key);
    store_global_if(exists, as_chunk(params.values) + own_position(params, first_row), value);
  }

  static LK_DEVICE void store_total(const Params& params, const float (&own)[kChunkElements]) {
    constexpr int kQuadBytes = sizeof(FloatQuad);
    constexpr int kPlaneBytes = kMaxThreads * kQuadBytes;
    sync_block();  // the sums overwrite every warp's tile
    store_shared(thread_index() * kQuadBytes, FloatQuad{{own[0], own[1], own[2], own[3]}});
    store_shared(kPlaneBytes + thread_index() * kQuadBytes,
                 FloatQuad{{own[4], own[5], own[6], own[7]}});
    sync_block();  // publishes them
    if (thread_index() >= kWidth) return;
    const int half = warp_index();
    float sum = 0;
    LK_UNROLL
    for (int i = 0; i < kPlaneBytes; i += kPeriodBytes)
      sum += load_shared<float>(half * kPlaneBytes + i + lane_index() * int{sizeof(float)});
    const int channel = lane_index() / 4 * kChunkElements + half * 4 + lane_index() % 4;
    store_global_if(true, rows_below(params.total + channel, block_index(), kWidth), sum);
  }
};

template <class Arch>
void launch_column_summary(const ColumnSummaryParams& params, Stream stream) {
  using Kernel = ColumnSummaryKernel<Arch>;
  launch<Kernel>({"column_summary", params.columns, Kernel::kMaxThreads, Kernel::kSharedBytes, 1,
                  Kernel::kBlockRows, 2 * kGlobalHeadDim, Kernel::kStripRows},
                 stream, params);
}

template void launch_column_summary<BuiltArch>(const ColumnSummaryParams&, Stream);

}  // namespace lk
