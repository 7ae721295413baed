// The symbols that a CUDA library exports.
#include "ffi/ops.h"
#include "ffi/xla_binding.h"
#include "platform/cuda_runtime.h"
#include "tile/generation.h"

namespace lk::ffi {
namespace {

template <class Op>
xla::ffi::Error run_on_gpu(void* stream, int32_t device, xla::ffi::RemainingArgs operands,
                           xla::ffi::RemainingRets results, RawAttributes attributes) {
  return handle<Op>(operands, results, attributes, [&](const Call&, const auto& params) {
    with_a_launch({stream, device}, [&] {
      if (params) Op::template launch<BuiltArch>(*params, {stream, device});
    });
  });
}

template <class Op>
XLA_FFI_Error* call_handler(XLA_FFI_CallFrame* frame) {
  // The same call always enqueues the same kernels, so XLA may capture it in a CUDA graph.
  static const auto* handler = xla::ffi::Ffi::Bind()
                                   .Ctx<xla::ffi::PlatformStream<void*>>()
                                   .Ctx<xla::ffi::DeviceOrdinal>()
                                   .RemainingArgs()
                                   .RemainingRets()
                                   .Attrs<RawAttributes>()
                                   .To(run_on_gpu<Op>, {xla::ffi::Traits::kCmdBufferCompatible})
                                   .release();
  return handler->Call(frame);
}

}  // namespace

#define LK_EXPORT(Op, symbol)                                                                 \
  extern "C" [[gnu::visibility("default")]] XLA_FFI_Error* symbol(XLA_FFI_CallFrame* frame) { \
    return call_handler<Op>(frame);                                                           \
  }

#if LK_GENERATION == 70
#define LK_EXPORT_ROW(Op, volta, turing) LK_EXPORT(Op, volta)
#else
#define LK_EXPORT_ROW(Op, volta, turing) LK_EXPORT(Op, turing)
#endif

LK_FOR_EACH_OP(LK_EXPORT_ROW)

}  // namespace lk::ffi
