"""Puts the fused code under DeepMind's AlphaFold2 and its forks, ColabFold's among them.

The client's trunk still embeds the MSAs. Its own pair is traced but never used, so XLA drops it.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
from alphafold.model import (
    common_modules,
    folding,
    folding_multimer,
    layer_stack,
    mapping,
    modules,
    modules_multimer,
    prng,
    utils,
)
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold import blocks, stack, structure, templates
from legacy_kernels.alphafold.clients import features
from legacy_kernels.alphafold.clients.interception import (
    Hook,
    Replacements,
    block_of,
    intercepting,
    parameters_under,
)
from legacy_kernels.alphafold.clients.recognition import COLABFOLD
from legacy_kernels.alphafold.job import TEMPLATES, Client, Job
from legacy_kernels.alphafold.layout import Layout, pad
from legacy_kernels.alphafold.modules import Activations, Parameters
from legacy_kernels.alphafold.modules.base import Linear, half

_TRUNKS = (modules.EmbeddingsAndEvoformer, modules_multimer.EmbeddingsAndEvoformer)
# Those that read the pair.
_HEADS = (
    folding.StructureModule,
    folding_multimer.StructureModule,
    modules.PredictedAlignedErrorHead,
    modules.DistogramHead,
)

Arrays = dict[str, Array]

_NEWER = f"{COLABFOLD} 2.3.28"
# The client calls no kernels of its own. Only ColabFold's can embed the MSA in float16.
_SETTINGS = {"half_dtype": "float16", "use_pallas": False, "use_remat": False}
# Every released model has these on, if it has them.
_USUAL = (
    "recycle_pos",
    "recycle_features",
    "max_relative_feature",
    "max_relative_idx",
    "use_chain_relative",
)


def replacements(hook: Hook) -> Replacements:
    latest: list[Layout] = []  # A head follows its trunk's, though any would give the same result.

    def trunk_call(
        own: Any, trunk: Any, batch: Any, is_training: bool, safe_key: Any = None
    ) -> Any:
        unfused = functools.partial(own, trunk, is_training=is_training, safe_key=safe_key)
        latest.clear()
        if not hook.fuses(is_training):
            return unfused(batch)
        client: Client = "newer" if hook.release == _NEWER else "older"
        latest.append(hook.layout(job_of(trunk.config, batch, client)))
        return _Trunk(trunk, batch, latest[-1], hook).run(unfused)

    def head_call(own: Any, head: Any, inputs: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not latest:
            return own(head, inputs, batch, *args, **kwargs)
        with intercepting(head, functools.partial(_in_head, latest[-1], head, batch)):
            return own(head, inputs, batch, *args, **kwargs)

    return dict.fromkeys(_TRUNKS, trunk_call) | dict.fromkeys(_HEADS, head_call)


def job_of(config: Any, batch: Mapping[str, Any], client: Client = "older") -> Job:
    """Describe a trunk's pass from its config and its features, which may be an ensemble's."""
    length, has_templates = batch["aatype"].shape[-1], bool(config.template.enabled)
    if "msa_feat" in batch:
        rows = batch["msa_feat"].shape[-3] + TEMPLATES * has_templates
        return Job(length, "monomer", rows, batch["extra_msa"].shape[-2], has_templates, client)
    rows = len(batch["msa"]) + len(batch.get("extra_msa", ()))
    depths = min(rows, config.num_msa), min(max(rows - config.num_msa, 1), config.num_extra_msa)
    return Job(length, "multimer", *depths, has_templates, client)


@dataclasses.dataclass
class _Trunk:
    """One call of the client's trunk."""

    module: Any
    batch: Arrays
    layout: Layout
    hook: Hook
    pair: Array | None = None  # padded; None while the client's own is the one that counts

    def run(self, call: Callable[[Arrays], Arrays]) -> Arrays:
        """Return `call(batch)`, fused. If the recycled pair is padded, so is the result's."""
        trunk, batch, given = self.module, self.batch, self.module.global_config
        is_colabfold = self.hook.release.startswith(COLABFOLD)
        if unusual := [name for name in _USUAL if not getattr(trunk.config, name, True)]:
            self.hook.report(f"the pair's embedding without {unusual[0]}")
        else:
            multimer = isinstance(trunk, modules_multimer.EmbeddingsAndEvoformer)
            # Only ColabFold's monomer knows of chains.
            read = {
                name: batch[name] for name in batch if name != "asym_id" or multimer or is_colabfold
            }
            operands = self.layout, trunk.config, parameters_under(trunk.module_name), read
            self.pair = features.first_pair(*operands, multimer=multimer)
        recycled = {"prev_pair": self._cropped(batch["prev_pair"])} if "prev_pair" in batch else {}
        with intercepting(trunk, self._intercept, bfloat16=is_colabfold, **_SETTINGS):
            if is_colabfold:  # Its multimer's first norms would follow the model traced before.
                common_modules.set_kernel_context(trunk.global_config)
            outputs = call(batch | recycled)
        length = len(batch.get("prev_pair", batch["aatype"]))
        outputs["pair"] = self._current(outputs["pair"])[:length, :length]
        dtype = jnp.float32
        if getattr(given, "bfloat16_output", False) and given.bfloat16:
            dtype = utils.half_dtype(given) if is_colabfold else jnp.bfloat16
        return {name: array.astype(dtype) for name, array in outputs.items()}

    def _current(self, clients: Array) -> Array:
        if self.pair is None:
            return pad(half(clients), *[self.layout.padded(len(clients))] * 2)
        return self.pair

    def _cropped(self, pair: Array) -> Array:
        length = len(self.batch["aatype"])
        return pair[:length, :length]

    def _intercept(self, call: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if module.name == "extra_msa_activations":
            # The client embeds these in float32, and XLA might do so while the templates need room.
            inputs, self.pair = jax.lax.optimization_barrier((half(args[0]), self.pair))
            return Linear(**parameters_under(module.module_name))(inputs)
        if isinstance(module, modules.TemplateEmbedding | modules_multimer.TemplateEmbedding):
            given, *rest = args or [kwargs.pop("query_embedding")]
            pair = self._current(given)
            try:
                self.pair = self._with_templates(module, pair, kwargs.get("safe_key"))
            except ffi.RefusedCall as refusal:
                self.hook.report(f"a stack in {module.module_name} ({refusal})")
                self.pair = pair + pad(
                    half(call(self._cropped(pair).astype(given.dtype), *rest, **kwargs)),
                    *pair.shape[:2],
                )
            return 0
        is_stack = isinstance(module, layer_stack._LayerStackNoState)
        if not is_stack or "template_embedding" in module.module_name:
            return call(*args, **kwargs)
        ((inputs, safe_key),), _ = args
        start = Activations(inputs["msa"], self._current(inputs["pair"]))
        try:
            (msa, self.pair), key = self._evoformer(module, start, safe_key)
        except ffi.RefusedCall as refusal:
            self.hook.report(f"a stack in {module.module_name} ({refusal})")
            self.pair = None
            own = {"pair": self._cropped(start.pair), "msa": inputs["msa"]}
            return call(
                ((jax.tree.map(lambda x: x.astype(inputs["pair"].dtype), own), safe_key),), None
            )
        return ((inputs | {"msa": msa}, prng.SafeKey(key)),), None

    def _evoformer(self, layers: Any, start: Activations, safe_key: Any) -> tuple[Any, Array]:
        """Run a stack with an MSA. Return also the random key that the client's own ends with."""
        block, arguments = block_of(layers, start._asdict(), safe_key)
        outer_first = block.config.outer_product_mean.first
        recipe = blocks.evoformer(block.config, block.is_extra_msa, outer_first=outer_first)
        hk.maybe_next_rng_key()  # The client's stack draws one, and later draws must not shift.
        key, keys = recipe.keys(safe_key._key, layers._count)
        dropout = keys if _drops_out(block) else None
        fused = stack.Stack(
            recipe.steps, layers._count, parameters_under(block.module_name), dropout
        )
        with jax.named_scope(block.name):
            masks = arguments["masks"]["msa"], self.batch["seq_mask"]
            return stack.run(fused, self.layout, start, *masks), key

    def _with_templates(self, module: Any, pair: Array, safe_key: Any) -> Array:
        config, own = module.config, parameters_under(module.module_name)
        single = Parameters.under("single_template_embedding", own)
        blocks_config, slots = config.template_pair_stack, len(self.batch["template_aatype"])
        pooling: templates.Pooling
        if isinstance(module, modules.TemplateEmbedding):
            if config.attention.gating:
                raise ffi.RefusedCall("the templates' attention is gated, expected no gate")
            scope, recipe = "template_pair_stack/__layer_stack_no_state", blocks.monomer_template
            embedding, query = features.monomer_template(config, single), None
            pooling = templates.PointwiseAttention(Parameters.under("attention", own))
            residues = features.monomer_template_residues(self.batch)
            is_live = self.batch["template_mask"] > 0
            keys = mapping.sharded_map(_draw_like_a_template_stack, in_axes=0)(is_live)
        else:
            scope, recipe = "template_embedding_iteration", blocks.multimer_template
            # AlphaPulldown's may reach across chains.
            related = self.batch.get("multichain_mask") if "pulldown" in self.hook.release else None
            embedding = features.multimer_template(config, single, related)
            query = single.norm("query_embedding_norm"), single.linear("template_pair_embedding_8")
            pooling = templates.Mean(own.linear("output_linear"))
            residues = features.multimer_template_residues(self.batch)
            is_live = jnp.ones(slots, bool)
            keys = jax.random.split(jax.random.split(safe_key._key)[1], slots)
            keys = keys[:1].repeat(slots, 0) if self.hook.release == _NEWER else keys
            keys = jax.vmap(jax.random.split)(keys)[:, 1]
        block, count = recipe(blocks_config), blocks_config.num_block
        dropout = jax.vmap(lambda key: block.keys(key, count)[1])(keys)
        fused = stack.Stack(block.steps, count, Parameters.under(scope, single), None)
        given = templates.Slots(residues, dropout if _drops_out(module) else None, is_live)
        whole = templates.Templates(
            embedding, query, fused, single.norm("output_layer_norm"), pooling
        )
        with jax.named_scope(module.name):
            return whole.add_to(pair, self.layout, given, self.batch["seq_mask"])


def _in_head(
    layout: Layout, head: Any, batch: Arrays, own: Any, module: Any, *args: Any, **kwargs: Any
) -> Any:
    """Stand in for whatever reads the pair, so that it stays in float16."""
    if module.name == "pair_layer_norm":
        parameters = parameters_under(head.module_name)
        to_bias = parameters.linear("fold_iteration/invariant_point_attention/attention_2d")
        return structure.context(layout, args[0], parameters.norm(module.name), to_bias)
    if isinstance(
        module, folding.InvariantPointAttention | folding_multimer.InvariantPointAttention
    ):
        return _point_attention(layout, module, **kwargs)
    if module.name in ("logits", "half_logits"):
        layer = Linear(**parameters_under(module.module_name))
        return structure.logits(layout, layer, args[0], batch["aatype"].shape[-1])
    return own(*args, **kwargs)


def _point_attention(
    layout: Layout,
    module: Any,
    inputs_1d: Array,
    inputs_2d: structure.Context,
    mask: Array,
    affine: Any = None,
    rigid: Any = None,
) -> Array:
    if rigid is None:
        rotation = jnp.moveaxis(jnp.array(affine.rotation), -1, 0)
        frames = structure.Frames(rotation, jnp.stack(affine.translation, axis=-1))
    else:
        frames = structure.Frames(rigid.rotation.to_array(), rigid.translation.to_array())
    parameters = parameters_under(module.module_name)
    widths = module.config.num_scalar_qk, module.config.num_point_qk
    operands = inputs_1d, frames, mask[:, 0], inputs_2d, widths
    return structure.point_attention(layout, parameters, *operands)


def _draw_like_a_template_stack(_: Array) -> Array:
    key: Array = hk.next_rng_key()
    hk.maybe_next_rng_key()
    return key


def _drops_out(module: Any) -> bool:
    return bool(
        getattr(module.global_config, "eval_dropout", False)
        and not module.global_config.deterministic
    )
