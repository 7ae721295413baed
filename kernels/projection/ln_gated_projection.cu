// AlphaFold2's triangle multiplication (Algorithms 11 and 12) up to its product, as a
// weight-stationary GEMM. The results are stored by channel:
// y = norm(x), z = keep * (y . transpose(wp) + bp) * sigmoid(y . transpose(wg) + bg).
// x: [rows, width]. wp, wg: [channels, width]. left, right: the halves of transpose(z). All fp16.
//
// A warp's panel is 32 channels of the projection above the same of the gate, so the two share
// every load of y and meet in one lane. Only y and z are rounded.
#include "projection/weight_stationary/gemm.h"
#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/weight_panel.h"
#include "tile/generation.h"
#include "tile/tile_copy.h"

namespace lk {

template <class Arch, int Width>
class LnGatedProjection {
  static constexpr int kWarps = 8;
  using Result = Accumulator<Arch, 32, 32>;
  // Weights that are read anew for each product make the whole strip at once.
  using Part = Accumulator<Arch, 32, Width <= kMaxResidentWidth ? 16 : 32>;
  using Scratch = SharedTile<Result::kColumns>;
  using Table = SharedNorm<Width, kWarps * Result::kRows * Scratch::kRowBytes>;

 public:
  using Params = LnGatedProjectionParams;
  using Tiling = StationaryTiling<kWarps, 1, Width <= kMaxResidentWidth ? 64 : 32, Result::kColumns,
                                  Width, Table::kEnd>;
  static constexpr int kGroupChannels = Result::kRows;
  static constexpr bool kStreams = Width > kMaxResidentWidth;
  static constexpr bool kFinishes = false;
  using Input = NormalisedInput<RowShare<Tiling::kTileRows, Width, kWarps * kWarpSize>, Table>;

  LK_DEVICE explicit LnGatedProjection(const Params& params) : params_(params) {
    Table::template fill<kWarps * kWarpSize>(params.norm);
  }

  LK_DEVICE void select(int group) {
    first_channel_ = group * Result::kRows;
    const int own = first_channel_ + Result::row(0);
    weights_.select({rows_below(params_.projection.weights, own, Width),
                     rows_below(params_.gate.weights, own, Width)});
    LK_UNROLL
    for (int r = 0; r < Result::kLaneRows; ++r) {
      const int channel = own + Result::rows_down(r);
      bias_[r] = to_float(load_global_if(true, params_.projection.bias + channel));
      gate_bias_[r] = -kLog2E * to_float(load_global_if(true, params_.gate.bias + channel));
    }
  }

  LK_DEVICE void project(SharedAddress stage, const Strip& strip) const {
    const Scratch scratch = Scratch{0}.from(warp_index() * Result::kRows);
    if (strip.live != 0) {
      // Two parts halve the sums' registers, and one's gates overlap the other's MMAs.
      LK_UNROLL
      for (int row = 0; row < Result::kColumns; row += Part::kColumns) {
        Arch::store(Arch::to_operand(gated_part(stage, strip, row)), scratch.from(0, row));
      }
    } else {
      Arch::store(OperandA<Arch, Result::kRows, Result::kColumns>{}, scratch);
    }

    const int rows = params_.rows.count;
    const int half = params_.channels / 2;
    Half* corner = first_channel_ < half ? rows_below(params_.left, first_channel_, rows)
                                         : rows_below(params_.right, first_channel_ - half, rows);
    store_channels(scratch, corner + strip.first_row, rows - strip.first_row);
  }

 private:
  struct RowStart {
    LK_DEVICE const Half* operator()(int r) const {
      return (r < Result::kLaneRows ? projection : gate) +
             Result::rows_down(r % Result::kLaneRows) * Width;
    }

    const Half* projection;
    const Half* gate;
  };

  LK_DEVICE Part gated_part(SharedAddress stage, const Strip& strip, int row) const {
    Accumulator<Arch, 2 * Part::kRows, Part::kColumns> sums = {};
    weights_.multiply_add(sums,
                          SharedTile<Width>{0}.moved(stage).moved_down(strip.tile_row).from(row));
    Part part;
    LK_UNROLL
    for (int c = 0; c < Part::kLaneColumns; ++c) {
      const float keep = shuffle_from(fmaxf(strip.keep, 0), row + Part::column(c));
      LK_UNROLL
      for (int r = 0; r < Part::kLaneRows; ++r) {
        const float exponent = fmaf(sums.value[Part::kLaneRows + r][c], -kLog2E, gate_bias_[r]);
        part.value[r][c] =
            (sums.value[r][c] + bias_[r]) * keep * fast_reciprocal(1 + fast_exp2(exponent));
      }
    }
    return part;
  }

  // Where channels start at any element, a warp stores one channel at a time, a lane for each row.
  LK_DEVICE void store_channels(Scratch scratch, Half* corner, int rows_left) const {
    const int stride = params_.rows.count;
    sync_warp();  // other lanes read what each wrote
    if (stride % kChunkElements == 0) {
      TileCopy<Result::kRows, Result::kColumns, kWarpSize>(lane_index())
          .template drain<true>(scratch, corner, stride, Result::kRows, rows_left);
    } else {
      const unsigned lane = lane_index();
      const auto own =
          scratch.cursor(0, lane / kChunkElements, lane % kChunkElements * sizeof(Half));
      Half* element = corner + lane;
      LK_UNROLL
      for (int channel = 0; channel < Result::kRows; ++channel) {
        store_global_if(int(lane) < rows_left, element, load_shared<Half>(own.at(channel, 0)));
        element = rows_below(element, 1, stride);
      }
    }
    sync_warp();  // the scratch may be written again
  }

  const Params& params_;
  WeightPanel<Arch, 2 * Result::kRows, Width, RowStart, kStreams> weights_;
  int first_channel_;
  float bias_[Result::kLaneRows];
  float gate_bias_[Result::kLaneRows];  // times -log2(e)
};

template <class Arch>
void launch_ln_gated_projection(const LnGatedProjectionParams& params, Stream stream) {
  (NarrowWidths{} + WideWidths{}).choose(params.width, [&](auto width) {
    launch_weight_stationary<LnGatedProjection<Arch, width>>("ln_gated_projection", params, stream);
  });
}

template void launch_ln_gated_projection<BuiltArch>(const LnGatedProjectionParams&, Stream);

}  // namespace lk
