// Chooses among the forward kernels, and compiles those for AlphaFold's form.
#include "attention/attention.h"
#include "attention/attention_kernel.h"
#include "attention/short_attention_kernel.h"
#include "tile/generation.h"

namespace lk {
namespace {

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

}  // namespace

template <class Arch>
void launch_attention(const AttentionParams& params, Stream stream) {
  if (is_general(params) || params.remainder.data)
    return launch_general_attention<Arch>(params, stream);
  const AttentionShape& shape = params.shape;
  if (shape.keys <= ShortAttentionKernel<Arch>::kMaxKeys) return launch_short<Arch>(params, stream);
  if (is_single_sequence(shape)) return launch_general_attention<Arch>(params, stream);
  HeadDims::choose(shape.head_dim, [&](auto head_dim) {
    if (shape.keys % kChunkElements == 0)
      return AttentionKernel<Arch, head_dim(), true>::enqueue(params, stream);
    AttentionKernel<Arch, head_dim(), false>::enqueue(params, stream);
  });
}

template void launch_attention<BuiltArch>(const AttentionParams&, Stream);

}  // namespace lk
