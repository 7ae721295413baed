// A gated linear unit (Shazeer 2020) as a tiled dual GEMM:
// out = activation(g) * p, where g = x . wg + bg and p = x . wp + bp.
// x: [rows, depth]. wg, wp: [depth, columns]. out, dout: [rows, columns]. All fp16.
//
// The backward kernel works g and p out again, so the forward pass saves nothing, and stores their
// gradients side by side as [rows, 2, columns]. One plain product with that gives dx, and one more
// both weights' gradients. Nothing is rounded before a store. Masked rows are stored as zeros,
// whatever x and dout hold there. A gain for each row lifts small gradients into fp16's range.
#include "projection/gated_unit.h"
#include "projection/tiled/dual_product.h"
#include "tile/generation.h"

namespace lk {

// All three activations are factor(g) * sigmoid(a g + b g^3), where the factor is 1 or g. That
// includes GELU in its tanh form, since (1 + tanh(u)) / 2 = sigmoid(2 u).
class Gate {
 public:
  struct Tangent {
    float value;
    float slope;
  };

  // Made on the host, so that the coefficients take no registers.
  explicit Gate(Gating gating)
      : linear_(gating == Gating::kGelu ? kGeluLinear : 1),
        cubic_(gating == Gating::kGelu ? kGeluLinear * 0.044715f : 0),
        tripled_cubic_(3 * cubic_),
        scales_(gating != Gating::kSigmoid) {}

  LK_DEVICE float value(float g) const { return factor(g) * sigmoid(argument(g)); }

  LK_DEVICE Tangent tangent(float g) const {
    // By way of -|u|, since 1 - sigmoid(u) would lose a saturated gate's slope to cancellation.
    const float u = argument(g);
    const float ratio = fast_exp2(-kLog2E * fabsf(u));
    const float larger = fast_reciprocal(1 + ratio);
    const float smaller = ratio * larger;
    const float open = u < 0 ? smaller : larger;
    const float opening = smaller * larger * fmaf(tripled_cubic_, g * g, linear_);
    return {factor(g) * open, scales_ ? fmaf(g, opening, open) : opening};
  }

 private:
  static constexpr float kGeluLinear = 1.5957691216057308f;  // 2 sqrt(2 / pi)

  LK_DEVICE float argument(float g) const { return g * fmaf(cubic_, g * g, linear_); }
  LK_DEVICE float factor(float g) const { return scales_ ? g : 1; }

  float linear_;
  float cubic_;
  float tripled_cubic_;
  bool scales_;
};

struct GatedKernelParams : GatedUnitParams {
  Gate activation;
};

template <class Arch, int BlockColumns, bool Aligned>
class GatedSums : public DualProduct<Arch, BlockColumns, Aligned> {
 public:
  using Params = GatedKernelParams;

 protected:
  using Sums = TiledSums<Arch>;
  using Strip = TiledStrip<Arch>;
  static constexpr int kStrips = Sums::kRows / Strip::kRows;

  LK_DEVICE GatedSums(const Params& params, const TileOrigin& tile, Sums (&sums)[2])
      : params_(params) {
    const bool has_bias = params.gate.bias != nullptr;
    sums[0] = repeated_bias<Arch, Aligned>(params.projection.bias, tile, has_bias);
    sums[1] = repeated_bias<Arch, Aligned>(params.gate.bias, tile, has_bias);
  }

  // Of the strip's row that has the lane's number.
  LK_DEVICE uint32_t fetch_mask(const TileOrigin& tile, int strip) const {
    const int row = strip * Strip::kRows + lane_index();
    return load_byte_if(params_.mask && row < tile.rows, params_.mask + tile.row + row);
  }

  LK_DEVICE bool is_live(uint32_t mask) const { return mask != 0 || params_.mask == nullptr; }

  // Calls visit(r, c, the row's note, g, p) on the lane's share of a strip. Each lane brings the
  // note of the row that has its number.
  template <class Note, class Visit>
  LK_DEVICE void for_each_pair(const Sums (&sums)[2], int strip, Note notes, Visit visit) const {
    LK_UNROLL
    for (int r = 0; r < Strip::kLaneRows; ++r) {
      const Note note = shuffle_from(notes, Strip::row(r));
      const int own = strip * Strip::kLaneRows + r;
      LK_UNROLL
      for (int c = 0; c < Strip::kLaneColumns; ++c) {
        visit(r, c, note, sums[1].value[own][c], sums[0].value[own][c]);
      }
    }
  }

  // Into the `part`-th of the `parts` that make a row of the result.
  LK_DEVICE void store_strip(const Strip& values, const TileOrigin& tile, int strip, int part,
                             int parts, TiledScratch scratch, unsigned lane = lane_index()) const {
    const int columns = params_.shape.columns;
    const int row = strip * Strip::kRows;
    Half* corner = params_.result + ((tile.row + row) * parts + part) * columns + tile.column;
    store_rounded<Aligned>(values, scratch, corner, parts * columns, tile.rows - row, tile.columns,
                           lane);
  }

