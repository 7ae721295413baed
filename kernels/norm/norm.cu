#include "norm/norm.h"
#include "norm/norm_kernel.h"
#include "tile/generation.h"

namespace lk {
namespace {

template <class Arch, class T, class Tiling>
void launch_rows(const NormParams& params, Stream stream) {
  using Kernel = NormKernel<Arch, T, Tiling>;
  const int block_bytes =
      bytes_for_each_column<T>(params.scale) + bytes_for_each_column<T>(params.offset);
  const int row_bytes = (params.residual ? 4 : 2) * sizeof(T);
  const NormGrid grid =
      plan_norm_grid<Tiling>(params, block_bytes, row_bytes, multiprocessor_count(stream));
  const LaunchPlan plan{Tiling::kWide ? "wide_norm" : "norm",
                        checked_blocks(params.groups * grid.parts),
                        grid.threads(),
                        Kernel::kSharedBytes,
                        1,
                        grid.teams,
                        grid.team_threads * Tiling::kElements};
  launch<Kernel>(plan, stream, {params, grid});
}

}  // namespace

template <class Arch>
void launch_norm(const NormParams& params, Stream stream) {
  choose_storage(params.storage, [&](auto element) {
    using T = decltype(element);
    if (params.width > NarrowRows::kMaxWidth) return launch_rows<Arch, T, WideRows>(params, stream);
    launch_rows<Arch, T, NarrowRows>(params, stream);
  });
}

template void launch_norm<BuiltArch>(const NormParams&, Stream);

}  // namespace lk
