// Every check of the emulator, proved by a kernel that breaks its rule. Where the rule is about
// synchronisation, the mended kernel is run too.
#include <cmath>

#include "harness.h"
#include "lambda_kernel.h"

namespace lk::testing {
namespace {

using emulator::Device;
using emulator::kT4;
using emulator::kV100;

constexpr Grid kOneWarp{1, 32, 1024};
constexpr Grid kTwoWarps{1, 64, 1024};

// An operand and a result of 64 floats, with memory that belongs to neither on both sides of each.
struct Call {
  explicit Call(const emulator::Card& card = kT4) : device(card) {
    device.memory.add("the operand", operand, 64 * sizeof(float), false);
    device.add_result("the result", result, 64 * sizeof(float));
  }

  void run(Grid grid, const std::function<void()>& body) { run_kernel(device, grid, body); }
  void must_fail(const char* message, Grid grid, const std::function<void()>& body) {
    require_error<LaunchFailure>(message, [&] { run(grid, body); });
  }

  alignas(32) float memory[5 * 64] = {};
  float* operand = memory + 64;
  float* result = memory + 3 * 64;
  Device device;
};

SharedAddress word(int index) { return 4 * index; }

LK_TEST(load_past_an_operand) {
  Call call;
  call.run(kTwoWarps, [&] { load_global_if(true, call.operand + thread_index()); });
  call.must_fail(
      "thread 63: global 4-byte load outside every buffer, at byte 256 of the 256 in the operand",
      kTwoWarps, [&] { load_global_if(true, call.operand + thread_index() + 1); });
}

LK_TEST(load_before_an_operand) {
  Call call;
  call.must_fail("at byte -4 of", kOneWarp, [&] { load_global_if(true, call.operand - 1); });
}

LK_TEST(wide_load_that_ends_past_an_operand) {
  Call call;
  call.device.memory.add("a short operand", call.memory, 14, false);
  call.must_fail("16-byte load outside every buffer", kOneWarp,
                 [&] { load_global_if(true, reinterpret_cast<const Chunk*>(call.memory)); });
}

LK_TEST(store_past_a_result) {
  Call call;
  call.must_fail("store outside every buffer", kOneWarp,
                 [&] { store_global_if(true, call.result + 64, 1.f); });
  LK_REQUIRE(call.result[64] == 0);
}

LK_TEST(store_to_an_operand) {
  Call call;
  call.must_fail("read-only", kOneWarp, [&] { store_global_if(true, call.operand, 1.f); });
}

LK_TEST(atomics_are_checked_as_stores) {
  Call call;
  call.must_fail("read-only", kOneWarp, [&] { add_global_if(true, call.operand, 1.f); });
  call.must_fail("store outside every buffer", kOneWarp,
                 [&] { add_global_if(true, call.result + 64, 1.f); });
}

LK_TEST(atomics_into_a_result_that_was_not_zeroed) {
  Call call;
  call.run(kTwoWarps, [&] {
    store_global_if(thread_index() == 0, call.result, 0.f);
    sync_block();
    for (int i = 0; i < 2; ++i) add_global_if(thread_index() != 5, call.result + i, 1.f);
  });
  LK_REQUIRE(call.result[0] == 63 && std::isnan(call.result[1]));
}

LK_TEST(misaligned_global_access) {
  Call call;
  call.must_fail("misaligned global 16-byte load", kOneWarp,
                 [&] { load_global_if(true, reinterpret_cast<const Chunk*>(call.operand + 2)); });
  call.must_fail("misaligned global 16-byte store", kOneWarp, [&] {
    store_global_if(true, reinterpret_cast<Chunk*>(call.result + 1), Chunk{});
  });
}

LK_TEST(result_left_unwritten) {
  Call call;
  call.run(kTwoWarps,
           [&] { store_global_if(thread_index() != 5, call.result + thread_index(), 1.f); });
  LK_REQUIRE(call.result[4] == 1 && std::isnan(call.result[5]));
}

LK_TEST(access_outside_shared_memory) {
  Call call;
  call.must_fail("shared 4-byte store at byte 1024, outside the 1024", kOneWarp,
                 [] { store_shared(word(225 + lane_index()), 1.f); });
  call.must_fail("outside the 1024", kOneWarp, [] { load_shared<float>(word(-1)); });
}

LK_TEST(misaligned_shared_access) {
  Call call;
  call.must_fail("misaligned shared 16-byte store", kOneWarp, [] { store_shared(8, Chunk{}); });
  call.must_fail("misaligned shared 16-byte load", kOneWarp, [] {
    HalfPair matrices[4];
    load_matrices<false>(matrices, 8);
  });
}

LK_TEST(load_of_unwritten_shared_memory) {
  Call().must_fail("unwritten shared memory at byte 2", kOneWarp, [] {
    store_shared(word(lane_index()), Half{1});
    load_shared<float>(word(lane_index()));
  });
}

LK_TEST(load_of_what_an_earlier_block_left) {
  Call().must_fail("block 1, thread 0: load of unwritten", {2, 32, 1024}, [] {
    if (block_index() == 0) store_shared(word(lane_index()), 1.f);
    load_shared<float>(word(lane_index()));
  });
}

// Each thread writes its word, reads that of `distance` threads away, and writes its own again.
void exchange(int distance, void (*after_store)(), void (*after_load)()) {
  store_shared(word(thread_index()), 1.f);
  after_store();
  load_shared<float>(word(thread_index() ^ distance));
  after_load();
  store_shared(word(thread_index()), 2.f);
}

void nothing() {}
void warp_barrier() { sync_warp(); }
void block_barrier() { sync_block(); }
void shuffle() { shuffle_xor(0u, 1); }

LK_TEST(race_between_warps) {
  Call call;
  call.run(kTwoWarps, [] { exchange(32, block_barrier, block_barrier); });
  call.must_fail("race", kTwoWarps, [] { exchange(32, block_barrier, nothing); });
  call.must_fail("race", kTwoWarps, [] { exchange(32, block_barrier, warp_barrier); });
  // The order in which this happens to run gives the right value, and is still a race.
  call.must_fail("this load follows a store by thread 0", kTwoWarps, [] {
    if (thread_index() == 0) store_shared(0, 1.f);
    sync_warp();
    if (thread_index() == 32) load_shared<float>(0);
  });
}

LK_TEST(race_within_a_warp) {
  Call call;
  call.run(kOneWarp, [] { exchange(1, warp_barrier, warp_barrier); });
  call.must_fail("race", kOneWarp, [] { exchange(1, shuffle, warp_barrier); });
  call.must_fail("this store follows a load", kOneWarp, [] { exchange(1, warp_barrier, shuffle); });
}

LK_TEST(race_between_two_stores) {
  Call().must_fail("this store follows a store by thread 0", kOneWarp,
                   [] { store_shared(word(lane_index() / 2), 1.f); });
}

LK_TEST(race_with_one_of_several_readers) {
  // The last reader is the writer itself, so remembering only that one would miss it.
  for (const int writer : {1, 32}) {
    Call().must_fail("this store follows a load", kTwoWarps, [writer] {
      if (thread_index() == 0) store_shared(0, 1.f);
      sync_block();
      if (thread_index() == 0 || thread_index() == writer) load_shared<float>(0);
      if (writer >= kWarpSize) sync_warp();
      if (thread_index() == writer) store_shared(0, 2.f);
    });
  }
}

LK_TEST(race_with_ldmatrix) {
  const auto kernel = [](void (*after_store)(), void (*after_load)()) {
    HalfPair matrices[4];
    store_shared(kChunkBytes * lane_index(), Chunk{});
    after_store();
    load_matrices<false>(matrices, kChunkBytes * lane_index());
    after_load();
    store_shared(kChunkBytes * lane_index(), Chunk{});
  };
  Call call;
  call.run(kOneWarp, [&] { kernel(warp_barrier, warp_barrier); });
  call.must_fail("this load follows a store", kOneWarp, [&] { kernel(nothing, warp_barrier); });
  call.must_fail("this store follows a load", kOneWarp, [&] { kernel(warp_barrier, nothing); });
}

LK_TEST(collective_that_some_lanes_skip) {
  Call call;
  call.must_fail("not all lanes reach the same collective", kOneWarp, [] {
    if (lane_index() != 7) shuffle_xor(0u, 1);
  });
  call.must_fail("lane 0 at the end of the kernel", kOneWarp, [] {
    float sums[4] = {};
    if (lane_index() > 0) mma<cute::SM75_16x8x8_F32F16F16F32_TN>({sums, sums + 2}, 0, 0, 0);
  });
}

LK_TEST(lanes_at_different_collectives) {
  Call().must_fail("not all lanes reach the same collective", kOneWarp, [] {
    if (lane_index() < 16) ballot(true);
    if (lane_index() >= 16) ballot(true);
  });
}

LK_TEST(barrier_that_some_threads_skip) {
  Call call;
  call.must_fail("not all lanes reach", kTwoWarps, [] {
    if (thread_index() != 40) sync_block();
  });
  call.must_fail("not all warps reach the same barrier", kTwoWarps, [] {
    if (warp_index() == 0) sync_block();
  });
  call.must_fail("not all warps reach the same barrier", kTwoWarps, [] {
    if (warp_index() == 0) sync_block();
    if (warp_index() == 1) sync_block();
  });
}

LK_TEST(false_promise_of_uniformity) {
  Call call;
  call.run(kTwoWarps, [] { warp_uniform(warp_index()); });
  call.must_fail("warp-uniform", kTwoWarps, [] { warp_uniform(lane_index() / 31); });
}

LK_TEST(launch_over_the_limits) {
  Call t4;
  t4.must_fail("0 blocks", {0, 32, 0}, nothing);
  t4.must_fail("2147483648 blocks", {int64_t{1} << 31, 32, 0}, nothing);
  t4.run({1, 1024, 64 * 1024}, nothing);
  t4.must_fail("1056 threads", {1, 1056, 0}, nothing);
  t4.must_fail("partial warp", {1, 48, 0}, nothing);
  t4.must_fail("65537 bytes of shared memory", {1, 32, 64 * 1024 + 1}, nothing);

  Call v100(kV100);
  v100.run({1, 32, 64 * 1024}, nothing);
  v100.must_fail("65537 bytes of shared memory", {1, 32, 64 * 1024 + 1}, nothing);
}

LK_TEST(launch_over_the_kernels_own_bound) {
  struct Bounded {
    using Params = int;
    enum { kMaxThreads = 64 };
    static void run(int) {}
  };
  Device device(kT4);
  require_error<LaunchFailure>("128 threads, expected 1 to 64", [&] {
    launch<Bounded>({"bounded", 1, 128, 0, 1, 1, 1}, device.stream(), 0);
  });
}

LK_TEST(turing_instructions_on_volta) {
  Call call(kV100);
  call.must_fail("mma.m16n8k8 needs compute capability 7.5", kOneWarp, [] {
    float sums[4] = {};
    mma<cute::SM75_16x8x8_F32F16F16F32_TN>({sums, sums + 2}, 0, 0, 0);
  });
  call.must_fail("ldmatrix needs compute capability 7.5", kOneWarp, [] {
    HalfPair matrices[4];
    load_matrices<false>(matrices, 0);
  });
}

}  // namespace
}  // namespace lk::testing
