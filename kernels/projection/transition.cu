// AlphaFold2's transition (Algorithms 9 and 15) as a back-to-back GEMM:
// out = relu(norm(x) . transpose(w1) + b1) . w2 + b2, plus x if add_input.
// x, out: [rows, width]. w1: [hidden, width]. w2 is in blocks: see TransitionParams. All fp16. The
// norm and the hidden layer are rounded to fp16, and the result once.
//
// A warp loads 32 rows in the layout of its output, where they stay as the residual, and keeps
// their norm beside them. That fills its registers at width 128. So for wider rows several warps
// take a part each, of both input and output, and add up their hidden layers through shared memory.
// Blocks of four warps share an SM, and one's loads hide behind another's MMAs.
//
// In the projected form, x first gains the output projection of the attention before it, in fp32.
// On its own that product is bound by memory, and here x makes one trip for both.
//
// The gated form is AlphaFold 3's SwiGLU: swish(y . gate) * (y . w1), with no biases. Each step's
// slab holds the gate's rows, and then as many of w1's.
#include "projection/back_to_back/gemm.h"
#include "projection/live_rows.h"
#include "tile/generation.h"
#include "tile/moments.h"

namespace lk {

enum class TransitionForm { kPlain, kProjected, kGated };

template <class Arch, int Width, int BlockRows, int Parts, TransitionForm Form>
class TransitionKernel {
  static constexpr bool kProjects = Form == TransitionForm::kProjected;
  static constexpr bool kGates = Form == TransitionForm::kGated;
  static_assert(!kGates || Parts == 1);
  static constexpr int kWarpWidth = Width / Parts;
  static constexpr int kStep = kGates ? kGateBlock : Width <= 64 ? 32 : 16;
  static constexpr int kSlabRows = kGates ? 2 * kStep : kStep;

 public:
  using Params = TransitionParams;
  static constexpr int kBlockRows = BlockRows;
  static constexpr int kMaxThreads = kBlockRows * Parts;
  static constexpr int kMinBlocksPerSm = Parts == 1 ? 2 : 1;

 private:
  using Gemm = BackToBackGemm<Arch, TransitionKernel, Width, kWarpWidth, kStep, kMaxThreads>;
  using Sums = typename Gemm::Sums;
  using Hidden = Accumulator<Arch, Sums::kRows, kStep>;
  using Slab = SharedTile<Width>;
  // The norm passes through shared memory in pieces, to become an MMA's operand. Where the
  // registers are full its last pieces stay there, beyond what the loop overwrites.
  using Piece = SharedTile<32>;
  static constexpr int kPieces = kWarpWidth / Piece::kColumns;
  static constexpr bool kIsCrowded = std::is_same_v<Arch, Sm70> && kProjects && Parts == 1;
  static constexpr int kHeldPieces = lesser(kPieces, kIsCrowded ? 2 : 3);
  static constexpr int kPieceRows = kBlockRows * Parts;

  // Two stages of both slabs, then the mailboxes of warps that have partners.
  static constexpr int kStageBytes = Gemm::kSlabBytes + kSlabRows * Slab::kRowBytes;
  static constexpr int kMailboxBytes = Parts > 1 ? Hidden::kRows * kStep * sizeof(float) : 0;
  static constexpr int kWarps = kMaxThreads / kWarpSize;
  static constexpr int kLoopBytes = 2 * kStageBytes + (Parts == 2 ? 1 : 2) * kWarps * kMailboxBytes;
  static_assert(kHeldPieces == kPieces ||
                kLoopBytes <= kHeldPieces * kPieceRows * Piece::kRowBytes);

 public:
  static constexpr int kSharedBytes =
      greater(greater(kLoopBytes, kPieces * kPieceRows * Piece::kRowBytes),
              kProjects ? 2 * Width * Piece::kRowBytes : 0);
  static_assert(kSharedBytes <= kMaxSharedBytes / kMinBlocksPerSm);

  static LK_DEVICE void run(const Params& params) {
    const int first_row = block_index() * kBlockRows;
    const KeepTile<kBlockRows> keep(params.rows, first_row);
    Sums sums = {};
    if (keep.any_live(params.rows, first_row)) {
      if constexpr (kProjects) project_heads(params, sums);
      TransitionKernel(params).transform(sums);
    }
    store(params, sums);
  }

  static LK_DEVICE unsigned weights_offset(unsigned step) {
    return step / kHiddenBlock * (Width * kHiddenBlock) + step % kHiddenBlock;
  }

  LK_DEVICE void prepare(int step, int next_step) {
    fetch(next_step);
    if constexpr (!kGates) {
      const auto* bias =
          reinterpret_cast<const HalfPair*>(params_.expand.bias + Hidden::column(0) + step);
      LK_UNROLL
      for (int c = 0; c < Hidden::kLaneColumns; c += 2) {
        bias_[c / 2] = load_global_if(true, bias + Hidden::columns_along(c) / 2);
      }
    }
  }

