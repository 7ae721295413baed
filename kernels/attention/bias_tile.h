// A warp's tile of the pair bias, loaded from global memory straight into the layout of the scores.
//
// Loads are always aligned and 16 bytes wide. Where rows start at any element (`kAligned` is
// false), a lane loads one chunk more than it needs and shifts its keys into place. Loads may run
// past the end of a row into the next; the key mask replaces those values. Only at the end of the
// whole array do they have to stop short, which the one warp that gets there does on a slow path.
#pragma once

#include "attention/attention.h"
#include "attention/tiling.h"
#include "tile/chunk.h"
#include "tile/column_order.h"

namespace lk {

template <class Scores, AttentionVariant Variant>
class BiasTile {
  static constexpr bool kAligned = Variant == AttentionVariant::kAlignedBias;
  static constexpr bool kGeneral = Variant == AttentionVariant::kGeneral;

 public:
  // Whole sectors for each load where rows allow, else the fewest chunks.
  using KeyOrder = ColumnOrder<Scores, kAligned ? kChunkElements : Scores::kLaneColumns>;

  LK_DEVICE BiasTile(const AttentionParams& params, int64_t matrix, int first_query)
      : params_(params) {
    const AttentionShape& shape = params.shape;
    first_query = lesser(first_query, shape.queries - 1);
    const int64_t first = (matrix * shape.queries + first_query) * shape.keys;
    const int lead = kAligned ? 0 : first & 7;
    strip_ = params.bias + (first - lead);
    own_start_ = opaque(lead + Scores::row(0) * shape.keys + KeyOrder::lane_offset());

    const int last_row = lesser(shape.queries - first_query, Scores::kRows) - 1;
    const int last_row_start = (lead + last_row * shape.keys) & ~7;
    last_start_ = last_row_start + KeyOrder::kLastLaneOffset;
    fetch_limit_ = lesser(
        shape.keys - 1, elements_from(strip_) - last_row_start - Scores::kColumns - kSpareElements);
  }

  // Starts loading the tile at `first_key`.
  LK_DEVICE void fetch(int first_key) {
    if (is_absent()) return;
    load_chunks(first_key, [&](int start, int along) {
      return load_global_if(first_key <= fetch_limit_,
                            as_chunk(rows_below(strip_, 1, start) + along));
    });
  }

  // The fetched tile times `factor`.
  LK_DEVICE Scores widened(int first_key, float factor) {
    if (is_absent()) return {};
    if (first_key > fetch_limit_) {
      load_chunks(first_key, [&](int start, int along) {
        return load_elements(strip_ + start + along, {0, elements_from(strip_) - start - along});
      });
    }

    Scores scores;
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      // In this form the compiler sees that rows 8 apart shift alike.
      if constexpr (!kAligned) {
        shift_down(pairs_[r], own_start_ + Scores::rows_down(r) % 8 * params_.shape.keys);
      }
      LK_UNROLL
      for (int c = 0; c < Scores::kLaneColumns; c += 2) {
        const FloatPair pair = widen(pairs_[r][c / 2]);
        scores.value[r][c] = pair.first * factor;
        scores.value[r][c + 1] = pair.second * factor;
      }
    }
    return scores;
  }

 private:
  static constexpr int kRows = Scores::kLaneRows;
  static constexpr int kSpareElements = kAligned ? 0 : kChunkElements;
  static constexpr int kRowElements = Scores::kLaneColumns + kSpareElements;

  LK_DEVICE bool is_absent() const {
    const bool is_optional = kGeneral || Variant == AttentionVariant::kOneWarp;
    return Variant == AttentionVariant::kNoBias || (is_optional && params_.bias == nullptr);
  }

  // To the end of the array, or more than any strip spans.
  LK_DEVICE int elements_from(const Half* address) const {
    const AttentionShape& shape = params_.shape;
    const int64_t elements =
        (kGeneral ? params_.form.bias_matrices(shape) : shape.heads) * shape.queries * shape.keys;
    return lesser<int64_t>(elements - (address - params_.bias), 1 << 30);
  }

  // The rows' starts are worked out for each tile, as there are no registers to keep them in. Rows
  // past the last query read from that one.
  template <class Load>
  LK_DEVICE void load_chunks(int first_key, Load load) {
    const int own_start = opaque(own_start_ + first_key);
    LK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const int start = own_start + Scores::rows_down(r) * params_.shape.keys;
      const int readable_start = lesser(kAligned ? start : start & ~7, last_start_ + first_key);
      LK_UNROLL
      for (int c = 0; c < kRowElements; c += kChunkElements) {
        const Chunk chunk = load(readable_start, kAligned ? KeyOrder::offset(c) : c);
        LK_UNROLL
        for (int i = 0; i < 4; ++i) pairs_[r][c / 2 + i] = chunk.pair[i];
      }
    }
  }

  const AttentionParams& params_;
  const Half* strip_;  // the warp's first element, rounded down to a chunk
  int own_start_;      // from there to the lane's first element of the first tile
  int last_start_;     // and to the last row's last lane's first chunk
  int fetch_limit_;    // the last first_key that is in the row and whose loads are all in the array
  HalfPair pairs_[kRows][kRowElements / 2];
};

}  // namespace lk
