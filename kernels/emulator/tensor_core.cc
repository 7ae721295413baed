// mma and ldmatrix: gather the lanes' fragments into matrices, work on those, and deal them back.
//
// A tensor core multiplies exactly. It then aligns the products and the accumulator to the largest
// exponent among them, truncates each, adds, and truncates the sum to fp32. The error is one-sided,
// so it grows with the length of a sum. The widths are those that microsoft/MMA-Sim reports.
#include <emmintrin.h>

#include "emulator/block.h"
#include "emulator/half.h"
#include "emulator/instructions.h"
#include "emulator/lane_maps.h"

namespace lk::emulator {
namespace {

float element_of(const HalfPair* fragment, int i) {
  return half_to_float(fragment[i / 2] >> 16 * (i % 2));
}

// Of each addend, below the largest exponent.
int fraction_bits(const Card& card) { return card.capability < 75 ? 23 : 24; }

// Half a row of B or of the sums: as wide as every x86-64 CPU's vectors.
using Floats4 = __m128;

// The greatest power of two that is not above each magnitude.
Floats4 binade(Floats4 x) { return _mm_and_ps(x, _mm_set1_ps(__builtin_huge_valf())); }

// The same for fp16 values, whose subnormals have the least normal exponent.
Floats4 half_binade(Floats4 x) {
  return _mm_and_ps(_mm_max_ps(binade(x), _mm_set1_ps(0x1p-14f)), _mm_cmpneq_ps(x, Floats4{}));
}

Floats4 to_float_towards_zero(__m128i x) {
  const Floats4 nearest = _mm_cvtepi32_ps(x);
  const __m128i negative = _mm_srai_epi32(x, 31);
  const __m128i back = _mm_cvttps_epi32(nearest);
  const __m128i too_far = _mm_cmpgt_epi32(back ^ negative, x ^ negative);
  return _mm_castsi128_ps(_mm_add_epi32(_mm_castps_si128(nearest), too_far));
}

template <int Rows, int Depth>
struct alignas(16) Product {
  void multiply_add(int fraction_bits) {
    alignas(16) float a_binades[Rows][Depth];
    for (int i = 0; i < Rows * Depth; i += 4) {
      _mm_store_ps(*a_binades + i, half_binade(_mm_load_ps(*a + i)));
    }
    const float places = 1 << fraction_bits;
    for (int half = 0; half < 8; half += 4) {
      Floats4 right[Depth], right_binades[Depth];
      for (int k = 0; k < Depth; ++k) {
        right[k] = _mm_load_ps(b[k] + half);
        right_binades[k] = half_binade(right[k]);
      }
      for (int row = 0; row < Rows; ++row) {
        const Floats4 start = _mm_load_ps(sums[row] + half);
        // The floor keeps `scale` finite, and is far below any product.
        Floats4 largest = _mm_max_ps(binade(start), _mm_set1_ps(0x1p-100f));
        Floats4 products[Depth];
        Floats4 rough = start;
#pragma GCC unroll 8
        for (int k = 0; k < Depth; ++k) {
          rough += products[k] = a[row][k] * right[k];
          largest = _mm_max_ps(largest, a_binades[row][k] * right_binades[k]);
        }
        const Floats4 scale = places / largest;
        __m128i total = _mm_cvttps_epi32(start * scale);
#pragma GCC unroll 8
        for (const Floats4 product : products) {
          total = _mm_add_epi32(total, _mm_cvttps_epi32(product * scale));
        }
        const Floats4 truncated = to_float_towards_zero(total) * (largest * (1 / places));
        _mm_store_ps(sums[row] + half, rough - rough == 0 ? truncated : rough);  // if finite
      }
    }
  }

  // Elements 2i and 2i + 1 of every accumulator fragment are neighbours in a row.
  void read_pair(Element first, const float* pair) {
    std::memcpy(&sums[first.row][first.column], pair, 2 * sizeof(float));
  }
  void write_pair(Element first, float* pair) const {
    std::memcpy(pair, &sums[first.row][first.column], 2 * sizeof(float));
  }

