"""Puts differentiable stacks under ColabDesign's AlphaFold2, and so under BindCraft.

Its embeddings and heads stay its own, since users reach into them. The stacks do their own
checkpointing, in place of its remat.
"""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
from colabdesign.af.alphafold.model import layer_stack, modules, modules_multimer, prng
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold import blocks, gradient
from legacy_kernels.alphafold.clients.interception import (
    Hook,
    Replacements,
    block_of,
    intercepting,
    parameters_under,
)
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.modules import Activations
from legacy_kernels.alphafold.stack import Stack


def replacements(hook: Hook) -> Replacements:
    def trunk_call(own: Any, trunk: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not hook.fuses():
            return own(trunk, batch, *args, **kwargs)
        stacks = _Stacks(Layout(hook.layout(None).target), batch, hook.release)
        try:
            with intercepting(trunk, stacks.intercept, use_remat=False):
                return own(trunk, batch, *args, **kwargs)
        except ffi.RefusedCall as refusal:
            raise ValueError(f"accelerate cannot serve this ColabDesign model: {refusal}") from None

    trunks = modules.EmbeddingsAndEvoformer, modules_multimer.EmbeddingsAndEvoformer
    return dict.fromkeys(trunks, trunk_call)


class _Stacks:
    def __init__(self, layout: Layout, batch: dict[str, Array], release: str) -> None:
        self._layout, self._batch, self._is_1_1_1 = layout, batch, release.endswith("1.1.1")

    def intercept(self, own: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(module, modules.TemplatePairStack) and module.config.num_block:
            recipe, key = blocks.monomer_template(module.config), hk.next_rng_key()
            scope = f"{module.module_name}/__layer_stack_no_state"
            stack, _ = self._stack(scope, recipe, module.config.num_block, key)
            return self._on_pair(stack, args[0])
        if not isinstance(module, layer_stack._LayerStackNoState):
            return own(*args, **kwargs)
        ((inputs, safe_key),), _ = args
        block, arguments = block_of(module, inputs, safe_key)
        has_msa = isinstance(block, modules.EvoformerIteration)
        # That release ignores the setting, so its multimer is not AlphaFold's.
        outer_first = has_msa and block.config.outer_product_mean.first and not self._is_1_1_1
        recipe = (
            blocks.evoformer(block.config, block.is_extra_msa, outer_first=outer_first)
            if has_msa
            else blocks.multimer_template(block.config)
        )
        stack, key = self._stack(block.module_name, recipe, module._count, safe_key._key)
        with jax.named_scope(block.name):
            if has_msa:
                outputs = self._run(
                    stack, Activations(**inputs), arguments["masks"]["msa"]
                )._asdict()
            else:
                outputs = self._on_pair(stack, inputs)
        return ((outputs, prng.SafeKey(key)),), None

    def _stack(
        self, scope: str, recipe: blocks.Block, count: int, key: Array
    ) -> tuple[Stack, Array]:
        hk.maybe_next_rng_key()  # The client's stack draws one, and later draws must not shift.
        key, keys = recipe.keys(key, count)
        drops_out = jnp.asarray(self._batch["use_dropout"])
        return Stack(recipe.steps, count, parameters_under(scope), keys, drops_out), key

    def _on_pair(self, stack: Stack, pair: Array) -> Any:
        no_msa = jnp.zeros((0, len(pair), 1), pair.dtype)
        return self._run(stack, Activations(no_msa, pair), no_msa[..., 0]).pair

    def _run(self, stack: Stack, inputs: Activations, msa_mask: Array) -> Activations:
        return gradient.run(stack, self._layout, inputs, msa_mask, self._batch["seq_mask"])
