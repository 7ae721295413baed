// Turing's tensor cores, which every later card has too. A warp step is one mma.m16n8k8, fed by
// ldmatrix. An accumulator has the layout of an A operand, so it becomes one by rounding alone.
#pragma once

#include <cute/atom/mma_traits_sm75.hpp>
#include <numeric>

#include "tile/fragments.h"
#include "tile/shared_tile.h"

namespace lk {

struct Sm75 {
  using Atom = cute::SM75_16x8x8_F32F16F16F32_TN;
  using Traits = cute::MMA_Traits<Atom>;

  static constexpr int kStepRows = 16;
  static constexpr int kLanesPerRow = 4;
  static constexpr int kRowLaneStride = 1;
  struct FragmentA {
    HalfPair pair[2];  // two depths of each of the lane's two rows
  };

  static LK_DEVICE int accumulator_row(unsigned lane, int r) {
    return Traits::CLayout{}(lane, 0) % 16 + Traits::CLayout{}(0, 2 * r);
  }

  static LK_DEVICE int accumulator_column(unsigned lane, int c) {
    return Traits::CLayout{}(lane, c) / 16;
  }

  template <int Rows, int Depth, int Width>
  static LK_DEVICE void load(OperandA<Sm75, Rows, Depth>& a, SharedTile<Width> tile) {
    constexpr unsigned kStripRows = Rows % 32 == 0 ? 32 : 16;
    LK_UNROLL
    for (int k = 0; k < Depth / 8; ++k) {
      LK_UNROLL
      for (int row = 0; row < Rows; row += kStripRows) {
        HalfPair strip[kStripRows / 8];
        load_matrices<false>(strip, tile.cursor(lane_index() % kStripRows).at(row, k));
        LK_UNROLL
        for (unsigned i = 0; i < kStripRows / 8; ++i) {
          a.fragment[row / 16 + i / 2][k].pair[i % 2] = strip[i];
        }
      }
    }
  }

  template <int Rows, int Depth, int Width>
  static LK_DEVICE void store(const OperandA<Sm75, Rows, Depth>& a, SharedTile<Width> tile) {
    using Sums = Accumulator<Sm75, Rows, Depth>;
    const auto own_pair = tile.cursor(Sums::row(0), 0, Sums::column(0) * sizeof(Half));
    LK_UNROLL
    for (int k = 0; k < Depth / 8; ++k) {
      LK_UNROLL
      for (int r = 0; r < Sums::kLaneRows; ++r) {
        store_shared(own_pair.at(8 * r, k), a.fragment[r / 2][k].pair[r % 2]);
      }
    }
  }

  template <int Rows, int Columns, class Round = RoundToNearest>
  static LK_DEVICE auto to_operand(const Accumulator<Sm75, Rows, Columns>& sums, Round round = {}) {
    OperandA<Sm75, Rows, Columns> a;
    LK_UNROLL
    for (int k = 0; k < Columns / 8; ++k) {
      LK_UNROLL
      for (int r = 0; r < Rows / 8; ++r) {
        a.fragment[r / 2][k].pair[r % 2] = round(sums.value[r][2 * k], sums.value[r][2 * k + 1]);
      }
    }
    return a;
  }

  // From global memory, in whole sectors, so `arrange` must follow. row_start(r) is where the row
  // starts that is to make the lane's r-th row of an accumulator.
  template <int Rows, int Depth, class RowStart, class IsWanted = EveryRow>
  static LK_DEVICE void gather(OperandA<Sm75, Rows, Depth>& a, RowStart row_start,
                               IsWanted is_wanted = {}) {
    LK_UNROLL
    for (int r = 0; r < Rows / 8; ++r) {
      const Chunk* chunks = reinterpret_cast<const Chunk*>(row_start(r)) + lane_index() % 4;
      LK_UNROLL
      for (int k = 0; k < Depth / 8; k += 4) {
        const Chunk chunk = load_global_if(is_wanted(r), chunks + k);
        LK_UNROLL
        for (int i = 0; i < 4; ++i) a.fragment[r / 2][k + i].pair[r % 2] = chunk.pair[i];
      }
    }
  }

