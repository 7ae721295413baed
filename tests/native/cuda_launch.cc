// The real launch code against a stand-in for the CUDA runtime with two devices. The stand-in
// defines only calls that are legal during graph capture, so any other fails to link.
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "harness.h"

// The emulator in this program has its own.
#define multiprocessor_count cuda_multiprocessor_count
#include "platform/cuda_runtime.cc"

namespace {

struct Launch {
  int device;
  void* stream;
};

std::mutex mutex;
std::set<std::pair<const void*, int>> opted_in;
std::vector<Launch> launches;
int opt_in_calls = 0;
thread_local int current_device = 0;

}  // namespace

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return "cudaErrorInvalidValue"; }
const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device) {
  *value = device == 0 ? 80 : 40;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* entry, cudaFuncAttribute, int) {
  const std::lock_guard lock(mutex);
  opted_in.emplace(entry, current_device);
  ++opt_in_calls;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* entry, dim3, dim3, void**, size_t shared_bytes,
                             cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  const size_t limit = opted_in.count({entry, current_device}) ? 64 * 1024 : 48 * 1024;
  if (shared_bytes > limit) return cudaErrorInvalidValue;
  launches.push_back({current_device, stream});
  return cudaSuccess;
}

void lk::launch_idle(Stream stream) {
  static CudaKernel idle(nullptr);
  idle.launch({"idle", 1, 32, 0, 1, 1, 1}, stream, nullptr);
}

namespace lk::testing {
namespace {

int streams[2];

void launch_on(CudaKernel& kernel, int device, int shared_bytes) {
  kernel.launch({"test", 1, 32, shared_bytes, 1, 1, 1}, {&streams[device], device}, nullptr);
}

LK_TEST(two_threads_launch_on_their_own_devices) {
  CudaKernel kernel(&streams);
  launch_on(kernel, 1, kMaxSharedBytes);
  LK_REQUIRE(current_device == 0);

  const auto hundred_launches = [&](int device) {
    for (int i = 0; i < 100; ++i) launch_on(kernel, device, kMaxSharedBytes);
  };
  std::thread second(hundred_launches, 1), first(hundred_launches, 0);
  second.join();
  first.join();

  LK_REQUIRE(launches.size() == 201 && opt_in_calls == 2);
  for (const Launch& launch : launches) LK_REQUIRE(launch.stream == &streams[launch.device]);
  LK_REQUIRE(cuda_multiprocessor_count({nullptr, 1}) == 40);
}

LK_TEST(a_call_launches_the_idle_kernel_only_if_it_launches_no_other) {
  CudaKernel kernel(&streams);
  launches.clear();
  with_a_launch({&streams[1], 1}, [] {});
  LK_REQUIRE(launches.size() == 1 && launches[0].stream == &streams[1]);
  with_a_launch({&streams[1], 1}, [&] { launch_on(kernel, 1, 0); });
  LK_REQUIRE(launches.size() == 2);
}

LK_TEST(a_refused_launch_is_reported_and_leaves_the_device_as_it_was) {
  CudaKernel kernel(&streams);
  require_error<LaunchFailure>("launch the kernel on device 1: invalid argument",
                               [&] { launch_on(kernel, 1, kMaxSharedBytes + 1); });
  LK_REQUIRE(current_device == 0);
}

}  // namespace
}  // namespace lk::testing
