"""Gated self-attention over the MSA and the pair, along either axis with no transposition."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.layout import SHARED_AXIS, Layout
from legacy_kernels.alphafold.masks import Masks, Strip
from legacy_kernels.alphafold.modules import differentiable
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    Activations,
    Linear,
    Module,
    Norm,
    Parameters,
    flat,
    half,
)

_WIDEST_LATE_GATE = 128  # Beyond it, no SM holds both the gate's weights and the output's.

# From attention's input, its gated heads, its output layer and `keep` to the next module's result.
Chained = Callable[[Array, Array, Linear, Array], Array]


class _Attention(Module):
    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        super().__init__(layout)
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
    swaps_bias = True  # with the axes, as AlphaFold2 does and AlphaFold 3 does not

    def __call__(
        self, state: Activations, masks: Masks, *, add: bool, then: Chained | None = None
    ) -> Array:
        bias = self._pair_bias(state.pair, masks.pair.keep)

        def update(cut: Callable[[Array], Array], x: Array) -> Array:
            strip = getattr(masks, self.updates).strip(cut, column=self.column)
            if not then and x.shape[-1] <= _WIDEST_LATE_GATE:
                heads = self._attend(x, bias, strip, gated=False)
                return self.gate_and_project(x, heads, strip.keep, add=add)
            heads = self._attend(x, bias, strip, gated=True)
            if then:
                return then(x, heads, self.output, strip.keep)
            operands = heads, *self.output.transposed_half(), flat(x) if add else None, strip.keep
            (out,) = ffi.output_projection(self.target, *operands, in_place=add)
            return jnp.reshape(out, x.shape)

        x, shared = getattr(state, self.updates), SHARED_AXIS[self.updates]
        return self.layout.in_strips(update, x, axis=int(self.column), shared=shared)  # type: ignore[no-any-return]

    def update(self, state: Activations, masks: Masks) -> Array:
        grid = getattr(masks, self.updates)
        y = differentiable.unit_norm(self.target, getattr(state, self.updates))
        bias = self._differentiable_bias(state.pair, y)
        y, lines = (y.swapaxes(0, 1), grid.columns) if self.column else (y, grid.rows)
        shape = *y.shape[:2], self.heads, self.head_dim
        heads = [layer(y).reshape(shape) for layer in (self.query, self.key, self.value)]
        mixed = differentiable.attention(self.target, heads, bias, lines.keys)
        out = self.output(jax.nn.sigmoid(self.gate(y)) * mixed.reshape(*y.shape[:2], -1))
        return out.swapaxes(0, 1) if self.column else out

    def _differentiable_bias(self, pair: Array, normalised: Array) -> Array | None:
        return None

    def _bias_from(self, normalised: Array, norm: Norm, weights: Array) -> Array:
        layer = Linear.unbiased(weights).absorb(norm)
        return self._oriented(layer(normalised).transpose(2, 0, 1))[None]

    def _pair_bias(self, pair: Array, keep: Array) -> Array | None:
        """Return [heads, residues, residues], unless there is none or `_project` makes it."""
        return None

    def _gathered_bias(self, pair: Array, keep: Array, norm: Norm, weights: Array) -> Array:
        operands = flat(pair), *norm, None, half(weights.T), keep
        _, bias = ffi.ln_projection(self.target, *operands, want=["bias"], eps=NORM_EPSILON)
        return self._oriented(self.layout.gather(bias.reshape(self.heads, *pair.shape[:2]), 1))

    def _oriented(self, bias: Array) -> Array:
        return bias.swapaxes(1, 2) if self.column and self.swaps_bias else bias

    def _project(
        self, x: Array, bias: Array | None, keep: Array, layer: Linear
    ) -> tuple[Array, Array | None, Array]:
        """Return the layer's outputs, the pair bias, and what is still to be added to the gates."""
        operands = flat(x), *layer.transposed_half(), keep
        (packed,) = ffi.ln_linear(self.target, *operands, eps=NORM_EPSILON)
        return packed, bias, jnp.zeros_like(self.gate_bias)

    def _attend(self, x: Array, bias: Array | None, strip: Strip, *, gated: bool) -> Array:
        layer = self.query.beside(self.key, self.value, *[self.gate] * gated)
        packed, bias, gate_bias = self._project(x, bias, strip.keep, layer)
        (heads,) = ffi.attention_packed_trim(
            self.target,
            packed.reshape(*x.shape[:2], -1, self.heads, self.head_dim),
            *(bias, strip.keys, half(gate_bias).reshape(self.heads, -1), strip.limits),
            scale=self.head_dim**-0.5,
            column=self.column,
        )
        return jnp.reshape(heads, (-1, self.heads * self.head_dim))


