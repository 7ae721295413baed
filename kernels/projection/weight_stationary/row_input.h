// A thread's share of a weight-stationary GEMM's tile of rows, on its way from global to shared
// memory.
#pragma once

#include "projection/fused_projection.h"
#include "tile/chunk.h"
#include "tile/moments.h"
#include "tile/row_sum.h"
#include "tile/shared_tile.h"

namespace lk {

// Few lanes share a row, so that its sums take few shuffles. They take its chunks in turn.
template <int Rows, int Width, int Threads, int LeastLanes = 4>
struct RowShare {
  static constexpr int kWidth = Width;
  static constexpr unsigned kLanes = greater(Threads / Rows, LeastLanes);
  static constexpr int kRowStep = Threads / kLanes;
  static constexpr int kPasses = Rows / kRowStep;
  static constexpr int kChunks = Width / kChunkElements / kLanes;
  static_assert(kPasses * kRowStep == Rows && kChunks * kLanes * kChunkElements == Width);

  // Eight lanes store at once. Where that is two rows, rows 4 apart have no bank in common.
  static LK_DEVICE int row(int pass) {
    const unsigned slot = thread_index() / kLanes;
    return pass * kRowStep + (kLanes == 4 ? slot / 8 * 8 + slot % 2 * 4 + slot / 2 % 4 : slot);
  }
  static LK_DEVICE int chunk(int i) { return thread_index() % kLanes + i * kLanes; }

  static LK_DEVICE void store(SharedTile<Width> tile, int pass, int i, const Chunk& values,
                              int first_row = row(0)) {
    store_shared(tile.cursor(first_row, chunk(0)).at(pass * kRowStep, i * kLanes), values);
  }
};

// From an fp16 matrix [rows, width]. Dead rows are zeros.
template <class Share>
class HalfRows {
 public:
  template <class Bits>
  LK_DEVICE void fetch(const Half* matrix, int first_row, Bits live) {
    const Chunk* own =
        as_chunk(rows_below(matrix, first_row + Share::row(0), Share::kWidth)) + Share::chunk(0);
    LK_UNROLL
    for (int pass = 0; pass < Share::kPasses; ++pass) {
      LK_UNROLL
      for (int i = 0; i < Share::kChunks; ++i) {
        const int step =
            pass * Share::kRowStep * Share::kWidth / kChunkElements + i * Share::kLanes;
        chunks_[pass][i] = load_global_if(live >> Share::row(pass) & 1, own + step);
      }
    }
  }

  // From wherever row_start(row of the tile) says.
  template <class Bits, class RowStart>
  LK_DEVICE void gather(Bits live, RowStart row_start) {
    LK_UNROLL
    for (int pass = 0; pass < Share::kPasses; ++pass) {
      const Chunk* own = as_chunk(row_start(Share::row(pass))) + Share::chunk(0);
      LK_UNROLL
      for (int i = 0; i < Share::kChunks; ++i)
        chunks_[pass][i] = load_global_if(live >> Share::row(pass) & 1, own + i * Share::kLanes);
    }
  }

  LK_DEVICE void commit(SharedTile<Share::kWidth> tile, int first_row = Share::row(0)) const {
    LK_UNROLL
    for (int pass = 0; pass < Share::kPasses; ++pass) {
      LK_UNROLL
      for (int i = 0; i < Share::kChunks; ++i)
        Share::store(tile, pass, i, chunks_[pass][i], first_row);
    }
  }

  LK_DEVICE void read(int pass, int i, float* values) const { widen(chunks_[pass][i], values); }

 private:
  Chunk chunks_[Share::kPasses][Share::kChunks];
};

// From an fp32 matrix [width, rows]. A warp's load takes adjacent rows, so any length coalesces.
template <class Share>
class FloatColumns {
 public:
  template <class Bits>
  LK_DEVICE void fetch(const float* matrix, int rows, int first_row, Bits live) {
    const float* own =
        rows_below(matrix + first_row + Share::row(0), Share::chunk(0) * kChunkElements, rows);
    LK_UNROLL
    for (int c = 0; c < Share::kChunks * kChunkElements; ++c) {
      // Step by step, since each distinct multiple of `rows` would hold two registers.
      if (c > 0) own = rows_below(own, c % kChunkElements ? 1 : kChunkGap, rows);
      LK_UNROLL
      for (int pass = 0; pass < Share::kPasses; ++pass) {
        values_[pass][c] =
            load_global_if(live >> Share::row(pass) & 1, own + pass * Share::kRowStep);
      }
    }
  }

