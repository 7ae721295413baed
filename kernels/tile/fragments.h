// Matrices that a warp holds in registers. `Arch` is Sm70 or Sm75. It says which lane holds what:
//   kStepRows                        the rows of one MMA step, of which a lane has parts of two
//   kLanesPerRow, kRowLaneStride     how many lanes share such a row, and how far apart they are
//   accumulator_row, _column         where a lane's values lie in a step
//   FragmentA                        a lane's share of eight depths of a step
// and has the operations that depend on it, each of which the whole warp calls:
//   load, store                      an OperandA from or to a SharedTile
//   gather, then arrange             an OperandA from global memory
//   to_operand, to_accumulator       round to fp16, and widen again
//   multiply_add, _transposed        with a SharedTile as the right operand
#pragma once

#include "platform/simt.h"

namespace lk {

// The fp32 result of an MMA. Each lane has parts of a few rows: value[r][c] is the element at
// (row(r), column(c)), and columns come in adjacent pairs.
template <class Arch, int Rows, int Columns>
struct Accumulator {
  static_assert(Rows % Arch::kStepRows == 0 && Columns % 8 == 0);
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kLaneRows = 2 * Rows / Arch::kStepRows;
  static constexpr int kLaneColumns = Columns / Arch::kLanesPerRow;
  static constexpr int kLanesPerRow = Arch::kLanesPerRow;

  static LK_DEVICE int row(int r) { return Arch::accumulator_row(lane_index(), 0) + rows_down(r); }

  // row(r) - row(0), which is the same in every lane.
  static LK_DEVICE int rows_down(int r) {
    return r / 2 * Arch::kStepRows + Arch::accumulator_row(0, r % 2);
  }

  static LK_DEVICE int column(int c) {
    constexpr int kPerStep = 8 / kLanesPerRow;
    return c / kPerStep * 8 + Arch::accumulator_column(lane_index(), c % kPerStep);
  }

  // column(c) - column(0), which is the same in every lane.
  static LK_DEVICE int columns_along(int c) {
    constexpr int kPerStep = 8 / kLanesPerRow;
    return c / kPerStep * 8 + Arch::accumulator_column(0, c % kPerStep);
  }

  // The calling lane's place among those that share its columns.
  static LK_DEVICE int lane_in_column() {
    constexpr unsigned kStride = Arch::kRowLaneStride;
    return lane_index() / (kStride * kLanesPerRow) * kStride + lane_index() % kStride;
  }

  // The calling lane's place among those that share its rows.
  static LK_DEVICE int lane_in_row() {
    return unsigned(lane_index()) / Arch::kRowLaneStride % kLanesPerRow;
  }

  // Combines one value from each lane of a row. All of them get the result.
  template <class Combine>
  static LK_DEVICE float across_row(float partial, Combine combine) {
    LK_UNROLL
    for (int distance = 1; distance < kLanesPerRow; distance *= 2) {
      partial = combine(partial, shuffle_xor(partial, distance * Arch::kRowLaneStride));
    }
    return partial;
  }

  // For a value that all lanes of a row hold: calls visit(has_row, row, value) so that each row
  // goes to one lane, and one call covers adjacent rows.
  template <class Visit>
  static LK_DEVICE void deal_rows(const float (&per_row)[kLaneRows], Visit visit) {
    LK_UNROLL
    for (int first = 0; first < kLaneRows; first += kLanesPerRow) {
      const int own = first + lane_in_row();
      float chosen = per_row[first];
      LK_UNROLL
      for (int r = first + 1; r < lesser(first + kLanesPerRow, kLaneRows); ++r) {
        if (r == own) chosen = per_row[r];
      }
      visit(own < kLaneRows, row(own), chosen);
    }
  }

  // Calls visit(value[r][c], r, c) on all that the lane holds.
  template <class Visit>
  LK_DEVICE void for_each(Visit visit) {
    LK_UNROLL
    for (int r = 0; r < kLaneRows; ++r) {
      LK_UNROLL
      for (int c = 0; c < kLaneColumns; ++c) visit(value[r][c], r, c);
    }
  }

  float value[kLaneRows][kLaneColumns];
};

// The fp16 left operand of an MMA.
template <class Arch, int Rows, int Depth>
struct OperandA {
  static_assert(Rows % Arch::kStepRows == 0 && Depth % 8 == 0);
  static constexpr int kRowSteps = Rows / Arch::kStepRows;
  static constexpr int kDepthChunks = Depth / kChunkElements;

  typename Arch::FragmentA fragment[kRowSteps][kDepthChunks];
};

// Transposes the square that `Count` lanes hold a row of each. `partner(i)` is what the number of
// the first of those lanes differs by from the i-th's.
template <int Count, class Word, class Partner>
LK_DEVICE void transpose_lanes(Word (&row)[Count], Partner partner) {
  LK_UNROLL
  for (int bit = 1; bit < Count; bit *= 2) {
    const bool is_upper = lane_index() & partner(bit);
    LK_UNROLL
    for (int c = 0; c < Count; ++c) {
      if (c & bit) continue;
      const Word received = shuffle_xor(is_upper ? row[c] : row[c + bit], partner(bit));
      row[c] = is_upper ? received : row[c];
      row[c + bit] = is_upper ? row[c + bit] : received;
    }
  }
}

// Ways to round two fp32 values into one register.
struct RoundToNearest {
  LK_DEVICE HalfPair operator()(float first, float second) const { return narrow(first, second); }
};

struct EveryRow {
  LK_DEVICE bool operator()(int) const { return true; }
};

struct Sum {
  LK_DEVICE float operator()(float a, float b) const { return a + b; }
};

// Ignores NaN.
struct Maximum {
  LK_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

}  // namespace lk
