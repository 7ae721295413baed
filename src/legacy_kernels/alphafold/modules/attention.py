"""Gated self-attention over the MSA and the pair, along either axis with no transposition."""

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Grid, Masks
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    Activations,
    Linear,
    Module,
    Parameters,
    flat,
    half,
)

_PARTS = ("query", "key", "value", "gating")


class _GatedAttention(Module):
    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target)
        self.norm = parameters.norm("query_norm")
        self.gate_bias = parameters["attention/gating_b"]
        self.heads, self.head_dim = self.gate_bias.shape
        if (key_dim := parameters["attention/key_w"].shape[-1]) != self.head_dim:
            raise ffi.RefusedCall(
                f"attention: keys have width {key_dim}, expected the values' {self.head_dim}"
            )
        self.parts = [parameters[f"attention/{name}_w"] for name in _PARTS]
        self.output = parameters["attention/output_w"], parameters["attention/output_b"]

    @property
    def packed(self) -> Array:
        """The weights as [outputs, inputs], with the four parts one after another."""
        return jnp.hstack([half(each.reshape(len(each), -1)) for each in self.parts]).T

    def attend(
        self, x: Array, packed: Array, bias: Array, grid: Grid, *, column: bool, add: bool
    ) -> Array:
        keys = grid.along_columns if column else grid.along_rows
        (heads,) = ffi.attention_packed_trim(
            self.target,
            packed.reshape(*x.shape[:2], 4, self.heads, self.head_dim),
            *(bias, keys.mask, half(self.gate_bias), keys.limits),
            scale=self.head_dim**-0.5,
            column=column,
        )
        return self.finish(x, heads, grid, add=add)

    def finish(self, x: Array, heads: Array, grid: Grid, *, add: bool) -> Array:
        joined = heads.reshape(-1, self.heads * self.head_dim)
        layer = Linear(flat(self.output[0]), self.output[1])
        out = self.project_out(joined, layer, flat(x) if add else None, grid.keep)
        return out.reshape(x.shape)


class RowAttention(_GatedAttention):
    """Algorithm 7."""

    updates = "msa"

    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target, parameters)
        self.pair_norm = parameters.norm("feat_2d_norm")
        self.bias_weights = parameters["feat_2d_weights"]

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        _, bias = ffi.ln_projection(
            self.target,
            *(flat(state.pair), *self.pair_norm, None, half(self.bias_weights.T), masks.pair.keep),
            want=["bias"],
            eps=NORM_EPSILON,
        )
        bias = bias.reshape(self.heads, *state.pair.shape[:2])
        packed = self.project(flat(state.msa), self.norm, self.packed, masks.msa.keep)
        return self.attend(state.msa, packed, bias, masks.msa, column=False, add=add)


class ColumnAttention(_GatedAttention):
    """Algorithm 8."""

    updates = "msa"

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        no_bias = jnp.zeros((self.heads, len(state.msa), len(state.msa)), jnp.float16)
        packed = self.project(flat(state.msa), self.norm, self.packed, masks.msa.keep)
        return self.attend(state.msa, packed, no_bias, masks.msa, column=True, add=add)


class GlobalColumnAttention(_GatedAttention):
    """Algorithm 19. A column's heads share their keys, so they are the queries of one head."""

    updates = "msa"

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        rows, length, _ = state.msa.shape
        mask = masks.msa.mask[:, :, None]
        (normed,) = ffi.layer_norm(self.target, flat(state.msa), *self.norm, eps=NORM_EPSILON)
        total = jnp.sum(normed.reshape(state.msa.shape) * mask, axis=0, dtype=jnp.float32)
        mean = total / (jnp.sum(mask, axis=0, dtype=jnp.float32) + 1e-10)
        width = self.heads * self.head_dim
        ends = width, width + 2 * self.head_dim
        query_weights, shared_weights, gate_weights = jnp.split(self.packed.T, ends, 1)
        queries = jnp.matmul(half(mean), query_weights).reshape(length, self.heads, 1, -1)
        both = jnp.matmul(normed, shared_weights)
        keys, values = both.reshape(rows, length, 2, 1, -1).transpose(2, 1, 0, 3, 4)
        pooled, *_ = ffi.dot_product_attention(
            self.target,
            *(queries, keys, values, None, masks.msa.along_columns.mask),
            scale=self.head_dim**-0.5,
            is_causal=False,
        )
        logits = jnp.matmul(normed, gate_weights).reshape(rows, length, -1).astype(jnp.float32)
        gates = jax.nn.sigmoid(logits + self.gate_bias.ravel())
        return self.finish(state.msa, half(gates * pooled.reshape(length, -1)), masks.msa, add=add)


class TriangleAttention(_GatedAttention):
    """Algorithms 13 and 14: around the starting node, or with `column` the ending node."""

    updates = "pair"

    def __init__(self, target: ffi.Target, parameters: Parameters, *, column: bool) -> None:
        super().__init__(target, parameters)
        self.column = column
        self.bias_weights = parameters["feat_2d_weights"]

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        weights = self.packed, half(self.bias_weights.T)
        packed, bias = ffi.ln_projection(
            self.target,
            *(flat(state.pair), *self.norm, *weights, masks.pair.keep),
            want=["p", "bias"],
            eps=NORM_EPSILON,
        )
        bias = bias.reshape(self.heads, *state.pair.shape[:2])
        if self.column:
            bias = bias.swapaxes(1, 2)
        return self.attend(state.pair, packed, bias, masks.pair, column=self.column, add=add)