class ColumnAttention(AxialAttention):
    """Algorithm 8."""

    updates, reads = "msa", ("msa",)
    column = True


class RowAttention(AxialAttention):
    """Algorithm 7."""

    updates, reads = "msa", ("msa", "pair")
    column = False

    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        super().__init__(layout, parameters)
        self.pair_norm = parameters.norm("feat_2d_norm")
        self.bias_weights = parameters["feat_2d_weights"]

    def _pair_bias(self, pair: Array, keep: Array) -> Array:
        return self._gathered_bias(pair, keep, self.pair_norm, self.bias_weights)

    def _differentiable_bias(self, pair: Array, normalised: Array) -> Array:
        own = differentiable.unit_norm(self.target, pair)
        return self._bias_from(own, self.pair_norm, self.bias_weights)


class TriangleAttention(AxialAttention):
    """Algorithms 13 and 14: around the starting node, or with `column` the ending node."""

    updates, reads = "pair", ("pair",)

    def __init__(
        self, layout: Layout, parameters: Parameters, *, column: bool, swaps_bias: bool = True
    ) -> None:
        super().__init__(layout, parameters)
        self.column, self.swaps_bias = column, swaps_bias
        self.bias_weights = parameters["feat_2d_weights"]

    def _differentiable_bias(self, pair: Array, normalised: Array) -> Array:
        return self._bias_from(normalised, self.norm, self.bias_weights)

    def _pair_bias(self, pair: Array, keep: Array) -> Array | None:
        if self.layout.is_whole:
            return None
        return self._gathered_bias(pair, keep, self.norm, self.bias_weights)

    def _project(
        self, x: Array, bias: Array | None, keep: Array, layer: Linear
    ) -> tuple[Array, Array | None, Array]:
        # This kernel applies the norm's scale and offset itself.
        weights = half(layer.weights.T), half(self.bias_weights.T) if bias is None else None
        packed, made = ffi.ln_projection(
            self.target,
            *(flat(x), *self.norm, *weights, keep),
            want=["p", "bias"] if bias is None else ["p"],
            eps=NORM_EPSILON,
        )
        if bias is None:
            bias = self._oriented(made.reshape(self.heads, *x.shape[:2]))
        return packed, bias, self.gate_bias


class GlobalColumnAttention(_Attention):
    """Algorithm 19. A column's heads share their keys, so they are the queries of one head."""

    updates, reads = "msa", ("msa",)

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        mask = self.layout.share(masks.msa.columns.keys, 0)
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

    def update(self, state: Activations, masks: Masks) -> Array:
        mask = masks.msa.columns.keys
        y = differentiable.unit_norm(self.target, state.msa).swapaxes(0, 1)
        counts = jnp.sum(mask, axis=1, keepdims=True, dtype=jnp.float32)
        mean = jnp.sum(y * mask[..., None], axis=1, dtype=jnp.float32) / (counts + 1e-10)
        queries = self.query(mean).reshape(len(y), self.heads, 1, self.head_dim)
        heads = [queries, self.key(y)[:, :, None], self.value(y)[:, :, None]]
        pooled = differentiable.attention(self.target, heads, None, mask).reshape(len(y), 1, -1)
        return self.output(jax.nn.sigmoid(self.gate(y)) * pooled).swapaxes(0, 1)
