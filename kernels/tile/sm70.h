// Volta's tensor cores. A warp step is 32 x 8 x 4: the four quadpairs' mma.m8n8k4 stacked along M.
//
// Rows are numbered so that lane i supplies row i of the A operand. An accumulator's rows are
// then shared by lanes 2 apart, so it becomes an A operand with one shuffle for four columns.
#pragma once

#include <cute/atom/mma_traits_sm70.hpp>

#include "tile/fragments.h"
#include "tile/shared_tile.h"

namespace lk {

struct Sm70 {
  using RowColumnAtom = cute::SM70_8x8x4_F32F16F16F32_TN;  // B stored as [column][depth]
  using RowRowAtom = cute::SM70_8x8x4_F32F16F16F32_TT;     // B stored as [depth][column]
  using Traits = cute::MMA_Traits<RowColumnAtom>;

  static constexpr int kStepRows = 32;
  static constexpr int kLanesPerRow = 2;
  static constexpr int kRowLaneStride = 2;
  using FragmentA = Chunk;  // eight depths of the lane's row

  static LK_DEVICE int accumulator_row(unsigned lane, int r) {
    const unsigned atom_row = Traits::CLayout{}(quadpair_thread(lane), 2 * r) % 8;
    return Traits::ThrID{}(atom_row) + (lane & 12);
  }

  static LK_DEVICE int accumulator_column(unsigned lane, int c) {
    return Traits::CLayout{}(quadpair_thread(lane), c / 2 * 4 + c % 2) / 8;
  }

  template <int Rows, int Depth, int Width>
  static LK_DEVICE void load(OperandA<Sm70, Rows, Depth>& a, SharedTile<Width> tile) {
    LK_UNROLL
    for (int k = 0; k < Depth / 8; ++k) {
      LK_UNROLL
      for (int m = 0; m < Rows / 32; ++m) {
        a.fragment[m][k] = load_shared<Chunk>(tile.cursor(lane_index()).at(32 * m, k));
      }
    }
  }

  template <int Rows, int Depth, int Width>
  static LK_DEVICE void store(const OperandA<Sm70, Rows, Depth>& a, SharedTile<Width> tile) {
    LK_UNROLL
    for (int k = 0; k < Depth / 8; ++k) {
      LK_UNROLL
      for (int m = 0; m < Rows / 32; ++m) {
        store_shared(tile.cursor(lane_index()).at(32 * m, k), a.fragment[m][k]);
      }
    }
  }

  template <int Rows, int Columns, class Round = RoundToNearest>
  static LK_DEVICE auto to_operand(const Accumulator<Sm70, Rows, Columns>& sums, Round round = {}) {
    OperandA<Sm70, Rows, Columns> a;
    const bool owns_second_row = lane_index() & 2;
    LK_UNROLL
    for (int c = 0; c < Columns / 2; c += 2) {
      LK_UNROLL
      for (int m = 0; m < Rows / 32; ++m) {
        const HalfPair first = round(sums.value[2 * m][c], sums.value[2 * m][c + 1]);
        const HalfPair second = round(sums.value[2 * m + 1][c], sums.value[2 * m + 1][c + 1]);
        const HalfPair received = shuffle_xor(owns_second_row ? first : second, 2);
        a.fragment[m][c / 4].pair[c % 4] = owns_second_row ? received : first;
        a.fragment[m][c / 4].pair[c % 4 + 1] = owns_second_row ? second : received;
      }
    }
    return a;
  }

  // From global memory, in whole sectors, so `arrange` must follow. row_start(r) is where the row
  // starts that is to make the lane's r-th row of an accumulator.
  template <int Rows, int Depth, class RowStart, class IsWanted = EveryRow>
  static LK_DEVICE void gather(OperandA<Sm70, Rows, Depth>& a, RowStart row_start,
                               IsWanted is_wanted = {}) {
    LK_UNROLL
    for (int r = 0; r < Rows / 16; ++r) {
      const Chunk* chunks = reinterpret_cast<const Chunk*>(row_start(r)) + (lane_index() >> 1 & 1);
      LK_UNROLL
      for (int k = 0; k < Depth / 8; k += 2)
        a.fragment[r / 2][k + r % 2] = load_global_if(is_wanted(r), chunks + k);
    }
  }

  template <int Rows, int Depth>
  static LK_DEVICE void arrange(OperandA<Sm70, Rows, Depth>& a) {
    LK_UNROLL
    for (auto& chunks : a.fragment) {
      LK_UNROLL
      for (int k = 0; k < Depth / 8; k += 2) {
        LK_UNROLL
        for (int i = 0; i < 4; ++i) {
          HalfPair pairs[2] = {chunks[k].pair[i], chunks[k + 1].pair[i]};
          transpose_lanes(pairs, [](int) { return 2; });
          chunks[k].pair[i] = pairs[0];
          chunks[k + 1].pair[i] = pairs[1];
        }
      }
    }
  }

