// The end of gated attention (Algorithms 7, 13, 14 and 19), as two weight-stationary GEMMs:
// out = (sigmoid(norm(x) . transpose(wg) + bg) * heads) . transpose(wo) + bo + residual.
// x, heads, out: [rows, width]. All fp16, and the norm and the gated heads are rounded to it.
//
// The residual is x, so making the gate here spares it a trip through memory. A warp holds 32
// channels of both weights. It gates those channels of the heads where they lie in shared memory,
// and after a barrier multiplies them all.
#include "projection/evoformer.h"
#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/row_output.h"
#include "projection/weight_stationary/weight_panel.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int Width>
class GatedOutput {
  static constexpr int kWarps = 4;
  static constexpr int kTileRows = 4096 / Width;  // so that all warps take as many strips
  using Sums = Accumulator<Arch, 32, kTileRows / 2>;
  using Output = RowOutput<Sums>;
  using Tile = SharedTile<Width>;
  // Eight lanes store one row, so rows may go anywhere without a bank conflict.
  using Share = RowShare<kTileRows, Width, kWarps * kWarpSize, 8>;

  static LK_DEVICE Tile norm_tile(SharedAddress stage) { return Tile{0}.moved(stage); }
  static LK_DEVICE Tile heads_tile(SharedAddress stage) { return norm_tile(stage).from(kTileRows); }

 public:
  using Params = GatedOutputParams;
  using Tiling = StationaryTiling<kWarps, 2, kTileRows, Sums::kColumns, 2 * Width, 0>;
  static constexpr int kGroupChannels = Sums::kRows;
  static constexpr bool kStreams = false;
  static constexpr bool kFinishes = false;

  struct Input {
    template <class Bits>
    LK_DEVICE void fetch(const Params& params, int first_row, Bits live) {
      x.fetch(params.x, first_row, live);
      heads.gather(live, [&](int row) {
        return rows_below(params.heads, unsigned(first_row + row) % params.head_rows, Width);
      });
    }

    // The norm's rows are permuted so that each gate comes out beside the staged run that it
    // scales.
    template <class Bits>
    LK_DEVICE void commit(const Params& params, SharedAddress stage, Bits live) const {
      if (live == 0) return;
      heads.commit(heads_tile(stage));
      commit_standardised(x, norm_tile(stage), params.epsilon, Output::unstaged_row(Share::row(0)));
    }

    HalfRows<Share> x;
    HalfRows<Share> heads;
  };

  LK_DEVICE explicit GatedOutput(const Params& params) : params_(params) {}

  LK_DEVICE void select(int group) {
    output_.select(group);
    gate_.select(output_.template rows_of<Width>(params_.gate.weights));
    projection_.select(output_.template rows_of<Width>(params_.projection.weights));
    gate_bias_ = output_.part_of(params_.gate.bias);
    bias_ = output_.part_of(params_.projection.bias);
  }

  LK_DEVICE void project(SharedAddress stage, const Strip& strip) const {
    const Tile heads = heads_tile(stage).moved_down(strip.tile_row);
    if (strip.live != 0) apply_gate(norm_tile(stage).moved_down(strip.tile_row), heads);
    sync_block();  // every warp reads all the gated channels
    const auto residual = output_.fetch_residual(params_, strip);
    Sums sums = repeated(bias_);
    if (strip.live != 0) projection_.multiply_add(sums, heads);
    output_.store(params_, strip, sums, residual);
  }

 private:
  using Run = typename Output::Run;
  using Panel = WeightPanel<Arch, Sums::kRows, Width, typename Output::template RowStart<Width>>;

  static LK_DEVICE Sums repeated(const Run& bias) {
    float values[Output::kRun];
    widen(bias, values);
    Sums sums;
    sums.for_each([&](float& sum, int r, int) { sum = values[r]; });
    return sums;
  }

  LK_DEVICE void apply_gate(Tile norm, Tile heads) const {
    Sums logits = repeated(gate_bias_);
    gate_.multiply_add(logits, norm);
    LK_UNROLL
    for (int c = 0; c < Sums::kLaneColumns; ++c) {
      const SharedAddress run = output_.staged_run(heads, c);
      float values[Output::kRun];
      widen(load_shared<Run>(run), values);
      LK_UNROLL
      for (int r = 0; r < Output::kRun; ++r) values[r] *= sigmoid(logits.value[r][c]);
      store_shared(run, narrow<Output::kRun>(values));
    }
  }

  const Params& params_;
  Output output_;
  Panel gate_;
  Panel projection_;
  Run gate_bias_;
  Run bias_;
};

template <class Arch>
void launch_gated_output(const GatedOutputParams& params, Stream stream) {
  NarrowWidths::choose(params.channels, [&](auto width) {
    launch_weight_stationary<GatedOutput<Arch, width>>("gated_output", params, stream);
  });
}

template void launch_gated_output<BuiltArch>(const GatedOutputParams&, Stream);

}  // namespace lk
