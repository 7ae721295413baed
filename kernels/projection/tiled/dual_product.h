// What the ops that gate one product of x by another have in common: tiles, weights and biases.
#pragma once

#include "projection/tiled/gemm.h"

namespace lk {

// The base of such an Op. Product 0 is the projection, and product 1 the gate.
template <class Arch, int BlockColumns, bool Aligned>
struct DualProduct {
  static constexpr int kProducts = 2;
  // Half the rows for each of two blocks evens out a V100's many SMs. A T4 has no room for two.
  static constexpr int kWarps = std::is_same_v<Arch, Sm70> && BlockColumns == 64 ? 4 : 8;
  static constexpr bool kSkipsStrips = false;
  static constexpr int kBlockColumns = BlockColumns;
  static constexpr bool kAligned = Aligned;

  template <int Rows, int Depth, int Threads>
  using Left = RowMajorLeft<Rows, Depth, Threads, kAligned>;

  template <class Params>
  static LK_DEVICE const Half* weights(const Params& params, int which) {
    return which == 0 ? params.projection.weights : params.gate.weights;
  }
};

// Sums with the bias in every row, or with zeros if it is not `present`.
template <class Arch, bool Aligned>
LK_DEVICE TiledSums<Arch> repeated_bias(const Half* bias, const TileOrigin& tile,
                                        bool present = true) {
  using Sums = TiledSums<Arch>;
  const int columns = present ? tile.columns : 0;
  float own[Sums::kLaneColumns];
  LK_UNROLL
  for (int c = 0; c < Sums::kLaneColumns; c += 2) {
    const int column = Sums::column(c);
    const FloatPair pair = widen(load_pair<Aligned>(bias + tile.column + column, columns - column));
    own[c] = pair.first;
    own[c + 1] = pair.second;
  }
  Sums sums;
  sums.for_each([&](float& sum, int, int c) { sum = own[c]; });
  return sums;
}

// Calls use(Choice<kernel>). Tiles are 128 x 128, which reads x once at AlphaFold's widest, or
// 64 wide where half of those columns would be idle.
template <class Arch, template <class, int, bool> class Op, class Use>
auto with_dual_kernel(const ProjectionShape& shape, Use use) {
  const bool aligned = shape.depth % kChunkElements == 0 && shape.columns % kChunkElements == 0;
  if (shape.columns <= 64) {
    if (aligned) return use(Choice<TiledGemm<Arch, Op<Arch, 64, true>>>{});
    return use(Choice<TiledGemm<Arch, Op<Arch, 64, false>>>{});
  }
  if (aligned) return use(Choice<TiledGemm<Arch, Op<Arch, 128, true>>>{});
  return use(Choice<TiledGemm<Arch, Op<Arch, 128, false>>>{});
}

}  // namespace lk
