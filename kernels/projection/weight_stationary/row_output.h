// Stores a weight-stationary GEMM's transposed product as rows of a matrix [rows, channels].
//
// A panel may put any channel behind any row of its MMAs. Here each lane gets adjacent channels,
// so results and residuals move between registers and whole sectors with no transposition.
#pragma once

#include "projection/weight_stationary/gemm.h"
#include "tile/chunk.h"

namespace lk {

template <class Sums>
class RowOutput {
 public:
  static constexpr int kRun = Sums::kLaneRows;
  using Run = Halves<kRun>;

  template <int Width>
  struct RowStart {
    LK_DEVICE const Half* operator()(int r) const { return first + r * Width; }
    const Half* first;
  };

  struct Residual {
    Run of_column[Sums::kLaneColumns];
  };

  LK_DEVICE void select(int group) {
    first_channel_ = group * Sums::kRows + Sums::lane_in_column() * kRun;
  }

  template <int Width>
  LK_DEVICE RowStart<Width> rows_of(const Half* weights) const {
    return {rows_below(weights, first_channel_, Width)};
  }

  // The lane's part of a vector with an element for each channel.
  LK_DEVICE Run part_of(const Half* vector) const {
    return load_global_if(true, reinterpret_cast<const Run*>(vector + first_channel_));
  }

  // Starts the loads. Without a residual it is zeros.
  template <class Params>
  LK_DEVICE Residual fetch_residual(const Params& params, const Strip& strip) const {
    const uint32_t wanted = params.residual ? written(params, params.residual, strip) : 0;
    Residual residual;
    for_each_row(params, params.residual, strip, [&](int c, const Half* run) {
      residual.of_column[c] =
          load_global_if(wanted >> Sums::columns_along(c) & 1, reinterpret_cast<const Run*>(run));
    });
    return residual;
  }

  // A residual that is already on chip waits in a shared tile, each row in this place. Then
  // neither a RowShare's stores nor either generation's runs have a bank conflict.
  static LK_DEVICE unsigned staged_row(unsigned row) {
    return (row & ~6u) | (row >> 1 & 2) | ((row ^ row << 1) & 4);
  }

  // The inverse of that.
  static LK_DEVICE unsigned unstaged_row(unsigned row) { return staged_row(staged_row(row)); }

  template <int Width>
  LK_DEVICE Residual read_residual(SharedTile<Width> strip) const {
    Residual residual;
    LK_UNROLL
    for (int c = 0; c < Sums::kLaneColumns; ++c)
      residual.of_column[c] = load_shared<Run>(staged_run(strip, c));
    return residual;
  }

  template <int Width>
  LK_DEVICE SharedAddress staged_run(SharedTile<Width> strip, int c) const {
    const unsigned channel = first_channel_;
    const auto own = strip.cursor(staged_row(Sums::column(c) % 8), channel / kChunkElements,
                                  channel % kChunkElements * sizeof(Half));
    return own.at(Sums::columns_along(c) / 8 * 8, 0);
  }

  template <class Params>
  LK_DEVICE void store(const Params& params, const Strip& strip, const Sums& sums) const {
    store_runs(params, strip, written(params, nullptr, strip), [&](int c) {
      float values[kRun];
      LK_UNROLL
      for (int r = 0; r < kRun; ++r) values[r] = sums.value[r][c];
      return narrow<kRun>(values);
    });
  }

  // The same with zeros in dead rows.
  template <class Params>
  LK_DEVICE void store_live(const Params& params, const Strip& strip, Sums sums) const {
    const uint32_t live = strip.live >> Sums::column(0);
    sums.for_each([&](float& sum, int, int c) {
      if (!(live >> Sums::columns_along(c) & 1)) sum = 0;
    });
    store(params, strip, sums);
  }

  // Adds in fp32 and rounds once. A dead row is its residual, bit for bit.
  template <class Params>
  LK_DEVICE void store(const Params& params, const Strip& strip, const Sums& sums,
                       const Residual& residual) const {
    const uint32_t live = strip.live >> Sums::column(0);
    store_runs(params, strip, written(params, params.residual, strip), [&](int c) {
      float values[kRun];
      widen(residual.of_column[c], values);
      LK_UNROLL
      for (int r = 0; r < kRun; ++r) values[r] += sums.value[r][c];
      return lk::select(live >> Sums::columns_along(c) & 1, narrow<kRun>(values),
                        residual.of_column[c]);
    });
  }

 private:
  // A bit for each row from the lane's first. In place, a dead row is right as it is.
  template <class Params>
  static LK_DEVICE uint32_t written(const Params& params, const Half* residual,
                                    const Strip& strip) {
    return (residual == params.out ? strip.live : existing_rows(params.rows, strip.first_row)) >>
           Sums::column(0);
  }

  // Calls visit(c, the lane's run in the row behind column c). The address moves step by step,
  // since each distinct multiple of the stride would hold two registers.
  template <class Params, class Element, class Visit>
  LK_DEVICE void for_each_row(const Params& params, Element* matrix, const Strip& strip,
                              Visit visit) const {
    Element* run =
        rows_below(matrix + first_channel_, strip.first_row + Sums::column(0), params.channels);
    LK_UNROLL
    for (int c = 0; c < Sums::kLaneColumns; ++c) {
      if (c > 0)
        run = rows_below(run, Sums::columns_along(c) - Sums::columns_along(c - 1), params.channels);
      visit(c, run);
    }
  }

  template <class Params, class RunOf>
  LK_DEVICE void store_runs(const Params& params, const Strip& strip, uint32_t wanted,
                            RunOf run_of) const {
    for_each_row(params, params.out, strip, [&](int c, Half* run) {
      store_global_if(wanted >> Sums::columns_along(c) & 1, reinterpret_cast<Run*>(run), run_of(c));
    });
  }

  int first_channel_;
};

}  // namespace lk