  template <int Rows, int Columns>
  static LK_DEVICE auto to_accumulator(const OperandA<Sm70, Rows, Columns>& a) {
    Accumulator<Sm70, Rows, Columns> sums;
    const bool owns_second_row = lane_index() & 2;
    LK_UNROLL
    for (int c = 0; c < Columns / 2; c += 2) {
      LK_UNROLL
      for (int m = 0; m < Rows / 32; ++m) {
        const HalfPair* pair = a.fragment[m][c / 4].pair + c % 4;
        const HalfPair received = shuffle_xor(owns_second_row ? pair[0] : pair[1], 2);
        const FloatPair first = widen(owns_second_row ? received : pair[0]);
        const FloatPair second = widen(owns_second_row ? pair[1] : received);
        sums.value[2 * m][c] = first.first;
        sums.value[2 * m][c + 1] = first.second;
        sums.value[2 * m + 1][c] = second.first;
        sums.value[2 * m + 1][c + 1] = second.second;
      }
    }
    return sums;
  }

  // sums += a * transpose(b), for b stored as [Columns][Depth].
  template <int Rows, int Columns, int Depth, int Width>
  static LK_DEVICE void multiply_add_transposed(Accumulator<Sm70, Rows, Columns>& sums,
                                                const OperandA<Sm70, Rows, Depth>& a,
                                                SharedTile<Width> b) {
    const auto own_column = b.cursor(quadpair_thread(lane_index()));
    LK_UNROLL
    for (int k = 0; k < Depth / 8; ++k) {
      LK_UNROLL
      for (int n = 0; n < Columns / 8; ++n) {
        const Chunk depths = load_shared<Chunk>(own_column.at(8 * n, k));
        step<RowColumnAtom>(sums, 4 * n, 4 * n + 2, a, 2 * k, depths.pair);
        step<RowColumnAtom>(sums, 4 * n, 4 * n + 2, a, 2 * k + 1, depths.pair + 2);
      }
    }
  }

  // sums += a * b, for b stored as [Depth][Columns].
  template <int Rows, int Columns, int Depth, int Width>
  static LK_DEVICE void multiply_add(Accumulator<Sm70, Rows, Columns>& sums,
                                     const OperandA<Sm70, Rows, Depth>& a, SharedTile<Width> b) {
    const int own_depth = lane_index() & 3;
    const int upper = unsigned(lane_index()) / 16;
    LK_UNROLL
    for (int k = 0; k < Depth / 4; ++k) {
      // A lane supplies four columns to a step. So that one load serves two steps, the first makes
      // columns 0-3 and 8-11 of sixteen, and the second the others.
      LK_UNROLL
      for (int n = 0; n < Columns / 16; ++n) {
        const Chunk columns = load_shared<Chunk>(b.cursor(own_depth, upper).at(4 * k, 2 * n));
        step<RowRowAtom>(sums, 8 * n, 8 * n + 4, a, k, columns.pair);
        step<RowRowAtom>(sums, 8 * n + 2, 8 * n + 6, a, k, columns.pair + 2);
      }
      if constexpr (Columns % 16 != 0) {
        constexpr int kLast = Columns / 8 - 1;
        const auto columns =
            load_shared<Halves<4>>(b.cursor(own_depth, 0, 8 * upper).at(4 * k, kLast));
        step<RowRowAtom>(sums, 4 * kLast, 4 * kLast + 2, a, k, columns.pair);
      }
    }
  }

 private:
  static LK_DEVICE unsigned quadpair_thread(unsigned lane) { return lane % 4 + lane / 16 * 4; }

  // Depths 4k to 4k + 3, for all rows. The atom's columns 0-3 are the lane's pair at `low` and its
  // columns 4-7 the pair at `high`.
  template <class Atom, class Sums, class A>
  static LK_DEVICE void step(Sums& sums, int low, int high, const A& a, int k, const HalfPair* b) {
    LK_UNROLL
    for (int m = 0; m < A::kRowSteps; ++m) {
      float* first = sums.value[2 * m];
      float* second = sums.value[2 * m + 1];
      const HalfPair* depths = a.fragment[m][k / 2].pair + k % 2 * 2;
      mma<Atom>({first + low, second + low, first + high, second + high}, depths[0], depths[1],
                b[0], b[1]);
    }
  }
};

}  // namespace lk
