"""Gated self-attention over the MSA and the pair, along either axis with no transposition."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    Activations,
    Linear,
    Module,
    Parameters,
    flat,
    half,
)

_WIDEST_LATE_GATE = 128  # Beyond it, no SM holds both the gate's weights and the output's.


class Unprojected(NamedTuple):
    """Attention's gated heads, whose output projection is left to the next module's kernel."""

    heads: Array  # [positions, channels]
    output: Linear


class _Attention(Module):
    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target)
        self.norm = parameters.norm("query_norm")
        gate_bias = parameters["attention/gating_b"]
        self.heads, self.head_dim = gate_bias.shape
        if (key_dim := parameters["attention/key_w"].shape[-1]) != self.head_dim:
            raise ffi.RefusedCall(
                f"attention: keys have width {key_dim}, expected the values' {self.head_dim}"
            )

        def absorbed(name: str, bias: Array | None = None) -> Linear:
            weights = parameters[f"attention/{name}_w"].reshape(len(self.norm.scale), -1)
            bias = jnp.zeros(weights.shape[1]) if bias is None else bias.ravel()
            return Linear(weights, bias).absorb(self.norm)

        self.query, self.key, self.value = map(absorbed, ("query", "key", "value"))
        self.gate, self.gate_bias = absorbed("gating", gate_bias), gate_bias.ravel()
        self.output = Linear(
            flat(parameters["attention/output_w"]), parameters["attention/output_b"]
        )

    def gate_and_project(self, x: Array, heads: Array, keep: Array, *, add: bool) -> Array:
        (out,) = ffi.gated_output(
            self.target,
            *(flat(x), heads, *self.gate.transposed_half(), *self.output.transposed_half(), keep),
            eps=NORM_EPSILON,
            add_input=add,
            in_place=add,
        )
        return jnp.reshape(out, x.shape)


class AxialAttention(_Attention):
    """Attention along the rows or the columns of the array that it updates."""

    column: bool

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        x, keep = getattr(state, self.updates), getattr(masks, self.updates).keep
        if x.shape[-1] <= _WIDEST_LATE_GATE:
            return self.gate_and_project(x, self._attend(state, masks, gated=False), keep, add=add)
        (out,) = ffi.output_projection(
            self.target,
            self._attend(state, masks, gated=True),
            *(*self.output.transposed_half(), flat(x) if add else None, keep),
            in_place=add,
        )
        return jnp.reshape(out, x.shape)

    def unprojected(self, state: Activations, masks: Masks) -> Unprojected:
        return Unprojected(self._attend(state, masks, gated=True), self.output)

    @abc.abstractmethod
    def _inputs(
        self, state: Activations, masks: Masks, layer: Linear
    ) -> tuple[Array, Array | None, Array]:
        """Return the layer's outputs, the pair bias, and what is still to be added to the gates."""

    def _attend(self, state: Activations, masks: Masks, *, gated: bool) -> Array:
        x, grid = getattr(state, self.updates), getattr(masks, self.updates)
        layer = self.query.beside(self.key, self.value, *[self.gate] * gated)
        packed, bias, gate_bias = self._inputs(state, masks, layer)
        keys = grid.along_columns if self.column else grid.along_rows
        (heads,) = ffi.attention_packed_trim(
            self.target,
            packed.reshape(*x.shape[:2], -1, self.heads, self.head_dim),
            *(bias, keys.mask, half(gate_bias).reshape(self.heads, -1), keys.limits),
            scale=self.head_dim**-0.5,
            column=self.column,
        )
        return jnp.reshape(heads, (-1, self.heads * self.head_dim))


class ColumnAttention(AxialAttention):
    """Algorithm 8."""

    updates = "msa"
    column = True

    def _inputs(
        self, state: Activations, masks: Masks, layer: Linear
    ) -> tuple[Array, Array | None, Array]:
        operands = flat(state.msa), *layer.transposed_half(), masks.msa.keep
        (packed,) = ffi.ln_linear(self.target, *operands, eps=NORM_EPSILON)
        return packed, None, jnp.zeros_like(self.gate_bias)


class RowAttention(ColumnAttention):
    """Algorithm 7: the same along rows, with a bias from the pair."""

    column = False

    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target, parameters)
        self.pair_norm = parameters.norm("feat_2d_norm")
        self.bias_weights = parameters["feat_2d_weights"]

    def _inputs(
        self, state: Activations, masks: Masks, layer: Linear
    ) -> tuple[Array, Array, Array]:
        _, bias = ffi.ln_projection(
            self.target,
            *(flat(state.pair), *self.pair_norm, None, half(self.bias_weights.T), masks.pair.keep),
            want=["bias"],
            eps=NORM_EPSILON,
        )
        packed, _, gate_bias = super()._inputs(state, masks, layer)
        return packed, bias.reshape(self.heads, *state.pair.shape[:2]), gate_bias


class TriangleAttention(AxialAttention):
    """Algorithms 13 and 14: around the starting node, or with `column` the ending node."""

    updates = "pair"

    def __init__(self, target: ffi.Target, parameters: Parameters, *, column: bool) -> None:
        super().__init__(target, parameters)
        self.column = column
        self.bias_weights = parameters["feat_2d_weights"]

    def _inputs(
        self, state: Activations, masks: Masks, layer: Linear
    ) -> tuple[Array, Array, Array]:
        # This kernel applies the norm's scale and offset itself.
        weights = half(layer.weights.T), half(self.bias_weights.T)
        packed, bias = ffi.ln_projection(
            self.target,
            *(flat(state.pair), *self.norm, *weights, masks.pair.keep),
            want=["p", "bias"],
            eps=NORM_EPSILON,
        )
        bias = bias.reshape(self.heads, *state.pair.shape[:2])
        return packed, bias.swapaxes(1, 2) if self.column else bias, self.gate_bias


class GlobalColumnAttention(_Attention):
    """Algorithm 19. A column's heads share their keys, so they are the queries of one head."""

    updates = "msa"

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        mask = masks.msa.along_columns.mask
        shared = self.key.beside(self.value).transposed_half()
        total, keys, values = ffi.column_summary(
            self.target, state.msa, mask, *shared, eps=NORM_EPSILON
        )
        mean = total / (jnp.sum(mask, axis=1, keepdims=True, dtype=jnp.float32) + 1e-10)
        weights, bias = self.query.transposed_half()
        queries = jnp.matmul(half(mean), weights.T) + bias
        pooled, *_ = ffi.dot_product_attention(
            self.target,
            queries.reshape(-1, self.heads, 1, self.head_dim),
            *(keys[:, :, None], values[:, :, None], None, mask),
            scale=self.head_dim**-0.5,
            is_causal=False,
        )
        heads = pooled.reshape(len(pooled), -1)
        return self.gate_and_project(state.msa, heads, masks.msa.keep, add=add)
