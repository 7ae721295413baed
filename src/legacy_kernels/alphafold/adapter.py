"""Puts the fused stacks under ColabFold's AlphaFold2, by intercepting its Haiku modules.

It relies on the client's code as recognition.py knows it.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
from alphafold.model import common_modules, layer_stack, modules, modules_multimer, prng, utils
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold import blocks, stack, templates
from legacy_kernels.alphafold.modules import Activations, Parameters

TRUNKS = (modules.EmbeddingsAndEvoformer, modules_multimer.EmbeddingsAndEvoformer)

# The embeddings follow the stacks into float16, and the client calls no kernels of its own.
_SETTINGS = {"bfloat16": True, "half_dtype": "float16", "use_pallas": False, "use_remat": False}
# The client's pointwise attention otherwise takes 128 pairs at a time.
_POINTWISE_PAIRS = 1 << 16


def left_to_the_client(is_training: bool) -> str | None:
    """Name the kind of trace that is under way, if it is one that is never fused."""
    return "initialisation" if hk.running_init() else "training" if is_training else None


@dataclasses.dataclass(frozen=True)
class Adapter:
    target: ffi.Target
    report: Callable[[str], None]  # is told what is left to the client

    def run_trunk(self, trunk: Any, call: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """Return `call()`, the client's own call of `trunk`, with the stacks fused."""
        given = trunk.global_config
        trunk.global_config = copy.deepcopy(given)
        trunk.global_config.update(_SETTINGS)
        # The multimer's first norms would otherwise follow whichever model was traced before.
        common_modules.set_kernel_context(trunk.global_config)
        try:
            with hk.intercept_methods(self._intercept):
                outputs = call()
        finally:
            trunk.global_config = given
        dtype = utils.half_dtype(given) if given.bfloat16_output else jnp.float32
        return {name: array.astype(dtype) for name, array in outputs.items()}

    def _intercept(self, call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        replacements: dict[type, Callable[..., Any]] = {
            layer_stack._LayerStackNoState: self._layer_stack,
            modules.TemplatePairStack: self._template_pair_stack,
            modules.TemplateEmbedding: _monomer_templates,
            modules_multimer.TemplateEmbedding: _multimer_templates,
        }
        replacement = replacements.get(type(context.module))
        if replacement and context.method_name == "__call__":
            try:
                if (result := replacement(context.module, *args, **kwargs)) is not None:
                    return result
            except ffi.RefusedCall as refusal:
                self.report(f"a stack in {context.module.module_name} ({refusal})")
        return call(*args, **kwargs)

    def _layer_stack(self, layers: Any, carry: Any, _: None) -> Any:
        """The Evoformer, the extra MSA's stack, or the multimer's template stack."""
        if "template_pair_stack" in layers.module_name:  # which was refused a moment ago
            return None
        ((inputs, safe_key),) = carry
        outputs: Any
        block, arguments = _block_of(layers, inputs)
        if isinstance(block, modules.EvoformerIteration):
            masks = arguments["masks"]
            recipe = blocks.evoformer(block.config, block.is_extra_msa)
            fused, key = self._stack(block, block.module_name, recipe, layers._count, safe_key)
            with jax.named_scope(block.name):
                state = Activations(**inputs)
                outputs = stack.run(
                    fused, self.target, state, masks["msa"], masks["pair"]
                )._asdict()
        else:
            recipe = blocks.multimer_template(block.config)
            fused, key = self._stack(block, block.module_name, recipe, layers._count, safe_key)
            outputs = self._run_on_pair(fused, inputs, arguments["pair_mask"])
        return ((outputs, prng.SafeKey(key)),), None

    def _template_pair_stack(
        self, module: Any, pair: Array, mask: Array, is_training: bool, safe_key: Any = None
    ) -> Array:
        """The monomer's template stack."""
        if not module.config.num_block:
            return pair
        scope = f"{module.module_name}/__layer_stack_no_state"
        recipe = blocks.monomer_template(module.config)
        safe_key = safe_key or prng.SafeKey(hk.next_rng_key())
        fused, _ = self._stack(module, scope, recipe, module.config.num_block, safe_key)
        return self._run_on_pair(fused, pair, mask)

    def _stack(
        self, module: Any, scope: str, recipe: blocks.Block, count: int, safe_key: Any
    ) -> tuple[stack.Stack, Array]:
        """Return the stack, and the random key that the client's own would have ended with."""
        hk.maybe_next_rng_key()  # The client's stack draws one, and later draws must not shift.
        key, keys = jax.lax.scan(lambda key, _: recipe.split(key), safe_key._key, length=count)
        dropout = keys if _drops_out(module) else None
        return stack.Stack(recipe.steps, count, _parameters(scope), dropout), key

    def _run_on_pair(self, fused: stack.Stack, pair: Array, mask: Array) -> Array:
        no_msa = jnp.zeros((0, len(pair), 1), pair.dtype)
        return stack.run(fused, self.target, Activations(no_msa, pair), no_msa[..., 0], mask).pair


def _monomer_templates(
    module: Any, pair: Array, batch: dict[str, Array], mask: Array, is_training: bool
) -> Array | None:
    # With dropout every template gets masks of its own, so no two embeddings are alike.
    if _drops_out(module) or module.config.attention.gating:
        module.config = copy.deepcopy(module.config)
        module.config.subbatch_size = _POINTWISE_PAIRS
        return None
    single = modules.SingleTemplateEmbedding(module.config, module.global_config)
    read = ("aatype", "all_atom_positions", "all_atom_masks", "pseudo_beta", "pseudo_beta_mask")
    return templates.pointwise_attention(
        lambda template: single(pair, template, mask, is_training),
        {f"template_{name}": batch[f"template_{name}"] for name in read},
        batch["template_mask"] > 0,
        pair,
        _parameters(f"{module.module_name}/attention"),
    )


def _multimer_templates(
    module: Any,
    query_embedding: Array,
    template_batch: dict[str, Array],
    padding_mask_2d: Array,
    multichain_mask_2d: Array,
    is_training: bool,
    safe_key: Any,
) -> Array | None:
    if _drops_out(module):
        return None
    single = modules_multimer.SingleTemplateEmbedding(module.config, module.global_config)

    def embed(template: Sequence[Array]) -> Any:
        masks = padding_mask_2d, multichain_mask_2d
        return single(query_embedding, *template, *masks, is_training, prng.SafeKey(safe_key._key))

    read = ("aatype", "all_atom_positions", "all_atom_mask")
    shape = (*padding_mask_2d.shape, module.config.num_channels)
    mean = templates.mean(embed, [template_batch[f"template_{name}"] for name in read], shape)
    output = common_modules.Linear(query_embedding.shape[-1], name="output_linear")
    return output(jax.nn.relu(mean))  # type: ignore[no-any-return]


def _block_of(layers: Any, inputs: Any) -> tuple[Any, dict[str, Any]]:
    """Return a stack's block and the arguments that it gets. The stack holds them in a closure."""
    found = []

    def record(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        found.append((context.module, kwargs))
        return inputs

    with hk.intercept_methods(record):
        layers._f((inputs, prng.SafeKey(jax.random.PRNGKey(0))))
    return found[0]


def _parameters(scope: str) -> Parameters:
    paths = {
        f"{module}/{name}": array
        for module, arrays in hk.get_params().items()
        for name, array in arrays.items()
    }
    return Parameters.under(scope, paths)


def _drops_out(module: Any) -> bool:
    return bool(module.global_config.eval_dropout and not module.global_config.deterministic)
