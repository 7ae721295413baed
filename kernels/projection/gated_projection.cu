// A tiled dual GEMM with a gate: out = mask * (x . wp + bp) * activation(x . wg + bg).
// x: [rows, depth]. wp, wg: [depth, columns]. mask: [rows]. out: [rows, columns]. All fp16.
//
// Nothing is rounded before the store, so a product may exceed fp16's range where its gate brings
// it back.
#include "projection/gated_projection.h"
#include "projection/tiled/dual_product.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int BlockColumns, bool Aligned>
class GatedProjection : public DualProduct<Arch, BlockColumns, Aligned> {
  using Sums = TiledSums<Arch>;
  using Strip = TiledStrip<Arch>;

 public:
  using Params = GatedProjectionParams;
  static constexpr char kName[] = "gated_projection";

  LK_DEVICE GatedProjection(const Params& params, const TileOrigin& tile, Sums (&sums)[2])
      : params_(params) {
    sums[0] = repeated_bias<Arch, Aligned>(params.projection.bias, tile);
    sums[1] = repeated_bias<Arch, Aligned>(params.gate.bias, tile);
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      mask_[r] = load_global_if(Sums::row(r) < tile.rows, params.mask + tile.row + Sums::row(r));
    }
  }

  LK_DEVICE void store(const TileOrigin& tile, const Sums (&sums)[2], TiledScratch scratch) const {
    const int stride = params_.shape.columns;
    Half* out = params_.out + tile.row * stride + tile.column;
    LK_UNROLL
    for (int strip = 0; strip < Sums::kRows / Strip::kRows; ++strip) {
      Strip result;
      result.for_each([&](float& value, int r, int c) {
        r += strip * Strip::kLaneRows;
        value = to_float(mask_[r]) * sums[0].value[r][c] * activated(sums[1].value[r][c]);
      });
      const int row = strip * Strip::kRows;
      store_rounded<Aligned>(result, scratch, rows_below(out, row, stride), stride, tile.rows - row,
                             tile.columns);
    }
  }

 private:
  LK_DEVICE float activated(float gate) const {
    const float open = sigmoid(gate);
    return params_.activation == Activation::kSwish ? gate * open : open;
  }

  const Params& params_;
  Half mask_[Sums::kLaneRows];
};

template <class Arch>
void launch_gated_projection(const GatedProjectionParams& params, Stream stream) {
  with_dual_kernel<Arch, GatedProjection>(
      params.shape, [&](auto choice) { decltype(choice)::Type::enqueue(params, stream); });
}

template void launch_gated_projection<BuiltArch>(const GatedProjectionParams&, Stream);

}  // namespace lk
