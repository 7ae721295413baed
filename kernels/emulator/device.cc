#include "emulator/device.h"

#include <cxxabi.h>
#include <xmmintrin.h>

#include <cstdlib>
#include <memory>

#include "emulator/block.h"

namespace lk {

int multiprocessor_count(Stream stream) {
  const auto& device = *static_cast<const emulator::Device*>(stream.handle);
  return device.options.multiprocessors ? device.options.multiprocessors
                                        : device.card.multiprocessors;
}

namespace emulator {
namespace {

constexpr int kMaxThreads = 1024;

// XLA's CPU threads flush subnormals to zero. A GPU does not.
class SubnormalScope {
 public:
  SubnormalScope() { _mm_setcsr(_MM_MASK_MASK); }
  ~SubnormalScope() { _mm_setcsr(saved_); }
  SubnormalScope(const SubnormalScope&) = delete;
  SubnormalScope& operator=(const SubnormalScope&) = delete;

 private:
  unsigned saved_ = _mm_getcsr();
};

std::string name_of(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : type.name();
}

void require_within(int64_t value, int64_t least, int64_t most, const char* what) {
  if (value >= least && value <= most) return;
  throw LaunchFailure("a launch with " + std::to_string(value) + " " + what + ", expected " +
                      std::to_string(least) + " to " + std::to_string(most));
}

}  // namespace

void Device::add_result(std::string name, void* data, uint64_t bytes, bool aliased) {
  memory.add(std::move(name), data, bytes, true);
  // All ones is a NaN in every floating-point type.
  if (!aliased && options.last_blocks == 0) std::memset(data, 0xff, bytes);
}

void Device::launch(const LaunchPlan& plan, const KernelCall& kernel) {
  try {
    require_within(plan.blocks, 1, kMaxBlocks, "blocks");
    require_within(plan.threads, 1, lesser(kMaxThreads, kernel.max_threads), "threads");
    // A V100 has more, but the launcher never asks for it.
    require_within(plan.shared_bytes, 0, kMaxSharedBytes, "bytes of shared memory");
    if (plan.threads % kWarpSize != 0) throw LaunchFailure("a block ends in a partial warp");
    launches.push_back({plan, name_of(*kernel.type)});
    if (options.plan_only) return;

    const SubnormalScope subnormals;
    ++counters.launches[plan.kernel];
    Block block(*this, plan, kernel);
    const int64_t count =
        lesser(options.last_blocks ? options.last_blocks : kMaxBlocks, plan.blocks);
    for (int64_t index = plan.blocks - count; index < plan.blocks; ++index) block.run(index);
  } catch (const LaunchFailure& failure) {
    throw LaunchFailure(std::string("the emulated ") + card.name + " stopped kernel " +
                        plan.kernel + ": " + failure.what());
  }
}

}  // namespace emulator
}  // namespace lk
