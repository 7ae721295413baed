// A tiled, output-stationary GEMM: x [M, K] times one or two weights [K, N], for any K. The code
// calls M, K and N rows, depth and columns.
//
// A block takes output tiles in turn, and goes through the depth in slices of 32, prefetched into
// two shared buffers. A warp owns 64 x 32 of a tile in every product, so each fragment of x serves
// them all and they meet in registers.
//
// At AlphaFold's depths a tile is only a few slices long. So blocks are persistent, and a tile's
// last slice prefetches the next tile's first, which the epilogue then hides.
//
// An Op supplies what happens on either side of the products:
//   Params                   with a ProjectionShape `shape` and the left operand `x`
//   kName, kProducts, kWarps, kBlockColumns
//   kSkipsStrips             whether rows are few enough for a last tile's padding to matter
//   kAligned                 promises that depth and columns are multiples of 8. Without it the
//                            loop is the same, and each chunk moves whole if it can
//   Left                     a TileCopy that finds x's slices, such as RowMajorLeft
//   weights(params, i)
//   Op(params, tile, sums)   sets the sums' first values, and starts the epilogue's loads
//   store(tile, sums, scratch)
#pragma once

#include "projection/tiled/shape.h"
#include "tile/sm70.h"
#include "tile/sm75.h"
#include "tile/tile_copy.h"

namespace lk {

// Two 64 x 32 accumulators are 128 registers a thread, and eight such warps fill an SM.
template <class Arch>
using TiledSums = Accumulator<Arch, 64, 32>;

// Results leave half a warp's tile at a time, which is what the two stages leave room for.
template <class Arch>
using TiledStrip = Accumulator<Arch, 32, 32>;
using TiledScratch = SharedTile<32>;

// Where a tile starts, and how much of the result lies from there on, which may be none.
struct TileOrigin {
  int64_t row;
  int column;
  int rows;
  int columns;
};

template <int Rows, int Depth, int Threads, bool Aligned>
struct RowMajorLeft : TileCopy<Rows, Depth, Threads> {
  template <class Params>
  LK_DEVICE void fetch(const Params& params, const TileOrigin& tile, int first_depth) {
    const int depth = params.shape.depth;
    TileCopy<Rows, Depth, Threads>::template fetch<Aligned>(
        params.x + tile.row * depth + first_depth, depth, tile.rows, depth - first_depth);
  }
};

// Shared memory for an Op to use as it likes, from TiledGemm::kOwnAt on.
template <class Op>
inline constexpr int kTiledOwnBytes = 0;

template <class Arch, class Op>
class TiledGemm {
  using Sums = TiledSums<Arch>;
  using Strip = TiledStrip<Arch>;
  static constexpr int kWarps = Op::kWarps;
  static constexpr int kSlice = 32;
  static constexpr int kWarpsAcross = Op::kBlockColumns / Sums::kColumns;
  using InputTile = SharedTile<kSlice>;
  using WeightTile = SharedTile<Op::kBlockColumns>;

 public:
  struct Params : Op::Params {
    unsigned tiles;
    unsigned column_tiles;
  };
  static constexpr int kBlockRows = kWarps / kWarpsAcross * Sums::kRows;
  static constexpr int kMaxThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocksPerSm = 8 / kWarps;
  static constexpr int kInputBytes = kBlockRows * InputTile::kRowBytes;
  static constexpr int kStageBytes = kInputBytes + Op::kProducts * kSlice * WeightTile::kRowBytes;
  static constexpr int kScratchRows = Strip::kRows;
  static constexpr int kOwnAt = 2 * kStageBytes + kWarps * kScratchRows * TiledScratch::kRowBytes;
  static constexpr int kSharedBytes = kOwnAt + kTiledOwnBytes<Op>;
  static_assert(kSharedBytes <= kMaxSharedBytes);

  static LaunchPlan plan(const ProjectionShape& shape, int multiprocessors) {
    return {Op::kName,
            lesser<int64_t>(tile_count(shape), int64_t{multiprocessors} * kMinBlocksPerSm),
            kMaxThreads,
            kSharedBytes,
            1,
            kBlockRows,
            Op::kBlockColumns,
            Op::kSkipsStrips ? kScratchRows : 0};
  }

  static void enqueue(const typename Op::Params& params, Stream stream) {
    launch<TiledGemm>(plan(params.shape, multiprocessor_count(stream)), stream,
                      {params, unsigned(tile_count(params.shape)),
                       unsigned(ceil_div(params.shape.columns, Op::kBlockColumns))});
  }

  static LK_DEVICE void run(const Params& params) { TiledGemm(params).multiply(); }

