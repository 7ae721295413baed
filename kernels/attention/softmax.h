// FlashAttention's online softmax of a warp's rows of scores, in registers, with lazy rescaling.
//
// A weight is 2^((score - maximum) * factor + kPeakLog2). The running maximum is as of the last
// rescale, and may lag: weights have room to grow 60-fold in fp16, so most tiles skip the shuffles
// and the rescaling. Putting the peak at 2^10 keeps weights down to 2^-24 of it normal fp16
// numbers; smaller ones count as zero.
//
// Converting to fp16 would use the exponential's unit and halve its throughput. So weights are
// computed 2^112 too small, which gives the fp32 exponent the bits of the fp16 one, and are rounded
// and packed with integer instructions.
#pragma once

#include "tile/fragments.h"

namespace lk {

// A lane has parts of `Rows` rows. Tiles of scores may be of any width.
template <int Rows>
class OnlineSoftmax {
 public:
  static constexpr int kRows = Rows;

  // Only a rescale and the end need the maxima, so they wait in shared memory.
  struct RunningMaxima {
    static constexpr int kWarpBytes = kRows * kWarpSize * sizeof(float);
    LK_DEVICE SharedAddress of_row(int r) const {
      return warp_base + (r * kWarpSize + lane_index()) * int{sizeof(float)};
    }

    SharedAddress warp_base;
  };

  struct PackWeights {
    LK_DEVICE HalfPair operator()(float first, float second) const {
      return permute_bytes(bits_of(first) * 8 + 0x8000, bits_of(second) * 8 + 0x8000,
                           kSecondHalves);
    }
  };

  LK_DEVICE void begin(RunningMaxima maxima) {
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      store_shared(maxima.of_row(r), kNoMaximum);
      offset_[r] = kPeakExponent;
      sum_[r] = 0;
    }
    limit_ = -kInfinity;
  }

  // If this is true in any lane, the warp must rescale before it exponentiates these scores.
  template <class Scores>
  LK_DEVICE bool needs_rescale(const Scores& scores, float factor) const {
    bool too_large = false;
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      too_large |= fmaf(lane_maximum(scores, r), factor, offset_[r]) > limit_;
    }
    return too_large;
  }

  // Brings each running maximum up to date, and rescales what was summed under the old one: the
  // output, and by rescale_other(r, factor) whatever else the caller has.
  template <class Scores, class Output, class Rescale>
  LK_DEVICE void rescale(Scores& scores, Output& output, float factor, RunningMaxima maxima,
                         Rescale rescale_other) {
    float row_max[kRows];
    float shrink[kRows];
    bool extreme = false;
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float before = load_shared<float>(maxima.of_row(r));
      row_max[r] = fmaxf(before, Scores::across_row(lane_maximum(scores, r), Maximum{}));
      store_shared(maxima.of_row(r), row_max[r]);
      shrink[r] = fast_exp2((before - row_max[r]) * factor);
      sum_[r] *= shrink[r];
      rescale_other(r, shrink[r]);
      offset_[r] = fmaf(row_max[r], -factor, kPeakExponent);
      extreme |= fabsf(offset_[r]) > kLargestOffset;
    }
    output.for_each([&](float& sum, int r, int) { sum *= shrink[r]; });

    limit_ = kLargestExponent;
    if (any_lane(extreme)) {
      limit_ = -kInfinity;
      scores.for_each([&](float& score, int r, int) { score -= row_max[r]; });
      LK_UNROLL
      for (float& offset : offset_) offset = kPeakExponent;
    }
  }

  // Turns scores into weights, in the form that PackWeights takes.
  template <class Scores>
  LK_DEVICE void exponentiate(Scores& scores, float factor) {
    scores.for_each([&](float& score, int r, int) {
      score = fast_exp2(fmaf(score, factor, offset_[r]));
      sum_[r] += score;
    });
  }

  // Of a row's weights so far, before they are rounded.
  template <class Output>
  LK_DEVICE float total(int r) const {
    return Output::across_row(sum_[r], Sum{}) * 0x1p112f;
  }

  // Ends the rows: divides the output by the sum of the weights, and gives those sums.
  template <class Output>
  LK_DEVICE void normalise(Output& output, float (&totals)[kRows]) const {
    float inverse[kRows];
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) inverse[r] = fast_reciprocal(totals[r] = total<Output>(r));
    float peak = 0;
    output.for_each([&](float& sum, int r, int) { peak = fmaxf(peak, fabsf(sum *= inverse[r])); });
    if (!any_lane(peak > kLargestHalf)) return;
    // A mean of finite values is finite, though weights that were rounded up can carry it over.
    output.for_each([&](float& sum, int, int) {
      if (sum - sum == 0) sum = fminf(fmaxf(sum, -kLargestHalf), kLargestHalf);
    });
  }

  // Turns those sums into log2 sum(exp(logit)).
  static LK_DEVICE void to_lse_log2(float (&totals)[kRows], float factor, RunningMaxima maxima) {
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      totals[r] =
          fmaf(load_shared<float>(maxima.of_row(r)), factor, fast_log2(totals[r]) - kPeakLog2);
    }
  }

 private:
  static constexpr float kPeakLog2 = 10;
  static constexpr float kPeakExponent = kPeakLog2 - 112;
  static constexpr float kLargestExponent = 15.9f - 112;
  static constexpr float kLargestHalf = 65504;
  // Beyond this an offset's own rounding would show in the weights. Such a warp is "extreme": it
  // rescales at every tile and subtracts the maxima exactly. So does one that has a row with no
  // finite score yet.
  static constexpr float kLargestOffset = 1024;
  // Below every finite score, but finite itself, so that -inf minus it is not NaN.
  static constexpr float kNoMaximum = -3e38f;

  template <class Scores>
  static LK_DEVICE float lane_maximum(const Scores& scores, int r) {
    float maximum = scores.value[r][0];
    LK_UNROLL
    for (int c = 1; c < Scores::kLaneColumns; ++c) maximum = fmaxf(maximum, scores.value[r][c]);
    return maximum;
  }

  float offset_[kRows];  // exponent = score * factor + offset
  float sum_[kRows];     // of this lane's weights only, until the end
  float limit_;          // on exponents; -inf makes any finite score rescale
};

}  // namespace lk
