"""A card that exists only as a description, for XLA's GPU compiler to compile for.

That needs JAX's CUDA plugin and ptxas, but neither a GPU nor a driver.
"""

from typing import Any

import jax
from jax.experimental import topologies

from legacy_kernels.hardware import gpus
from legacy_kernels.hardware.cards import card_like

AUTOTUNING_OFF = {"xla_gpu_autotune_level": 0}  # It needs a card.
# These only spare the work that comes after the program is optimised and its buffers assigned.
QUICK = AUTOTUNING_OFF | {
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
    "xla_llvm_disable_expensive_passes": True,
}


def devices(gpu: gpus.Gpu, cards: int = 1) -> list[jax.Device]:
    """Return the cards of one machine."""
    described = {"target_config": _description(gpu), "topology": f"1x1x{cards}"}
    return list(topologies.get_topology_desc(platform="cuda", **described).devices)


def placed(arrays: Any, gpu: gpus.Gpu, sharding: Any = None) -> Any:
    """Return the shapes of a tree of arrays, as arguments on a card, unless they have a place."""
    usual = sharding or jax.sharding.SingleDeviceSharding(devices(gpu)[0])
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(
            x.shape, x.dtype, sharding=getattr(x, "sharding", None) or usual
        ),
        arrays,
    )


def _description(gpu: gpus.Gpu) -> str:
    """Return XLA's GpuTargetConfigProto, as text."""
    card = card_like(gpu.capability)
    device = {
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 32 * card.most_warps,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": card.shared_bytes,
        "shared_memory_per_core": card.shared_bytes,
        "registers_per_block_limit": 65536,
        "registers_per_core_limit": 65536,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 65535,
        "block_dim_limit_z": 65535,
        "core_count": card.multiprocessors,
        "fpus_per_core": 64,
        "clock_rate_ghz": card.boost_hertz / 1e9,
        "l2_cache_size": card.l2_bytes,
        "memory_bandwidth": int(card.dram_bytes_per_second),
        "device_memory_size": gpu.memory_bytes,
        "cuda_compute_capability": f"{{ major: {card.cc // 10} minor: {card.cc % 10} }}",
    }
    fields = " ".join(f"{name}: {value}" for name, value in device.items())
    return (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
        f'dnn_version_info {{ major: 9 }} device_description_str: "{gpu.name}"'
    )
