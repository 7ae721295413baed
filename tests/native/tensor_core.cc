// The emulated tensor cores truncate as the cards' do.
#include "emulator/instructions.h"
#include "harness.h"
#include "lambda_kernel.h"

namespace lk::testing {
namespace {

using emulator::Mma;

constexpr HalfPair kPlus = 0x0c000c00, kMinus = 0x8c008c00;  // twice 2^-12, and twice -2^-12

// Every product is a * 2^-12, so all lanes get the same sum.
float sum_of(const emulator::Card& card, Mma shape, float start, HalfPair a) {
  emulator::Device device(card, {false, 0, 0});
  float result = 0;
  run_kernel(device, {}, [&] {
    float sums[8] = {start, start, start, start, start, start, start, start};
    float* const pairs[] = {sums, sums + 2, sums + 4, sums + 6};
    emulator::MmaOperands operands{pairs, {a, a}, {kPlus, kPlus}};
    emulator::mma(shape, operands, {});
    result = sums[0];
  });
  return result;
}

LK_TEST(volta_drops_each_product_below_23_bits_of_the_largest_addend) {
  LK_REQUIRE(sum_of(emulator::kV100, Mma::kM8N8K4RowCol, 1, kPlus) == 1);
  LK_REQUIRE(sum_of(emulator::kV100, Mma::kM8N8K4RowCol, 1, kMinus) == 1);
  LK_REQUIRE(sum_of(emulator::kV100, Mma::kM8N8K4RowCol, 0.5, kPlus) == 0.5 + 0x1p-22);
}

LK_TEST(turing_keeps_one_bit_more) {
  LK_REQUIRE(sum_of(emulator::kT4, Mma::kM16N8K8, 1, kPlus) == 1 + 0x1p-21);
  LK_REQUIRE(sum_of(emulator::kT4, Mma::kM16N8K8, 2, kPlus) == 2);
}

}  // namespace
}  // namespace lk::testing
