// Layer norm and a weight-stationary GEMM, as before AlphaFold2's attention (Algorithms 7, 13, 14):
// y = norm(x), out = y . transpose(w), head_out = wb . transpose(y).
// x: [rows, width]. w: [channels, width]. wb: [heads, width]. All fp16, and y is rounded to it.
//
// Eight warps of 64 channels hold all of AlphaFold's weights. The few heads would waste a panel's
// 32 rows, so for them the tile is the MMA's left operand and eight heads are its columns.
#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/row_output.h"
#include "projection/weight_stationary/weight_panel.h"
#include "tile/generation.h"
#include "tile/tile_copy.h"

namespace lk {

template <class Arch, int Width>
class LnProjection {
  using Tile = SharedTile<Width>;
  using Table = SharedNorm<Width, kMaxBiasHeads * Tile::kRowBytes>;

 public:
  using Params = LnProjectionParams;
  using Tiling = StationaryTiling<8, 1, 64, 32, Width, Table::kEnd>;
  static constexpr int kThreads = Tiling::kWarps * kWarpSize;
  static constexpr int kGroupChannels = 64;
  static constexpr bool kStreams = false;
  static constexpr bool kFinishes = true;
  using Input = NormalisedInput<RowShare<Tiling::kTileRows, Width, kThreads>, Table>;

  LK_DEVICE explicit LnProjection(const Params& params) : params_(params) {
    TileCopy<kMaxBiasHeads, Width, kThreads> head_weights(thread_index());
    head_weights.template fetch<true>(params.head_weights, Width, params.heads);
    Table::template fill<kThreads>(params.norm);
    head_weights.commit(Tile{0});
  }

  LK_DEVICE void select(int group) {
    output_.select(group);
    weights_.select(output_.template rows_of<Width>(params_.weights));
  }

  LK_DEVICE void project(SharedAddress stage, const Strip& strip) const {
    Sums sums = {};
    if (strip.live != 0)
      weights_.multiply_add(sums, Tile{0}.moved(stage).moved_down(strip.tile_row));
    output_.store(params_, strip, sums);
  }

  // By the last warps, which are the ones to be idle if any are.
  LK_DEVICE void finish(SharedAddress stage, int first_row, uint64_t live) const {
    const int tile_row = (Tiling::kWarps - 1 - warp_uniform(warp_index())) * HeadSums::kRows;
    if (tile_row >= Tiling::kTileRows) return;
    LK_NO_UNROLL
    for (int first_head = 0; first_head < params_.heads; first_head += HeadSums::kColumns) {
      HeadSums sums = {};
      if (uint32_t(live >> tile_row) != 0) {
        OperandA<Arch, HeadSums::kRows, Width> rows;
        Arch::load(rows, Tile{0}.moved(stage).moved_down(tile_row));
        Arch::multiply_add_transposed(sums, rows, Tile{0}.moved_down(first_head));
      }
      sums.for_each([&](float sum, int r, int c) {
        const int row = first_row + tile_row + HeadSums::row(r);
        const int head = first_head + HeadSums::column(c);
        store_global_if(row < params_.rows.count && head < params_.heads,
                        rows_below(params_.head_out + row, head, params_.rows.count), to_half(sum));
      });
    }
  }

 private:
  using Sums = Accumulator<Arch, kGroupChannels, Tiling::kStripRows>;
  using HeadSums = Accumulator<Arch, 32, 8>;
  using Output = RowOutput<Sums>;

  const Params& params_;
  Output output_;
  WeightPanel<Arch, Sums::kRows, Width, typename Output::template RowStart<Width>> weights_;
};

template <class Arch>
void launch_ln_projection(const LnProjectionParams& params, Stream stream) {
  NarrowWidths::choose(params.width, [&](auto width) {
    launch_weight_stationary<LnProjection<Arch, width>>("ln_projection", params, stream);
  });
}

template void launch_ln_projection<BuiltArch>(const LnProjectionParams&, Stream);

}  // namespace lk