  LK_DEVICE void read(int pass, int i, float* values) const {
    LK_UNROLL
    for (int j = 0; j < kChunkElements; ++j) values[j] = values_[pass][i * kChunkElements + j];
  }

 private:
  static constexpr int kChunkGap = (Share::kLanes - 1) * kChunkElements + 1;

  float values_[Share::kPasses][Share::kChunks * kChunkElements];
};

// Takes a row that the lanes of a Share hold to mean 0 and variance 1.
template <class Share, int Count>
LK_DEVICE void standardise(float (&own)[Count], float epsilon) {
  const auto row_sum = [](float part) { return sum_over_lanes(part, Share::kLanes); };
  const Standardiser standard(Moments::of<Share::kWidth>(own, row_sum), epsilon);
  LK_UNROLL
  for (float& value : own) value = standard(value);
}

// Calls visit(pass, i, values) on each of the thread's chunks, after a norm with no scale or
// offset.
template <class Share, template <class> class Rows, class Visit>
LK_DEVICE void for_each_standardised(const Rows<Share>& rows, float epsilon, Visit visit) {
  LK_UNROLL
  for (int pass = 0; pass < Share::kPasses; ++pass) {
    float own[Share::kChunks * kChunkElements];
    LK_UNROLL
    for (int i = 0; i < Share::kChunks; ++i) rows.read(pass, i, own + i * kChunkElements);
    standardise<Share>(own, epsilon);
    LK_UNROLL
    for (int i = 0; i < Share::kChunks; ++i) visit(pass, i, own + i * kChunkElements);
  }
}

// That norm alone, for ops whose weights have absorbed the scale and the offset. It saves two
// thirds of the shared-memory traffic. A dead row may become NaN.
template <class Share, template <class> class Rows>
LK_DEVICE void commit_standardised(const Rows<Share>& rows, SharedTile<Share::kWidth> tile,
                                   float epsilon, int first_row = Share::row(0)) {
  for_each_standardised(rows, epsilon, [&](int pass, int i, const float* values) {
    Share::store(tile, pass, i, narrow(values), first_row);
  });
}

// A layer norm whose scale and offset wait in shared memory.
template <int Width, SharedAddress Base>
class SharedNorm {
 public:
  static constexpr int kEnd = Base + 2 * Width * sizeof(float);

  template <int Threads>
  static LK_DEVICE void fill(const Norm& norm) {
    static_assert(Threads >= 2 * kChunks);
    const int half = thread_index() / kChunks;
    const int chunk = thread_index() % kChunks;
    if (half >= 2) return;
    const auto quad_of = [&](const float* vector) {
      return load_global_if(true, reinterpret_cast<const FloatQuad*>(vector) + 2 * chunk + half);
    };
    store_shared(address(half, chunk), quad_of(norm.scale));
    store_shared(address(2 + half, chunk), quad_of(norm.offset));
  }

  // Normalises in fp32 and rounds once. Dead rows stay zeros.
  template <class Share, template <class> class Rows, class Bits>
  static LK_DEVICE void commit(const Rows<Share>& rows, SharedTile<Width> tile, Bits live,
                               float epsilon) {
    for_each_standardised(rows, epsilon, [&](int pass, int i, float* values) {
      LK_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto scale = load_shared<FloatQuad>(address(half, Share::chunk(i)));
        const auto offset = load_shared<FloatQuad>(address(2 + half, Share::chunk(i)));
        LK_UNROLL
        for (int j = 0; j < 4; ++j) {
          float& value = values[4 * half + j];
          value = fmaf(value, scale.value[j], offset.value[j]);
        }
      }
      Share::store(tile, pass, i, select(live >> Share::row(pass) & 1, narrow(values), {}));
    });
  }

 private:
  static constexpr int kChunks = Width / kChunkElements;

  // Each half of a chunk has a plane of its own, so that adjacent lanes read adjacent banks.
  static LK_DEVICE SharedAddress address(int plane, int chunk) {
    return Base + (plane * kChunks + chunk) * int{sizeof(FloatQuad)};
  }
};

// The input of an op that normalises its one matrix, `x`, by its `norm`.
template <class Share, class Table>
struct NormalisedInput {
  template <class Params, class Bits>
  LK_DEVICE void fetch(const Params& params, int first_row, Bits live) {
    rows.fetch(params.x, first_row, live);
  }

  template <class Params, class Bits>
  LK_DEVICE void commit(const Params& params, SharedAddress stage, Bits live) const {
    if (live != 0) Table::commit(rows, {stage}, live, params.norm.epsilon);
  }

  HalfRows<Share> rows;
};

}  // namespace lk
