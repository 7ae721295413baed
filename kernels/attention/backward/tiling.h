// Tile sizes of attention backward.
//
// In both passes a warp holds rows of two matrices (K and V, or Q and dout) while the other two
// stream by in steps. Registers decide the sizes: 255 a thread keep eight warps on an SM. With 32
// rows a warp, each batch row takes head_dim of them for the held rows and as many for each
// gradient. A step takes two for each position (the logits and dP), and its prefetches.
#pragma once

#include <type_traits>

#include "platform/types.h"

namespace lk::backward {

struct Tiling {
  int batch_rows;
  int warps;
  int warp_rows;
  int step;
  bool held_in_registers = true;  // or read from shared memory at every step
  bool fetches_early = true;      // or late in a step, into the registers of its logits
};

template <class Arch>
constexpr Tiling wide_head_tiling(int head_dim) {
  // Turing can halve a warp's rows. Volta's MMA has 32, so it holds them in shared memory, where
  // 128 rows of the widest heads would leave no room for the stream. With short steps, two blocks
  // of 64 rows share an SM.
  if (std::is_same_v<Arch, Sm75>) return {1, 8, 16, 16};
  if (head_dim <= 96) return {1, 4, 32, 16, false};
  return {1, 2, 32, 8, false, false};
}

// Batch rows in flight share the bias, and their dbias is summed before it goes to memory.
template <class Arch>
constexpr Tiling query_tiling(int head_dim, bool general) {
  if (general && head_dim <= 32) return {1, 4, 32, 16};
  if (head_dim <= 8) return {4, 4, 32, 16};
  if (head_dim <= 32) return {2, 4, 32, 16};
  if (head_dim <= 64) return {1, 4, 32, 16};
  return wide_head_tiling<Arch>(head_dim);
}

template <class Arch>
constexpr Tiling key_tiling(int head_dim, bool aligned_bias, bool general, bool makes_dkey) {
  if (!makes_dkey && head_dim > 96 && std::is_same_v<Arch, Sm70>)
    return {1, 2, 32, 16, false, false};
  if (general && head_dim <= 32) return {1, 4, 32, head_dim <= 16 ? 32 : 16};
  if (general && head_dim <= 64 && std::is_same_v<Arch, Sm75>) return {1, 4, 16, 16};
  if (head_dim <= 16) return {head_dim <= 8 ? 4 : 2, 4, 32, 16};
  // Loaded one element at a time, the bias takes twice the registers.
  if (head_dim <= (aligned_bias ? 32 : 24)) return {1, 4, 32, 32};
  if (head_dim <= 32) return {1, 4, 32, 16};
  if (head_dim <= 48 && std::is_same_v<Arch, Sm75>) return {1, 4, 32, 16, true, aligned_bias};
  if (head_dim <= 48) return {1, 4, 32, 16, aligned_bias};
  if (head_dim <= 64 && std::is_same_v<Arch, Sm75>) return {1, 4, 16, 16};
  return wide_head_tiling<Arch>(head_dim);
}

// Whether the key pass's exponential and two conversions would take longer than its products.
template <class Arch>
constexpr bool is_conversion_bound(int head_dim) {
  return head_dim <= (std::is_same_v<Arch, Sm75> ? 16 : 8);
}

// Otherwise the key pass makes dk and dv in a launch each.
template <class Arch>
constexpr bool both_gradients_fit(int head_dim) {
  return head_dim <= (std::is_same_v<Arch, Sm75> ? 96 : 64);
}

}  // namespace lk::backward
