// AlphaFold2's outer product (Algorithm 10) of 16 sequences, as a back-to-back GEMM:
// out[b, d, f] = sum over c, e of (sum over a of left[a, b, c] * right[a, d, e]) * w[f, 32 c + e].
// All fp16; outer_product.h has the shapes. The product is rounded to fp16, and the result once.
//
// A block owns 32 rows b, and each of its warps one position d. The outer product is the gemm's
// hidden layer. It may lie far outside fp16's range on either side while the result does not, so
// each row carries a power of two by which it is scaled before rounding. That starts high, and
// shrinks, with the sums so far, whenever a value would overflow.
#include "projection/back_to_back/gemm.h"
#include "projection/outer_product.h"
#include "tile/generation.h"

namespace lk {

template <class Arch, int Channels>
class OuterProductKernel {
  static constexpr int kStep = 16;

 public:
  using Params = OuterProductParams;
  static constexpr int kBlockRows = 32;
  static constexpr int kBlockPositions = 4;
  static constexpr int kMaxThreads = kBlockPositions * kWarpSize;
  static constexpr int kMinBlocksPerSm = 2;

 private:
  using Gemm = BackToBackGemm<Arch, OuterProductKernel, Channels, Channels, kStep, kMaxThreads>;
  using Sums = typename Gemm::Sums;
  using Hidden = Accumulator<Arch, kBlockRows, kStep>;
  // A row holds every sequence of one channel c, then of the next, for a chunk of channels.
  using LeftTile = SharedTile<kChunkElements * kOuterSequences>;
  using RightTile = SharedTile<kOuterRightWidth>;

  static constexpr int kLeftSteps = kChunkElements * kOuterRightWidth;  // hidden columns it serves
  static constexpr int kLeftBytes = kBlockRows * LeftTile::kRowBytes;
  static constexpr int kLeftAt = 2 * Gemm::kSlabBytes;
  static constexpr int kRightAt = kLeftAt + 2 * kLeftBytes;

 public:
  static constexpr int kSharedBytes =
      kRightAt + kBlockPositions * kOuterSequences * RightTile::kRowBytes;
  static_assert(kSharedBytes <= kMaxSharedBytes / kMinBlocksPerSm);

  static LK_DEVICE void run(const Params& params) { OuterProductKernel(params).project(); }

  static LK_DEVICE unsigned weights_offset(unsigned step) { return step; }

  LK_DEVICE void prepare(int, unsigned next_step) const {
    if (next_step % kLeftSteps == 0) stage_left(next_step);
  }

  LK_DEVICE Hidden product(unsigned step, SharedAddress) const {
    OperandA<Arch, kBlockRows, kOuterSequences> left;
    Arch::load(left,
               left_tile(step).from(0, step % kLeftSteps / kOuterRightWidth * kOuterSequences));
    Hidden hidden = {};
    Arch::multiply_add(hidden, left, right_tile().from(0, step % kOuterRightWidth));
    return hidden;
  }

  LK_DEVICE void activate(Hidden& hidden, SharedAddress, Sums& sums) {
    float peak[Hidden::kLaneRows] = {};
    hidden.for_each([&](float value, int r, int) { peak[r] = fmaxf(peak[r], fabsf(value)); });
    bool overflows = false;
    LK_UNROLL
    for (int r = 0; r < Hidden::kLaneRows; ++r) overflows |= peak[r] * scale_[r] > kLargest;
    if (any_lane(overflows)) shrink(peak, sums);
    hidden.for_each([&](float& value, int r, int) { value *= scale_[r]; });
  }

 private:
  static constexpr float kFirstScale = 0x1p60f;  // the least product of two fp16 values is 2^-48
  static constexpr float kLargest = 0x1p15f;
  static constexpr float kRescaledPeak = 0x1p11f;

  LK_DEVICE explicit OuterProductKernel(const Params& params) : params_(params) {
    const unsigned row_tiles = ceil_div(params.rows, kBlockRows);
    first_row_ = block_index() % row_tiles * kBlockRows;
    position_ = block_index() / row_tiles * kBlockPositions + warp_index();
    LK_UNROLL
    for (float& scale : scale_) scale = kFirstScale;
  }