  LK_DEVICE Hidden product([[maybe_unused]] int step, SharedAddress stage) {
    Hidden hidden = expand(stage, 0);
    if constexpr (kGates) {
      // The slab's halves take turns in the same registers.
      fetch(lesser(step + kStep, params_.hidden - kStep), kStep);
      hidden.for_each([](float& gate, int, int) { gate *= sigmoid(gate); });
      const Hidden values = expand(stage, kStep);
      hidden.for_each([&](float& gate, int r, int c) { gate *= values.value[r][c]; });
    }
    if constexpr (Parts > 1) {
      for_each_quad(hidden, [&](float* upper, float* lower, int i) {
        store_shared(slot(stage, 0, i), FloatQuad{{upper[0], upper[1], lower[0], lower[1]}});
      });
    }
    return hidden;
  }

  LK_DEVICE void activate(Hidden& hidden, SharedAddress stage, const Sums&) const {
    LK_UNROLL
    for (int partner = 1; partner < Parts; ++partner) {
      for_each_quad(hidden, [&](float* upper, float* lower, int i) {
        const auto other = load_shared<FloatQuad>(slot(stage, partner, i));
        LK_UNROLL
        for (int j = 0; j < 4; ++j) (j < 2 ? upper : lower)[j % 2] += other.value[j];
      });
    }
    if constexpr (!kGates) {
      hidden.for_each([&](float& value, int, int c) {
        const FloatPair bias = widen(bias_[c / 2]);
        value += c % 2 ? bias.second : bias.first;
        value = value < 0 ? 0 : value;  // a maximum would hide NaN
      });
    }
  }

 private:
  LK_DEVICE explicit TransitionKernel(const Params& params)
      : params_(params), copy_(thread_index()) {}

  // Multiplies by kStep of the slab's rows, and stores the same rows of the next.
  LK_DEVICE Hidden expand(SharedAddress stage, int first) {
    Hidden hidden = {};
    const Slab weights = slab(stage).moved(first_column() * sizeof(Half));
    LK_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      if (i >= kHeldPieces) Arch::load(norm_[i], piece(i));
      Arch::multiply_add_transposed(hidden, norm_[i], weights.from(first, i * Piece::kColumns));
    }
    copy_.commit(slab(stage ^ kStageBytes).moved_down(first));
    return hidden;
  }

  LK_DEVICE void transform(Sums& sums) {
    Gemm gemm({params_.contract.weights, Width, kHiddenBlock});
    fetch(0);
    if constexpr (!kProjects) load_rows(params_, sums, own_live_rows(params_));
    normalise(sums);
    sync_block();  // the slabs overwrite the norms
    gemm.commit_first();
    copy_.commit(slab(0));
    if constexpr (kGates) {
      fetch(0, kStep);
      copy_.commit(slab(0).moved_down(kStep));
    }
    sync_block();  // publishes the first slabs
    gemm.template run<kStageBytes>(sums, *this, params_.hidden, first_column());
  }

  static LK_DEVICE void load_rows(const Params& params, Sums& sums, uint32_t live) {
    for_each_chunk([&](int r, int i, int64_t place) {
      widen(load_global_if(live >> Sums::rows_down(r) & 1, as_chunk(params.x + place)),
            sums.value[r] + i * kChunkElements);
    });
  }

  // A warp reads its rows of the heads straight into an operand, a slice ahead, and the block
  // shares the weights through two stages.
  static LK_DEVICE void project_heads(const Params& params, Sums& sums) {
    const uint32_t live = own_live_rows(params);
    constexpr int kStage = Width * Piece::kRowBytes;
    const TransposedLinear& layer = params.heads_projection;
    TileCopy<Width, Piece::kColumns, kMaxThreads> copy(thread_index());
    const Half* weights =
        rows_below(layer.weights + copy.column(), Gemm::Order::source(copy.first_row()), Width);
    const Half* heads = rows_below(params.heads, first_row() + Sums::row(0), Width);
    OperandA<Arch, Sums::kRows, Piece::kColumns> next;
    const auto fetch_slice = [&](int depth) {
      copy.fetch([&](int below) {
        return load_global_if(depth < Width, as_chunk(weights + depth + below * Width));
      });
      Arch::gather(
          next, [&](int r) { return heads + depth + Sums::rows_down(r) * Width; },
          [&](int r) { return depth < Width && live >> Sums::rows_down(r) & 1; });
    };
    fetch_slice(0);
    load_rows(params, sums, live);
    LK_UNROLL
    for (int i = 0; i < Gemm::kLaneChunks; ++i) {
      float bias[kChunkElements];
      const int column = first_column() + Gemm::chunk_column(i);
      widen(load_global_if(true, as_chunk(layer.bias + column)), bias);
      sums.for_each([&](float& sum, int, int c) {
        if (c / kChunkElements == i) sum += bias[c % kChunkElements];
      });
    }
    SharedAddress stage = 0;
    LK_NO_UNROLL
    for (int depth = 0; depth < Width; depth += Piece::kColumns) {
      auto slice = next;
      copy.commit(Piece{0}.moved(stage));
      fetch_slice(depth + Piece::kColumns);
      sync_block();  // publishes this stage, and frees the other
      Arch::arrange(slice);
      Arch::multiply_add_transposed(sums, slice, Piece{0}.moved(stage).moved_down(first_column()));
      stage = opaque(stage ^ kStage);
    }
    sync_block();  // the norm overwrites the weights
  }

