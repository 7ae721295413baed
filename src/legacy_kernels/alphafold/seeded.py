"""AlphaFold2 as colabfold_batch 1.6.3 sets it up, for checks and benchmarks.

With draws.py they need neither trained weights nor an alignment.
"""

import dataclasses
import functools
from typing import Any, Literal

import haiku as hk
import jax
import jax.numpy as jnp
from alphafold.model import common_modules, config, model, modules, modules_multimer

from legacy_kernels.alphafold import hook
from legacy_kernels.alphafold.draws import KEY, feature_shapes
from legacy_kernels.alphafold.job import Job

# ColabFold with no flag, with --use-fast-kernels, and under `accelerate()`.
Route = Literal["default", "flag", "accelerated"]


def settings(job: Job, flag_cc: int | None = None, blocks: int | None = None) -> Any:
    """Return the model's config.

    Args:
        flag_cc: the card, for the settings of --use-fast-kernels. None gives those of no flag.
        blocks: the length of every stack, to make the model short.
    """
    multimer = job.model == "multimer"
    whole = config.model_config(
        "model_3_multimer_v3" if multimer else f"model_{1 if job.templates else 3}_ptm"
    )
    whole.model.update(stop_at_score=100.0, rank_by="multimer" if multimer else "plddt")
    shared, trunk = whole.model.global_config, whole.model.embeddings_and_evoformer
    shared.update(bfloat16=True, use_pallas=flag_cc is not None, kernel_backend="cuda_legacy")
    if flag_cc is not None:
        shared.update(half_dtype="float16", compute_capability=flag_cc)
    for block in (trunk.evoformer, trunk.template.template_pair_stack):
        block.triangle_multiplication_incoming.fuse_projection_weights = True
        block.triangle_multiplication_outgoing.fuse_projection_weights = True
    if multimer:
        trunk.update(num_msa=job.msa_depth, num_extra_msa=job.extra_msa_depth)
    if blocks is not None:
        trunk.update(evoformer_num_block=blocks, extra_msa_stack_num_block=blocks)
        trunk.template.template_pair_stack.num_block = blocks
    for head in ("distogram", "masked_msa", "experimentally_resolved"):
        whole.model.heads[head].weight = 0.0
    return whole


def runner(whole: Any, **options: Any) -> Any:
    """Return the client's `RunModel`, whose `apply` is one pass. Trace it before the next."""
    # The multimer's first norms would otherwise follow whichever model was traced before.
    common_modules.set_kernel_context(whole.model.global_config)
    return model.RunModel(whole, **options)


def trace(job: Job, route: Route, cc: int, arguments: Any, blocks: int | None = None) -> Any:
    """Trace one pass on its weights, random key and features, which may be abstract."""
    with hook.accelerate(cc) if route == "accelerated" else hook.suspended():
        return runner(settings(job, cc if route == "flag" else None, blocks)).apply.trace(
            *arguments
        )


def trunk(whole: Any) -> Any:
    """Return the embeddings and the Evoformer alone, as a Haiku transform of a pass's features."""
    shared = whole.model.global_config
    # Undefined torsion angles are otherwise rounding noise, on which no two programs agree.
    shared.zero_init = False

    def forward(features: dict[str, Any]) -> Any:
        common_modules.set_kernel_context(shared)
        batch = {name: array for name, array in features.items() if name != "prev"}
        if not shared.multimer_mode:
            batch = {name: array[0] for name, array in batch.items()}
        batch |= {name: array.astype(jnp.float32) for name, array in features["prev"].items()}
        family = modules_multimer if shared.multimer_mode else modules
        module = family.EmbeddingsAndEvoformer(whole.model.embeddings_and_evoformer, shared)
        # Only shapes are ever initialised, and tracing the random initialisers is slow.
        with hk.custom_creator(lambda create, shape, dtype, *_: create(shape, dtype, jnp.zeros)):
            return module(batch, is_training=False)

    return hk.transform(forward)


def parameter_shapes(network: Any, job: Job) -> Any:
    """Return the abstract parameters of a `runner` or a `trunk`."""
    small = dataclasses.replace(job, length=16)
    with hook.suspended():
        return jax.eval_shape(network.init, KEY, feature_shapes(small))


def weight_shapes(job: Job, blocks: int | None = None) -> Any:
    """Return the abstract parameters of the whole model."""
    return _weight_shapes(
        dataclasses.replace(job, length=16, msa_depth=8, extra_msa_depth=8), blocks
    )


@functools.cache
def _weight_shapes(job: Job, blocks: int | None) -> Any:
    return parameter_shapes(runner(settings(job, blocks=blocks)), job)
