// The last product of AlphaFold2's outer product mean (Algorithm 10), as a tiled GEMM:
// out[i, j] = residual[i, j] + (gains * outer[i, :, j, :] . weights + bias) / (epsilon + norm[i,
// j]). gains, bias and norm are fp32 and the rest fp16; outer_product.h has the shapes.
//
// The outer product is read where the GEMM over the sequences left it: a row of this GEMM is a pair
// (i, j), and each slice of its depth one left channel. Memory bounds the kernel, so dead pairs are
// not read. The residual is added in fp32, and the result rounded once.
#include "projection/outer_product.h"
#include "projection/tiled/gemm.h"
#include "tile/generation.h"

namespace lk {

template <class Arch>
class OuterFinish {
  using Sums = TiledSums<Arch>;
  using Strip = TiledStrip<Arch>;
  static constexpr int kStrips = Sums::kRows / Strip::kRows;

 public:
  using Params = OuterFinishParams;
  static constexpr char kName[] = "outer_finish";
  static constexpr int kProducts = 1;
  static constexpr int kWarps = 8;
  static constexpr bool kSkipsStrips = false;
  static constexpr int kBlockColumns = 128;
  static constexpr bool kAligned = true;

  template <int Rows, int Depth, int Threads>
  class Left : public TileCopy<Rows, Depth, Threads> {
    using Copy = TileCopy<Rows, Depth, Threads>;
    static_assert(Depth == kOuterRightWidth);

   public:
    LK_DEVICE void fetch(const Params& params, const TileOrigin& tile, int first_depth) {
      if (first_depth == 0) locate(params, tile);
      Copy::fetch([&](int below) {
        const int i = below / Copy::kRowStep;
        return load_global_if(is_live_[i],
                              as_chunk(rows_below(starts_[i], first_depth, params.positions)));
      });
    }

   private:
    LK_DEVICE void locate(const Params& params, const TileOrigin& tile) {
      LK_UNROLL
      for (int i = 0; i < Copy::kSteps; ++i) {
        const int row = this->first_row() + i * Copy::kRowStep;
        const unsigned pair = tile.row + row;
        const unsigned j = pair % params.positions;
        is_live_[i] = is_live(params, pair, row < tile.rows);
        starts_[i] =
            params.x + (int64_t{pair - j} * params.shape.depth + j * Depth) + this->column();
      }
    }

    const Half* starts_[Copy::kSteps];
    bool is_live_[Copy::kSteps];
  };

  static LK_DEVICE const Half* weights(const Params& params, int) { return params.weights; }

  LK_DEVICE OuterFinish(const Params& params, const TileOrigin& tile, Sums (&sums)[kProducts])
      : params_(params) {
    const int stride = params.shape.columns;
    LK_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const int row = strip * Strip::kRows;
      residual_[strip].template fetch<true>(
          params.residual + (tile.row + row) * stride + tile.column, stride, tile.rows - row,
          tile.columns);
    }
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      const bool live = is_live(params, tile.row + Sums::row(r), Sums::row(r) < tile.rows);
      const float norm = load_global_if(live, params.norm + tile.row + Sums::row(r));
      factors_[r] = live ? fast_reciprocal(params.epsilon + norm) : 0;
    }
    sums[0] = {};
  }

  LK_DEVICE void store(const TileOrigin& tile, const Sums (&sums)[kProducts],
                       TiledScratch scratch) const {
    float gains[Sums::kLaneColumns], bias[Sums::kLaneColumns];
    LK_UNROLL
    for (int c = 0; c < Sums::kLaneColumns; ++c) {
      const int column = Sums::column(c);
      gains[c] = load_global_if(column < tile.columns, params_.gains + tile.column + column);
      bias[c] = load_global_if(column < tile.columns, params_.bias + tile.column + column);
    }
    const int stride = params_.shape.columns;
    LK_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      Strip result = load_widened<Arch>(residual_[strip], scratch);
      result.for_each([&](float& value, int r, int c) {
        r += strip * Strip::kLaneRows;
        const float update = fmaf(sums[0].value[r][c], gains[c], bias[c]);
        if (factors_[r] != 0) value = fmaf(update, factors_[r], value);
      });
      const int row = strip * Strip::kRows;
      store_rounded<true>(result, scratch, params_.out + (tile.row + row) * stride + tile.column,
                          stride, tile.rows - row, tile.columns);
    }
  }

 private:
  static LK_DEVICE bool is_live(const Params& params, int64_t pair, bool exists) {
    const Half keep = load_global_if(exists && params.keep, params.keep + pair);
    return params.keep ? to_float(keep) > 0 : exists;
  }

  const Params& params_;
  TileCopy<Strip::kRows, Strip::kColumns, kWarpSize> residual_[kStrips];
  float factors_[Sums::kLaneRows];
};

template <class Arch>
void launch_outer_finish(const OuterFinishParams& params, Stream stream) {
  TiledGemm<Arch, OuterFinish<Arch>>::enqueue(params, stream);
}

template void launch_outer_finish<BuiltArch>(const OuterFinishParams&, Stream);

}  // namespace lk
