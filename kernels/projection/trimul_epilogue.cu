// AlphaFold2's triangle multiplication (Algorithms 11 and 12) after its product, as a
// weight-stationary GEMM:
// out = (norm(product) . transpose(wo) + bo) * sigmoid(norm(x) . transpose(wg) + bg) + residual.
// product: [product_width, rows] fp32. x: [rows, width]. out: [rows, channels]. The rest is fp16.
//
// The product is normalised before it is rounded, so it may lie far outside fp16's range. With the
// next tile's fp32 values in flight there are registers only for short strips.
#include "projection/weight_stationary/gated_product.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int ProductWidth, int Width>
using TrimulEpilogueBase = GatedProduct<Arch, TrimulEpilogueParams, ProductWidth, Width,
                                        (Width > kMaxResidentWidth    ? 32
                                         : ProductWidth + Width < 256 ? 16
                                                                      : 8),
                                        SharedNorm<ProductWidth + Width, 0>::kEnd>;

template <class Arch, int ProductWidth, int Width>
class TrimulEpilogue : public TrimulEpilogueBase<Arch, ProductWidth, Width> {
  using Base = TrimulEpilogueBase<Arch, ProductWidth, Width>;
  using ProductTable = SharedNorm<ProductWidth, 0>;
  using Table = SharedNorm<Width, ProductTable::kEnd>;

 public:
  using Params = TrimulEpilogueParams;

  struct Input {
    LK_DEVICE void fetch(const Params& params, int first_row, uint32_t live) {
      product.fetch(params.product, params.rows.count, first_row, live);
      Base::fetch_x(x, params, first_row, live);
    }

    LK_DEVICE void commit(const Params& params, SharedAddress stage, uint32_t live) const {
      Base::commit_residual(x, params, stage);
      if (live == 0) return;
      ProductTable::commit(product, Base::product_tile(stage), live, params.product_norm.epsilon);
      Table::commit(x, Base::x_tile(stage), live, params.norm.epsilon);
    }

    FloatColumns<RowShare<Base::kTileRows, ProductWidth, Base::kThreads>> product;
    HalfRows<typename Base::Share> x;
  };

  LK_DEVICE explicit TrimulEpilogue(const Params& params) : Base(params) {
    ProductTable::template fill<Base::kThreads>(params.product_norm);
    Table::template fill<Base::kThreads>(params.norm);
  }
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