  // Makes the first product's operand from the rows, and leaves in them what the output starts as.
  LK_DEVICE void normalise(Sums& rows) {
    Moments moments[Sums::kLaneRows];
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      moments[r] = Moments::of<kWarpWidth>(
          rows.value[r], [](float part) { return Sums::across_row(part, Sum{}); });
    }
    if constexpr (Parts > 1) join_parts(moments);
    Standardiser standard[Sums::kLaneRows];
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      // About another mean, or the compiler would keep every deviation from the pass before.
      standard[r] = {moments[r].recentred(), params_.norm.epsilon};
    }

    constexpr int kPieceChunks = Piece::kRowChunks / Sums::kLanesPerRow;
    const auto own_chunk = piece(0).cursor(Sums::row(0), Sums::lane_in_row());
    LK_UNROLL
    for (int i = 0; i < Gemm::kLaneChunks; ++i) {
      const int column = first_column() + Gemm::chunk_column(i);
      float scale[kChunkElements], offset[kChunkElements], bias[kChunkElements];
      load_floats(params_.norm.scale + column, scale);
      load_floats(params_.norm.offset + column, offset);
      widen(kGates ? Chunk{} : load_global_if(true, as_chunk(params_.contract.bias + column)),
            bias);
      LK_UNROLL
      for (int r = 0; r < Sums::kLaneRows; ++r) {
        float normal[kChunkElements];
        LK_UNROLL
        for (int j = 0; j < kChunkElements; ++j) {
          float& value = rows.value[r][i * kChunkElements + j];
          normal[j] = fmaf(standard[r](value), scale[j], offset[j]);
          value = fmaf(value, params_.add_input, bias[j]);
        }
        store_shared(own_chunk.at(i / kPieceChunks * kPieceRows + Sums::rows_down(r),
                                  i % kPieceChunks * Sums::kLanesPerRow),
                     narrow(normal));
      }
    }
    sync_warp();  // other lanes read what each wrote
    LK_UNROLL
    for (int i = 0; i < kHeldPieces; ++i) Arch::load(norm_[i], piece(i));
  }

  LK_DEVICE void join_parts(Moments (&moments)[Sums::kLaneRows]) const {
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      const Moments& own = moments[r];
      store_shared(slot(0, 0, r), FloatQuad{{own.rough_mean, own.correction, own.variance}});
    }
    sync_block();  // publishes the moments
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      const auto of = [&](int partner) {
        const auto other = load_shared<FloatQuad>(slot(0, partner, r));
        return Moments{other.value[0], other.value[1], other.value[2]};
      };
      moments[r] = moments[r].joined(of(1));
      if constexpr (Parts == 4) moments[r] = moments[r].joined(of(2).joined(of(3)));
    }
    sync_block();  // the norms overwrite them
  }

  static LK_DEVICE void store(const Params& params, const Sums& sums) {
    const uint32_t live = own_live_rows(params);
    const int rows_left = params.rows.count - first_row() - Sums::row(0);
    // In place, a dead row is right as it is.
    const bool pads = !params.add_input || params.out != params.x;
    for_each_chunk([&](int r, int i, int64_t place) {
      const bool is_live = live >> Sums::rows_down(r) & 1;
      const bool is_padded = !is_live && pads && Sums::rows_down(r) < rows_left;
      const Chunk pad = load_global_if(is_padded && params.add_input, as_chunk(params.x + place));
      store_global_if(is_live || is_padded, as_chunk(params.out + place),
                      select(is_live, narrow(sums.value[r] + i * kChunkElements), pad));
    });
  }

  LK_DEVICE void fetch(int step, int first = 0) {
    // A slab is contiguous, and so are its threads' chunks.
    const Chunk* own = as_chunk(params_.expand.weights) +
                       ((step * (kSlabRows / kStep) + first) * Slab::kRowChunks + thread_index());
    copy_.fetch([&](int below) { return load_global_if(true, own + below * Slab::kRowChunks); });
  }

  // Calls visit(r, i, offset in x and out) for the i-th chunk of each of the lane's rows.
  template <class Visit>
  static LK_DEVICE void for_each_chunk(Visit visit) {
    const int64_t own =
        int64_t{first_row() + Sums::row(0)} * Width + first_column() + Gemm::chunk_column(0);
    LK_UNROLL
    for (int r = 0; r < Sums::kLaneRows; ++r) {
      LK_UNROLL
      for (int i = 0; i < Gemm::kLaneChunks; ++i) {
        visit(r, i,
              own + (Sums::rows_down(r) * Width + int(Gemm::Order::offset(i * kChunkElements))));
      }
    }
  }

  // Two columns of two rows, which an MMA leaves in adjacent registers.
  template <class Visit>
  static LK_DEVICE void for_each_quad(Hidden& hidden, Visit visit) {
    constexpr int kAcross = Hidden::kLaneColumns / 2;
    LK_UNROLL
    for (int i = 0; i < Hidden::kLaneRows / 2 * kAcross; ++i) {
      const int r = i / kAcross * 2;
      const int c = i % kAcross * 2;
      visit(hidden.value[r] + c, hidden.value[r + 1] + c, i);
    }
  }

  // From the lane's first row on.
  static LK_DEVICE uint32_t own_live_rows(const Params& params) {
    return KeepTile<32>::live_now(params.rows, first_row()) >> Sums::row(0);
  }

  static LK_DEVICE int first_row() {
    return block_index() * kBlockRows + unsigned(warp_index()) / Parts * Sums::kRows;
  }
  static LK_DEVICE int first_column() { return unsigned(warp_index()) % Parts * kWarpWidth; }
  static LK_DEVICE Piece piece(int index) {
    return Piece{0}.moved_down(warp_index() * Sums::kRows).from(index * kPieceRows);
  }
  static LK_DEVICE Slab slab(SharedAddress stage) { return Slab{Gemm::kSlabBytes}.moved(stage); }
  // The lane's i-th place in its warp's mailbox, or in a partner's. Two warps swap mailboxes at
  // each step, so a lane overwrites only what it has itself just read. Four have a second set.
  LK_DEVICE SharedAddress slot(SharedAddress stage, unsigned partner, int i) const {
    const unsigned turn = stage / kStageBytes * (Parts == 2 ? 1 : kWarps);
    return (own_slot_ ^ (turn ^ partner) * kMailboxBytes) + 2 * kStageBytes +
           i * kWarpSize * int{sizeof(FloatQuad)};
  }

  const Params& params_;
  const SharedAddress own_slot_ =
      opaque(warp_index() * kMailboxBytes + lane_index() * int{sizeof(FloatQuad)});
  TileCopy<kStep, Width, kMaxThreads> copy_;
  OperandA<Arch, Sums::kRows, Piece::kColumns> norm_[kPieces];
  HalfPair bias_[Hidden::kLaneColumns / 2];
};

