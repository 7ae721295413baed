// The weights of a warp's output channels, as the left operand of a weight-stationary GEMM's
// product.
#pragma once

#include "tile/fragments.h"
#include "tile/shared_tile.h"

namespace lk {

// For a warp that holds 64 channels.
inline constexpr int kMaxResidentWidth = 128;

// `RowStart` gives, for each r, the weights that are to make the lane's r-th row of the product.
// Weights too wide for the registers are read from L2 for each product, a slice ahead.
template <class Arch, int Channels, int Width, class RowStart, bool Streams = false>
class WeightPanel {
 public:
  LK_DEVICE void select(const RowStart& row_start) {
    if constexpr (kSlice == Width) {
      Arch::gather(resident_, row_start);
      Arch::arrange(resident_);
    } else {
      row_start_ = row_start;
    }
  }

  // sums += weights * transpose(rows)
  template <int Rows>
  LK_DEVICE void multiply_add(Accumulator<Arch, Channels, Rows>& sums,
                              SharedTile<Width> rows) const {
    if constexpr (kSlice == Width) {
      Arch::multiply_add_transposed(sums, resident_, rows);
    } else {
      Slice next = slice_at(0);
      LK_NO_UNROLL
      for (int depth = 0; depth < Width; depth += kSlice) {
        Slice slice = next;
        if (depth + kSlice < Width) next = slice_at(depth + kSlice);
        Arch::arrange(slice);
        Arch::multiply_add_transposed(sums, slice, rows.from(0, depth));
      }
    }
  }

 private:
  static constexpr int kSlice = Streams ? 32 : Width;
  using Slice = OperandA<Arch, Channels, kSlice>;

  LK_DEVICE Slice slice_at(int depth) const {
    Slice slice;
    Arch::gather(slice, [&](int r) { return row_start_(r) + depth; });
    return slice;
  }

  Slice resident_;
  RowStart row_start_;
};

}  // namespace lk
