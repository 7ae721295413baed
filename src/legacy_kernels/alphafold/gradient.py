"""Runs a stack so that it can be differentiated with respect to its inputs.

Going forward it is the fused stack, and keeps only the inputs of its blocks. Going backward each
module is worked out again in its differentiable form. Gradients pass between modules in float32,
and each module scales its own into float16's range, so no loss scale is needed.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from legacy_kernels.alphafold import forms
from legacy_kernels.alphafold.layout import Layout, pad
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules import Activations, Module
from legacy_kernels.alphafold.modules.base import half
from legacy_kernels.alphafold.stack import Blocks, Stack, packed_modules

# Beyond this, only some blocks' inputs are kept, and the others are worked out again.
MOST_KEPT_BYTES = 2 << 30
# A module's gradient starts with its largest element near this. It is tried again lower if it
# overflows.
_LARGEST = 2.0**6
_RETREAT = 2.0**-8
_ATTEMPTS = 3


def run(
    stack: Stack, layout: Layout, inputs: Activations, msa_mask: Array, residue_mask: Array
) -> Activations:
    """Return the stack's output, in the shapes and types of its input."""
    rows, length = msa_mask.shape
    depth, padded = forms.padded_depth(rows, 1, 1), layout.padded(length)
    start = Activations(pad(inputs.msa, depth, padded), pad(inputs.pair, padded, padded))
    masks = Masks.of(layout, half(pad(msa_mask, depth, padded)), pad(residue_mask > 0, padded))
    packed, unpack = packed_modules(stack, layout)
    kept = stack.blocks * sum(2 * array.size for array in start)
    spacings = (n for n in range(1, stack.blocks + 1) if not stack.blocks % n)
    spacing = 1 if kept <= MOST_KEPT_BYTES else min(spacings, key=lambda n: n + stack.blocks / n)
    scanned = jax.tree.map(lambda x: x.reshape(-1, spacing, *x.shape[1:]), (packed, stack.keys))

    def blocks_of(masks: Masks, drops_out: Array) -> Blocks:
        return Blocks(stack.steps, layout, unpack, masks, jnp.arange(rows), length, drops_out)

    def forward(start: Activations, scanned: Any, shared: Any) -> tuple[Activations, Any]:
        segment = functools.partial(_keeping_inputs, blocks_of(*shared))
        end, kept = jax.lax.scan(
            lambda x, own: (segment(x, own)[0], x), jax.tree.map(half, start), scanned
        )
        return like_inputs(end), (kept, scanned, shared)

    def like_inputs(arrays: Activations) -> Activations:
        return Activations(*(x.astype(dtype) for x, dtype in zip(arrays, dtypes, strict=True)))

    def checked_forward(*primals: Any) -> tuple[Activations, Any]:
        if any(each.perturbed for each in jax.tree.leaves(primals[1])):
            raise NotImplementedError(
                "accelerate: the stacks have gradients for their inputs, and none for their weights"
            )
        return forward(*jax.tree.map(lambda each: each.value, primals))

    def backward(residuals: Any, given: Activations) -> tuple[Any, ...]:
        kept, scanned, shared = residuals
        blocks = blocks_of(*shared)

        def segment(gradient: Activations, own: Any) -> tuple[Activations, None]:
            _, inputs = _keeping_inputs(blocks, *own)
            step = functools.partial(_block_backward, blocks)
            return jax.lax.scan(step, gradient, (inputs, own[1]), reverse=True)

        last = Activations(
            *(jnp.zeros(x.shape) if isinstance(x, SymbolicZero) else jnp.float32(x) for x in given)
        )
        first, _ = jax.lax.scan(segment, last, (kept, scanned), reverse=True)
        return like_inputs(first), None, None

    dtypes = [array.dtype for array in start]
    whole = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    whole.defvjp(checked_forward, backward, symbolic_zeros=True)
    end = whole(start, scanned, (masks, stack.drops_out))
    return Activations(end.msa[:rows, :length], end.pair[:length, :length])


def _keeping_inputs(blocks: Blocks, state: Activations, scanned: Any) -> tuple[Activations, Any]:
    return jax.lax.scan(lambda state, own: (blocks(state, own), state), state, scanned)


def _block_backward(blocks: Blocks, gradient: Activations, given: Any) -> tuple[Activations, None]:
    state, (arrays, keys) = given
    modules = blocks.unpack(arrays)
    states = [state]
    for index, module in enumerate(modules[:-1]):
        states.append(blocks.step(index, module, states[-1], keys))
    for index, module in reversed(list(enumerate(modules))):
        # Or XLA might work every module out again before it starts on the first gradient.
        state, gradient = jax.lax.optimization_barrier((states[index], gradient))
        with jax.named_scope(blocks.steps[index].scope):
            of_update = getattr(gradient, module.updates)
            if (factors := blocks.dropout(index, module.updates, state, keys)) is not None:
                of_update *= factors
            found = _module_backward(module, state, blocks.masks, of_update)
            sums = {name: getattr(gradient, name) + array for name, array in found.items()}
        gradient = gradient._replace(**sums)
    return gradient, None


def _module_backward(
    module: Module, state: Activations, masks: Masks, gradient: Array
) -> dict[str, Array]:
    """Return the gradients of the arrays that a module reads, given that of its update."""
    read = {name: getattr(state, name) for name in module.reads}
    _, pull_back = jax.vjp(lambda read: module.update(state._replace(**read), masks), read)
    _, exponent = jnp.frexp(jnp.abs(gradient).max())
    first_scale = jnp.ldexp(jnp.float32(_LARGEST), -jnp.maximum(exponent, -100))

    def attempt(carry: Any) -> Any:
        count, scale, _ = carry
        scale *= _RETREAT
        return count + 1, scale, pull_back(half(gradient * scale))[0]

    def is_unfinished(carry: Any) -> Array:
        count, _, found = carry
        is_finite = jnp.stack([jnp.isfinite(array).all() for array in found.values()]).all()
        return (count == 0) | (~is_finite & (count < _ATTEMPTS))  # type: ignore[no-any-return]

    with jax.named_scope("usually_1"):
        _, scale, found = jax.lax.while_loop(
            is_unfinished, attempt, (0, first_scale / _RETREAT, read)
        )
    return {name: jnp.float32(array) / scale for name, array in found.items()}
