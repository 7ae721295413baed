// A persistent, weight-stationary GEMM, for projections whose K is short enough to hold whole.
//
// It computes the transposed product, weights . rows. A warp keeps the weights of a group of output
// channels in its registers for the whole launch, so only activations move. Blocks are persistent
// and take tiles of rows in turn: a tile is fetched into registers while the one before is
// multiplied, normalised there, and shared with all warps as the MMA's right operand. Where one
// block cannot hold every channel, adjacent blocks take a part each, and share the rows in L2.
//
// An Op supplies what happens on either side of the product:
//   Params                  with KeptRows `rows` and `channels`
//   Tiling                  a StationaryTiling
//   Input                   with fetch(params, first_row, live) and commit(params, stage, live)
//   kGroupChannels          how many channels a warp holds
//   kStreams                whether its weights are too wide to stay in registers
//   Op(params)              fills the op's own shared memory
//   select(group)           takes up a group's weights
//   project(stage, strip)   multiplies a strip of the tile and stores its results
//   finish(stage, ...)      if kFinishes, work on the tile that belongs to no group
#pragma once

#include <algorithm>

#include "projection/live_rows.h"
#include "tile/sm70.h"
#include "tile/sm75.h"

namespace lk {

// `OwnBytes` of shared memory, from address 0, are the op's. The stages follow them.
template <int Warps, int BlocksPerSm, int TileRows, int StripRows, int InputWidth, int OwnBytes>
struct StationaryTiling {
  static constexpr int kWarps = Warps;
  static constexpr int kBlocksPerSm = BlocksPerSm;
  static constexpr int kTileRows = TileRows;
  static constexpr int kStripRows = StripRows;
  static constexpr int kOwnBytes = OwnBytes;
  static constexpr int kStageBytes = TileRows * InputWidth * sizeof(Half);
  static constexpr int kStages =
      OwnBytes + 2 * kStageBytes <= kMaxSharedBytes / BlocksPerSm ? 2 : 1;
  static constexpr int kSharedBytes = OwnBytes + kStages * kStageBytes;
  static_assert(OwnBytes % kPeriodBytes == 0);
  static_assert(kSharedBytes <= kMaxSharedBytes / BlocksPerSm);
};

// The rows that a warp multiplies at once.
struct Strip {
  int tile_row;
  int first_row;
  uint32_t live;  // bit i is for row i
  float keep;     // of the row that has the lane's number, where strips have 32
};

template <class Op>
struct WeightStationaryGemm {
  struct Params : Op::Params {
    int groups;
    int parts;  // of the channels, each with a group for every warp
    int grid_rows;
  };
  using Tiling = typename Op::Tiling;
  static constexpr int kMaxThreads = Tiling::kWarps * kWarpSize;
  static constexpr int kMinBlocksPerSm = Tiling::kBlocksPerSm;
  static constexpr int kTileRows = Tiling::kTileRows;
  static constexpr int kStripRows = Tiling::kStripRows;

  // Where the registers allow, the next tile's loads overlap this one's norm as well as its MMAs.
  static constexpr bool kHoldsTwoTiles = sizeof(typename Op::Input) <= 4 * kChunkBytes;

  static LK_DEVICE void run(const Params& params) {
    const KeptRows& rows = params.rows;
    const int grid_rows = params.grid_rows;
    const unsigned parts = Op::kStreams ? 1 : params.parts;
    const int first_group = block_index() % parts * Tiling::kWarps;
    const int groups = params.groups - first_group;
    int first_row = block_index() / parts * kTileRows;

    // A dead row is not loaded, so keep runs a tile further ahead than the rows do.
    KeepTile<kTileRows> keep(rows, first_row);
    KeepTile<kTileRows> next_keep(rows, first_row + grid_rows);

    // With fewer groups than warps, a team of warps takes each group and divides the strips.
    int team_log2 = 0;
    LK_UNROLL
    for (int most = Tiling::kWarps / 2; most > 0; most /= 2) team_log2 += groups <= most;
    const int warp = warp_uniform(warp_index());
    const int own_group = warp >> team_log2;
    const int own_strip = (warp - (own_group << team_log2)) * kStripRows;

    Op op(params);
    auto live = keep.live(rows, first_row);
    typename Op::Input next_input;
    next_input.fetch(params, first_row, live);
    if (!Op::kStreams && own_group < groups) op.select(first_group + own_group);
    sync_block();  // publishes what the op put into its own memory

    SharedAddress stage = Tiling::kOwnBytes;
    LK_NO_UNROLL
    do {
      const typename Op::Input input = next_input;
      const auto next_live = next_keep.live(rows, first_row + grid_rows);
      if constexpr (kHoldsTwoTiles) next_input.fetch(params, first_row + grid_rows, next_live);
      input.commit(params, stage, live);
      if constexpr (!kHoldsTwoTiles) next_input.fetch(params, first_row + grid_rows, next_live);
      const KeepTile<kTileRows> later_keep(rows, first_row + 2 * grid_rows);
      sync_block();  // publishes this stage, and frees any other

      LK_NO_UNROLL
      for (int group = own_group; group < groups; group += Tiling::kWarps) {
        if constexpr (Op::kStreams) op.select(group);
        LK_NO_UNROLL
        for (int row = own_strip; row < kTileRows; row += kStripRows << team_log2) {
          constexpr uint32_t kStripBits = ~0u >> (32 - kStripRows);
          op.project(stage, Strip{row, first_row + row, uint32_t(live >> row) & kStripBits,
                                  keep.of_lane(row)});
        }
        if constexpr (!Op::kStreams) break;
      }
      if constexpr (Op::kFinishes) {
        if (first_group == 0) op.finish(stage, first_row, live);
      }

      if constexpr (Tiling::kStages == 2) {
        stage = 2 * Tiling::kOwnBytes + Tiling::kStageBytes - stage;
      } else {
        sync_block();  // frees the only stage
      }
      keep = next_keep;
      next_keep = later_keep;
      live = next_live;
      first_row += grid_rows;
    } while (first_row < rows.count);
  }
};

template <class Op>
void launch_weight_stationary(const char* name, const typename Op::Params& params, Stream stream) {
  using Tiling = typename Op::Tiling;
  const int groups = params.channels / Op::kGroupChannels;
  const int parts = Op::kStreams ? 1 : greater(ceil_div(groups, Tiling::kWarps), 1);
  const int64_t resident = int64_t{multiprocessor_count(stream)} * Tiling::kBlocksPerSm;
  // No grid is so large that row numbers two rounds ahead would overflow.
  const int most = std::clamp<int64_t>(resident / parts, 1, kMaxFusedRows / 4 / Tiling::kTileRows);
  const int teams = lesser(ceil_div(params.rows.count, Tiling::kTileRows), most);
  const LaunchPlan plan{name,
                        checked_blocks(int64_t{teams} * parts),
                        WeightStationaryGemm<Op>::kMaxThreads,
                        Tiling::kSharedBytes,
                        1,
                        Tiling::kTileRows,
                        parts > 1 ? Tiling::kWarps * Op::kGroupChannels : params.channels,
                        Tiling::kStripRows};
  launch<WeightStationaryGemm<Op>>(plan, stream,
                                   {params, groups, parts, teams * Tiling::kTileRows});
}

}  // namespace lk