  const Params& params_;
};

template <class Arch, int BlockColumns, bool Aligned>
class GatedUnit : public GatedSums<Arch, BlockColumns, Aligned> {
  using Base = GatedSums<Arch, BlockColumns, Aligned>;
  using Sums = TiledSums<Arch>;

 public:
  static constexpr char kName[] = "gated_unit";

  LK_DEVICE GatedUnit(const GatedKernelParams& params, const TileOrigin& tile, Sums (&sums)[2])
      : Base(params, tile, sums) {
    LK_UNROLL
    for (int strip = 0; strip < Base::kStrips; ++strip)
      masks_[strip] = this->fetch_mask(tile, strip);
  }

  LK_DEVICE void store(const TileOrigin& tile, const Sums (&sums)[2], TiledScratch scratch) const {
    const Gate& gate = this->params_.activation;
    LK_UNROLL
    for (int strip = 0; strip < Base::kStrips; ++strip) {
      TiledStrip<Arch> out;
      this->for_each_pair(sums, strip, masks_[strip],
                          [&](int r, int c, uint32_t mask, float g, float p) {
                            const float gated = gate.value(g) * p;
                            out.value[r][c] = this->is_live(mask) ? gated : 0;
                          });
      this->store_strip(out, tile, strip, 0, 1, scratch);
    }
  }

 private:
  uint32_t masks_[Base::kStrips];
};

template <class Arch, int BlockColumns, bool Aligned>
class GatedUnitBackward : public GatedSums<Arch, BlockColumns, Aligned> {
  using Base = GatedSums<Arch, BlockColumns, Aligned>;
  using Sums = TiledSums<Arch>;
  using Strip = TiledStrip<Arch>;

 public:
  static constexpr char kName[] = "gated_unit_backward";

  LK_DEVICE GatedUnitBackward(const GatedKernelParams& params, const TileOrigin& tile,
                              Sums (&sums)[2])
      : Base(params, tile, sums) {}

  LK_DEVICE void store(const TileOrigin& tile, const Sums (&sums)[2], TiledScratch scratch) const {
    const Gate& gate = this->params_.activation;
    const int stride = this->params_.shape.columns;
    LK_UNROLL
    for (int strip = 0; strip < Base::kStrips; ++strip) {
      // The sums leave no registers to fetch these any earlier.
      const float gains = fetch_gain(tile, strip);
      const int row = strip * Strip::kRows;
      // Addresses that were worked out from it before the main loop would spill on Volta.
      const unsigned lane = pinned(lane_index());
      TileCopy<Strip::kRows, Strip::kColumns, kWarpSize> copy(lane);
      copy.template fetch<Aligned>(this->params_.dout + (tile.row + row) * stride + tile.column,
                                   stride, tile.rows - row, tile.columns);
      const Strip dout = load_widened<Arch>(copy, scratch);

      Strip dgate, dprojection;
      this->for_each_pair(sums, strip, gains, [&](int r, int c, float gain, float g, float p) {
        const Gate::Tangent at = gate.tangent(g);
        const float raised = dout.value[r][c] * gain;
        const float by_gate = raised * p * at.slope;
        const float by_projection = raised * at.value;
        dgate.value[r][c] = gain != 0 ? by_gate : 0;
        dprojection.value[r][c] = gain != 0 ? by_projection : 0;
      });
      this->store_strip(dgate, tile, strip, 0, 2, scratch, lane);
      this->store_strip(dprojection, tile, strip, 1, 2, scratch, lane);
    }
  }

 private:
  // As fetch_mask. Zero for a masked row.
  LK_DEVICE float fetch_gain(const TileOrigin& tile, int strip) const {
    const float* gains = this->params_.gains;
    const int row = strip * Strip::kRows + lane_index();
    const float gain = load_global_if(gains && row < tile.rows, gains + tile.row + row);
    return !this->is_live(this->fetch_mask(tile, strip)) ? 0 : gains ? gain : 1;
  }
};

template <class Arch>
void launch_gated_unit(const GatedUnitParams& params, Stream stream) {
  with_dual_kernel<Arch, GatedUnit>(params.shape, [&](auto choice) {
    decltype(choice)::Type::enqueue({params, Gate(params.gating)}, stream);
  });
}

template <class Arch>
void launch_gated_unit_backward(const GatedUnitParams& params, Stream stream) {
  with_dual_kernel<Arch, GatedUnitBackward>(params.shape, [&](auto choice) {
    decltype(choice)::Type::enqueue({params, Gate(params.gating)}, stream);
  });
}

template void launch_gated_unit<BuiltArch>(const GatedUnitParams&, Stream);
template void launch_gated_unit_backward<BuiltArch>(const GatedUnitParams&, Stream);

}  // namespace lk
