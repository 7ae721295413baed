# The source files, by how they are compiled. Paths are relative to this folder.

# Kernels and launchers: by nvcc for each architecture, and by the host compiler for each emulated
# generation.
set(LK_KERNEL_SOURCES
    attention/attention.cu
    attention/backward/backward.cu
    attention/backward/general_key_pass.cu
    attention/backward/general_query_pass.cu
    attention/backward/key_pass.cu
    attention/backward/query_pass.cu
    attention/general_attention.cu
    norm/layer_norm.cu
    norm/norm.cu
    norm/norm_backward.cu
    projection/column_summary.cu
    projection/gated_output.cu
    projection/gated_projection.cu
    projection/gated_unit.cu
    projection/ln_gated_projection.cu
    projection/ln_linear.cu
    projection/ln_projection.cu
    projection/outer_finish.cu
    projection/outer_product.cu
    projection/outer_update.cu
    projection/output_projection.cu
    projection/transition.cu
    projection/trimul_epilogue.cu
    projection/trimul_update.cu
    rope/rope.cu)

# Argument checks, which the CUDA libraries and the emulator share.
set(LK_HANDLER_SOURCES
    ffi/call.cc
    ffi/checks/attention.cc
    ffi/checks/attention_backward.cc
    ffi/checks/dot_product_attention.cc
    ffi/checks/evoformer.cc
    ffi/checks/fused_projection.cc
    ffi/checks/gated_projection.cc
    ffi/checks/gated_unit.cc
    ffi/checks/layer_norm.cc
    ffi/checks/norm.cc
    ffi/checks/outer_product.cc
    ffi/checks/rope.cc)

set(LK_CUDA_SOURCES ffi/cuda_handlers.cc platform/cuda_runtime.cc platform/idle.cu)

set(LK_EMULATOR_SOURCES
    emulator/block.cc
    emulator/device.cc
    emulator/fiber.cc
    emulator/global_memory.cc
    emulator/half.cc
    emulator/instructions.cc
    emulator/shared_memory.cc
    emulator/tensor_core.cc
    emulator/traffic.cc)

set(LK_MODULE_SOURCES ffi/emulated_handlers.cc ffi/module.cc)
