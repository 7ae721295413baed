#include "platform/cuda_runtime.h"

#include <cuda_runtime_api.h>

namespace lk {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;

thread_local uint64_t launched = 0;

std::string advice(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
      return "; this library was built for a newer card";
    case cudaErrorUnsupportedPtxVersion:
      return "; on this card the driver has to compile the library's PTX, and it is older than "
             "the toolkit that built the library: update it, or build for this card";
    default:
      return "";
  }
}

void check(cudaError_t status, const char* action, int device) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that one refusal does not fail the next call too
  throw LaunchFailure(std::string("CUDA could not ") + action + " on device " +
                      std::to_string(device) + ": " + cudaGetErrorString(status) + " (" +
                      cudaGetErrorName(status) + ")" + advice(status));
}

// XLA promises a stream, but not that its device is the calling thread's current one.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "start", device);
    if (previous_ != device) check(cudaSetDevice(device), "make a context current", device);
  }
  ~DeviceScope() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

}  // namespace

int multiprocessor_count(Stream stream) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, stream.device),
        "count the multiprocessors", stream.device);
  return count;
}

uint64_t launch_count() { return launched; }

void CudaKernel::allow_large_shared_memory(int device) {
  const uint64_t bit = device < 64 ? uint64_t{1} << device : 0;
  if (opted_in_.load(std::memory_order_acquire) & bit) return;
  check(cudaFuncSetAttribute(entry_, cudaFuncAttributeMaxDynamicSharedMemorySize, kMaxSharedBytes),
        "raise the shared memory limit", device);
  opted_in_.fetch_or(bit, std::memory_order_release);
}

void CudaKernel::launch(const LaunchPlan& plan, Stream stream, const void* params) {
  const DeviceScope scope(stream.device);
  if (plan.shared_bytes > kDefaultSharedBytes) allow_large_shared_memory(stream.device);
  void* arguments[] = {const_cast<void*>(params)};
  check(cudaLaunchKernel(entry_, dim3(plan.blocks), dim3(plan.threads), arguments,
                         plan.shared_bytes, static_cast<cudaStream_t>(stream.handle)),
        "launch the kernel", stream.device);
  ++launched;
}

}  // namespace lk
