// An emulated card for the length of one call: its limits, the call's buffers, and what it counted.
#pragma once

#include <string>
#include <typeinfo>
#include <vector>

#include "emulator/counters.h"
#include "emulator/global_memory.h"
#include "platform/launch.h"

namespace lk::emulator {

struct Card {
  const char* name;
  int capability;
  int multiprocessors;
};
inline constexpr Card kV100{"V100", 70, 80};
inline constexpr Card kT4{"T4", 75, 40};

struct Options {
  bool count_traffic = false;  // several times slower
  int64_t last_blocks = 0;     // if not 0, run only so many blocks from the grid's end
  int multiprocessors = 0;     // if not 0, replaces the card's
  bool plan_only = false;      // check and record each launch, but run nothing
};

struct KernelCall {
  void (*entry)(const void* params);
  const void* params;
  int max_threads;
  const std::type_info* type;
};

struct Launch {
  LaunchPlan plan;
  std::string function;  // the kernel's type, after which the CUDA library names its code
};

struct Device {
  explicit Device(const Card& emulated, const Options& chosen = {})
      : card(emulated), options(chosen) {}

  Stream stream() { return {this, 0}; }

  // Fills the buffer with NaN, so that an element that no kernel writes shows. Not one that is
  // `aliased` to an operand, nor when only the last blocks run: it may then be gigabytes.
  void add_result(std::string name, void* data, uint64_t bytes, bool aliased = false);

  // Runs the grid to its end on the calling thread. Throws LaunchFailure at the first fault.
  void launch(const LaunchPlan& plan, const KernelCall& kernel);

  Card card;
  Options options;
  GlobalMemory memory;
  Counters counters;
  std::vector<Launch> launches;  // so far
};

}  // namespace lk::emulator
