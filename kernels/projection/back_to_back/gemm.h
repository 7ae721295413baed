// A back-to-back GEMM: two products in a row, whose intermediate never leaves the registers.
//
// A warp owns 32 rows. At each step its Source makes a few columns of the hidden layer, which are
// rounded and multiplied by the matching slab of the second weights. Slabs are prefetched into two
// stages of shared memory, the source's during the first product and the second weights' during the
// second, so that they take turns in the same registers. One barrier between the products publishes
// both, and anything that the source's warps hand to each other. Each fetch stands just before that
// barrier or the loop's end, past which the compiler will not delay it.
//
// The weights' rows are staged in an order that gives each lane runs of eight adjacent outputs.
//
// A Source has:
//   weights_offset(step)            where that hidden column lies in a row of the second weights
//   prepare(step, next_step)        starts loads, ahead of the product at `step`
//   product(step, stage)            the hidden columns from `step` on
//   activate(hidden, stage, sums)   finishes them, after the barrier
#pragma once

#include "tile/column_order.h"
#include "tile/sm70.h"
#include "tile/sm75.h"
#include "tile/tile_copy.h"

namespace lk {

// Element (output, h) is at output * row_stride + Source::weights_offset(h).
struct SecondWeights {
  const Half* data;
  int outputs;
  int row_stride;
};

template <class Arch, class Source, int Outputs, int WarpOutputs, int Step, int Threads>
class BackToBackGemm {
 public:
  using Sums = Accumulator<Arch, 32, WarpOutputs>;
  using Order = ColumnOrder<Sums, kChunkElements>;
  using Slab = SharedTile<Step>;
  static constexpr int kSlabBytes = Outputs * Slab::kRowBytes;
  static constexpr int kLaneChunks = Sums::kLaneColumns / kChunkElements;

  // Where the lane's i-th run of outputs starts, among the warp's.
  static LK_DEVICE int chunk_column(int i) {
    return Order::lane_offset() + Order::offset(i * kChunkElements);
  }

  // A stage starts with the slab. This starts to load the first.
  LK_DEVICE explicit BackToBackGemm(const SecondWeights& weights)
      : weights_(weights), copy_(thread_index()) {
    own_ = rows_below(weights.data + copy_.column(), own_row(), weights.row_stride);
    fetch(0);
  }

  // The source's first stage, at address 0, must be published before this.
  template <int StageBytes>
  LK_DEVICE void run(Sums& sums, Source& source, int hidden_width, int first_output) {
    SharedAddress stage = 0;
    int step = 0;
    // The last step loads its own slabs again, which is cheaper than a test on every load.
    const auto after = [&](int column) { return lesser(column + Step, hidden_width - Step); };
    source.prepare(0, after(0));
    LK_NO_UNROLL
    do {
      auto hidden = source.product(step, stage);
      fetch(after(step));
      sync_block();  // publishes the source's next stage and this slab, and frees the other slab
      source.activate(hidden, stage, sums);
      Arch::multiply_add_transposed(sums, Arch::to_operand(hidden),
                                    Slab{0}.moved(stage).moved_down(first_output));
      stage = opaque(stage ^ StageBytes);
      copy_.commit(Slab{0}.moved(stage));
      source.prepare(after(step), after(step + Step));
      step += Step;
    } while (step < hidden_width);
  }

  LK_DEVICE void commit_first() const { copy_.commit(Slab{0}); }

 private:
  LK_DEVICE int own_row() const { return Order::source(copy_.first_row()); }

  LK_DEVICE void fetch(unsigned step) {
    const Half* first = own_ + Source::weights_offset(step);
    copy_.fetch([&](int below) {
      return load_global_if(weights_.outputs >= Outputs || own_row() + below < weights_.outputs,
                            as_chunk(first + int64_t{below} * weights_.row_stride));
    });
  }

  const SecondWeights weights_;
  TileCopy<Outputs, Step, Threads> copy_;
  const Half* own_;
};

}  // namespace lk
