// Tile sizes of the attention kernel.
//
// Registers decide them: 255 a thread keep eight warps on an SM. With 32 queries a warp, each batch
// row in flight takes 1.5 x head_dim of them (Q and the output), one for each key of the tile (the
// scores), and its share of the prefetched K and V. Batch rows in flight share one bias tile.
#pragma once

#include <type_traits>

#include "platform/types.h"

namespace lk {

// Which calls a forward kernel takes. All but the last need AlphaFold's form and a key mask.
enum class AttentionVariant {
  kAlignedBias,  // whose rows start on 16-byte boundaries
  kAnyBias,
  kNoBias,
  kOneWarp,  // for at most 32 queries, with any bias or none
  kGeneral,
};

inline constexpr int kOneWarpQueries = 32;

struct AttentionTiling {
  int batch_rows;
  int warps;
  int warp_queries;
  int keys;
  int shared_query_depth =
      0;  // of Q, read from shared memory for every tile; registers hold the rest
};

template <class Arch>
constexpr AttentionTiling attention_tiling(int head_dim, AttentionVariant variant) {
  if (variant == AttentionVariant::kOneWarp) return {1, 1, kOneWarpQueries, 32};
  // With no bias to share, a warp's second strip of queries halves its reads of K and V instead.
  if (variant == AttentionVariant::kNoBias) return {1, 2, 64, 32};
  if (variant == AttentionVariant::kGeneral && head_dim <= 32) return {1, 4, 32, 32};
  // The bias is most of the traffic at these widths.
  if (head_dim <= 8) return {4, 4, 32, 32};
  if (head_dim <= 32) return {2, 4, 32, 32};
  // A second batch row fits only with 16 queries a warp, which doubles the shared-memory reads of
  // K and V to save less than that on the bias. The grid order shares the bias in L2 instead.
  if (head_dim <= 64) return {1, 4, 32, 32};
  // Turing can halve a warp's queries. Volta's step has 32 rows, so it halves the keys. All of Q in
  // shared memory would leave its SM room for only one block.
  const bool is_crowded = variant == AttentionVariant::kGeneral && head_dim > 96;
  if (std::is_same_v<Arch, Sm75>) return {1, 8, 16, 32, is_crowded ? 64 : 0};
  return {1, 4, 32, 16, head_dim <= 96 ? 0 : 96};
}

}  // namespace lk
