// Streams K, V and the key mask of a block's batch rows through two stages of shared memory.
//
// Every matrix has its own share of the threads, so a thread keeps one pointer. Rows are stored in
// the order that KeyOrder gives the MMA's columns. The mask becomes a word for each batch row, in
// which bit i says whether key i of the tile is live.
#pragma once

#include "attention/attention.h"
#include "attention/key_mask.h"
#include "tile/tile_copy.h"

namespace lk {

template <int BatchRows, int Keys, int HeadDim, int Threads, class KeyOrder,
          bool OptionalMask = false>
class KeyStream {
 public:
  using Tile = SharedTile<HeadDim>;
  static constexpr int kMatrixBytes = Keys * Tile::kRowBytes;
  static constexpr int kStageBytes = 2 * BatchRows * kMatrixBytes + kPeriodBytes;
  static constexpr int kBytes = 2 * kStageBytes;
  static_assert(BatchRows <= 4 && kWarpSize % Keys == 0);

  // The batch row whose matrices the calling warp copies.
  static LK_DEVICE int copied_row() { return unsigned(thread_index()) / (2 * kMatrixThreads); }

  // `batch` is that row's index in the arrays. Its keys from `limit` on are not read.
  LK_DEVICE KeyStream(const AttentionParams& params, int64_t batch, int head, int limit)
      : is_unmasked_(OptionalMask && params.key_mask == nullptr) {
    const HeadTensor<const Half>& tensor = matrix() % 2 ? params.value : params.key;
    source_ = tensor.at(batch, head, first_key()) + copy_.column();
    stride_ = tensor.position_stride;
    keys_left_ = copy_.is_busy() ? opaque(limit - first_key()) : 0;
    mask_ = params.key_mask + batch * params.shape.keys + mask_key();
    flags_left_ = opaque(limit - mask_key());
    copy_.fetch([](int) { return Chunk{}; });
    own_chunk_ = pinned(copy_.cursor(Tile{0}.moved(matrix() * kMatrixBytes)).offset);
    own_word_ = pinned(copied_row() * 4);
  }

  // Starts loading the next tile. Keys past the limit are not live, and are zeros or an earlier
  // tile's.
  LK_DEVICE void fetch() {
    copy_.refetch([&](int below, Chunk& chunk) {
      const int key = KeyOrder::source(below);
      reload_global_if(key < keys_left_, chunk,
                       as_chunk(key == 0 ? source_ : rows_below(source_, key, stride_)));
    });
    live_ = is_unmasked_ ? flags_left_ > 0 : load_byte_if(flags_left_ > 0, mask_);
    source_ = rows_below(source_, Keys, stride_);
    mask_ += Keys;
    keys_left_ -= Keys;
    flags_left_ -= Keys;
  }

  // The copied row's first live key, or kNoKey if the first `keys` have none. Call after the first
  // fetch: that tile nearly always has one, and then nothing more is read.
  LK_DEVICE int first_live_key(int keys) const {
    int first = 0;
    uint32_t live = ballot(live_ != 0);
    for (; live == 0 && first < keys - Keys; first += Keys) {
      live = ballot(load_byte_if(first < flags_left_, mask_ + first) != 0);
    }
    return live == 0 ? kNoKey : first + lowest_bit(live);
  }

  LK_DEVICE void commit(SharedAddress stage) const {
    copy_.commit(typename Tile::Cursor{0, own_chunk_ + stage});
    const uint32_t word = ballot(live_ != 0);
    if (is_row_leader()) store_shared(live_words(stage) + own_word_, word);
  }

  // One thread of each batch row.
  static LK_DEVICE bool is_row_leader() { return thread_index() % (2 * kMatrixThreads) == 0; }

  static LK_DEVICE SharedAddress other(SharedAddress stage) { return opaque(stage ^ kStageBytes); }
  static LK_DEVICE Tile keys(SharedAddress stage, int b) {
    return Tile{SharedAddress(2 * b * kMatrixBytes)}.moved(stage);
  }
  static LK_DEVICE Tile values(SharedAddress stage, int b) { return keys(stage, b).from(Keys); }

  // The words of a tile of fewer than 32 keys repeat, so all ones always means all live.
  struct alignas(4 * BatchRows) LiveKeys {
    uint32_t of_row[BatchRows];
  };
  static LK_DEVICE LiveKeys live_keys(SharedAddress stage) {
    return load_shared<LiveKeys>(live_words(stage));
  }

 private:
  static constexpr unsigned kMatrixThreads = Threads / (2 * BatchRows);

  static LK_DEVICE int matrix() { return thread_index() / kMatrixThreads; }
  static LK_DEVICE int mask_key() { return lane_index() % Keys; }
  static LK_DEVICE SharedAddress live_words(SharedAddress stage) {
    return stage + 2 * BatchRows * kMatrixBytes;
  }

  // KeyOrder permutes the bits of a row number, so a step down the tile adds a constant to this.
  LK_DEVICE int first_key() const { return KeyOrder::source(copy_.first_row()); }

  const bool is_unmasked_;
  TileCopy<Keys, HeadDim, kMatrixThreads> copy_;
  const Half* source_;  // this thread's first chunk of the next tile
  int stride_;
  int keys_left_;  // from there to the end
  const uint8_t* mask_;
  int flags_left_;
  uint32_t live_;
  uint32_t own_chunk_;  // in a stage, as is the next
  uint32_t own_word_;
};

}  // namespace lk
