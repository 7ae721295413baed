// A warp's queries in all its batch rows, of any array shaped like q. They move as one tile, so
// that all their loads are in flight together.
#pragma once

#include "attention/place.h"
#include "tile/tile_copy.h"

namespace lk {

template <class Place, int HeadDim>
class QueryStrips {
  using Tile = SharedTile<HeadDim>;
  using Copy = TileCopy<Place::kBatchRows * Place::kWarpQueries, HeadDim, kWarpSize>;

 public:
  LK_DEVICE explicit QueryStrips(const Place& place) : place_(place) {}

  // Queries that are not live are zeros.
  LK_DEVICE void load(const HeadTensor<const Half>& tensor, Tile tile) {
    const Half* chunk;
    copy_.fetch([&](int below) {
      move_to(chunk, tensor, below);
      return load_global_if(is_live(below), as_chunk(chunk));
    });
    copy_.commit(tile);
  }

  // Rare, and so a loop, which keeps the code short.
  LK_DEVICE void apply_sign(Tile tile, const LogitScale& scale) const {
    if (scale.query_factor == 1 || !copy_.is_busy()) return;
    LK_NO_UNROLL
    for (int row = copy_.first_row(); row < Copy::kSteps * Copy::kRowStep; row += Copy::kRowStep) {
      const SharedAddress address = tile.cursor(row, copy_.column() / kChunkElements).at(0, 0);
      store_shared(address, scale.signed_query(load_shared<Chunk>(address)));
    }
  }

  // Stores the queries that exist, as zeros unless they are live. Only those are read from `tile`.
  LK_DEVICE void store(const HeadTensor<Half>& tensor, Tile tile) const {
    Half* chunk;
    copy_.for_each(tile, [&](int below, const Chunk&, SharedAddress address) {
      move_to(chunk, tensor, below);
      Chunk result = {};
      if (is_live(below)) result = load_shared<Chunk>(address);
      store_global_if(exists(below), as_chunk(chunk), result);
    });
  }

 private:
  // Of the thread's chunk that many rows below its first.
  LK_DEVICE int row(int below) const { return below % Place::kWarpQueries + copy_.first_row(); }

  LK_DEVICE bool exists(int below) const {
    return below / Place::kWarpQueries < place_.batch_rows && row(below) < place_.queries;
  }

  LK_DEVICE bool is_live(int below) const {
    return copy_.is_busy() && row(below) < place_.live_queries &&
           place_.is_live(below / Place::kWarpQueries);
  }

  // From the chunk before. Rows past the batch's end are never touched, so they may lie anywhere.
  template <class Element>
  LK_DEVICE void move_to(Element*& chunk, const HeadTensor<Element>& tensor, int below) const {
    if (below == 0) {
      chunk =
          tensor.at(place_.first_batch, place_.head, place_.first_query + row(0)) + copy_.column();
      return;
    }
    chunk = fused_rows_below(
        chunk, below % Place::kWarpQueries ? Copy::kRowStep : Copy::kRowStep - Place::kWarpQueries,
        tensor.position_stride);
    if (below % Place::kWarpQueries == 0) chunk += tensor.batch_stride;
  }

  const Place& place_;
  Copy copy_;
};

}  // namespace lk
