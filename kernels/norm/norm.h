// Layer and RMS norm in three storage types, and their gradients: parameters and launchers.
#pragma once

#include "platform/launch.h"
#include "platform/storage.h"

namespace lk {

// The widest row that a team of threads can own: what one multiprocessor's registers hold, beside
// the parameters or their gradients.
inline constexpr int kMaxTeamWidth = 16384;

// Each group has its own parameter gradients, and may have its own parameters.
struct NormProblem {
  int64_t groups;
  int64_t rows;  // of a group
  int width;
  Storage storage;
  bool centred;  // layer norm subtracts the mean, and RMS norm does not
  float epsilon;
  const void* x;       // [groups, rows, width]
  Coefficients scale;  // [groups or 1, width]
};

// Optional arrays are null when absent.
struct NormParams : NormProblem {
  Coefficients offset;   // as scale
  const void* residual;  // as x, optional
  void* out;             // as x
  void* sum;             // as x, with a residual
};

struct NormBackwardParams : NormProblem {
  const void* dout;  // as x
  const void* dsum;  // as x, optional
  void* dx;          // as x
  float* dscale;     // [groups, width], optional
  float* doffset;    // [groups, width], optional
  float* partials;   // room for [groups, max_parts, gradients wanted, width]
  int64_t max_parts;
};

// Needs a shape that is not empty.
template <class Arch>
void launch_norm(const NormParams& params, Stream stream);

// Takes groups without rows too, whose parameter gradients are zeros.
template <class Arch>
void launch_norm_backward(const NormBackwardParams& params, Stream stream);

}  // namespace lk
