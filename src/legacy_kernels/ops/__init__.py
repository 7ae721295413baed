"""Fused ops for Volta and Turing that read like `jax.nn`. docs/ops.md describes them."""

import jax

from legacy_kernels.ops.dispatch import Choice, Implementation, explain, for_card
from legacy_kernels.ops.dot_product import attention
from legacy_kernels.ops.gated import gated_projection
from legacy_kernels.ops.norms import layer_norm, rms_norm
from legacy_kernels.ops.rope import rotary_embedding

__all__ = [
    "Choice",
    "Implementation",
    "attention",
    "explain",
    "for_card",
    "gated_projection",
    "layer_norm",
    "rms_norm",
    "rotary_embedding",
]

if jax.__version_info__ < (0, 6, 2):
    raise ImportError(f"legacy_kernels.ops: jax is {jax.__version__}, expected 0.6.2 or later")
