// The general forward kernels. They are apart from attention.cu's so that both compile at once.
#include "attention/attention_kernel.h"
#include "tile/generation.h"

namespace lk {

template <class Arch>
void launch_general_attention(const AttentionParams& params, Stream stream) {
  HeadDims::choose(params.shape.head_dim, [&](auto head_dim) {
    AttentionKernel<Arch, head_dim(), AttentionVariant::kGeneral>::enqueue(params, stream, 0,
                                                                           params.shape.queries);
  });
}

template void launch_general_attention<BuiltArch>(const AttentionParams&, Stream);

}  // namespace lk
