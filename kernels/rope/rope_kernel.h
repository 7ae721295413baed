// RoPE (Su et al. 2021): each pair (a, b) of a head becomes (a * cos - b * sin, b * cos + a * sin),
// by the tables' row for its position. query, key: [groups, outer, length, inner, head_dim] of type
// T.
//
// A thread owns two packets, half a head apart, at one position. It keeps their angles in registers
// and turns a slice of all the query and key heads at that position, so the tables add little to
// the traffic. Arithmetic is fp32, and the only rounding is the store. A position outside the
// tables reads nothing from them and gives NaN.
#pragma once

#include "rope/rope.h"
#include "tile/packet.h"

namespace lk {

struct RopeKernelParams : RopeParams {
  int head_threads;
  int slices;
  int slice_heads;
};

// `Count` is the elements of a packet: those of 16 bytes, or 1 for any even head_dim.
template <class Arch, class T, int Count>
class RopeKernel {
 public:
  using Params = RopeKernelParams;
  static constexpr int kMaxThreads = 128;
  static constexpr int kMinBlocksPerSm = 4;
  static constexpr int kHeadsInFlight = 4;

  static LK_DEVICE void run(const Params& params) {
    int64_t rest = int64_t{block_index()} * kMaxThreads + thread_index();
    const int member = split(rest, params.head_threads);
    const int step = split(rest, params.length);
    const int slice = split(rest, params.slices);
    if (rest >= params.groups) return;

    const RopeKernel kernel(params, rest, step, member);
    const int begin = slice * params.slice_heads;
    LK_NO_UNROLL
    for (int is_key = 0; is_key < 2; ++is_key) {
      const int first = is_key ? begin - params.query.heads : begin;
      kernel.turn(is_key ? params.key : params.query, first, first + params.slice_heads);
    }
  }

 private:
  using Elements = Packet<T, Count>;
  // The angles that move in one access.
  static constexpr int kRun = greater(Count / 2, 1);

  // Takes the fastest axis off an index.
  static LK_DEVICE int split(int64_t& index, int extent) {
    const int64_t whole = index;
    index = uint64_t(whole) / unsigned(extent);
    return whole - index * extent;
  }

  LK_DEVICE RopeKernel(const Params& params, int64_t group, int step, int member)
      : params_(params), group_(group), step_(step) {
    const bool is_one_pair = Count == 1 && params.interleaved;
    column_ = is_one_pair ? 2 * member : member * Count;
    gap_ = is_one_pair ? 1 : params.head_threads * Count;
    has_second_ = column_ + gap_ < params.head_dim;

    const int64_t position =
        int64_t{load_global_if(true, params.offsets + group * params.offsets_stride)} + step;
    const bool known = position >= 0 && position < params.positions;
    const int64_t row = known ? position * (params.head_dim / 2) : 0;
    load_angles(params.cos, known, row, cos_);
    load_angles(params.sin, known, row, sin_);
    LK_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (!known) cos_[i] = float_from_bits(0x7fffffff);
      if (params.transposed) sin_[i] = -sin_[i];
    }
  }

  LK_DEVICE void load_angles(const Coefficients& table, bool known, int64_t row,
                             float (&angles)[Count]) const {
    const int first = params_.interleaved ? column_ / 2 : column_;
    with_coefficients<T>(table, group_, [&](const auto* address) {
      address += row + first;
      load_values<kRun>(known, address, angles);
      if constexpr (Count > 1) {
        address += params_.interleaved ? gap_ / 2 : kRun;
        load_values<kRun>(known && has_second_, address, angles + kRun);
      }
    });
  }

  // Heads `begin` up to `end`, as far as the array has them.
  LK_DEVICE void turn(const RotatedArray& array, int begin, int end) const {
    begin = greater(begin, 0);
    end = lesser(end, array.heads);
    if (begin >= end) return;
    const int head_dim = params_.head_dim;
    const int64_t outer_step = int64_t{params_.length - 1} * array.inner * head_dim;
    int inner = unsigned(begin) % array.inner;
    const int64_t heads_before = (group_ * array.heads + begin - inner) * params_.length +
                                 int64_t{step_} * array.inner + inner;
    int64_t next = heads_before * head_dim + column_;

    LK_NO_UNROLL
    for (int left = end - begin; left > 0; left -= kHeadsInFlight) {
      int64_t start[kHeadsInFlight];
      Elements first[kHeadsInFlight], second[kHeadsInFlight];
      LK_UNROLL
      for (int i = 0; i < kHeadsInFlight; ++i) {
        start[i] = next;
        const T* in = static_cast<const T*>(array.in) + next;
        first[i] = Elements::load(i < left, in);
        second[i] = Elements::load(i < left && has_second_, in + gap_);
        inner = inner + 1 == array.inner ? 0 : inner + 1;
        next += head_dim + (inner == 0 ? outer_step : 0);
      }
      LK_UNROLL
      for (int i = 0; i < kHeadsInFlight; ++i) {
        rotate(first[i], second[i]);
        T* out = static_cast<T*>(array.out) + start[i];
        first[i].store(i < left, out);
        second[i].store(i < left && has_second_, out + gap_);
      }
    }
  }

  LK_DEVICE void rotate(Elements& first, Elements& second) const {
    float values[2 * Count];
    LK_UNROLL
    for (int i = 0; i < Count; ++i) {
      values[i] = first[i];
      values[Count + i] = second[i];
    }
    if (params_.interleaved) {
      LK_UNROLL
      for (int i = 0; i < Count; ++i) rotate_pair(i, values[2 * i], values[2 * i + 1]);
    } else {
      LK_UNROLL
      for (int i = 0; i < Count; ++i) rotate_pair(i, values[i], values[Count + i]);
    }
    first = Elements::rounded(values);
    second = Elements::rounded(values + Count);
  }

  LK_DEVICE void rotate_pair(int angle, float& a, float& b) const {
    const float turned = fmaf(a, cos_[angle], -b * sin_[angle]);
    b = fmaf(b, cos_[angle], a * sin_[angle]);
    a = turned;
  }

  const Params& params_;
  int64_t group_;
  int step_;  // along the sequence
  int column_;
  int gap_;          // from the first packet to the second
  bool has_second_;  // not in the last thread of an interleaved head with an odd number of packets
  float cos_[Count];
  float sin_[Count];
};

}  // namespace lk