  LK_DEVICE void project() {
    const int hidden_width = params_.left_width * kOuterRightWidth;
    const bool has_position = position_ < params_.positions;
    Gemm gemm({params_.weights, params_.channels, hidden_width});
    TileCopy<kOuterSequences, kOuterRightWidth, kWarpSize> right;
    right.template fetch<true>(params_.right + int64_t{position_} * kOuterRightWidth,
                               params_.positions * kOuterRightWidth,
                               has_position ? kOuterSequences : 0);
    stage_left(0);
    right.commit(right_tile());
    gemm.commit_first();
    sync_block();  // publishes the first tiles

    Sums sums = {};
    gemm.template run<Gemm::kSlabBytes>(sums, *this, hidden_width, 0);
    sums.for_each([&](float& sum, int r, int) { sum *= inverse_of_power(scale_[r]); });
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      const int64_t row = first_row_ + Sums::row(r);
      Half* out = params_.out + (row * params_.positions + position_) * params_.channels;
      LK_UNROLL
      for (int i = 0; i < Gemm::kLaneChunks; ++i) {
        const int channel = Gemm::chunk_column(i);
        store_global_if(has_position && row < params_.rows && channel < params_.channels,
                        as_chunk(out + channel), narrow(sums.value[r] + i * kChunkElements));
      }
    }
  }

  // A thread transposes four sequences of one row. Rows 2 apart have no bank in common.
  LK_DEVICE void stage_left(unsigned step) const {
    constexpr unsigned kRun = 4;
    const unsigned part = thread_index() % kRun;
    const unsigned slot = thread_index() / kRun;
    const int row = slot / 8 * 8 + slot % 4 * 2 + slot / 4 % 2;
    Chunk chunks[kRun];
    LK_UNROLL
    for (unsigned i = 0; i < kRun; ++i) {
      const int64_t place = int64_t{part * kRun + i} * params_.rows + first_row_ + row;
      chunks[i] = load_global_if(
          first_row_ + row < params_.rows,
          as_chunk(params_.left + place * params_.left_width + step / kOuterRightWidth));
    }
    const auto own = left_tile(step).cursor(row, part / 2, part % 2 * sizeof(Halves<kRun>));
    LK_UNROLL
    for (int c = 0; c < kChunkElements; ++c) {
      const auto pair_of = [&](int i) {
        return permute_bytes(chunks[i].pair[c / 2], chunks[i + 1].pair[c / 2],
                             c % 2 ? kSecondHalves : kFirstHalves);
      };
      store_shared(own.at(0, 2 * c), Halves<kRun>{{pair_of(0), pair_of(2)}});
    }
  }

  LK_DEVICE void shrink(const float (&own_peak)[Hidden::kLaneRows], Sums& sums) {
    float ratio[Hidden::kLaneRows];
    LK_UNROLL
    for (int r = 0; r < Hidden::kLaneRows; ++r) {
      const float peak = Hidden::across_row(own_peak[r], Maximum{}) * scale_[r];
      ratio[r] = peak > kLargest && peak < kInfinity ? kRescaledPeak * inverse_of_power(peak) : 1;
      scale_[r] *= ratio[r];
    }
    sums.for_each([&](float& sum, int r, int) { sum *= ratio[r]; });
  }

  // 1 / (the largest power of two that is not above x), exactly.
  static LK_DEVICE float inverse_of_power(float x) {
    return float_from_bits(0x7f000000 - (bits_of(x) & 0x7f800000));
  }

  static LK_DEVICE LeftTile left_tile(unsigned step) {
    return {kLeftAt + step / kLeftSteps % 2 * kLeftBytes};
  }
  static LK_DEVICE RightTile right_tile() {
    return RightTile{kRightAt}.from(warp_index() * kOuterSequences);
  }

  const Params& params_;
  int first_row_;
  int position_;
  float scale_[Hidden::kLaneRows];
};

template <class Arch>
void launch_outer_product(const OuterProductParams& params, Stream stream) {
  Sizes<64, 128>::choose(greater(params.channels, 64), [&](auto channels) {
    using Kernel = OuterProductKernel<Arch, channels>;
    const int64_t blocks = int64_t{ceil_div(params.rows, Kernel::kBlockRows)} *
                           ceil_div(params.positions, Kernel::kBlockPositions);
    launch<Kernel>({"outer_product", checked_blocks(blocks), Kernel::kMaxThreads,
                    Kernel::kSharedBytes, Kernel::kBlockPositions, Kernel::kBlockRows, channels},
                   stream, params);
  });
}

template void launch_outer_product<BuiltArch>(const OuterProductParams&, Stream);

}  // namespace lk
