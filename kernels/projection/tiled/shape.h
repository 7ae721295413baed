// The sizes of a product that gemm.h makes: [rows, depth] times [depth, columns].
#pragma once

#include <cstdint>

namespace lk {

// Keeps the places within a row in 32 bits.
inline constexpr int64_t kMaxProjectionWidth = int64_t{1} << 30;

struct ProjectionShape {
  int64_t rows;
  int depth;
  int columns;
};

}  // namespace lk
