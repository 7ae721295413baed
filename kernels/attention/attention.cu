// Chooses among the forward kernels, and compiles those for AlphaFold's form.
#include "attention/attention.h"
#include "attention/attention_kernel.h"
#include "attention/short_attention_kernel.h"
#include "tile/generation.h"

namespace lk {
namespace {

using NarrowHeadDims = Sizes<8, 16, 24, 32>;
constexpr int kNoBiasHeadDim = 32;  // that of AlphaFold's column attention
constexpr int kBlockQueries = 128;

// Most of a block's batch rows would be copies of the only one. A few queries end too soon to care.
bool is_single_sequence(const AttentionShape& shape) {
  return shape.batch == 1 && shape.head_dim <= 32 && shape.queries > 128;
}

template <class Arch>
void launch_short(const AttentionParams& params, Stream stream) {
  using Kernel = ShortAttentionKernel<Arch>;
  const AttentionShape& shape = params.shape;
  const int lanes_per_query = ceil_power_of_two(shape.head_dim / kChunkElements);
  const int queries = Kernel::kMaxThreads / lanes_per_query;
  const int64_t blocks =
      checked_blocks(ceil_div(shape.batch * shape.heads * shape.queries, queries));
  launch<Kernel>({"short_attention", blocks, Kernel::kMaxThreads, 0, 1, queries, shape.keys},
                 stream, {params, lanes_per_query});
}

// The queries before `end`.
template <class Arch>
void launch_full_blocks(const AttentionParams& params, int end, Stream stream) {
  using Variant = AttentionVariant;
  if (!params.bias) {
    return AttentionKernel<Arch, kNoBiasHeadDim, Variant::kNoBias>::enqueue(params, stream, 0, end);
  }
  HeadDims::choose(params.shape.head_dim, [&](auto head_dim) {
    if (params.shape.keys % kChunkElements == 0) {
      return AttentionKernel<Arch, head_dim(), Variant::kAlignedBias>::enqueue(params, stream, 0,
                                                                               end);
    }
    AttentionKernel<Arch, head_dim(), Variant::kAnyBias>::enqueue(params, stream, 0, end);
  });
}

}  // namespace

template <class Arch>
void launch_attention(const AttentionParams& params, Stream stream) {
  const AttentionShape& shape = params.shape;
  if (!has_alphafolds_form(params) || params.remainder.data)
    return launch_general_attention<Arch>(params, stream);
  if (shape.keys <= ShortAttentionKernel<Arch>::kMaxKeys) return launch_short<Arch>(params, stream);

  // A last block with queries for one of its four warps would hold the place of a full one.
  const int leftover = shape.queries % kBlockQueries;
  const bool takes_one_warp = NarrowHeadDims::has(shape.head_dim) && leftover <= kOneWarpQueries;
  const int end = shape.queries - (takes_one_warp ? leftover : 0);
  if (is_single_sequence(shape) || (end > 0 && !params.bias && shape.head_dim != kNoBiasHeadDim))
    return launch_general_attention<Arch>(params, stream);
  if (end > 0) launch_full_blocks<Arch>(params, end, stream);
  if (end == shape.queries) return;
  NarrowHeadDims::choose(shape.head_dim, [&](auto head_dim) {
    AttentionKernel<Arch, head_dim(), AttentionVariant::kOneWarp>::enqueue(params, stream, end,
                                                                           shape.queries);
  });
}

template void launch_attention<BuiltArch>(const AttentionParams&, Stream);

}  // namespace lk