  float a[Rows][Depth];
  float b[Depth][8];
  float sums[Rows][8];
};

template <class Matrix>
auto& at(Matrix& matrix, Element element) {
  return matrix[element.row][element.column];
}

template <Element (*MapB)(int, int)>
void multiply_m8n8k4(MmaOperands* const* lanes, int fraction_bits) {
  Product<8, 4> products[4];
#pragma GCC unroll 32
  for (int lane = 0; lane < kWarpSize; ++lane) {
    auto& product = products[m8n8k4::product(lane)];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      at(product.a, m8n8k4::a_row_major(lane, i)) = element_of(lanes[lane]->a, i);
      at(product.b, MapB(lane, i)) = element_of(lanes[lane]->b, i);
      product.read_pair(m8n8k4::accumulator(lane, 2 * i), lanes[lane]->accumulator_pairs[i]);
    }
  }
  for (auto& product : products) product.multiply_add(fraction_bits);
#pragma GCC unroll 32
  for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      products[m8n8k4::product(lane)].write_pair(m8n8k4::accumulator(lane, 2 * i),
                                                 lanes[lane]->accumulator_pairs[i]);
    }
  }
}

void multiply_m16n8k8(MmaOperands* const* lanes, int fraction_bits) {
  Product<16, 8> product;
#pragma GCC unroll 32
  for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      at(product.a, m16n8k8::a(lane, i)) = element_of(lanes[lane]->a, i);
      if (i >= 2) continue;
      at(product.b, m16n8k8::b(lane, i)) = element_of(lanes[lane]->b, i);
      product.read_pair(m16n8k8::accumulator(lane, 2 * i), lanes[lane]->accumulator_pairs[i]);
    }
  }
  product.multiply_add(fraction_bits);
#pragma GCC unroll 32
  for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      product.write_pair(m16n8k8::accumulator(lane, 2 * i), lanes[lane]->accumulator_pairs[i]);
    }
  }
}

void require_turing(Block& block, const char* instruction, Site site) {
  if (block.device().card.capability < 75) {
    fault(std::string(instruction) + " needs compute capability 7.5", site);
  }
}

}  // namespace

void mma(Mma shape, MmaOperands& operands, Site site) {
  static constexpr char kNames[][24] = {"mma.m8n8k4.row.col", "mma.m8n8k4.row.row", "mma.m16n8k8"};
  const char* name = kNames[int(shape)];
  Block& block = Block::current();
  block.meet_warp({name, site}, operands, [&](MmaOperands* const* lanes) {
    Counters& counters = block.device().counters;
    const int bits = fraction_bits(block.device().card);
    if (shape == Mma::kM16N8K8) {
      require_turing(block, name, site);
      ++counters.mma_m16n8k8;
      return multiply_m16n8k8(lanes, bits);
    }
    ++counters.mma_m8n8k4;
    if (shape == Mma::kM8N8K4RowRow) return multiply_m8n8k4<m8n8k4::b_row_major>(lanes, bits);
    multiply_m8n8k4<m8n8k4::b_column_major>(lanes, bits);
  });
}

void load_matrices(HalfPair* matrices, int count, bool transposed, SharedAddress row, Site site) {
  static constexpr char kName[] = "ldmatrix";
  struct Operands {
    HalfPair* matrices;
    SharedAddress row;
  } operands{matrices, row};
  Block& block = Block::current();
  block.meet_warp({kName, site}, operands, [&](Operands* const* lanes) {
    require_turing(block, kName, site);
    const auto read_row = [&](SharedAddress address) {
      return block.shared().access(Access::kLoad, address, kChunkBytes, block.warp(),
                                   SharedMemory::kWholeWarp, site);
    };
    // On Turing every lane's address must be valid, even where the count leaves it unused.
    for (int lane = 8 * count; lane < kWarpSize; ++lane) read_row(lanes[lane]->row);

    for (int matrix = 0; matrix < count; ++matrix) {
      SharedAddress rows[8];
      uint16_t stored[8][8];
      for (int i = 0; i < 8; ++i) {
        rows[i] = lanes[8 * matrix + i]->row;
        std::memcpy(stored[i], read_row(rows[i]), kChunkBytes);
      }
      if (block.device().options.count_traffic) {
        WarpTraffic::count_matrix(rows, block.device().counters);
      }
      for (int lane = 0; lane < kWarpSize; ++lane) {
        lanes[lane]->matrices[matrix] = at(stored, loaded_element(lane, 0, transposed)) |
                                        uint32_t{at(stored, loaded_element(lane, 1, transposed))}
                                            << 16;
      }
    }
  });
}

}  // namespace lk::emulator