template <class Arch, TransitionForm Form>
void launch_with_tile(const char* name, const TransitionParams& params, Stream stream) {
  const auto enqueue = [&](auto choice) {
    using Kernel = typename decltype(choice)::Type;
    launch<Kernel>({name, ceil_div(params.rows.count, Kernel::kBlockRows), Kernel::kMaxThreads,
                    Kernel::kSharedBytes, 1, Kernel::kBlockRows, params.width},
                   stream, params);
  };
  constexpr bool kGates = Form == TransitionForm::kGated;
  // A shallow alignment would leave most SMs idle, for as long as one takes over 128 wide rows.
  if constexpr (!kGates) {
    if (params.width == 256 && params.rows.count <= 64 * int64_t{multiprocessor_count(stream)}) {
      return enqueue(Choice<TransitionKernel<Arch, 256, 32, 4, Form>>{});
    }
  }
  std::conditional_t<kGates, NarrowWidths, EvoformerWidths>::choose(params.width, [&](auto width) {
    enqueue(Choice<TransitionKernel<Arch, width, 128, ceil_div<int>(width, 128), Form>>{});
  });
}

template <class Arch>
void launch_transition(const TransitionParams& params, Stream stream) {
  using Form = TransitionForm;
  if (params.is_gated) {
    launch_with_tile<Arch, Form::kGated>("gated_transition", params, stream);
  } else if (params.heads) {
    launch_with_tile<Arch, Form::kProjected>("projected_transition", params, stream);
  } else {
    launch_with_tile<Arch, Form::kPlain>("transition", params, stream);
  }
}

template void launch_transition<BuiltArch>(const TransitionParams&, Stream);

}  // namespace lk
