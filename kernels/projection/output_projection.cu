// A weight-stationary GEMM with a residual: out = x . transpose(w) + b + residual.
// x: [rows, width]. w: [channels, width]. residual, out: [rows, channels]. All fp16.
//
// Memory bounds it, so a warp takes only 32 channels: that leaves registers for the residual's
// loads to be in flight during the product.
#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/row_output.h"
#include "projection/weight_stationary/weight_panel.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int Width>
class OutputProjection {
  static constexpr int kWarps = Width <= 128 ? 4 : 8;

 public:
  using Params = OutputProjectionParams;
  using Tiling = StationaryTiling<kWarps, 8 / kWarps, greater(4096 / Width, 32), 32, Width, 0>;
  static constexpr int kGroupChannels = 32;
  static constexpr bool kStreams = false;
  static constexpr bool kFinishes = false;

  struct Input {
    template <class Bits>
    LK_DEVICE void fetch(const Params& params, int first_row, Bits live) {
      rows.fetch(params.x, first_row, live);
    }

    template <class Bits>
    LK_DEVICE void commit(const Params&, SharedAddress stage, Bits) const {
      rows.commit({stage});
    }

    HalfRows<RowShare<Tiling::kTileRows, Width, Tiling::kWarps * kWarpSize>> rows;
  };

  LK_DEVICE explicit OutputProjection(const Params& params) : params_(params) {}

  LK_DEVICE void select(int group) {
    output_.select(group);
    weights_.select(output_.template rows_of<Width>(params_.projection.weights));
    widen(output_.part_of(params_.projection.bias), bias_);
  }

  LK_DEVICE void project(SharedAddress stage, const Strip& strip) const {
    const auto residual = output_.fetch_residual(params_, strip);
    Sums sums;
    sums.for_each([&](float& sum, int r, int) { sum = bias_[r]; });
    if (strip.live != 0)
      weights_.multiply_add(sums, SharedTile<Width>{0}.moved(stage).moved_down(strip.tile_row));
    output_.store(params_, strip, sums, residual);
  }

 private:
  using Sums = Accumulator<Arch, kGroupChannels, Tiling::kStripRows>;
  using Output = RowOutput<Sums>;

  const Params& params_;
  Output output_;
  WeightPanel<Arch, Sums::kRows, Width, typename Output::template RowStart<Width>> weights_;
  float bias_[Sums::kLaneRows];
};

template <class Arch>
void launch_output_projection(const OutputProjectionParams& params, Stream stream) {
  EvoformerWidths::choose(params.width, [&](auto width) {
    launch_weight_stationary<OutputProjection<Arch, width>>("output_projection", params, stream);
  });
}

template void launch_output_projection<BuiltArch>(const OutputProjectionParams&, Stream);

}  // namespace lk
