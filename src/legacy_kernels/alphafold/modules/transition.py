"""The MSA's and the pair's transition (Algorithms 9 and 15)."""

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules import differentiable
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    Activations,
    Linear,
    Module,
    Parameters,
    flat,
    half,
)
from legacy_kernels.ffi.definitions.transition import GATE_ROWS
from legacy_kernels.hardware.capability import VOLTA, generation

_HIDDEN_TILE = 64
_SPLIT_WIDTH = 256
_SHALLOW_ROWS = 128  # A stack this shallow may be mostly dead rows, which cuBLAS cannot skip.


class Transition(Module):
    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        super().__init__(layout)
        self.norm = parameters.norm("input_layer_norm")
        self.first, self.second = map(parameters.linear, ("transition1", "transition2"))
        if (hidden := len(self.second.weights)) % _HIDDEN_TILE:
            raise ffi.RefusedCall(
                f"transition: the hidden width is {hidden}, expected a multiple of {_HIDDEN_TILE}"
            )

    def is_one_kernel(self, state: Activations) -> bool:
        return True

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        x = getattr(state, self.updates)
        operands = self._operands(x, getattr(masks, self.updates).keep)
        (out,) = ffi.transition(
            self.target, *operands, eps=NORM_EPSILON, add_input=add, in_place=add
        )
        return jnp.reshape(out, x.shape)

    def update(self, state: Activations, masks: Masks) -> Array:
        y = differentiable.unit_norm(self.target, getattr(state, self.updates))
        return self.second(jax.nn.relu(self.first.absorb(self.norm)(y)))

    def after(self, x: Array, heads: Array, output: Linear, keep: Array) -> Array:
        """Return x with attention's update added, and then this module's."""
        operands = *self._operands(x, keep), heads, *output.transposed_half()
        (out,) = ffi.projected_transition(self.target, *operands, eps=NORM_EPSILON, in_place=True)
        return jnp.reshape(out, x.shape)

    def _operands(self, x: Array, keep: Array) -> tuple[Array, ...]:
        second = _tiles(self.second.weights), half(self.second.bias)
        return flat(x), *self.norm, *self.first.transposed_half(), *second, keep


class MsaTransition(Transition):
    updates, reads = "msa", ("msa",)

    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        super().__init__(layout, parameters)
        self.absorbed_bias = self.first.absorb(self.norm).bias

    def is_one_kernel(self, state: Activations) -> bool:
        # On a V100 shared memory bounds it, and the hidden layer's trip to DRAM costs less.
        rows, _, width = state.msa.shape
        is_slow = generation(self.target.cc) == VOLTA and width == _SPLIT_WIDTH
        return not (is_slow and rows > _SHALLOW_ROWS and self.layout.strips == 1)

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        if self.is_one_kernel(state):
            return super().__call__(state, masks, add=add)
        x, first = flat(state.msa), Linear(self.first.weights, self.absorbed_bias, self.norm.scale)
        operands = x, *first.transposed_half(), masks.msa.keep
        (hidden,) = ffi.ln_linear(self.target, *operands, eps=NORM_EPSILON, relu=True)
        # In this order XLA leaves both additions to cuBLAS.
        product = jnp.matmul(hidden, half(self.second.weights))
        return ((product + x if add else product) + half(self.second.bias)).reshape(state.msa.shape)


class PairTransition(Transition):
    updates, reads = "pair", ("pair",)


def swiglu(
    target: ffi.Target,
    x: Array,
    scale: Array,
    offset: Array,
    gate: Array,
    values: Array,
    output: Array,
    keep: Array | None = None,
    *,
    add_input: bool,
) -> Array:
    """AlphaFold 3's transition. Its weights are [inputs, outputs], and its result is like `x`."""
    width = x.shape[-1]
    runs = jnp.stack([each.T.reshape(-1, GATE_ROWS, width) for each in (gate, values)], axis=1)
    (out,) = ffi.gated_transition(
        target,
        *(half(flat(x)), jnp.float32(scale), jnp.float32(offset)),
        *(half(runs).reshape(-1, 2 * _HIDDEN_TILE, width), _tiles(output)),
        None if keep is None else half(keep).ravel(),
        eps=NORM_EPSILON,
        add_input=add_input,
        in_place=add_input,
    )
    return jnp.reshape(out, x.shape).astype(x.dtype)


def _tiles(weights: Array) -> Array:
    return half(weights.reshape(-1, _HIDDEN_TILE, weights.shape[-1]).swapaxes(1, 2))