  // Where the calling warp's part lies in a tile.
  static LK_DEVICE int warp_row() { return unsigned(warp_index()) / kWarpsAcross * Sums::kRows; }
  static LK_DEVICE int warp_column() {
    return unsigned(warp_index()) % kWarpsAcross * Sums::kColumns;
  }

 private:
  static int64_t tile_count(const ProjectionShape& shape) {
    return checked_blocks(ceil_div(shape.rows, kBlockRows) *
                          ceil_div(shape.columns, Op::kBlockColumns));
  }

  LK_DEVICE explicit TiledGemm(const Params& params) : params_(params) {}

  LK_DEVICE void multiply() {
    TileOrigin origin = origin_of(block_index());
    fetch(origin, 0);
    SharedAddress stage = 0;
    LK_NO_UNROLL
    for (unsigned tile = block_index(); tile < params_.tiles; tile += grid_blocks()) {
      const TileOrigin next = origin_of(tile + grid_blocks());
      Sums sums[Op::kProducts];
      const Op op(params_, own_part(origin), sums);

      int depth = 0;
      LK_NO_UNROLL
      do {
        commit(stage);
        sync_block();  // publishes this stage, and frees the other for the next commit
        depth += kSlice;
        const bool last = depth >= params_.shape.depth;
        fetch(last ? next : origin, last ? 0 : depth);

        const int rows = origin.rows - warp_row();
        if (!Op::kSkipsStrips || rows > Strip::kRows) {
          add_slice(sums, stage);
        } else if (rows > 0) {
          Strip first[Op::kProducts];
          for_each_product([&](int i) {
            first[i].for_each([&](float& sum, int r, int c) { sum = sums[i].value[r][c]; });
          });
          add_slice(first, stage);
          for_each_product([&](int i) {
            first[i].for_each([&](float sum, int r, int c) { sums[i].value[r][c] = sum; });
          });
        }
        stage ^= kStageBytes;
      } while (depth < params_.shape.depth);

      op.store(own_part(origin), sums,
               TiledScratch{2 * kStageBytes}.from(warp_index() * kScratchRows));
      origin = next;
    }
  }

  template <class Part>
  static LK_DEVICE void add_slice(Part (&sums)[Op::kProducts], SharedAddress stage) {
    OperandA<Arch, Part::kRows, kSlice> x;
    Arch::load(x, InputTile{stage}.from(warp_row()));
    for_each_product([&](int i) {
      Arch::multiply_add(sums[i], x, weight_tile(stage, i).from(0, warp_column()));
    });
  }

  template <class Visit>
  static LK_DEVICE void for_each_product(Visit visit) {
    LK_UNROLL
    for (int i = 0; i < Op::kProducts; ++i) visit(i);
  }

  // Columns advance first, so blocks that read the same rows of x run together.
  LK_DEVICE TileOrigin origin_of(unsigned tile) const {
    if (tile >= params_.tiles) return {};
    const int64_t row = int64_t{tile / params_.column_tiles} * kBlockRows;
    const int column = tile % params_.column_tiles * Op::kBlockColumns;
    return {row, column, int(lesser<int64_t>(params_.shape.rows - row, kBlockRows)),
            params_.shape.columns - column};
  }

  static LK_DEVICE TileOrigin own_part(const TileOrigin& tile) {
    return {tile.row + warp_row(), tile.column + warp_column(), tile.rows - warp_row(),
            tile.columns - warp_column()};
  }

  // What lies outside the operands loads as zero.
  LK_DEVICE void fetch(const TileOrigin origin, int first_depth) {
    const ProjectionShape& shape = params_.shape;
    const int depths = shape.depth - first_depth;
    input_copy_.fetch(params_, origin, first_depth);
    const int64_t corner = int64_t{first_depth} * shape.columns + origin.column;
    LK_UNROLL
    for (int i = 0; i < Op::kProducts; ++i) {
      weight_copies_[i].template fetch<Op::kAligned>(Op::weights(params_, i) + corner,
                                                     shape.columns, depths, origin.columns);
    }
  }

  LK_DEVICE void commit(SharedAddress stage) const {
    input_copy_.commit(InputTile{stage});
    LK_UNROLL
    for (int i = 0; i < Op::kProducts; ++i) weight_copies_[i].commit(weight_tile(stage, i));
  }

  static LK_DEVICE WeightTile weight_tile(SharedAddress stage, int which) {
    return WeightTile{stage + kInputBytes}.from(which * kSlice);
  }

  const Params& params_;
  typename Op::template Left<kBlockRows, kSlice, kMaxThreads> input_copy_;
  TileCopy<kSlice, Op::kBlockColumns, kMaxThreads> weight_copies_[Op::kProducts];
};

}  // namespace lk
