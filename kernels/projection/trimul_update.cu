// AlphaFold2's triangle multiplication (Algorithms 11 and 12) after a product that was scaled to
// fit fp16, as a weight-stationary GEMM:
// out = (norm(gains * product) . transpose(wo) + bo) * sigmoid(norm(x) . transpose(wg) + bg) + x.
// product: [width, rows]. x, out: [rows, width]. gains undo each channel's scale, in fp32.
//
// A thread loads two adjacent rows of the product at once. A warp then takes half of each sector,
// and its neighbour the other half.
#include "projection/evoformer.h"
#include "projection/weight_stationary/gated_product.h"
#include "tile/generation.h"

namespace lk {

// A thread's share of a tile of an fp16 matrix [width, rows], times the gains in shared memory.
template <class Share>
class ScaledColumns {
 public:
  // Each half of a chunk has a plane of its own, so that adjacent lanes read adjacent banks.
  static LK_DEVICE SharedAddress gains_at(int half, int chunk) {
    return (half * Share::kWidth / kChunkElements + chunk) * int{sizeof(FloatQuad)};
  }

  LK_DEVICE void fetch(const Half* matrix, int rows, int first_row, uint32_t live) {
    const Half* own =
        rows_below(matrix + first_row + Share::row(0), Share::chunk(0) * kChunkElements, rows);
    LK_UNROLL
    for (int c = 0; c < Share::kChunks * kChunkElements; ++c) {
      if (c > 0) own = rows_below(own, c % kChunkElements ? 1 : kChunkGap, rows);
      pairs_[c] = load_global_if(live >> Share::row(0) & 3, reinterpret_cast<const HalfPair*>(own));
    }
  }

  LK_DEVICE void read(int pass, int i, float* values) const {
    LK_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto gains = load_shared<FloatQuad>(gains_at(half, Share::chunk(i)));
      LK_UNROLL
      for (int j = 0; j < 4; ++j) {
        const FloatPair both = widen(pairs_[i * kChunkElements + 4 * half + j]);
        values[4 * half + j] = (pass ? both.second : both.first) * gains.value[j];
      }
    }
  }

 private:
  static constexpr int kChunkGap = (Share::kLanes - 1) * kChunkElements + 1;

  HalfPair pairs_[Share::kChunks * kChunkElements];
};

// As a RowShare of 32 rows among 128 threads, but a thread's two rows are adjacent.
template <int Width>
struct RowPairShare : RowShare<32, Width, 128, 8> {
  using Base = RowShare<32, Width, 128, 8>;

  static LK_DEVICE int row(int pass) { return thread_index() / Base::kLanes * 2 + pass; }

  static LK_DEVICE void store(SharedTile<Width> tile, int pass, int i, const Chunk& values, int) {
    store_shared(tile.cursor(row(0), Base::chunk(0)).at(pass, i * Base::kLanes), values);
  }
};

template <class Arch, int Width>
using TrimulUpdateBase =
    GatedProduct<Arch, TrimulUpdateParams, Width, Width, 16, Width * sizeof(float)>;

template <class Arch, int Width>
class TrimulUpdate : public TrimulUpdateBase<Arch, Width> {
  using Base = TrimulUpdateBase<Arch, Width>;
  using Product = ScaledColumns<RowPairShare<Width>>;

 public:
  struct Input {
    LK_DEVICE void fetch(const TrimulUpdateParams& params, int first_row, uint32_t live) {
      product.fetch(params.product, params.rows.count, first_row, live);
      Base::fetch_x(x, params, first_row, live);
    }

    LK_DEVICE void commit(const TrimulUpdateParams& params, SharedAddress stage,
                          uint32_t live) const {
      Base::commit_residual(x, params, stage);
      if (live == 0) return;
      commit_standardised(product, Base::product_tile(stage), params.epsilon);
      commit_standardised(x, Base::x_tile(stage), params.epsilon);
    }

    Product product;
    HalfRows<typename Base::Share> x;
  };

  LK_DEVICE explicit TrimulUpdate(const TrimulUpdateParams& params) : Base(params) {
    constexpr int kChunks = Width / kChunkElements;
    const int half = thread_index() / kChunks;
    const int chunk = thread_index() % kChunks;
    if (half >= 2) return;
    const auto* quad = reinterpret_cast<const FloatQuad*>(params.gains) + 2 * chunk + half;
    store_shared(Product::gains_at(half, chunk), load_global_if(true, quad));
  }
};

template <class Arch>
void launch_trimul_update(const TrimulUpdateParams& params, Stream stream) {
  NarrowWidths::choose(params.channels, [&](auto width) {
    launch_weight_stationary<TrimulUpdate<Arch, width>>("trimul_update", params, stream);
  });
}

template void launch_trimul_update<BuiltArch>(const TrimulUpdateParams&, Stream);

}  // namespace lk
