// A kernel that does nothing. cuda_runtime.h says why it is launched.
#include "platform/simt.h"

namespace lk {

struct IdleKernel {
  struct Params {};
  static constexpr int kMaxThreads = kWarpSize;
  static constexpr int kMinBlocksPerSm = 1;
  static LK_DEVICE void run(const Params&) {}
};

void launch_idle(Stream stream) {
  launch<IdleKernel>({"idle", 1, kWarpSize, 0, 1, 1, 1}, stream, {});
}

}  // namespace lk
