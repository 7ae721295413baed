// AlphaFold2's outer product mean (Algorithm 10) as a tiled GEMM, once its right factor has met
// the output weights:
// out[b, d, f] = (x[b] . weights[:, d, f] + bias[f]) / (epsilon + norm[b, d]) + residual[b, d, f].
// bias and norm are fp32 and the rest fp16; outer_product.h has the shapes.
//
// With few sequences the depth is one slice and the residual is most of the work, so a tile's
// residual is in flight during its product. It is added in fp32, and the result rounded once.
// The block works out each pair's factor once, and shares it.
#include "projection/outer_product.h"
#include "projection/tiled/gemm.h"
#include "tile/generation.h"

namespace lk {

template <class Arch>
class OuterUpdate;

// A factor for each of a tile's 128 rows and up to 8 positions, and padding against bank conflicts.
template <class Arch>
inline constexpr int kTiledOwnBytes<OuterUpdate<Arch>> = (8 * 128 + kWarpSize) * sizeof(float);

template <class Arch>
class OuterUpdate {
  using Kernel = TiledGemm<Arch, OuterUpdate>;
  using Sums = TiledSums<Arch>;
  using Strip = TiledStrip<Arch>;
  static constexpr int kStrips = Sums::kRows / Strip::kRows;
  // A position has at least 16 channels, so each half of a warp's columns lies within one.
  static constexpr int kHalves = 2;
  static constexpr int kHalfColumns = Sums::kColumns / kHalves;

 public:
  using Params = OuterUpdateParams;
  static constexpr char kName[] = "outer_update";
  static constexpr int kProducts = 1;
  static constexpr int kWarps = 8;
  static constexpr bool kSkipsStrips = true;
  static constexpr int kBlockColumns = 128;
  static constexpr bool kAligned = true;

  template <int Rows, int Depth, int Threads>
  using Left = RowMajorLeft<Rows, Depth, Threads, kAligned>;

  static LK_DEVICE const Half* weights(const Params& params, int) { return params.weights; }

  LK_DEVICE OuterUpdate(const Params& params, const TileOrigin& tile, Sums (&sums)[kProducts])
      : params_(params) {
    const int stride = params.shape.columns;
    LK_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const int64_t row = tile.row + strip * Strip::kRows;
      const int rows = tile.rows - strip * Strip::kRows;
      residual_[strip].template fetch<true>(params.residual + row * stride + tile.column, stride,
                                            params.residual ? rows : 0, tile.columns);
    }
    for_each_pair([&](int i, int row, int position) {
      row -= Kernel::warp_row();
      const int column = (position << params.channels_log2) - Kernel::warp_column();
      const bool exists = row < tile.rows && column < tile.columns;
      const int64_t pair =
          (tile.row + row) * params.positions + ((tile.column + column) >> params.channels_log2);
      norm_[i] = load_global_if(exists, params.norm + pair);
      keep_[i] = load_global_if(exists && params.keep, params.keep + pair);
    });
    LK_UNROLL
    for (int c = 0; c < Sums::kLaneColumns; ++c) {
      const int channel = (tile.column + Sums::column(c)) & ((1 << params.channels_log2) - 1);
      bias_[c] = load_global_if(true, params.bias + channel);
    }
    sums[0] = {};
  }

  LK_DEVICE void store(const TileOrigin& tile, const Sums (&sums)[kProducts],
                       TiledScratch scratch) const {
    for_each_pair([&](int i, int row, int position) {
      // Zero marks a dead pair, whose sums may be NaN.
      const bool live = params_.keep == nullptr || to_float(keep_[i]) > 0;
      store_shared(factor_at(row, position),
                   live ? fast_reciprocal(params_.epsilon + norm_[i]) : 0);
    });
    sync_block();  // publishes the factors; the next tile's first barrier frees them

    const int stride = params_.shape.columns;
    LK_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      Strip result = load_widened<Arch>(residual_[strip], scratch);
      LK_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const int position = (Kernel::warp_column() + half * kHalfColumns) >> params_.channels_log2;
        LK_UNROLL
        for (int r = 0; r < Strip::kLaneRows; ++r) {
          const float factor = load_shared<float>(
              factor_at(Kernel::warp_row() + strip * Strip::kRows + Strip::row(r), position));
          LK_UNROLL
          for (int i = 0; i < Strip::kLaneColumns / kHalves; ++i) {
            const int c = half * Strip::kLaneColumns / kHalves + i;
            const float sum = sums[0].value[strip * Strip::kLaneRows + r][c] + bias_[c];
            if (factor != 0) result.value[r][c] = fmaf(sum, factor, result.value[r][c]);
          }
        }
      }
      const int row = strip * Strip::kRows;
      store_rounded<true>(result, scratch, params_.out + (tile.row + row) * stride + tile.column,
                          stride, tile.rows - row, tile.columns);
    }
  }

 private:
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kBlockRows = 128;
  static constexpr int kOwnPairs = kBlockRows * kBlockColumns / kHalfColumns / kThreads;

  LK_DEVICE int tile_positions() const { return kBlockColumns >> params_.channels_log2; }

  // Calls visit(i, row, position) for the thread's i-th pair of the block's tile.
  template <class Visit>
  LK_DEVICE void for_each_pair(Visit visit) const {
    static_assert(kBlockRows == Kernel::kBlockRows);
    LK_UNROLL
    for (int i = 0; i < kOwnPairs; ++i) {
      const int pair = i * kThreads + thread_index();
      const int row = (pair << params_.channels_log2) / kBlockColumns;
      if (row < kBlockRows) visit(i, row, pair & (tile_positions() - 1));
    }
  }

  LK_DEVICE SharedAddress factor_at(int row, int position) const {
    const int padding = (kWarpSize << params_.channels_log2) / kBlockColumns;
    return Kernel::kOwnAt + (position * (kBlockRows + padding) + row) * int{sizeof(float)};
  }

  const Params& params_;
  TileCopy<Strip::kRows, Strip::kColumns, kWarpSize> residual_[kStrips];
  float norm_[kOwnPairs] = {};
  Half keep_[kOwnPairs] = {};
  float bias_[Sums::kLaneColumns];
};

template <class Arch>
void launch_outer_update(const OuterUpdateParams& params, Stream stream) {
  TiledGemm<Arch, OuterUpdate<Arch>>::enqueue(params, stream);
}

template void launch_outer_update<BuiltArch>(const OuterUpdateParams&, Stream);

}  // namespace lk
