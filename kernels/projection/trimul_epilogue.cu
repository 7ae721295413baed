// AlphaFold2's triangle multiplication (Algorithms 11 and 12) after its product, as a
// weight-stationary GEMM:
// out = (norm(product) . transpose(wo) + bo) * sigmoid(norm(x) . transpose(wg) + bg) + residual.
// product: [product_width, rows] fp32. x: [rows, width]. out: [rows, channels]. The rest is fp16.
//
// The product is normalised before it is rounded, so it may lie far outside fp16's range. A warp
// holds 32 channels of both weights. With the next tile's fp32 values in flight that leaves
// registers only for short strips. The residual is x, which waits in shared memory beside its norm.
// Wide rows leave no room for that, and read it again from L2.
#include "projection/weight_stationary/row_input.h"
#include "projection/weight_stationary/row_output.h"
#include "projection/weight_stationary/weight_panel.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int ProductWidth, int Width>
class TrimulEpilogue {
  static constexpr bool kWide = Width > kMaxResidentWidth;
  static constexpr int kWarps = kWide ? 8 : 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kTileRows = 32;
  static constexpr int kStripRows = kWide ? 32 : ProductWidth + Width < 256 ? 16 : 8;
  using ProductTable = SharedNorm<ProductWidth, 0>;
  using Table = SharedNorm<Width, ProductTable::kEnd>;

  static LK_DEVICE SharedTile<ProductWidth> product_tile(SharedAddress stage) {
    return SharedTile<ProductWidth>{0}.moved(stage);
  }
  static LK_DEVICE SharedTile<Width> x_tile(SharedAddress stage) {
    return SharedTile<Width>{kTileRows * SharedTile<ProductWidth>::kRowBytes}.moved(stage);
  }

  static LK_DEVICE SharedTile<Width> residual_tile(SharedAddress stage) {
    return x_tile(stage).from(kTileRows);
  }

  using Sums = Accumulator<Arch, 32, kStripRows>;
  using Output = RowOutput<Sums>;
  using Share = RowShare<kTileRows, Width, kThreads>;

 public:
  using Params = TrimulEpilogueParams;
  using Tiling = StationaryTiling<kWarps, 8 / kWarps, kTileRows, kStripRows,
                                  ProductWidth + (kWide ? 1 : 2) * Width, Table::kEnd>;
  static constexpr int kGroupChannels = Sums::kRows;
  static constexpr bool kStreams = kWide;
  static constexpr bool kFinishes = false;

  struct Input {
    LK_DEVICE void fetch(const Params& params, int first_row, uint32_t live) {
      product.fetch(params.product, params.rows.count, first_row, live);
      const bool copies_dead_rows = !kWide && params.residual && params.residual != params.out;
      x.fetch(params.x, first_row, copies_dead_rows ? existing_rows(params.rows, first_row) : live);
    }

    LK_DEVICE void commit(const Params& params, SharedAddress stage, uint32_t live) const {
      if (!kWide && params.residual)
        x.commit(residual_tile(stage), Output::staged_row(Share::row(0)));
      if (live == 0) return;
      ProductTable::commit(product, product_tile(stage), live, params.product_norm.epsilon);
      Table::commit(x, x_tile(stage), live, params.norm.epsilon);
    }

    FloatColumns<RowShare<kTileRows, ProductWidth, kThreads>> product;
    HalfRows<Share> x;
  };

  LK_DEVICE explicit TrimulEpilogue(const Params& params) : params_(params) {
    ProductTable::template fill<kThreads>(params.product_norm);
    Table::template fill<kThreads>(params.norm);
  }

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
  using Panel = WeightPanel<Arch, Sums::kRows, Depth, typename Output::template RowStart<Depth>>;

  const Params& params_;
  Output output_;
  Panel<ProductWidth> projection_;
  Panel<Width> gate_;
  typename Output::Run bias_;
  typename Output::Run gate_bias_;
};

template <class Arch>
void launch_trimul_epilogue(const TrimulEpilogueParams& params, Stream stream) {
  const char* name = "trimul_epilogue";
  if (params.width == params.product_width && WideWidths::has(params.width)) {
    return WideWidths::choose(params.width, [&](auto width) {
      launch_weight_stationary<TrimulEpilogue<Arch, width, width>>(name, params, stream);
    });
  }
  NarrowWidths::choose(params.product_width, [&](auto product_width) {
    NarrowWidths::choose(params.width, [&](auto width) {
      launch_weight_stationary<TrimulEpilogue<Arch, decltype(product_width)::value, width>>(
          name, params, stream);
    });
  });
}

template void launch_trimul_epilogue<BuiltArch>(const TrimulEpilogueParams&, Stream);

}  // namespace lk
