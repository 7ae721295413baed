// Division by a number that the host knows, as a multiplication (Granlund and Montgomery 1994).
#pragma once

#include "platform/types.h"

namespace lk {

// Both the divisor and every dividend are below 2^31.
struct Divisor {
  static Divisor of(uint32_t value) {
    int shift = 31;
    while (uint64_t{1} << (shift - 31) < value) ++shift;
    return {value, uint32_t(((uint64_t{1} << shift) + value - 1) / value), shift};
  }

  LK_HOST_DEVICE uint32_t divide(uint32_t dividend) const {
    return uint64_t{dividend} * multiplier >> shift;
  }

  uint32_t value;
  uint32_t multiplier;
  int shift;
};

}  // namespace lk
