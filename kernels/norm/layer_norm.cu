#include "norm/layer_norm.h"
#include "norm/layer_norm_kernel.h"
#include "norm/tiling.h"
#include "tile/generation.h"

namespace lk {
namespace {

constexpr int kMinBlockThreads = 128;

// The usual rows go to the norm of norm.h, whose blocks keep their parameters and prefetch rows.
// The kernel here is for those that it would read an element at a time, or could not hold.
bool is_usual(int width) { return width % kChunkElements == 0 && width <= NarrowRows::kMaxWidth; }

NormParams as_norm(const LayerNormParams& params) {
  const NormProblem problem{1,    params.shape.rows, params.shape.width, Storage::kHalf,
                            true, params.epsilon,    params.x,           {params.scale, 0, true}};
  return {problem, {params.offset, 0, true}, nullptr, params.out, nullptr};
}

struct RowSplit {
  int thread_chunks;
  int threads;
  bool resident;
};

// Four chunks a thread keep enough loads in flight and need few shuffles. Narrow rows take two, so
// that a load still covers runs of 64 bytes, and wide ones eight, to stay within a block.
RowSplit split_row(int width) {
  constexpr int kMaxThreads = LayerNormKernel<BuiltArch, 4, true>::kMaxThreads;
  // A row that starts inside a chunk can reach into one more.
  const int lead = width % kChunkElements == 0 ? 0 : kChunkElements - 1;
  const int chunks = ceil_div(lead + width, kChunkElements);
  if (chunks > 8 * kMaxThreads) return {4, kMaxThreads, false};
  const int thread_chunks = chunks <= 8 ? 2 : chunks <= 4 * kMaxThreads ? 4 : 8;
  return {thread_chunks, ceil_power_of_two(ceil_div(chunks, thread_chunks)), true};
}

template <class Arch, bool Aligned>
void launch_split(const RowSplit& split, const LaunchPlan& plan, Stream stream,
                  const LayerNormKernelParams& params) {
  if (!split.resident)
    return launch<LayerNormKernel<Arch, 4, Aligned, false>>(plan, stream, params);
  if constexpr (!Aligned) {
    if (split.thread_chunks == 2)
      return launch<LayerNormKernel<Arch, 2, false>>(plan, stream, params);
  }
  if (split.thread_chunks == 4)
    return launch<LayerNormKernel<Arch, 4, Aligned>>(plan, stream, params);
  launch<LayerNormKernel<Arch, 8, Aligned>>(plan, stream, params);
}

}  // namespace

template <class Arch>
void launch_layer_norm(const LayerNormParams& params, Stream stream) {
  const int width = params.shape.width;
  if (is_usual(width)) return launch_norm<Arch>(as_norm(params), stream);
  const RowSplit split = split_row(width);
  const int threads = greater(split.threads, kMinBlockThreads);
  const int rows = threads / split.threads;
  const int shared_bytes =
      split.threads > kWarpSize ? LayerNormKernel<Arch, 4, true>::kSharedBytes : 0;
  const LaunchPlan plan{split.resident ? "layer_norm" : "wide_layer_norm",
                        checked_blocks(ceil_div(params.shape.rows, rows)),
                        threads,
                        shared_bytes,
                        1,
                        rows,
                        split.threads * split.thread_chunks * kChunkElements};
  const LayerNormKernelParams kernel_params{params, __builtin_ctz(split.threads),
                                            float(1.0 / width)};
  if (width % kChunkElements == 0)
    return launch_split<Arch, true>(split, plan, stream, kernel_params);
  launch_split<Arch, false>(split, plan, stream, kernel_params);
}

template void launch_layer_norm<BuiltArch>(const LayerNormParams&, Stream);

}  // namespace lk
