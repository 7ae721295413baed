// Layer norm and a weight-stationary GEMM, before the MSA's attention, transition and outer product
// (Algorithms 7 to 10): out = norm(x) . transpose(w) + b or its ReLU, and zeros in dead rows.
// x: [rows, width]. w: [channels, width]. All fp16, and the norm is rounded to it.
//
// A warp holds 32 channels, which at width 256 is half its registers. The outer product has only
// two such groups, so there the warps divide each tile into short strips.
#include "projection/evoformer.h"
#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/row_output.h"
#include "projection/weight_stationary/weight_panel.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int Width, bool Splits>
class LnLinear {
  static constexpr int kWarps = 8;
  static constexpr int kTileRows = Width <= 128 ? 64 : 32;

 public:
  using Params = LnLinearParams;
  using Tiling = StationaryTiling<kWarps, 1, kTileRows, Splits ? kTileRows / 4 : 32, Width, 0>;
  static constexpr int kGroupChannels = kOuterSide;
  static constexpr bool kStreams = false;
  static constexpr bool kFinishes = false;

  struct Input {
    template <class Bits>
    LK_DEVICE void fetch(const Params& params, int first_row, Bits live) {
      rows.fetch(params.x, first_row, live);
    }

    template <class Bits>
    LK_DEVICE void commit(const Params& params, SharedAddress stage, Bits live) const {
      if (live != 0) commit_standardised(rows, {stage}, params.epsilon);
    }

    HalfRows<RowShare<kTileRows, Width, kWarps * kWarpSize>> rows;
  };

  LK_DEVICE explicit LnLinear(const Params& params)
      : result_{params.rows, Splits ? kGroupChannels : params.channels, params.out},
        params_(params) {}

  LK_DEVICE void select(int group) {
    output_.select(group);
    weights_.select(output_.template rows_of<Width>(params_.linear.weights));
    widen(output_.part_of(params_.linear.bias), bias_);
    if (Splits && group > 0) {
      output_.select(0);
      result_.out = params_.second;
    }
  }

  LK_DEVICE void project(SharedAddress stage, const Strip& strip) const {
    Sums sums;
    sums.for_each([&](float& sum, int r, int) { sum = bias_[r]; });
    if (strip.live != 0)
      weights_.multiply_add(sums, SharedTile<Width>{0}.moved(stage).moved_down(strip.tile_row));
    if (!Splits && params_.relu) {
      sums.for_each([](float& sum, int, int) { sum = sum < 0 ? 0 : sum; });  // keeps NaN
    }
    output_.store_live(result_, strip, sums);
  }

 private:
  using Sums = Accumulator<Arch, kGroupChannels, Tiling::kStripRows>;
  using Output = RowOutput<Sums>;

  struct {
    KeptRows rows;
    int channels;
    Half* out;
  } result_;
  const Params& params_;
  Output output_ = {};
  WeightPanel<Arch, Sums::kRows, Width, typename Output::template RowStart<Width>> weights_;
  float bias_[Sums::kLaneRows];
};

template <class Arch>
void launch_ln_linear(const LnLinearParams& params, Stream stream) {
  MsaWidths::choose(params.width, [&](auto width) {
    if (params.second) {
      return launch_weight_stationary<LnLinear<Arch, width, true>>("outer_factors", params, stream);
    }
    launch_weight_stationary<LnLinear<Arch, width, false>>("ln_linear", params, stream);
  });
}

template void launch_ln_linear<BuiltArch>(const LnLinearParams&, Stream);

}  // namespace lk
