// The end of a triangle multiplication, as the base of a weight-stationary GEMM's Op:
// out = (a . transpose(wo) + bo) * sigmoid(y . transpose(wg) + bg) + residual,
// where the Op's Input stages `a`, the norm of the triangle product, and `y`, that of x.
//
// A warp holds 32 channels of both weights. The residual is x, which waits in shared memory beside
// its norm. Wide rows leave no room for that, and read it again from L2.
#pragma once

#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/row_output.h"
#include "projection/weight_stationary/weight_panel.h"

namespace lk {

template <class Arch, class OpParams, int ProductWidth, int Width, int StripRows, int OwnBytes>
class GatedProduct {
 protected:
  static constexpr bool kWide = Width > kMaxResidentWidth;
  static constexpr int kWarps = kWide ? 8 : 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kTileRows = 32;
  using Sums = Accumulator<Arch, 32, StripRows>;
  using Output = RowOutput<Sums>;
  using Share = RowShare<kTileRows, Width, kThreads>;

  static LK_DEVICE SharedTile<ProductWidth> product_tile(SharedAddress stage) {
    return SharedTile<ProductWidth>{0}.moved(stage);
  }
  static LK_DEVICE SharedTile<Width> x_tile(SharedAddress stage) {
    return SharedTile<Width>{kTileRows * SharedTile<ProductWidth>::kRowBytes}.moved(stage);
  }

  static LK_DEVICE void fetch_x(HalfRows<Share>& x, const OpParams& params, int first_row,
                                uint32_t live) {
    const bool copies_dead_rows = !kWide && params.residual && params.residual != params.out;
    x.fetch(params.x, first_row, copies_dead_rows ? existing_rows(params.rows, first_row) : live);
  }

  static LK_DEVICE void commit_residual(const HalfRows<Share>& x, const OpParams& params,
                                        SharedAddress stage) {
    if (!kWide && params.residual)
      x.commit(residual_tile(stage), Output::staged_row(Share::row(0)));
  }

 public:
  using Params = OpParams;
  using Tiling = StationaryTiling<kWarps, 8 / kWarps, kTileRows, StripRows,
                                  ProductWidth + (kWide ? 1 : 2) * Width, OwnBytes>;
  static constexpr int kGroupChannels = Sums::kRows;
  static constexpr bool kStreams = kWide;
  static constexpr bool kFinishes = false;

  LK_DEVICE explicit GatedProduct(const Params& params) : params_(params) {}

  LK_DEVICE void select(int group) {
    output_.select(group);
    projection_.select(output_.template rows_of<ProductWidth>(params_.projection.weights));
    gate_.select(output_.template rows_of<Width>(params_.gate.weights));
    bias_ = output_.part_of(params_.projection.bias);
    gate_bias_ = output_.part_of(params_.gate.bias);
  }

  LK_DEVICE void project(SharedAddress stage, const Strip& strip) const {
    Sums sums = {};
    if (strip.live != 0) {
      Sums gate = {};
      gate_.multiply_add(gate, x_tile(stage).moved_down(strip.tile_row));
      projection_.multiply_add(sums, product_tile(stage).moved_down(strip.tile_row));
      float bias[Sums::kLaneRows];
      float gate_bias[Sums::kLaneRows];
      widen(bias_, bias);
      widen(gate_bias_, gate_bias);
      sums.for_each([&](float& sum, int r, int c) {
        sum = (sum + bias[r]) * sigmoid(gate.value[r][c] + gate_bias[r]);
      });
    }
    typename Output::Residual residual = {};
    if constexpr (kWide) {
      residual = output_.fetch_residual(params_, strip);
    } else if (params_.residual) {
      residual = output_.read_residual(residual_tile(stage).moved_down(strip.tile_row));
    }
    output_.store(params_, strip, sums, residual);
  }

 private:
  template <int Depth>
  using Panel =
      WeightPanel<Arch, Sums::kRows, Depth, typename Output::template RowStart<Depth>, kStreams>;

  static LK_DEVICE SharedTile<Width> residual_tile(SharedAddress stage) {
    return x_tile(stage).from(kTileRows);
  }

  const Params& params_;
  Output output_;
  Panel<ProductWidth> projection_;
  Panel<Width> gate_;
  typename Output::Run bias_;
  typename Output::Run gate_bias_;
};

}  // namespace lk
