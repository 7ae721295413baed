// The rounding residual of attention's fp16 result, which the backward pass adds back. The FFI
// contract calls it `remainder`.
//
// The gradient of a logit is P * (dout . v - dout . out). Where a query puts nearly all its weight
// on one key, or the values have a large mean, the two products almost cancel and an error of 2^-11
// in out swamps the difference. Two roundings cause one: that of out itself, and that of the
// weights, which then no longer add up to the sum that out is divided by. The remainder undoes
// both.
//
// One more product, with a tile of ones, adds up the weights as rounded. The sums wait in shared
// memory, so a call that wants no remainder pays neither registers nor arithmetic.
#pragma once

#include "attention/attention.h"
#include "tile/fragments.h"
#include "tile/shared_tile.h"

namespace lk {

// sums += a * b. A tensor core truncates every addend to the largest one's last place, so a long
// sum drifts towards zero. Here each product starts from zero, and is added with rounding.
template <class Arch, int Rows, int Columns, int Depth>
LK_DEVICE void add_from_zero(Accumulator<Arch, Rows, Columns>& sums,
                             const OperandA<Arch, Rows, Depth>& a, SharedTile<Columns> b) {
  constexpr int kPartColumns =
      Columns % 16 == 0 && Columns <= 32 ? 16 : 8;  // as many as the registers allow
  using Part = Accumulator<Arch, Rows, kPartColumns>;
  LK_UNROLL
  for (int i = 0; i < Columns / kPartColumns; ++i) {
    sync_warp();  // keeps ptxas from holding every part at once
    Part part = {};
    Arch::multiply_add(part, a, b.from(0, i * kPartColumns));
    part.for_each(
        [&](float sum, int r, int c) { sums.value[r][i * Part::kLaneColumns + c] += sum; });
  }
}

template <class Arch, int WarpQueries, int Keys, int Threads, SharedAddress At>
class RoundingResidual {
  using Ones = SharedTile<kChunkElements>;
  using Sums = Accumulator<Arch, WarpQueries, kChunkElements>;
  static constexpr int kSumsAt = At + Keys * Ones::kRowBytes;

 public:
  static constexpr int kEnd = kSumsAt + Sums::kLaneRows * Threads * sizeof(float);

  // A barrier must follow.
  static LK_DEVICE void begin() {
    constexpr HalfPair kOnes = 0x3c003c00;
    if (thread_index() < Keys) {
      store_shared(At + thread_index() * kChunkBytes, Chunk{{kOnes, kOnes, kOnes, kOnes}});
    }
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) store_shared(sum_of_row(r), 0.f);
  }

  static LK_DEVICE void add(const OperandA<Arch, WarpQueries, Keys>& weights) {
    Sums sums = {};
    Arch::multiply_add(sums, weights, Ones{At});
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      store_shared(sum_of_row(r), rounded_total(r) + sums.value[r][0]);
    }
  }

  static LK_DEVICE void rescale(int r, float factor) {
    store_shared(sum_of_row(r), rounded_total(r) * factor);
  }

  // Replaces the results, not yet rounded, by their remainders.
  template <class Output, class Softmax>
  static LK_DEVICE void replace(Output& output, const Softmax& softmax) {
    float shortfall[Sums::kLaneRows];
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      const float rounded = rounded_total(r);
      shortfall[r] = (softmax.template total<Output>(r) - rounded) * fast_reciprocal(rounded);
    }
    output.for_each([&](float& result, int r, int) {
      result = kRemainderGain * fmaf(result, shortfall[r], result - to_float(to_half(result)));
    });
  }

 private:
  static LK_DEVICE SharedAddress sum_of_row(int r) {
    return kSumsAt + (r * Threads + thread_index()) * int{sizeof(float)};
  }
  static LK_DEVICE float rounded_total(int r) { return load_shared<float>(sum_of_row(r)); }
};

}  // namespace lk