  template <int Rows, int Depth>
  static LK_DEVICE void arrange(OperandA<Sm75, Rows, Depth>& a) {
    LK_UNROLL
    for (int r = 0; r < Rows / 8; ++r) {
      LK_UNROLL
      for (int k = 0; k < Depth / 8; k += 4) {
        HalfPair pairs[4];
        LK_UNROLL
        for (int i = 0; i < 4; ++i) pairs[i] = a.fragment[r / 2][k + i].pair[r % 2];
        transpose_lanes(pairs, [](int i) { return i; });
        LK_UNROLL
        for (int i = 0; i < 4; ++i) a.fragment[r / 2][k + i].pair[r % 2] = pairs[i];
      }
    }
  }

  template <int Rows, int Columns>
  static LK_DEVICE auto to_accumulator(const OperandA<Sm75, Rows, Columns>& a) {
    Accumulator<Sm75, Rows, Columns> sums;
    sums.for_each([&](float& sum, int r, int c) {
      const FloatPair pair = widen(a.fragment[r / 2][c / 2].pair[r % 2]);
      sum = c % 2 ? pair.second : pair.first;
    });
    return sums;
  }

  // sums += a * transpose(b), for b stored as [Columns][Depth].
  template <int Rows, int Columns, int Depth, int Width>
  static LK_DEVICE void multiply_add_transposed(Accumulator<Sm75, Rows, Columns>& sums,
                                                const OperandA<Sm75, Rows, Depth>& a,
                                                SharedTile<Width> b) {
    using Load = MatrixLoad<Columns, Depth>;
    LK_UNROLL
    for (int k = 0; k < Depth / 8; k += Load::kAcross) {
      LK_UNROLL
      for (int n = 0; n < Columns / 8; n += Load::kDown) {
        HalfPair matrix[Load::kCount];
        load_matrices<false>(matrix, Load::cursor(b).at(8 * n, k));
        LK_UNROLL
        for (int i = 0; i < Load::kCount; ++i) {
          step(sums, n + i % Load::kDown, a, k + i / Load::kDown, matrix[i]);
        }
      }
    }
  }

  // sums += a * b, for b stored as [Depth][Columns].
  template <int Rows, int Columns, int Depth, int Width>
  static LK_DEVICE void multiply_add(Accumulator<Sm75, Rows, Columns>& sums,
                                     const OperandA<Sm75, Rows, Depth>& a, SharedTile<Width> b) {
    using Load = MatrixLoad<Depth, Columns>;
    LK_UNROLL
    for (int k = 0; k < Depth / 8; k += Load::kDown) {
      LK_UNROLL
      for (int n = 0; n < Columns / 8; n += Load::kAcross) {
        HalfPair matrix[Load::kCount];
        load_matrices<true>(matrix, Load::cursor(b).at(8 * k, n));
        LK_UNROLL
        for (int i = 0; i < Load::kCount; ++i) {
          step(sums, n + i / Load::kDown, a, k + i % Load::kDown, matrix[i]);
        }
      }
    }
  }

 private:
  // The 8 x 8 matrices that one ldmatrix takes from a Rows x Columns tile.
  template <int Rows, int Columns>
  struct MatrixLoad {
    static constexpr int kDown = std::gcd(Rows / 8, 4);
    static constexpr int kAcross = std::gcd(Columns / 8, 4 / kDown);
    static constexpr int kCount = kDown * kAcross;

    template <int Width>
    static LK_DEVICE auto cursor(SharedTile<Width> tile) {
      const unsigned lane = lane_index();
      return tile.cursor(lane % (8 * kDown), lane / (8 * kDown) % kAcross);
    }
  };

  // Columns 8n to 8n + 7 and depths 8k to 8k + 7, for all rows.
  template <class Sums, class A>
  static LK_DEVICE void step(Sums& sums, int n, const A& a, int k, HalfPair b) {
    LK_UNROLL
    for (int m = 0; m < A::kRowSteps; ++m) {
      mma<Atom>({sums.value[2 * m] + 2 * n, sums.value[2 * m + 1] + 2 * n},
                a.fragment[m][k].pair[0], a.fragment[m][k].pair[1], b);
    }
  }
};

}  // namespace lk
