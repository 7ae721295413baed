// What a launcher needs to know about the machine it launches on, real or emulated.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace lk {

// The caller asked for something outside the contract. Nothing has been launched.
struct InvalidArgument : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// CUDA refused a launch, or the emulator caught a kernel misbehaving.
struct LaunchFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Stream {
  void* handle;  // a cudaStream_t, or an emulator::Device
  int device;
};

// Grids are one-dimensional: y and z stop at 65,535, which batches exceed.
inline constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

// Turing's limit. Volta's kernels keep to it too, so that they run on every newer card.
inline constexpr int kMaxSharedBytes = 64 * 1024;

// Which kernel a launcher chose for a shape, and what it asks of the card.
struct LaunchPlan {
  const char* kernel;
  int64_t blocks;
  int threads;
  int shared_bytes;
  // What one block computes at a time: batch rows x rows x columns.
  int tile_batch;
  int tile_rows;
  int tile_columns;
  // The steps in which a block skips the part of a tile that lies outside the arrays; 0 if it
  // cannot.
  int row_step = 0;
  int column_step = 0;
};

// Passes a kernel type to a generic lambda.
template <class Kernel>
struct Choice {
  using Type = Kernel;
};

inline int64_t checked_blocks(int64_t blocks) {
  if (blocks > kMaxBlocks) {
    throw InvalidArgument("the call needs " + std::to_string(blocks) +
                          " thread blocks, expected at most " + std::to_string(kMaxBlocks));
  }
  return blocks;
}

int multiprocessor_count(Stream stream);

}  // namespace lk
