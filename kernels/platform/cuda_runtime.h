// Launching through the CUDA runtime, safely under graph capture and from any thread.
#pragma once

#include <atomic>

#include "platform/launch.h"

namespace lk {

class CudaKernel {
 public:
  explicit constexpr CudaKernel(const void* entry) : entry_(entry) {}

  // Enqueues on the stream. Never allocates, synchronises or queries the stream.
  void launch(const LaunchPlan& plan, Stream stream, const void* params);

 private:
  void allow_large_shared_memory(int device);

  const void* entry_;
  // The opt-in is per device: bit i is set once device i has it.
  std::atomic<uint64_t> opted_in_{0};
};

// How many kernels the calling thread has launched.
uint64_t launch_count();

void launch_idle(Stream stream);

// Runs `enqueue`, and launches an idle kernel if that launched none. While it captures a CUDA
// graph, the XLA of jax 0.7.2 takes a call that launches nothing for an error.
template <class Enqueue>
void with_a_launch(Stream stream, Enqueue enqueue) {
  const uint64_t before = launch_count();
  enqueue();
  if (launch_count() == before) launch_idle(stream);
}

}  // namespace lk
